"""Lists what happened in an episode, and when, as attribution sees it."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import groupby

from vlaprobe.core.trace import Trace
from vlaprobe.evaluate.attribution.events import MotionEvents, detect_events
from vlaprobe.evaluate.attribution.motion import Motion, spans
from vlaprobe.evaluate.attribution.plan_steps import plan_steps
from vlaprobe.evaluate.attribution.segments import find_segments, is_multi_step

_LONGEST_SKILL = 40
_GESTURES = {
    "grasped": "grasps",
    "closed": "closes",
    "stayed": "stays low",
    "dipped": "comes down",
    "released": "opens",
    "parked": "comes to rest",
}
_ENDINGS = {
    "success": "the goal is met",
    "done": "the policy stops",
    "limit": "the step limit",
    "error": "an error",
}


@dataclass(frozen=True)
class Event:
    """One labelled moment on an episode's timeline."""

    frame: int
    kind: str  # `gesture`, `right` or `wrong` for a commitment or a skill, or `end`
    text: str


@dataclass(frozen=True)
class Timeline:
    """An episode's events, with the spans in which the gripper was closed or carried an object."""

    events: list[Event]
    closed: list[range]  # the frames in which the fingers are told to close
    carried: list[tuple[str, range]]


def read_timeline(trace: Trace) -> Timeline:
    """Return the timeline of an episode."""
    motion = Motion(trace)
    # An error has no verdict, so its motion is not read for choices either; nor is it without a goal.
    judged = trace.error is None and trace.goal
    events = sorted(_events(motion), key=lambda event: event.frame) if judged else []
    return Timeline(
        [*events, Event(motion.last, "end", _ENDINGS[trace.ending])],
        list(spans(motion.closed)),
        [
            (name, span)
            for name, held in zip(trace.objects, motion.carried.T, strict=True)
            for span in spans(held)
        ],
    )


def _events(motion: Motion) -> Iterator[Event]:
    if motion.trace.attempts:
        for step in plan_steps(motion.trace):
            wrong = step.attempt.obstacle or step.chooses_wrongly
            yield Event(step.attempt.frame, "wrong" if wrong else "right", step.attempt.text[:_LONGEST_SKILL])
    elif is_multi_step(motion.trace):
        for segment in find_segments(motion):
            for event in _motion_events(segment.motion, segment.events):
                yield replace(event, frame=segment.start + event.frame)
    else:
        yield from _motion_events(motion, detect_events(motion))


def _motion_events(motion: Motion, events: MotionEvents) -> Iterator[Event]:
    gestures, objects, destination = events
    verbs = {(gesture.frame, gesture.verb) for gesture in gestures}
    # A grasp is a closing too, and a long stay is many short ones.
    distinct = (g for g in gestures if g.verb != "closed" or (g.frame, "grasped") not in verbs)
    for verb, alike in groupby(distinct, key=lambda gesture: gesture.verb):
        found = list(alike)
        for gesture in found[:1] if verb == "stayed" else found:
            yield Event(
                gesture.frame if verb == "released" else gesture.frames[0], "gesture", _GESTURES[verb]
            )
    named = {name for goal in motion.trace.goal for name in goal}
    for commitment in [*objects, *([destination] if destination else [])]:
        verb = "goes on to" if commitment in objects[1:] else "commits to"
        kind = "right" if commitment.name in named else "wrong"
        yield Event(commitment.frame, kind, f"{verb} {commitment.name}")
