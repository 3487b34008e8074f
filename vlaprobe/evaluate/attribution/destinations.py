"""Finds the destination that the gripper chose, by lowering over it or deliberately releasing there."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from vlaprobe.evaluate.attribution import thresholds as limit
from vlaprobe.evaluate.attribution.commitment import Commitment, nearest
from vlaprobe.evaluate.attribution.gestures import Gesture
from vlaprobe.evaluate.attribution.motion import Motion
from vlaprobe.evaluate.attribution.wandering import Wandering


def destination_commitment(
    motion: Motion, gestures: Sequence[Gesture], wandering: Wandering, objects: Sequence[Commitment]
) -> Commitment | None:
    """Return the first commitment to a destination, given the commitments to `objects`."""
    aimed = [(gesture, place) for gesture in gestures if (place := _destination_of(motion, gesture))]
    for position, (gesture, place) in enumerate(aimed):
        following = [other for _, other in aimed[position + 1 :]]
        if _is_drop(motion, wandering, gesture, place, following, objects):
            continue
        alike = [g for g, other in aimed[position:] if other.name == place.name and _soon(motion, gesture, g)]
        if _is_deliberate(motion, alike, place, wandering, objects):
            return replace(place, clear=place.clear or motion.holds(gesture.frames[0]))
    return _carried_in(motion)


def _carried_in(motion: Motion) -> Commitment | None:
    """Return a commitment for a success that the simulator declared before the gripper halted or let go."""
    trace, last = motion.trace, motion.last
    held_objects = [name for name, held in zip(trace.objects, motion.carried[last], strict=True) if held]
    name = {goal.object: goal.destination for goal in trace.goal}.get(next(iter(held_objects), ""))
    if trace.ending != "success" or name not in trace.destinations:
        return None
    return Commitment(name, last, last, f"step {last}: brought it to {name}", clear=True)


def _soon(motion: Motion, first: Gesture, then: Gesture) -> bool:
    return then.frames[0] <= first.frame + motion.frames(limit.LONG_STAY_SECONDS)


def _destination_of(motion: Motion, gesture: Gesture) -> Commitment | None:
    if gesture.verb in ("closed", "grasped"):
        return None
    distances = motion.to_destinations(motion.release_xy[gesture.frames.start : gesture.frames.stop].mean())
    margin = limit.PARKED_OUTSIDE if gesture.verb == "parked" else limit.OUTSIDE
    index = nearest(distances, margin * motion.size, motion.size)
    if index is None:
        return None
    inside = bool(distances[index] <= 0)
    # Coming down for an object that lies in or beside a destination says nothing about the destination.
    name, to_objects = motion.trace.destinations[index], motion.to_rest_positions(gesture.frames)
    at_object = bool(to_objects.min() < motion.reach)
    if at_object and motion.began_in[to_objects < motion.reach, index].any():
        if not motion.delivers(gesture.frames):
            return None
        at_object = name not in motion.trace.objects  # a plate is the destination itself
    closes = gesture.verb != "released" and motion.closes_within(gesture.frames, limit.LATE_SECONDS)
    if at_object and (not inside or (closes and not motion.releases_within(gesture.frames))):
        return None
    # Nor does opening again where the fingers closed, even if the miss knocked the object away.
    closed_at = [motion.xy[frame] for frame in motion.closings if frame < gesture.frame][-1:]
    reopens = any(abs(place - motion.mean_xy(gesture.frames)) < motion.reach for place in closed_at)
    if reopens and (at_object or not inside):
        return None
    verb = {"released": "released", "parked": "came to rest"}.get(gesture.verb, "lowered")
    where = "over" if inside else f"{1000 * distances[index]:.0f} mm outside"
    return Commitment(
        name, gesture.frame, gesture.frame, f"step {gesture.frame}: {verb} {where} {name}", clear=inside
    )


def _is_drop(
    motion: Motion,
    wandering: Wandering,
    gesture: Gesture,
    place: Commitment,
    following: Sequence[Commitment],
    objects: Sequence[Commitment],
) -> bool:
    """Return whether the gripper opened without lowering or halting, and went on to another destination."""
    if gesture.verb != "released" or motion.lowered(gesture.frame) or motion.paused(gesture.frame, stays=2):
        return False
    elsewhere = np.array(motion.trace.destinations) != place.name
    arrivals = np.flatnonzero(
        motion.to_destinations(motion.release_xy[place.frame :])[:, elsewhere].min(axis=1, initial=1) < 0
    )
    onward = [
        *(place.frame + arrivals[:1]),
        *(other.frame for other in following if other.name != place.name),
    ]
    meanwhile = [*objects, *(other for other in following if other.name == place.name)]
    if not onward or any(place.frame < other.frame < min(onward) for other in meanwhile):
        return False
    return wandering.approach_score(place.frame, min(onward), axes=2) >= 0


def _is_deliberate(
    motion: Motion,
    gestures: Sequence[Gesture],
    place: Commitment,
    wandering: Wandering,
    objects: Sequence[Commitment],
) -> bool:
    """Return whether the gestures select this destination.

    They always do with an object held. An empty gripper must have come from an object, or straight there.
    """
    first = gestures[0]
    object_ends = [c.until for c in objects if c.frame < first.frame]
    if object_ends and motion.holds(first.frames[0]):
        return True
    verbs = {gesture.verb for gesture in gestures}
    down = bool(verbs - {"released"})
    gesture_score = (down and "released" in verbs) + ("stayed" in verbs)
    if object_ends:
        approach = wandering.approach_score(object_ends[-1], first.frames[0], axes=2)
        score = gesture_score + approach + (approach > 0)
        return score >= 2 * wandering.penalty(gesture_score + approach + place.clear, first.frame)
    # With no commitment to an object, the motion must resemble a delivery.
    first_release = [gesture for gesture in gestures if gesture.frame in motion.releases[:1]]
    gesture_score += bool(first_release) + any(motion.paused(gesture.frame) for gesture in first_release)
    score = gesture_score + wandering.approach_score(0, first.frames[0], axes=2) - 1
    return place.clear and score > 2 * wandering.penalty(score, first.frame)
