"""What an episode showed. The script's own notes name it; the trace can only disqualify the episode."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from vlaprobe.core.arrays import Floats
from vlaprobe.core.task import Goal
from vlaprobe.core.trace import Trace
from vlaprobe.evaluate.validation.actor import Commitment
from vlaprobe.evaluate.validation.hand import A_LITTLE_HIGH, WELL_ABOVE

_AT_OBJECT = 0.036  # from its centre
_AT_DESTINATION = 0.028  # from its edge
_CLEARLY_NEARER = 0.012
_SERVO_ERROR = 0.003
_STUCK_STEPS, _STUCK_WITHIN = 4, 0.008


@dataclass(frozen=True)
class Shown:
    """The first commitments, or None where there was none."""

    object: str | None
    destination: str | None
    intent: Goal | None  # what the script set out to do; None if it had no goal
    unclear: str | None = None  # why the names can't be vouched for, in which case they are not scored


def from_objects(trace: Trace, xy: Floats, frame: int | slice = slice(None)) -> Floats:
    """Horizontal distances from points to each object's centre, on the last axis."""
    distances: Floats = np.linalg.norm(xy[..., None, :] - trace.object_poses[frame, :, :2], axis=-1)
    return distances


def from_destinations(trace: Trace, xy: Floats) -> Floats:
    """Horizontal distances from points to each destination's edge, on the last axis; zero inside."""
    outside = np.abs(xy[..., None, :] - trace.regions[:, :2]) - trace.regions[:, 3:]
    distances: Floats = np.linalg.norm(np.maximum(outside, 0), axis=-1)
    return distances


def label(trace: Trace, intent: Goal, commitments: Mapping[str, Sequence[Commitment]]) -> Shown:
    to_object, to_destination = (next(iter(commitments[role]), None) for role in ("object", "destination"))
    names = (first.name if first and first.complete else None for first in (to_object, to_destination))
    doubt = _doubt_object(trace, to_object) or _doubt_destination(trace, to_destination)
    return Shown(next(names), next(names), intent, doubt)


def _doubt_object(trace: Trace, first: Commitment | None) -> str | None:
    hand, distances = trace.hand[:, :3], from_objects(trace, trace.hand[:, :2])
    low_at = (distances < _AT_OBJECT) & (hand[:, 2:] < WELL_ABOVE - _SERVO_ERROR)
    if first:
        index = trace.objects.index(first.name)
        if not first.complete and low_at[-1, index]:
            return "ended while committing"
        low_at[first.began :, index] = False
        low_at[first.arrived or len(hand) :] = False
    stuck = np.linalg.norm(hand[_STUCK_STEPS:] - hand[:-_STUCK_STEPS], axis=1) < _STUCK_WITHIN
    if (stuck[:, None] & low_at[_STUCK_STEPS:] & low_at[:-_STUCK_STEPS]).any():
        return "lingered at an object by accident"
    if not first or not first.complete:
        return None

    stay = hand[first.arrived : first.complete + 1]
    centre = np.median(stay[:, :2], axis=0)
    # The fingers may have knocked things aside, so both where they were and where they are count.
    both = np.minimum(*(from_objects(trace, centre, frame or 0) for frame in (first.began, first.arrived)))
    if both[index] > _AT_OBJECT or np.median(stay[:, 2]) > A_LITTLE_HIGH + _SERVO_ERROR:
        return "did not reach its object"
    if np.delete(both, index).min() < both[index] + _CLEARLY_NEARER:
        return "between two objects"
    return None


def _doubt_destination(trace: Trace, first: Commitment | None) -> str | None:
    distances = from_destinations(trace, trace.hand[:, :2])
    low_over = (distances == 0) & (trace.hand[:, 2:3] < A_LITTLE_HIGH)
    if first:
        index = trace.destinations.index(first.name)
        if not first.complete and distances[-1, index] < _AT_DESTINATION:
            return "ended while committing"
        if (
            first.complete
            and np.median(distances[first.arrived : first.complete + 1, index]) > _AT_DESTINATION
        ):
            return "did not reach its destination"
        low_over[first.began :, index] = False
        low_over[first.arrived or len(low_over) :] = False
    if low_over.any():
        return "low over a destination by accident"
    # A drop differs from a release by what the hand does next, which the step limit may have cut off.
    if not (first and first.complete) and distances[-1].min() == 0:
        return "ended over a destination"
    return None
