"""The scripted pick-and-place for LIBERO, whose arm lags, whose fingers are slow and whose bowls are wide."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Self

import numpy as np

from vlaprobe.core.arrays import Floats
from vlaprobe.core.task import Goal
from vlaprobe.scenes.controller import CLOSED, OPEN, Action, Grasp, PickAndPlace, Sizes

WIDEST = 0.075  # a wider object is taken by its rim
RIM = 0.006  # from a rim's outer edge to the middle of the fingers
_FINGERS, _PALM = 0.04, 0.1  # their length, and its half width
_HEADROOM = 0.025
_DEEPEST = 0.08  # below a wall's top; any lower, and the palm would meet it
_STRIDE = 0.05  # metres a step, which is the arm's top speed: the step limits leave no time for less
_CATCH_UP_STEPS = 2
_EMPTY_BELOW = 0.03  # a rim holds the fingers hardly apart


@dataclass(frozen=True)
class Carry:
    """Where the hand takes an object, and where it lets go."""

    grasp: Floats  # x, y, z
    yaw: float
    release: Floats
    height: float  # at which it travels

    @classmethod
    def of(cls, goal: Goal, poses: Mapping[str, Floats], sizes: Sizes, held_at: Floats | None = None) -> Self:
        """Plan the carry. `held_at` is where the gripper is, if it holds the object already."""
        centre, size, place = poses[goal.object], sizes[goal.object], poses[goal.destination]
        grasp = Grasp(size, tallest=0)
        yaw, offset = grasp.across(centre[3]), np.array([0, 0, grasp.above_centre])
        if held_at is not None:
            yaw, offset = 0.0, held_at - centre[:3]
        elif min(size[:2]) > WIDEST:
            yaw = 0.0 if math.isclose(*size[:2], rel_tol=0.05) else yaw
            sideways = (min(size[:2]) / 2 - RIM) * np.array([-math.sin(yaw), math.cos(yaw), 0])
            rims = offset + sideways, offset - sideways
            offset = max(rims, key=lambda rim: _room(centre[:3] + rim, goal.object, poses, sizes))
        hanging = offset[2] + size[2] / 2
        wall, tallest = sizes[goal.destination][2], max(size[2] for size in sizes.values())
        release = np.array([*(place[:2] + offset[:2]), place[2] + max(wall - _DEEPEST, 0) + hanging])
        underside = max(tallest, place[2] + wall, centre[2] + size[2] / 2) + _HEADROOM
        return cls(centre[:3] + offset, yaw, release, underside + hanging)


def _room(point: Floats, name: str, poses: Mapping[str, Floats], sizes: Sizes) -> float:
    """Return the least gap from a gripper at `point` to anything but the object and what that stands on."""
    gaps = [math.inf]
    for other, pose in poses.items():
        radius = max(sizes[other][:2]) / 2
        if math.dist(pose[:2], poses[name][:2]) > radius:
            meets_palm = pose[2] + sizes[other][2] / 2 > point[2] + _FINGERS
            gaps.append(math.dist(pose[:2], point[:2]) - radius - _PALM * meets_palm)
    return min(gaps)


class LiberoPickAndPlace(PickAndPlace):
    """Waits for the arm at each waypoint, and takes a wide object by its rim."""

    stride = _STRIDE

    def _pick_and_place(self, goal: Goal, sizes: Sizes, retries: int) -> Iterator[Action]:
        for _ in range(retries + 1):
            poses, start = self.senses.poses, np.array(self._target[:3])
            in_gripper = self.senses.starts_holding and math.dist(start, poses[goal.object][:3]) < _PALM
            carry = Carry.of(goal, poses, sizes, start if in_gripper else None)
            (x, y, z), (to_x, to_y, to_z) = self.perceived(carry.grasp), self.perceived(carry.release)
            if not in_gripper:
                yield from self._arrive(x, y, carry.height, carry.yaw, OPEN)
                yield from self._arrive(x, y, z, carry.yaw, OPEN)
                yield from self._arrive(x, y, z, carry.yaw, CLOSED)
            yield from self.move(x, y, carry.height, carry.yaw, CLOSED)
            if self.senses.opening > _EMPTY_BELOW:
                yield from self._arrive(to_x, to_y, carry.height, carry.yaw, CLOSED)
                yield from self._arrive(to_x, to_y, to_z, carry.yaw, CLOSED)
                yield from self._arrive(to_x, to_y, to_z, carry.yaw, OPEN)
                yield from self.move(to_x, to_y, carry.height, carry.yaw, OPEN)
                return

    def _arrive(self, x: float, y: float, z: float, yaw: float, grip: float) -> Iterator[Action]:
        yield from self.move(x, y, z, yaw, grip)
        yield from [(0.0,) * 6 + (grip,)] * _CATCH_UP_STEPS
