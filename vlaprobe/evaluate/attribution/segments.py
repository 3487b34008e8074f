"""Cuts a trace with several subgoals into segments, in each of which the gripper works on one object."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from vlaprobe.core.arrays import Bools
from vlaprobe.core.task import Task
from vlaprobe.core.trace import Trace
from vlaprobe.evaluate.attribution import thresholds as limit
from vlaprobe.evaluate.attribution.commitment import Commitment
from vlaprobe.evaluate.attribution.events import MotionEvents, detect_events
from vlaprobe.evaluate.attribution.motion import Motion, spans
from vlaprobe.evaluate.attribution.plan_steps import symbolic_state_at
from vlaprobe.evaluate.trace import cut

_SLIDING = 0.05  # of a lid's way, in a second
_LEAST_SLIDE = 0.5  # of a lid's way; a shorter slide is a bump


@dataclass(frozen=True)
class Segment:
    """A part of an episode that concerns one object. Its motion and events count frames from `start`."""

    start: int
    motion: Motion
    events: MotionEvents

    @property
    def length(self) -> int:
        """The number of frames until the gripper last let go of an object, or else all of them."""
        carrying = np.flatnonzero(self.motion.carried.any(axis=1))
        return int(carrying[-1]) + 1 if carrying.size else self.motion.last

    @property
    def to_object(self) -> Commitment | None:
        """The first commitment to an object, if there is one."""
        return next(iter(self.events.objects), None)


def is_multi_step(trace: Trace) -> bool:
    """Return whether the episode has several subgoals, or boxes with lids."""
    return len(trace.goal) > 1 or bool(trace.boxes)


def find_segments(episode: Motion) -> Iterator[Segment]:
    """Yield the segments in order, each analysed as an episode of its own. Work on a lid is in none."""
    departures = list(_departures(episode))
    for stretch in spans(~_at_lids(episode)):
        start = stretch.start
        if _covered(episode, start)[0].all():
            continue
        for end in sorted({*(frame for frame in departures if frame in stretch), stretch[-1]}):
            while switch := _switch_frame(segment := _segment(episode, start, end)):
                yield _segment(episode, start, start + switch)
                start += switch
            yield segment
            start = end


def _at_lids(episode: Motion) -> Bools:
    """Return the frames in which an empty gripper slides a lid, with its approach and retreat."""
    frames, margin = np.zeros(episode.last + 1, bool), episode.frames(limit.LATE_SECONDS)
    if (lids := episode.trace.lids) is not None:
        sliding = (
            np.abs(np.diff(lids, axis=0, prepend=lids[:1])).max(axis=1)
            > _SLIDING * episode.trace.step_seconds
        )
        for slide in spans(sliding):
            if np.abs(lids[slide[-1]] - lids[slide.start - 1]).max() > _LEAST_SLIDE:
                frames[max(slide.start - margin, 0) : slide.stop + margin] = True
    return np.asarray(frames & ~episode.pinched.any(axis=1))


def _covered(episode: Motion, frame: int) -> tuple[Bools, Bools]:
    """Return masks of the objects and the destinations that are under a lid."""
    trace, (places, lids) = episode.trace, symbolic_state_at(episode.trace, frame)
    covered = [box for box, state in lids.items() if state != "open"]
    return np.isin(list(places.values()), covered), np.isin(trace.destinations, covered)


def _departures(episode: Motion) -> Iterator[int]:
    """Yield the frames at which the gripper leaves after a release. After a drop it may finish its path."""
    for carry in spans(np.asarray(episode.carried.any(axis=1)), bridge=episode.frames(limit.PASS_SECONDS)):
        release = next((frame for frame in episode.releases if frame > carry.start), episode.last)
        landing = next((visit for visit in episode.visits if visit.start > release), None)
        in_passing = episode.passing(range(release, release + 1), limit.PASS_SECONDS)
        if landing and in_passing and not any(release < frame < landing.stop for frame in episode.closings):
            release = landing[-1]
        gone = np.abs(episode.xy[release:] - episode.xy[release]) > episode.reach
        again = [frame - 1 for frame in episode.closings if frame > release]
        yield min([*(release + np.flatnonzero(gone)[:1]).tolist(), *again[:1], episode.last])


def _switch_frame(segment: Segment) -> int | None:
    """Return the frame at which an empty gripper gives up its first object and comes down for another."""
    motion, objects = segment.motion, segment.events.objects
    other = next((one for one in objects if one.name != objects[0].name), None)
    if other is None or motion.holds(max(other.frame - 1, 0)) or other.frame <= objects[0].until + 1:
        return None
    return next((f for f in range(other.frame, objects[0].until, -1) if not motion.low[f]), None)


def _segment(episode: Motion, start: int, end: int) -> Segment:
    """Return a segment without what a lid covers, or the delivered objects that are not taken again.

    Otherwise the gripper would seem to choose those whenever it sets the next object beside them.
    """
    finished = np.asarray(episode.carried[:start].any(axis=0) & ~episode.carried[start : end + 1].any(axis=0))
    trace, inside = episode.trace, episode.to_destinations(episode.object_xy[start]) <= 0
    finished &= inside.any(axis=1)
    for obj, place in Task.placing(*trace.goal).final_steps:
        index = trace.objects.index(obj)
        finished[index] &= inside[index, trace.destinations.index(place)]
    hidden, covered = _covered(episode, start)
    motion = Motion(subtrace(episode.trace, start, end, _all_but(finished | hidden), _all_but(covered)))
    return Segment(start, motion, detect_events(motion))


def _all_but(left_out: Bools) -> list[int]:
    """Return the indices that are not left out, or all of them if none would remain."""
    return np.flatnonzero(~left_out | left_out.all()).tolist()


def subtrace(trace: Trace, start: int, end: int, objects: list[int], destinations: list[int]) -> Trace:
    """Return frames `start` to `end` of a trace, with only these objects and destinations."""
    part = cut(trace, start, end + 1)
    return replace(
        part,
        objects=tuple(trace.objects[index] for index in objects),
        object_sizes=trace.object_sizes[objects],
        destinations=tuple(trace.destinations[index] for index in destinations),
        regions=trace.regions[destinations],
        walls=None if trace.walls is None else trace.walls[destinations],
        articulations={},
        ending=trace.ending if end == len(trace.hand) - 1 else "done",
        object_poses=part.object_poses[:, objects],
        contacts=part.contacts[:, objects],
    )
