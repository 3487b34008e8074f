"""Turns a planner's skills into the scripted controller's motions."""

from collections.abc import Iterator, Mapping
from itertools import product

import numpy as np

from vlaprobe.core.arrays import Floats
from vlaprobe.core.trace import Skill
from vlaprobe.scenes.controller import (
    CLOSED,
    HEADROOM,
    OPEN,
    RELEASE_GAP,
    Action,
    ControllerState,
    Grasp,
    WaypointController,
)
from vlaprobe.scenes.robots.end_effector import EE_START_POSE
from vlaprobe.scenes.symbolic_state import HAND, TABLE, TaskProgress
from vlaprobe.scenes.tabletop.scene import Scene

_BELOW_KNOB_TOP = 0.008
_PAST_THE_STOP = 0.007  # a knob creeps between the fingers, so push a lid home
_TABLE_SPOTS = 9  # tried along each side of an area


class SkillController(WaypointController):
    """Carries out one episode's skills. Each ends where the gripper started, where it hides nothing."""

    def __init__(self, scene: Scene, senses: ControllerState, rng: np.random.Generator, noise: float) -> None:
        super().__init__(EE_START_POSE[:3], senses, rng, noise)
        self._scene = scene
        tallest_object = float(scene.sizes[:, 2].max())
        self._tallest = max(tallest_object, *(place.height for place in scene.destinations.values()))
        self._travel = self._tallest + HEADROOM + tallest_object / 2

    def execute(self, skill: Skill, now: TaskProgress, lids: Mapping[str, float]) -> list[Action]:
        """Return all the actions of a possible skill, from the poses as they are now."""
        if skill.verb == "take":
            motion, grip = self._take(skill.target), CLOSED
        elif skill.verb == "put":
            motion, grip = self._put(skill.target, now), OPEN
        else:
            motion, grip = self._slide(skill.target, lids[skill.target], float(skill.verb == "open")), OPEN
        x, y, z = EE_START_POSE[:3].tolist()
        return [*motion, *self.move(x, y, z, 0.0, grip)]

    def _take(self, name: str) -> Iterator[Action]:
        x, y, z, yaw = self.grasp_pose(
            name, Grasp(self._scene.movables[name].extents.tolist(), self._tallest)
        )
        yield from self.grip_at(x, y, z, yaw, CLOSED, self._travel)

    def _put(self, place: str, now: TaskProgress) -> Iterator[Action]:
        (held,) = now.contents(HAND)[:1]
        others = [self.senses.poses[name][:2] for name in self._scene.movables if name != held]
        spots = self._table_spots() if place == TABLE else self._scene.destinations[place].spots
        if in_the_way := others if place == TABLE or now.contents(place) else []:
            gaps = np.linalg.norm(spots[:, None] - np.array(in_the_way), axis=2).min(axis=1)
            spots = spots[gaps.argmax(), None]
        x, y = self.perceived(spots[0])
        hanging = EE_START_POSE[2] - self.senses.poses[held][2] + self._scene.movables[held].extents[2] / 2
        yield from self.grip_at(x, y, float(hanging) + RELEASE_GAP, 0.0, OPEN, self._travel)

    def _table_spots(self) -> Floats:
        """Return a grid over the areas in which objects start."""
        return np.array(
            [
                spot
                for area in self._scene.layout.areas
                for spot in product(np.linspace(*area.x, _TABLE_SPOTS), np.linspace(*area.y, _TABLE_SPOTS))
            ]
        )

    def _slide(self, name: str, opening: float, wanted: float) -> Iterator[Action]:
        box = self._scene.destinations[name]
        x, y = self.perceived(box.knob(opening))
        way = box.knob(wanted) - box.knob(opening)
        dx, dy = (way * (1 + _PAST_THE_STOP / np.linalg.norm(way))).tolist()
        z = box.height - _BELOW_KNOB_TOP
        yield from self.move(x, y, self._travel, 0.0, OPEN)
        yield from self.move(x, y, z, 0.0, OPEN)
        yield from self.move(x, y, z, 0.0, CLOSED)
        yield from self.move(x + dx, y + dy, z, 0.0, CLOSED)
        yield from self.move(x + dx, y + dy, z, 0.0, OPEN)
        yield from self.move(x + dx, y + dy, self._travel, 0.0, OPEN)
