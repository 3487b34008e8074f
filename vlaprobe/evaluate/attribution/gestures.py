"""Detects gestures: what the gripper does deliberately at one place, whatever lies there."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

import numpy as np

from vlaprobe.evaluate.attribution import thresholds as limit
from vlaprobe.evaluate.attribution.motion import Motion, spans

Verb = Literal["grasped", "closed", "stayed", "dipped", "released", "parked"]


@dataclass(frozen=True)
class Gesture:
    """One deliberate action of the gripper, such as a grasp or a release."""

    verb: Verb
    frames: range  # the gripper's mean place over these is the gesture's

    @property
    def frame(self) -> int:
        """The frame at which the gesture is complete."""
        return self.frames[-1]


def find_gestures(motion: Motion) -> list[Gesture]:
    """Return every gesture, in the order in which they were complete."""
    gestures = [*_grasps(motion), *_releases(motion), *_parking(motion)]
    for visit in motion.visits:
        gestures += [*_closings(motion, visit), *_stays(motion, visit), *_dip(motion, visit)]
    return sorted(gestures, key=lambda gesture: gesture.frame)


def _at(verb: Verb, frame: int) -> Gesture:
    return Gesture(verb, range(frame, frame + 1))


def _grasps(motion: Motion) -> Iterator[Gesture]:
    """Yield the closings that lift an object, which are deliberate even if the gripper never stopped."""
    for closing in motion.closings:
        soon = slice(closing, closing + motion.frames(2 * limit.LATE_SECONDS))
        if (
            motion.pinched[closing : closing + motion.frames(limit.PASS_SECONDS)].any()
            and motion.carried[soon].any()
        ):
            yield _at("grasped", closing)


def _closings(motion: Motion, visit: range) -> Iterator[Gesture]:
    for frame in motion.closings:
        if frame in visit and not motion.passing(range(frame, frame + 1), limit.PASS_SECONDS):
            yield _at("closed", frame)


def _stays(motion: Motion, visit: range) -> Iterator[Gesture]:
    for scale in limit.STAY_SCALES:
        count = motion.frames(scale * limit.STAY_SECONDS) + 1
        for starts in spans(motion.still(visit, scale)):
            stay = range(visit[starts[0]], visit[starts[-1]] + count)
            # A slow gripper on its way somewhere can seem still for a moment.
            if scale > 1 or not motion.passing(stay, limit.STAY_SECONDS):
                for start in range(0, len(starts), count):
                    if not motion.creeping(frames := stay[start : start + count]):
                        yield Gesture("stayed", frames)


def _parking(motion: Motion) -> Iterator[Gesture]:
    """Yield a gesture if an object is held over one spot, at any height, for the episode's last seconds."""
    scale = max(limit.STAY_SCALES)
    frames = range(motion.last + 1)[-motion.frames(scale * limit.STAY_SECONDS) - 1 :]
    if (
        motion.holds(frames[0])
        and motion.holds(frames[-1])
        and motion.still(frames, scale, level=False).any()
    ):
        yield Gesture("parked", frames)


def _dip(motion: Motion, visit: range) -> Iterator[Gesture]:
    """Yield a gesture if the gripper comes down at one place, and then rises or the episode ends."""
    heights = motion.z[visit.start : visit.stop]
    lowest = np.flatnonzero(heights < heights.min() + limit.MOVED * motion.size).tolist()
    bottom = visit[lowest[0] : lowest[-1] + 1]
    path = motion.xy[bottom.start : bottom.stop]
    if (
        np.abs(path - path.mean()).max() < limit.DIP_RADIUS * motion.size
        and motion.lowered(bottom.start)
        and not motion.passing(bottom, limit.PASS_SECONDS)
    ):
        yield Gesture("dipped", bottom)


def _releases(motion: Motion) -> Iterator[Gesture]:
    """Yield the openings for which the gripper halted. One in passing is a drop."""
    span = motion.frames(limit.PASS_SECONDS / 2)
    for frame in motion.releases:
        ends = np.clip(frame + span * np.arange(-5, 3), 0, motion.last)
        strides = np.abs(np.diff(motion.xy[ends])).tolist()
        slow = max(limit.STILL_SPEED * motion.size * limit.PASS_SECONDS / 2, limit.HALT * max(strides))
        afterwards = motion.xy[frame : frame + motion.frames(2 * limit.STAY_SECONDS) + 1] - motion.xy[frame]
        halted = (min(strides[4:6]) < slow or motion.paused(frame)) and not motion.passing(
            range(frame - 1, frame + 1), limit.STAY_SECONDS
        )
        if halted or np.abs(afterwards).max() < limit.STAY_RADIUS * motion.size:
            yield Gesture("released", range(frame - 1, frame + 1))
