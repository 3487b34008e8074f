"""Stored episodes drawn again from their positions."""

from collections.abc import Iterator

from PIL import Image

from vlaprobe.core.trace import Trace, positions
from vlaprobe.scenes.tabletop.cameras import Cameras

_FRAMES_AT_ONCE = 32


def fits(cameras: Cameras, trace: Trace) -> bool:
    """False for a trace from another robot or simulator."""
    return bool(trace.joints.shape[1] + trace.object_poses[0].size == cameras.model.nq)


def film(
    cameras: Cameras, trace: Trace, frames: list[int], width: int, camera: str = "main"
) -> Iterator[Image.Image]:
    """The 4:3 pictures of these frames."""
    poses = positions(trace.joints, trace.object_poses)[frames]
    for start in range(0, len(poses), _FRAMES_AT_ONCE):
        batch = cameras.draw(camera, (width * 3 // 4, width), poses[start : start + _FRAMES_AT_ONCE])
        yield from map(Image.fromarray, batch)


def contact_sheet(
    pictures: list[Image.Image], columns: int, gap: int = 0, ground: str = "black"
) -> Image.Image:
    (width, height), rows = (side + gap for side in pictures[0].size), -(-len(pictures) // columns)
    sheet = Image.new("RGB", (gap + width * min(columns, len(pictures)), gap + height * rows), ground)
    for number, picture in enumerate(pictures):
        sheet.paste(picture, (gap + number % columns * width, gap + number // columns * height))
    return sheet
