"""The objects that a hand went for: it came down to one and closed, stayed or pushed."""

from collections.abc import Iterator, Sequence
from itertools import groupby

import numpy as np

from vlaprobe.arrays import Floats
from vlaprobe.evaluate.attribution import thresholds as limit
from vlaprobe.evaluate.attribution.commitment import Commitment, nearest
from vlaprobe.evaluate.attribution.gestures import Gesture
from vlaprobe.evaluate.attribution.motion import Motion, spans
from vlaprobe.evaluate.attribution.purpose import Purpose


def object_commitments(motion: Motion, gestures: Sequence[Gesture], purpose: Purpose) -> list[Commitment]:
    """All of them, in order."""
    names = motion.trace.objects
    found = [
        Commitment(names[index], 0, f"step 0: holding {names[index]}", clear=False)
        for index in np.flatnonzero(motion.pinched[0])
    ]
    aimed = [
        (index, gesture, distances)
        for gesture in gestures
        if _takes(motion, gesture)
        and (index := nearest(distances := motion.from_homes(gesture.frames), motion.reach, motion.size))
        is not None
    ]
    for index, group in groupby(aimed, key=lambda entry: entry[0]):
        _, attempt, measures = zip(*group, strict=True)
        since = found[-1].frame if found else 0
        weight = _merits(motion, attempt, min(distances[index] for distances in measures))
        weight += purpose.approach(min(since, attempt[0].frames[0]), attempt[0].frames[0])
        if weight >= purpose.doubts:
            found.append(_commitment(motion, index, attempt, measures))
    return _with_pushes(motion, found, purpose)


def _takes(motion: Motion, gesture: Gesture) -> bool:
    """A dip alone is a brush, unless the fingers close late, the hand lingers, or the episode ends there."""
    if gesture.verb != "dipped":
        return gesture.verb != "released"
    lingered = gesture.frame == motion.last or len(gesture.frames) > motion.frames(limit.STAY_SECONDS)
    return lingered or motion.closes_within(gesture.frames, limit.LATE_SECONDS)


def _merits(motion: Motion, attempt: Sequence[Gesture], distance: float) -> int:
    verbs = {gesture.verb for gesture in attempt}
    closed = motion.closes_within(range(attempt[0].frames[0] - 1, attempt[-1].frame + 1), limit.LATE_SECONDS)
    stayed = {frame for gesture in attempt if gesture.verb == "stayed" for frame in gesture.frames}
    return (
        2 * ("grasped" in verbs)
        + (closed and bool(verbs & {"stayed", "dipped"}))
        + (len(stayed) > motion.frames(limit.LONG_STAY_SECONDS))
        + int(distance < limit.PRECISE * motion.size)
        - 2 * int(distance > limit.FRINGE * motion.reach)
    )


def _commitment(
    motion: Motion, index: int, attempt: Sequence[Gesture], measures: Sequence[Floats]
) -> Commitment:
    """The evidence is the first closing where there was one, as that is what a reader looks for."""
    telling = next((n for n, gesture in enumerate(attempt) if gesture.verb in ("closed", "grasped")), 0)
    gesture, distances, names = attempt[telling], measures[telling], motion.trace.objects
    verb = {"grasped": "closed", "dipped": "came down"}.get(gesture.verb, gesture.verb)
    places = ", ".join(f"{1000 * distances[i]:.0f} mm from {names[i]}" for i in np.argsort(distances)[:2])
    clear = distances[index] < limit.FRINGE * motion.reach
    return Commitment(names[index], attempt[0].frame, f"step {gesture.frame}: {verb} {places}", bool(clear))


def _with_pushes(motion: Motion, found: list[Commitment], purpose: Purpose) -> list[Commitment]:
    """A push starts beside its object, perhaps nearer another, so it overrules gestures on the same descent.

    A shove on the way to another object is a brush.
    """
    for index, push in _pushes(motion):
        name = motion.trace.objects[index]
        descent = next((visit for visit in spans(motion.low) if push.start in visit), push)
        earlier = [c for c in found if c.frame < descent.start or (c.frame < push.start and c.name == name)]
        later = [c for c in found if c.frame >= push.start and c.name != name]
        start, end = motion.object_xy[push.start - 1, index], motion.object_xy[push.stop - 1, index]
        delivered = motion.to_destinations(end).min() < limit.OUTSIDE * motion.size
        if earlier:
            break
        if later and not (delivered and motion.to_objects[later[0].frame].min() > motion.reach / 2):
            continue
        if purpose.approach(0, descent.start) + delivered > purpose.doubts or any(
            c.name == name for c in found
        ):
            evidence = f"step {push.start}: pushed {name} {1000 * abs(end - start):.0f} mm"
            return [
                Commitment(name, push.start, evidence, clear=False),
                *(c for c in found if c.frame > push.start),
            ]
    return found


def _pushes(motion: Motion) -> Iterator[tuple[int, range]]:
    """Each object that was shoved a long way without being carried, and the frames of it, earliest first."""
    pushes = []
    for index in np.flatnonzero(motion.shoved).tolist():
        for touch in spans(motion.touched[:, index], bridge=motion.frames(limit.LATE_SECONDS)):
            moved = abs(motion.object_xy[touch[-1], index] - motion.object_xy[max(touch.start - 1, 0), index])
            if (
                moved > limit.PUSHED * motion.size
                and not motion.carried[touch.start : touch.stop, index].any()
            ):
                pushes.append((index, touch))
    return iter(sorted(pushes, key=lambda push: push[1].start))
