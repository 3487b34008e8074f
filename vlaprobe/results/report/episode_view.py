"""One episode as the page draws it. Lengths are whole millimetres."""

from collections.abc import Mapping
from pathlib import Path

import numpy as np

from vlaprobe.core.arrays import Floats, Ints
from vlaprobe.core.trace import Trace, heading
from vlaprobe.evaluate.attribution.timeline import read_timeline
from vlaprobe.results.tables.content import Row
from vlaprobe.results.video import contact_sheet, film
from vlaprobe.scenes.tabletop.cameras import Cameras
from vlaprobe.scenes.tabletop.objects import ObjectSpec

_WIDTH, _COLUMNS = 480, 8
_MOST_FRAMES = 160  # a sheet of more is too large for phones to decode


def tell(trace: Trace, things: Mapping[str, ObjectSpec]) -> Row:
    """`things` give the objects their looks alone; any that they lack are grey boxes."""
    timeline = read_timeline(trace)
    objects = zip(trace.objects, trace.object_sizes, trace.object_poses.swapaxes(0, 1), strict=True)
    return {
        "step_seconds": trace.step_seconds,
        "hand": _millimetres(trace.hand[:, :3]).tolist(),
        "objects": [
            {"name": name, "size": _millimetres(size[:2]).tolist()}
            | {"path": _object_path(poses)}
            | (_look(things[name]) if name in things else {})
            for name, size, poses in objects
        ],
        "destinations": [
            {"name": name, "box": _millimetres(region[[0, 1, 3, 4]]).tolist()}
            for name, region in zip(trace.destinations, trace.regions, strict=True)
        ],
        "events": [vars(event) for event in timeline.events],
        "closed": [[span[0], span[-1]] for span in timeline.closed],
        "carried": [[span[0], span[-1], name] for name, span in timeline.carried],
    }


def write_video(cameras: Cameras, trace: Trace, file: Path) -> Row:
    """A video is one JPEG of all its frames: it needs no codec, and seeks exactly. Returns its layout."""
    count = len(trace.hand)
    frames = np.linspace(0, count - 1, min(count, _MOST_FRAMES)).round().astype(int).tolist()
    pictures = list(film(cameras, trace, frames, _WIDTH))
    contact_sheet(pictures, _COLUMNS).save(file, quality=80)
    return {"file": file.name, "frames": len(frames), "columns": _COLUMNS, "size": pictures[0].size}


def _look(thing: ObjectSpec) -> Row:
    colour = bytes(round(255 * part) for part in thing.colour).hex()
    return {"colour": f"#{colour}", "round": thing.shape in ("ball", "cylinder")}


def _millimetres(metres: Floats) -> Ints:
    return np.round(1000 * np.clip(metres, -1e3, 1e3)).astype(int)


def _object_path(poses: Floats) -> list[list[int]]:
    """x, y and yaw in degrees, up to the last frame in which it moves."""
    yaw = np.degrees(heading(poses[:, 3:])).round().astype(int)
    path = np.column_stack([_millimetres(poses[:, :2]), yaw])
    moves = np.flatnonzero((path[1:] != path[:-1]).any(axis=1))
    return list(path[: moves.max(initial=-1) + 2].tolist())
