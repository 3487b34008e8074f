"""A trace with several subgoals, cut into errands: stretches in which the hand is about one object."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from vlaprobe.core.arrays import Bools
from vlaprobe.core.task import Task
from vlaprobe.core.trace import Trace
from vlaprobe.evaluate.attribution import thresholds as limit
from vlaprobe.evaluate.attribution.commitment import Commitment
from vlaprobe.evaluate.attribution.course import sight
from vlaprobe.evaluate.attribution.motion import Motion, spans
from vlaprobe.evaluate.attribution.reading import Reading, read_motion
from vlaprobe.evaluate.trace import cut

_SLIDING = 0.05  # of a lid's way, in a second
_MEANT = 0.5  # of a lid's way; a shorter slide is a bump


@dataclass(frozen=True)
class Errand:
    """Its motion and its reading count frames from `start`."""

    start: int
    motion: Motion
    reading: Reading

    @property
    def length(self) -> int:
        """The frames until it last let go of something, or else all of them."""
        carrying = np.flatnonzero(self.motion.carried.any(axis=1))
        return int(carrying[-1]) + 1 if carrying.size else self.motion.last

    @property
    def to_object(self) -> Commitment | None:
        return next(iter(self.reading.objects), None)


def has_errands(trace: Trace) -> bool:
    return len(trace.goal) > 1 or bool(trace.boxes)


def find_errands(whole: Motion) -> Iterator[Errand]:
    """In order. Each is read as if it were an episode of its own. Work on a lid belongs to none."""
    departures = list(_departures(whole))
    for stretch in spans(~_at_lids(whole)):
        start = stretch.start
        if _covered(whole, start)[0].all():
            continue
        for end in sorted({*(frame for frame in departures if frame in stretch), stretch[-1]}):
            while turn := _turn(errand := _read(whole, start, end)):
                yield _read(whole, start, start + turn)
                start += turn
            yield errand
            start = end


def _at_lids(whole: Motion) -> Bools:
    """The frames in which an empty hand slides a lid, with its coming and going."""
    frames, margin = np.zeros(whole.last + 1, bool), whole.frames(limit.LATE_SECONDS)
    if (lids := whole.trace.lids) is not None:
        sliding = (
            np.abs(np.diff(lids, axis=0, prepend=lids[:1])).max(axis=1) > _SLIDING * whole.trace.step_seconds
        )
        for slide in spans(sliding):
            if np.abs(lids[slide[-1]] - lids[slide.start - 1]).max() > _MEANT:
                frames[max(slide.start - margin, 0) : slide.stop + margin] = True
    return np.asarray(frames & ~whole.pinched.any(axis=1))


def _covered(whole: Motion, frame: int) -> tuple[Bools, Bools]:
    """The objects and the destinations that are under a lid."""
    trace, (places, lids) = whole.trace, sight(whole.trace, frame)
    covered = [box for box, state in lids.items() if state != "open"]
    return np.isin(list(places.values()), covered), np.isin(trace.destinations, covered)


def _departures(whole: Motion) -> Iterator[int]:
    """When the hand leaves after letting go. After a drop, it may first finish its way to a destination."""
    for carry in spans(np.asarray(whole.carried.any(axis=1)), bridge=whole.frames(limit.PASS_SECONDS)):
        told = next((frame for frame in whole.releases if frame > carry.start), whole.last)
        landing = next((visit for visit in whole.visits if visit.start > told), None)
        in_passing = whole.passing(range(told, told + 1), limit.PASS_SECONDS)
        if landing and in_passing and not any(told < frame < landing.stop for frame in whole.closings):
            told = landing[-1]
        gone = np.abs(whole.xy[told:] - whole.xy[told]) > whole.reach
        again = [frame - 1 for frame in whole.closings if frame > told]
        yield min([*(told + np.flatnonzero(gone)[:1]).tolist(), *again[:1], whole.last])


def _turn(errand: Errand) -> int | None:
    """The frame at which an empty hand gives up its first object and comes down for another."""
    motion, objects = errand.motion, errand.reading.objects
    other = next((one for one in objects if one.name != objects[0].name), None)
    if other is None or motion.holds(max(other.frame - 1, 0)) or other.frame <= objects[0].until + 1:
        return None
    return next((f for f in range(other.frame, objects[0].until, -1) if not motion.low[f]), None)


def _read(whole: Motion, start: int, end: int) -> Errand:
    """Objects that were delivered earlier are left out, unless they are taken again.

    Otherwise the hand would seem to go for them whenever it sets the next one beside them. So is all
    that a lid covers.
    """
    done_with = np.asarray(whole.carried[:start].any(axis=0) & ~whole.carried[start : end + 1].any(axis=0))
    trace, inside = whole.trace, whole.to_destinations(whole.object_xy[start]) <= 0
    done_with &= inside.any(axis=1)
    for thing, place in Task.placing(*trace.goal).final_steps:
        index = trace.objects.index(thing)
        done_with[index] &= inside[index, trace.destinations.index(place)]
    hidden, covered = _covered(whole, start)
    motion = Motion(excerpt(whole.trace, start, end, _all_but(done_with | hidden), _all_but(covered)))
    return Errand(start, motion, read_motion(motion))


def _all_but(left_out: Bools) -> list[int]:
    """Or all, since the rules need something to measure from."""
    return np.flatnonzero(~left_out | left_out.all()).tolist()


def excerpt(trace: Trace, start: int, end: int, objects: list[int], destinations: list[int]) -> Trace:
    """Frames `start` to `end`, with these objects and destinations alone."""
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
