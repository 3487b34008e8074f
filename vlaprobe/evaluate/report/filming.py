"""Stored episodes drawn again by the built-in camera."""

from collections.abc import Iterator
from functools import lru_cache

from PIL import Image

from vlaprobe.evaluate.results import Run
from vlaprobe.evaluate.trace import Trace, positions
from vlaprobe.scenes.cameras import Cameras

_FRAMES_AT_ONCE = 32


@lru_cache(maxsize=32)
def cameras_for(run: Run, split: str) -> Cameras:
    """The cameras, and with them the model, of the scene in which a split was played."""
    return Cameras(run.settings.suite.scene_of(split))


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


def contact_sheet(pictures: list[Image.Image], columns: int) -> Image.Image:
    (width, height), rows = pictures[0].size, -(-len(pictures) // columns)
    sheet = Image.new("RGB", (width * min(columns, len(pictures)), height * rows))
    for number, picture in enumerate(pictures):
        sheet.paste(picture, (number % columns * width, number // columns * height))
    return sheet


def colours(cameras: Cameras) -> dict[str, str]:
    """Each body's colour, for CSS."""
    model, found = cameras.model, {}
    for geom in reversed(range(model.ngeom)):
        rgb = (255 * model.geom_rgba[geom, :3]).round().astype("uint8")
        found[model.body(model.geom_bodyid[geom]).name] = f"#{rgb.tobytes().hex()}"
    return found
