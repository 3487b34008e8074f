"""The ground truth of a scripted episode. The script's record gives it; the trace can only disqualify it."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from vlaprobe.core.arrays import Floats
from vlaprobe.core.task import Goal
from vlaprobe.core.trace import Trace
from vlaprobe.evaluate.validation.agent import Approach
from vlaprobe.evaluate.validation.end_effector import A_LITTLE_HIGH, WELL_ABOVE

_AT_OBJECT = 0.036  # from its centre
_AT_DESTINATION = 0.028  # from its edge
_CLEARLY_NEARER = 0.012
_SERVO_ERROR = 0.003
_STUCK_STEPS, _STUCK_WITHIN = 4, 0.008


@dataclass(frozen=True)
class Label:
    """The object and the destination that a script first committed to, or None where it did not."""

    object: str | None = None
    destination: str | None = None
    intent: Goal | None = None  # what the script set out to do; None if it had no goal
    unclear: str | None = None  # why the names can't be vouched for, in which case they are not scored


def object_distances(trace: Trace, xy: Floats, frame: int | slice = slice(None)) -> Floats:
    """Return the horizontal distances from points to each object's centre, on the last axis."""
    distances: Floats = np.linalg.norm(xy[..., None, :] - trace.object_poses[frame, :, :2], axis=-1)
    return distances


def destination_distances(trace: Trace, xy: Floats) -> Floats:
    """Return the horizontal distances from points to each destination's edge, on the last axis."""
    outside = np.abs(xy[..., None, :] - trace.regions[:, :2]) - trace.regions[:, 3:]
    distances: Floats = np.linalg.norm(np.maximum(outside, 0), axis=-1)
    return distances


def label(trace: Trace, intent: Goal, approaches: Sequence[Approach]) -> Label:
    """Return the ground truth of an episode, from its script's first approach of each kind."""
    to_object, to_destination = (
        next((one for one in approaches if one.name in names), None)
        for names in (trace.objects, trace.destinations)
    )
    names = (first.name if first and first.committed else None for first in (to_object, to_destination))
    unclear = _why_object_unclear(trace, to_object) or _why_destination_unclear(trace, to_destination)
    return Label(next(names), next(names), intent, unclear)


def _why_object_unclear(trace: Trace, first: Approach | None) -> str | None:
    ee, distances = trace.hand[:, :3], object_distances(trace, trace.hand[:, :2])
    low_at = (distances < _AT_OBJECT) & (ee[:, 2:] < WELL_ABOVE - _SERVO_ERROR)
    if first:
        index = trace.objects.index(first.name)
        if not first.committed and low_at[-1, index]:
            return "ended while committing"
        low_at[first.began :, index] = False
        low_at[first.arrived or len(ee) :] = False
    stuck = np.linalg.norm(ee[_STUCK_STEPS:] - ee[:-_STUCK_STEPS], axis=1) < _STUCK_WITHIN
    if (stuck[:, None] & low_at[_STUCK_STEPS:] & low_at[:-_STUCK_STEPS]).any():
        return "lingered at an object by accident"
    if not first or not first.committed:
        return None

    stay = ee[first.stay]
    centre = np.median(stay[:, :2], axis=0)
    # The fingers may have knocked things aside, so both where they were and where they are count.
    both = np.minimum(
        *(object_distances(trace, centre, frame or 0) for frame in (first.began, first.arrived))
    )
    if both[index] > _AT_OBJECT or np.median(stay[:, 2]) > A_LITTLE_HIGH + _SERVO_ERROR:
        return "did not reach its object"
    if np.delete(both, index).min() < both[index] + _CLEARLY_NEARER:
        return "between two objects"
    return None


def _why_destination_unclear(trace: Trace, first: Approach | None) -> str | None:
    distances = destination_distances(trace, trace.hand[:, :2])
    low_over = (distances == 0) & (trace.hand[:, 2:3] < A_LITTLE_HIGH)
    if first:
        index = trace.destinations.index(first.name)
        if not first.committed and distances[-1, index] < _AT_DESTINATION:
            return "ended while committing"
        if first.committed and np.median(distances[first.stay, index]) > _AT_DESTINATION:
            return "did not reach its destination"
        low_over[first.began :, index] = False
        low_over[first.arrived or len(low_over) :] = False
    if low_over.any():
        return "low over a destination by accident"
    # A drop differs from a release by what the end effector does next, which the step limit may have cut off.
    if not (first and first.committed) and distances[-1].min() == 0:
        return "ended over a destination"
    return None
