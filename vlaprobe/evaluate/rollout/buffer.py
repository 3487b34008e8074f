"""The frames so far of the episodes in a world's slots."""

from typing import Any

import numpy as np

from vlaprobe.core.actions import ACTION_SIZE
from vlaprobe.core.arrays import Floats, Ints
from vlaprobe.scenes.robots.registry import ROBOTS
from vlaprobe.scenes.tabletop.env import State
from vlaprobe.scenes.tabletop.scene import Scene

_LARGEST = float(np.finfo(np.float32).max)


class TrajectoryBuffer:
    """Arrays are `(slots, frames, ...)`, in the single precision that run folders store.

    Policies and the judge both read these, so a stored trace gives the same pictures and the same verdict.
    """

    def __init__(self, scene: Scene, slots: int, frames: int) -> None:
        count = len(scene.things)
        self.last = np.zeros(slots, int)  # each slot's latest frame
        self.actions = np.zeros((slots, frames, ACTION_SIZE), np.float32)  # the one that led to each frame
        self.hand = np.zeros((slots, frames, 6), np.float32)
        self.opening = np.zeros((slots, frames), np.float32)
        self.joints = np.zeros(
            (slots, frames, len(ROBOTS[scene.robot].start_joints) + len(scene.boxes)), np.float32
        )
        self.object_poses = np.zeros((slots, frames, count, 7), np.float32)
        self.contacts = np.zeros((slots, frames, count, 2), bool)

    def start(self, slots: Ints, state: State) -> None:
        self.last[slots] = 0
        self._store(slots, state)

    def append(self, slots: Ints, actions: Floats, state: State) -> None:
        self.last[slots] += 1
        self.actions[slots, self.last[slots]] = np.clip(actions, -_LARGEST, _LARGEST)
        self._store(slots, state)

    def drop_last(self, slot: int) -> None:
        self.last[slot] -= 1

    def frames(self, slot: int) -> dict[str, Any]:
        """Copies of one slot's arrays, named as in `Trace`."""
        end = self.last[slot] + 1
        fields = ("hand", "opening", "joints", "object_poses", "contacts")
        copies = {field: getattr(self, field)[slot, :end].copy() for field in fields}
        return copies | {"actions": self.actions[slot, 1:end].copy()}

    def _store(self, slots: Ints, state: State) -> None:
        now = slots, self.last[slots]
        self.hand[now], self.opening[now], self.joints[now] = state.hand, state.opening, state.joints
        self.object_poses[now], self.contacts[now] = state.objects, state.contacts
