"""The judge, and the simple rules that other benchmarks use, as classifiers of a failed episode."""

from collections.abc import Callable
from typing import NamedTuple, Self

import numpy as np

from vlaprobe.core.arrays import Bools
from vlaprobe.core.task import Goal
from vlaprobe.core.trace import Trace
from vlaprobe.evaluate.attribution import judge
from vlaprobe.evaluate.validation.labels import destination_distances

OURS = "ours"
_MOVED = 0.002
_LIFTED = 0.01
_NEAR_DESTINATION = 0.025  # from its edge, so that a release just outside counts
_GROUNDING_CAUSES = {
    (True, False): "wrong_object",
    (False, True): "wrong_destination",
    (True, True): "wrong_both",
}


class Classification(NamedTuple):
    """The part of a verdict that is scored. `cause` is a grounding cause or None."""

    outcome: str
    cause: str | None
    object: str | None
    destination: str | None

    @classmethod
    def from_choices(cls, goal: Goal, object: str | None, destination: str | None) -> Self:
        """Classify a failed episode in which this object and this destination were chosen."""
        wrong = (object not in (None, goal.object), destination not in (None, goal.destination))
        if cause := _GROUNDING_CAUSES.get(wrong):
            return cls("grounding", cause, object, destination)
        return cls("control" if object or destination else "undetermined", None, object, destination)


def ours(trace: Trace) -> Classification:
    """Classify with vlaprobe's judge."""
    verdict = judge(trace)
    cause = verdict.cause if verdict.outcome == "grounding" else None
    return Classification(verdict.outcome, cause, verdict.chosen_object, verdict.chosen_destination)


def first_touched(trace: Trace) -> Classification:
    """Take the first object that a finger touched as the chosen one."""
    return _with_destination(trace, _first(trace.contacts[..., 0] | trace.contacts[..., 1]))


def moved_most(trace: Trace) -> Classification:
    """Take the object that got furthest from its start as the chosen one."""
    moved = np.linalg.norm(trace.object_poses[..., :3] - trace.object_poses[0, :, :3], axis=2).max(axis=0)
    return _with_destination(trace, int(moved.argmax()) if moved.max() > _MOVED else None)


def lifted(trace: Trace) -> Classification:
    """Take the first object that was lifted as the chosen one."""
    heights = trace.object_poses[..., 2]
    return _with_destination(trace, _first(heights > heights[0] + _LIFTED))


def nearest_at_the_end(trace: Trace) -> Classification:
    """Take the object that ended nearest to the end effector as the chosen one."""
    distances = np.linalg.norm(trace.object_poses[-1, :, :3] - trace.hand[-1, :3], axis=1)
    return _with_destination(trace, int(distances.argmin()))


def _first(events: Bools) -> int | None:
    """Return the column of the earliest event in a `(frames, columns)` array."""
    found = np.argwhere(events)
    return int(found[0, 1]) if len(found) else None


def _with_destination(trace: Trace, index: int | None) -> Classification:
    """Classify with the destination where the object ended, or else the first where the gripper opened."""
    opened = np.flatnonzero(np.diff((trace.actions[:, 6] > 0.5).astype(int)) > 0) + 1
    places = trace.hand[opened, :2]
    if index is not None:
        places = np.vstack([trace.object_poses[-1, index, :2], places])
    reached = _first(destination_distances(trace, places) < _NEAR_DESTINATION)
    return Classification.from_choices(
        trace.goal[0],
        None if index is None else trace.objects[index],
        None if reached is None else trace.destinations[reached],
    )


RULES: dict[str, Callable[[Trace], Classification]] = {
    OURS: ours,
    "first touched": first_touched,
    "moved most": moved_most,
    "lifted": lifted,
    "nearest at the end": nearest_at_the_end,
}
