"""Holds the frames of the episodes that are under way."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from vlaprobe.core.arrays import Floats, Ints
from vlaprobe.core.env import Frame, positions, stack

# These are kept in the single precision that run folders store. Policies and the judge both read them, so a
# stored trace gives the same images and the same verdict.
_SINGLE = ("ee_pose", "gripper", "joints", "object_poses", "articulations", "commands")
_TYPES: dict[str, type] = dict.fromkeys(_SINGLE, np.float32) | {"contacts": bool, "predicates": bool}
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
        """Return one environment's frames so far, with plain arrays. An empty optional field is None."""
        fields: dict[str, Any] = vars(self.frames(slice(self.first[env], self.last[env] + 1))).copy()
        for name, rows in fields.items():
            if isinstance(rows, np.ndarray):
                plain = np.array(list(rows)) if rows.dtype == object else rows
                fields[name] = plain if plain.size or name not in _OPTIONAL else None
        return Frame(**fields)

    def arm_joints(self, rows: Ints, count: int) -> Floats:
        """Return the first joints of these rows, which every scene has."""
        if (joints := self.arrays["joints"]).dtype != object:
            return joints[rows, :count]
        return np.array([one[:count] for one in joints[rows].flat]).reshape(*rows.shape, count)

    def render_states(self, rows: Ints) -> Floats:
        """Return the render state of each of these rows."""
        own = self.arrays.get("render_state", np.zeros(0))
        if own.size and own.dtype != object:
            return own[rows]
        joints, poses = self.arrays["joints"][rows], self.arrays["object_poses"][rows]
        if not own.size and object not in (joints.dtype, poses.dtype):
            return positions(joints, poses)
        each = zip(rows, joints, poses, strict=True)
        return stack([own[row] if own.size and own[row].size else np.append(*usual) for row, *usual in each])

    def _store(self, ids: Ints, frame: Frame, **actions: Floats | None) -> None:
        rows = self.last[ids]
        for arrays, new, types in (
            (self.arrays, vars(frame) | actions | {"state": None}, _TYPES),
            (self.state, frame.state, {}),
        ):
            for name, values in new.items():
                if values is None:
                    continue
                if name not in arrays:
                    arrays[name] = np.zeros((self._rows, *values.shape[1:]), types.get(name, float))
                array = arrays[name]
                if values.shape[1:] != array.shape[1:] or object in (values.dtype, array.dtype):
                    # Scenes differ in size, so from now on each row is an array of its own.
                    if array.dtype != object:
                        array = arrays[name] = np.fromiter(array, object, len(array))
                    kind = types.get(name, float)
                    values = np.fromiter((np.array(one, kind) for one in values), object, len(values))
                array[rows] = values
