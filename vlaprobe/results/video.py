"""Renders stored episodes again, and lays images out in a sheet."""

from collections.abc import Iterator, Sequence

from PIL import Image

from vlaprobe.core.errors import InputError
from vlaprobe.core.trace import Trace
from vlaprobe.evaluate.trace import render_states
from vlaprobe.results.run import Run

_FRAMES_AT_ONCE = 32


class EpisodeVideo:
    """One stored episode, in the scene that it was rolled out in."""

    def __init__(self, run: Run, split: str, index: int, trace: Trace, plain: bool = False) -> None:
        self.spec, states = run.benchmark.spec(split), render_states(trace)
        if states is None:
            raise InputError(f"{split}/{index} was stored without the states that rendering needs")
        self.states, self.renderer = states, run.cameras(split, plain, index)

    def images(self, frames: Sequence[int], width: int, camera: str | None = None) -> Iterator[Image.Image]:
        """Yield these frames. The default camera is the benchmark's first."""
        size = 2 * round(width / self.spec.aspect / 2), width  # H.264 takes only even heights
        for start in range(0, len(frames), _FRAMES_AT_ONCE):
            states = self.states[list(frames[start : start + _FRAMES_AT_ONCE])]
            yield from map(Image.fromarray, self.renderer.draw(camera or self.spec.cameras[0], size, states))


def contact_sheet(
    images: list[Image.Image], columns: int, gap: int = 0, ground: str = "black"
) -> Image.Image:
    """Return images of one size in a grid."""
    (width, height), rows = (side + gap for side in images[0].size), -(-len(images) // columns)
    sheet = Image.new("RGB", (gap + width * min(columns, len(images)), gap + height * rows), ground)
    for number, image in enumerate(images):
        sheet.paste(image, (gap + number % columns * width, gap + number // columns * height))
    return sheet
