"""Holds the frames of the episodes that are under way."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from vlaprobe.core.arrays import Floats, Ints
from vlaprobe.core.env import Frame, positions

# These are kept in the single precision that run folders store. Policies and the judge both read them, so a
# stored trace gives the same images and the same verdict.
_SINGLE = ("ee_pose", "gripper", "joints", "object_poses", "articulations", "commands")
_OPTIONAL = ("articulations", "predicates", "render_state")


class TrajectoryBuffer:
    """Each array has a row for each frame. Environment `i` has the rows from `first[i]` to `last[i]`.

    The arrays are named as the fields of `Frame`. `commands` and `actions` hold what led to each frame.
    """

    def __init__(
        self, first: Ints, last: Ints, arrays: Mapping[str, NDArray[Any]] = {}, rows: int = 0
    ) -> None:
        self.first, self.last, self.arrays, self._rows = first, last, dict(arrays), rows
        self.state: dict[str, NDArray[Any]] = {}

    @classmethod
    def empty(cls, num_envs: int, frames: int) -> "TrajectoryBuffer":
        """Return a buffer with room for so many frames in each environment."""
        return cls(np.arange(num_envs) * frames, np.arange(num_envs) * frames, rows=num_envs * frames)

    def start(self, ids: Ints, frame: Frame) -> None:
        """Store the first frame of new episodes."""
        self.last[ids] = self.first[ids]
        self._store(ids, frame)

    def append(self, ids: Ints, frame: Frame, **actions: Floats | None) -> None:
        """Store the next frame."""
        self.last[ids] += 1
        self._store(ids, frame, **actions)

    def frames(self, rows: Ints | slice) -> Frame:
        """Return these rows, as they are stored."""
        names = ("ee_pose", "gripper", "joints", "object_poses", "contacts", *_OPTIONAL)
        fields: dict[str, Any] = {name: self.arrays[name][rows] for name in names if name in self.arrays}
        return Frame(**fields)

    def episode(self, env: int) -> Frame:
        """Return one environment's frames so far, with plain arrays."""
        frames = self.frames(slice(self.first[env], self.last[env] + 1))
        if frames.object_poses.dtype != object:
            return frames
        arrays = {name: rows for name, rows in vars(frames).items() if isinstance(rows, np.ndarray)}
        fields: dict[str, Any] = {name: np.array(list(rows)) for name, rows in arrays.items()}
        return Frame(**fields)

    def render_states(self, rows: Ints) -> Floats:
        """Return the render state of each of these rows."""
        if "render_state" in self.arrays:
            return self.arrays["render_state"][rows]
        joints, poses = self.arrays["joints"][rows], self.arrays["object_poses"][rows]
        if poses.dtype != object:
            return positions(joints, poses)
        each = (np.append(*pair).astype(np.float32) for pair in zip(joints, poses, strict=True))
        return np.fromiter(each, object, len(rows))

    def _store(self, ids: Ints, frame: Frame, **actions: Floats | None) -> None:
        rows = self.last[ids]
        for arrays, new in (
            (self.arrays, vars(frame) | actions | {"state": None}),
            (self.state, frame.state),
        ):
            for name, values in new.items():
                if values is None:
                    continue
                if name not in arrays:
                    single = name in _SINGLE and values.dtype != object
                    arrays[name] = np.zeros(
                        (self._rows, *values.shape[1:]), np.float32 if single else values.dtype
                    )
                arrays[name][rows] = values
