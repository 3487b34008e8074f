"""The demonstrator. Its action depends on the present state alone, so it can correct any mistake."""

import math
from collections.abc import Mapping, Sequence

from vlaprobe.core.actions import EMPTY_BELOW
from vlaprobe.core.arrays import Floats
from vlaprobe.core.task import Goal
from vlaprobe.scenes.controller import CLOSED, OPEN, RELEASE_GAP, STRIDE, TURN, Action, Grasp
from vlaprobe.scenes.tabletop.scene import Scene

_WIDE_OPEN = 0.9
_IN_HAND = 0.025  # metres between the fingertips and the point to grasp
_FUNNEL_MOUTH = 0.005  # the hand may come down fully once it is this near, sideways
_FUNNEL_SLOPE = 2.0
_SLIDE = 0.012  # the longest sideways step at the height of the objects
_CLOSES_WITHIN, _OPENS_WITHIN = 0.009, 0.014


class FeedbackExpert:
    """Picks up and places in one scene."""

    def __init__(self, scene: Scene) -> None:
        self._destinations = scene.destinations
        tallest = max(one.extents[2] for one in (scene.movables | scene.destinations).values())
        self._grasps = {name: Grasp(one.extents.tolist(), tallest) for name, one in scene.objects.items()}

    def __call__(
        self, goal: Goal, hand: Sequence[float], opening: float, poses: Mapping[str, Floats]
    ) -> Action:
        pose = poses[goal.object].tolist()
        grasp, place = self._grasps[goal.object], self._destinations[goal.destination]
        handle = (pose[0], pose[1], pose[2] + grasp.above_centre)
        if EMPTY_BELOW < opening < _WIDE_OPEN and math.dist(hand[:3], handle) < _IN_HAND:
            floor = (*place.centre, grasp.size[2] / 2 + grasp.above_centre + RELEASE_GAP)
            arrived = math.dist(hand[:3], floor) < _OPENS_WITHIN
            return _toward(hand, floor, -hand[5], grasp.clearance, OPEN if arrived else CLOSED)
        if all(abs(pose[i] - place.centre[i]) < place.size[i] / 2 for i in range(2)):
            return _toward(hand, (*hand[:2], handle[2] + grasp.clearance), 0.0, 0.0, OPEN)
        arrived = opening >= _WIDE_OPEN and math.dist(hand[:3], handle) < _CLOSES_WITHIN
        turn = grasp.across(pose[3] - hand[5])
        return _toward(hand, handle, turn, grasp.clearance, CLOSED if arrived else OPEN)


def _toward(
    hand: Sequence[float], point: Sequence[float], turn: float, clearance: float, grip: float
) -> Action:
    """Return one step down a funnel that ends at `point`. A low gripper beside it climbs out first."""
    dx, dy, above = point[0] - hand[0], point[1] - hand[1], hand[2] - point[2]
    aside = math.hypot(dx, dy)
    dz = min(clearance, _FUNNEL_SLOPE * max(0.0, aside - _FUNNEL_MOUTH)) - above
    sideways = min(1.0, max(_SLIDE, above - _SLIDE) / max(aside, _SLIDE)) if dz > _SLIDE else 1.0
    scale = STRIDE / max(STRIDE, math.hypot(sideways * aside, dz))
    move = (scale * sideways * dx, scale * sideways * dy, scale * dz)
    return (*move, -hand[3], -hand[4], max(-TURN, min(TURN, turn)), grip)
