"""Finds the objects that the gripper chose, by coming down to one and closing, staying or pushing."""

from collections.abc import Sequence
from itertools import groupby

import numpy as np

from vlaprobe.core.arrays import Floats
from vlaprobe.evaluate.attribution import thresholds as limit
from vlaprobe.evaluate.attribution.commitment import Commitment, nearest
from vlaprobe.evaluate.attribution.gestures import Gesture
from vlaprobe.evaluate.attribution.motion import Motion, on_table, spans
from vlaprobe.evaluate.attribution.pushes import with_push
from vlaprobe.evaluate.attribution.wandering import Wandering


def object_commitments(motion: Motion, gestures: Sequence[Gesture], wandering: Wandering) -> list[Commitment]:
    """Return every commitment to an object, in order."""
    names = motion.trace.objects
    found = [
        Commitment(names[index], 0, 0, f"step 0: holding {names[index]}", clear=False)
        for index in np.flatnonzero(motion.pinched[0])
    ]
    aimed = [
        (index, gesture, distances)
        for gesture in gestures
        if _can_select_object(motion, gesture)
        and (
            index := nearest(distances := motion.to_rest_positions(gesture.frames), motion.reach, motion.size)
        )
        is not None
        # To bring something to a plate is not to go for the plate.
        and not (names[index] in motion.trace.destinations and motion.delivers(gesture.frames))
    ]
    # Gestures at one object are one attempt until the gripper has been away from it.
    absences = np.cumsum(motion.to_objects(on_table(motion.rest_positions)) > 2 * motion.reach, axis=0)
    for (index, _), group in groupby(aimed, key=lambda entry: (entry[0], absences[entry[1].frame, entry[0]])):
        _, attempt, measures = zip(*group, strict=True)
        since = found[-1].until if found else 0
        # A lingering gripper drifts over the object in time, so its nearest stay does not show its aim.
        aims = [m[index] for g, m in zip(attempt, measures, strict=True) if g.verb != "stayed"]
        usual = float(np.median([distances[index] for distances in measures]))
        score = _attempt_score(motion, attempt, min([measures[0][index], usual, *aims]))
        score += wandering.approach_score(since, attempt[0].frames[0])
        if _brings(motion, index, attempt) or score >= wandering.penalty(score, attempt[0].frame):
            found.append(_commitment(motion, index, attempt, measures))
    return with_push(motion, found, wandering)


def _can_select_object(motion: Motion, gesture: Gesture) -> bool:
    """Return whether a gesture counts. A dip needs a late closing, a linger, or the episode's end."""
    if gesture.verb != "dipped":
        return gesture.verb not in ("released", "parked")
    lingered = gesture.frame == motion.last or len(gesture.frames) > motion.frames(limit.STAY_SECONDS)
    return lingered or motion.closes_within(gesture.frames, 2 * limit.LATE_SECONDS)


def _brings(motion: Motion, index: int, attempt: Sequence[Gesture]) -> bool:
    """Return whether the attempt carries the object to a destination, which outweighs any penalty."""
    for carry in spans(motion.carried[:, index]):
        start, end = motion.object_xy[[carry[0], carry[-1]], index]
        if (
            attempt[0].frame <= carry[0] <= attempt[-1].frame + motion.frames(2 * limit.LATE_SECONDS)
            and abs(end - start) > motion.reach
            and motion.to_destinations(end).min() < 0
            and motion.low[carry[-1]]
        ):
            return True
    return False


def _attempt_score(motion: Motion, attempt: Sequence[Gesture], distance: float) -> int:
    verbs = {gesture.verb for gesture in attempt}
    closed = motion.closes_within(range(attempt[0].frames[0] - 1, attempt[-1].frame + 1), limit.LATE_SECONDS)
    stayed = {frame for gesture in attempt if gesture.verb == "stayed" for frame in gesture.frames}
    return (
        2 * ("grasped" in verbs)
        + (closed and (bool(verbs & {"stayed", "dipped"}) or _is_first_try(motion, attempt[0])))
        + (len(stayed) > motion.frames(limit.LONG_STAY_SECONDS))
        + int(distance < limit.PRECISE * motion.size)
        - (2 if closed else 3) * int(distance > limit.FRINGE * motion.reach)
    )


def _is_first_try(motion: Motion, gesture: Gesture) -> bool:
    """Return whether the gesture is the fingers' first closing, as the gripper first comes down."""
    frame = gesture.frame
    return frame == motion.closings[0] and motion.lowered(frame) and frame in motion.visits[0]


def _commitment(
    motion: Motion, index: int, attempt: Sequence[Gesture], measures: Sequence[Floats]
) -> Commitment:
    """Return an attempt's commitment. Its evidence is the first closing, if there was one."""
    decisive = next((n for n, gesture in enumerate(attempt) if gesture.verb in ("closed", "grasped")), 0)
    gesture, distances, names = attempt[decisive], measures[decisive], motion.trace.objects
    verb = {"grasped": "closed", "dipped": "came down"}.get(gesture.verb, gesture.verb)
    nearby = [i for i in np.argsort(distances)[:2] if np.isfinite(distances[i])]
    places = ", ".join(f"{1000 * distances[i]:.0f} mm from {names[i]}" for i in nearby)
    clear = distances[index] < limit.FRINGE * motion.reach
    return Commitment(
        names[index],
        attempt[0].frame,
        attempt[-1].frame,
        f"step {gesture.frame}: {verb} {places}",
        bool(clear),
    )
