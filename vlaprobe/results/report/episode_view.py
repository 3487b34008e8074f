"""One episode as the page shows it. Lengths are whole millimetres."""

from collections.abc import Mapping
from pathlib import Path

import numpy as np

from vlaprobe.core.arrays import Floats, Ints
from vlaprobe.core.geometry import heading
from vlaprobe.core.trace import Trace
from vlaprobe.evaluate.attribution.timeline import read_timeline
from vlaprobe.results.formatting import Row
from vlaprobe.results.run import Run
from vlaprobe.results.video import EpisodeVideo, contact_sheet

_HEIGHT, _COLUMNS = 360, 8
_MOST_FRAMES = 160  # a sheet of more is too large for phones to decode
_MOST_SLOW_FRAMES = 48  # where the simulator renders them


def top_view(trace: Trace, appearance: Mapping[str, Mapping[str, object]]) -> Row:
    """Return the paths and the timeline. An object with no `appearance` is a grey box."""
    timeline = read_timeline(trace)
    objects = zip(trace.objects, trace.object_sizes, trace.object_poses.swapaxes(0, 1), strict=True)
    return {
        "step_seconds": trace.step_seconds,
        "hand": _millimetres(trace.hand[:, :3]).tolist(),
        "objects": [
            {"name": name, "size": _millimetres(size[:2]).tolist()}
            | {"path": _object_path(poses)}
            | dict(appearance.get(name, {}))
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


def write_video(run: Run, row: Row, trace: Trace, file: Path) -> Row:
    """Write one JPEG of all the frames, which needs no codec and seeks exactly, and return its layout."""
    video, count = EpisodeVideo(run, row["split"], row["index"], trace, plain=True), len(trace.hand)
    most = _MOST_FRAMES if video.spec.shared_scene else _MOST_SLOW_FRAMES
    frames = np.linspace(0, count - 1, min(count, most)).round().astype(int).tolist()
    images = list(video.images(frames, 8 * round(_HEIGHT * video.spec.aspect / 8)))
    contact_sheet(images, _COLUMNS).save(file, quality=80)
    return {"file": file.name, "frames": len(frames), "columns": _COLUMNS, "size": images[0].size}


def _millimetres(metres: Floats) -> Ints:
    return np.round(1000 * np.clip(metres, -1e3, 1e3)).astype(int)


def _object_path(poses: Floats) -> list[list[int]]:
    """Return x, y and yaw in degrees, up to the last frame in which it moves."""
    yaw = np.degrees(heading(poses[:, 3:])).round().astype(int)
    path = np.column_stack([_millimetres(poses[:, :2]), yaw])
    moves = np.flatnonzero((path[1:] != path[:-1]).any(axis=1))
    return list(path[: moves.max(initial=-1) + 2].tolist())
