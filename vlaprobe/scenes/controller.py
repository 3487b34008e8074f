"""Implements the scripted pick-and-place controller, which acts through the same actions as a VLA."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from vlaprobe.core.actions import EMPTY_BELOW
from vlaprobe.core.arrays import Floats
from vlaprobe.core.task import Goal

Action = tuple[float, ...]
Sizes = Mapping[str, Sequence[float]]
OPEN, CLOSED = 1.0, 0.0
HOLD_STILL: Action = (0.0,) * 6 + (OPEN,)

STRIDE = 0.035  # metres a step, about the longest in the Bridge data
TURN = 0.25  # radians a step
_CLEARANCE = 0.06  # at least this, between the grasp's height and the travelling height
HEADROOM = 0.015  # between a carried object and the tallest entity on the table
_DEEPEST_GRASP = 0.03  # below an object's top, so that the palm stays clear of it
_SQUARE = 0.002  # sides that differ by less are alike
RELEASE_GAP = 0.004
_NOISE_LIMIT = 2.0  # standard deviations; a longer tail would make one cube look like its neighbour


@dataclass
class ControllerState:
    """The object poses and the gripper opening that the controller sees, updated before each step."""

    poses: Mapping[str, Floats]
    opening: float
    starts_holding: bool = False  # at an episode's first step, both fingers touch an object


class Grasp:
    """The grasp for an object of this size, on a table whose tallest entity is `tallest` high."""

    def __init__(self, size: Sequence[float], tallest: float) -> None:
        self.size = size
        self.above_centre = max(0, size[2] / 2 - _DEEPEST_GRASP)
        self.clearance = max(_CLEARANCE, tallest + HEADROOM)

    def across(self, yaw: float) -> float:
        """Return the least turn that has the fingers close across the object's narrow side."""
        length, width, _ = self.size
        if abs(length - width) < _SQUARE:
            return math.remainder(yaw, math.pi / 2)
        return math.remainder(yaw + (width > length) * math.pi / 2, math.pi)


class WaypointController:
    """Moves in straight lines from `start`, to places that it perceives with `noise` metres of error."""

    stride = STRIDE

    def __init__(
        self, start: Floats, senses: ControllerState, rng: np.random.Generator, noise: float
    ) -> None:
        self.senses = senses
        self._rng, self._noise = rng, noise
        self._target = (*start.tolist(), 0.0)

    def perceived(self, true: Floats) -> list[float]:
        """Return a pose or a point, with the error of perception added to its x and y."""
        pose = np.array(true)
        if self._noise:
            error = self._rng.standard_normal(2)
            while math.hypot(*error) > _NOISE_LIMIT:
                error = self._rng.standard_normal(2)
            pose[:2] += self._noise * error
        return [float(value) for value in pose]

    def grasp_pose(self, name: str, grasp: Grasp) -> tuple[float, float, float, float]:
        """Return the x, y, z and yaw at which to grasp an object."""
        x, y, z, yaw = self.perceived(self.senses.poses[name])
        return x, y, z + grasp.above_centre, grasp.across(yaw)

    def move(self, x: float, y: float, z: float, yaw: float, grip: float) -> Iterator[Action]:
        """Yield equal steps along a straight line, or one step if the gripper is there already."""
        dx, dy, dz, turn = (to - at for to, at in zip((x, y, z, yaw), self._target, strict=True))
        self._target = (x, y, z, yaw)
        steps = max(1, math.ceil(math.hypot(dx, dy, dz) / self.stride), math.ceil(abs(turn) / TURN))
        for _ in range(steps):
            yield (dx / steps, dy / steps, dz / steps, 0.0, 0.0, turn / steps, grip)

    def grip_at(
        self, x: float, y: float, z: float, yaw: float, grip: float, travel: float
    ) -> Iterator[Action]:
        """Yield the steps that descend from the `travel` height, switch the gripper to `grip`, and rise."""
        before = OPEN if grip == CLOSED else CLOSED
        for height, command in ((travel, before), (z, before), (z, grip), (travel, grip)):
            yield from self.move(x, y, height, yaw, command)


class PickAndPlace(WaypointController):
    """Carries out `goals` in turn. `actions` yields one for each step, until it is done or gives up."""

    def __init__(
        self,
        goals: Sequence[Goal],
        start: Floats,
        senses: ControllerState,
        sizes: Sizes,
        rng: np.random.Generator,
        noise: float,
        retries: int,
    ) -> None:
        super().__init__(start, senses, rng, noise)
        self.actions = (action for goal in goals for action in self._pick_and_place(goal, sizes, retries))

    def _pick_and_place(self, goal: Goal, sizes: Sizes, retries: int) -> Iterator[Action]:
        grasp = Grasp(sizes[goal.object], max(size[2] for size in sizes.values()))
        if self.senses.starts_holding:
            yield from self._place(goal.destination, grasp.size[2] / 2, grasp.clearance)
            return
        for _ in range(retries + 1):
            x, y, height, yaw = self.grasp_pose(goal.object, grasp)
            yield from self.grip_at(x, y, height, yaw, CLOSED, travel=height + grasp.clearance)
            if self.senses.opening > EMPTY_BELOW:
                yield from self._place(goal.destination, height, grasp.clearance)
                return

    def _place(self, destination: str, height: float, clearance: float) -> Iterator[Action]:
        x, y, floor, _ = self.perceived(self.senses.poses[destination])
        yield from self.grip_at(x, y, floor + height + RELEASE_GAP, 0.0, OPEN, travel=height + clearance)
