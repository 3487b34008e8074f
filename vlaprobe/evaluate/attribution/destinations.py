"""The destinations that a hand went for: it lowered over one, or let go there on purpose."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from vlaprobe.evaluate.attribution import thresholds as limit
from vlaprobe.evaluate.attribution.commitment import Commitment, nearest
from vlaprobe.evaluate.attribution.gestures import Gesture
from vlaprobe.evaluate.attribution.motion import Motion
from vlaprobe.evaluate.attribution.purpose import Purpose


def destination_commitment(
    motion: Motion, gestures: Sequence[Gesture], purpose: Purpose, objects: Sequence[Commitment]
) -> Commitment | None:
    """The first one. `objects` are the hand's commitments to objects."""
    aimed = [(gesture, place) for gesture in gestures if (place := _place_of(motion, gesture))]
    for position, (gesture, place) in enumerate(aimed):
        following = [other for _, other in aimed[position + 1 :]]
        if _is_drop(motion, purpose, gesture, place, following, objects):
            continue
        alike = [g for g, other in aimed[position:] if other.name == place.name and _soon(motion, gesture, g)]
        if _is_meant(motion, alike, place, purpose, objects):
            return replace(place, clear=place.clear or motion.holds(gesture.frames[0]))
    return _carried_in(motion)


def _carried_in(motion: Motion) -> Commitment | None:
    """A world may call it a success before the hand has halted or let go."""
    trace, last = motion.trace, motion.last
    in_hand = [name for name, held in zip(trace.objects, motion.carried[last], strict=True) if held]
    name = {goal.object: goal.destination for goal in trace.goal}.get(next(iter(in_hand), ""))
    if trace.ending != "success" or name not in trace.destinations:
        return None
    return Commitment(name, last, last, f"step {last}: brought it to {name}", clear=True)


def _soon(motion: Motion, first: Gesture, then: Gesture) -> bool:
    return then.frames[0] <= first.frame + motion.frames(limit.LONG_STAY_SECONDS)


def _place_of(motion: Motion, gesture: Gesture) -> Commitment | None:
    if gesture.verb in ("closed", "grasped"):
        return None
    distances = motion.to_destinations(motion.load[gesture.frames.start : gesture.frames.stop].mean())
    margin = limit.PARKED_OUTSIDE if gesture.verb == "parked" else limit.OUTSIDE
    index = nearest(distances, margin * motion.size, motion.size)
    if index is None:
        return None
    inside = bool(distances[index] <= 0)
    # Coming down for an object that lies in or beside a destination says nothing about the destination.
    name, to_objects = motion.trace.destinations[index], motion.from_homes(gesture.frames)
    at_object = to_objects.min() < motion.reach
    if at_object and motion.began_in[to_objects < motion.reach, index].any():
        if not motion.delivers(gesture.frames):
            return None
        at_object = name not in motion.trace.objects  # a plate is the destination itself
    closes = gesture.verb != "released" and motion.closes_within(gesture.frames, limit.LATE_SECONDS)
    if at_object and (not inside or (closes and not motion.releases_within(gesture.frames))):
        return None
    # Nor does opening again where the fingers closed, even if the miss knocked the object away.
    closed_at = [motion.xy[frame] for frame in motion.closings if frame < gesture.frame][-1:]
    reopens = any(abs(place - motion.place(gesture.frames)) < motion.reach for place in closed_at)
    if reopens and (at_object or not inside):
        return None
    verb = {"released": "released", "parked": "came to rest"}.get(gesture.verb, "lowered")
    where = "over" if inside else f"{1000 * distances[index]:.0f} mm outside"
    return Commitment(
        name, gesture.frame, gesture.frame, f"step {gesture.frame}: {verb} {where} {name}", clear=inside
    )


def _is_drop(
    motion: Motion,
    purpose: Purpose,
    gesture: Gesture,
    place: Commitment,
    following: Sequence[Commitment],
    objects: Sequence[Commitment],
) -> bool:
    """An opening without lowering or a long halt, after which the hand goes on to another destination."""
    if gesture.verb != "released" or motion.lowered(gesture.frame) or motion.paused(gesture.frame, stays=2):
        return False
    elsewhere = np.array(motion.trace.destinations) != place.name
    arrivals = np.flatnonzero(
        motion.to_destinations(motion.load[place.frame :])[:, elsewhere].min(axis=1, initial=1) < 0
    )
    onward = [
        *(place.frame + arrivals[:1]),
        *(other.frame for other in following if other.name != place.name),
    ]
    meanwhile = [*objects, *(other for other in following if other.name == place.name)]
    if not onward or any(place.frame < other.frame < min(onward) for other in meanwhile):
        return False
    return purpose.approach(place.frame, min(onward), axes=2) >= 0


def _is_meant(
    motion: Motion,
    gestures: Sequence[Gesture],
    place: Commitment,
    purpose: Purpose,
    objects: Sequence[Commitment],
) -> bool:
    """Always with an object in the hand. An empty hand must have come from an object, or straight there."""
    first = gestures[0]
    errand = [c.until for c in objects if c.frame < first.frame]
    if errand and motion.holds(first.frames[0]):
        return True
    verbs = {gesture.verb for gesture in gestures}
    down = bool(verbs - {"released"})
    merits = (down and "released" in verbs) + ("stayed" in verbs)
    if errand:
        approach = purpose.approach(errand[-1], first.frames[0], axes=2)
        weight = merits + approach + (approach > 0)
        return weight >= 2 * purpose.doubts(merits + approach + place.clear, first.frame)
    # With no object to vouch for it, the hand must look as if it delivers one.
    first_release = [gesture for gesture in gestures if gesture.frame in motion.releases[:1]]
    merits += bool(first_release) + any(motion.paused(gesture.frame) for gesture in first_release)
    weight = merits + purpose.approach(0, first.frames[0], axes=2) - 1
    return place.clear and weight > 2 * purpose.doubts(weight, first.frame)
