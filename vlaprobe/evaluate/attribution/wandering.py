"""Penalises signs of wandering, since a wandering gripper will come down on something by chance."""

import math
from functools import cached_property
from itertools import pairwise

import numpy as np

from vlaprobe.core.arrays import Bools
from vlaprobe.evaluate.attribution import thresholds as limit
from vlaprobe.evaluate.attribution.motion import Motion


class Wandering:
    """Measures how aimless a motion is. A gesture counts only if its score makes up for the penalty."""

    def __init__(self, motion: Motion) -> None:
        self._motion = motion
        self._stride = motion.frames(limit.SHAKE_SECONDS)

    def approach_score(self, start: int, end: int, *, axes: int = 3) -> int:
        """Return 1 for a direct path between two frames, or else 0 or less. Two `axes` ignore height."""
        points = self._motion.trace.hand[min(start, end) : end + 1, :axes].tolist()
        path = [*points[:: self._stride], points[-1]]
        length = sum(math.dist(a, b) for a, b in pairwise(path))
        detour = (length - math.dist(path[0], path[-1])) / self._motion.size
        turns = self._turns(points)
        if detour < limit.DIRECT and not turns:
            return 1
        return -min(turns // limit.TURNS, 2) - 2 * (detour > limit.ROUNDABOUT)

    def penalty(self, score: int, frame: int) -> int:
        """Return the penalty for excess travel, time spent low at nothing, and closings at nothing.

        For a gesture with a strong `score` only what came before `frame` counts, since a policy that never
        stops does something afterwards. For a weak one, the whole episode counts.
        """
        motion = self._motion
        end = 1 + (frame if score >= limit.STRONG_SCORE else motion.last)
        at_nothing = self._off_target_frames[:end]
        travel = np.abs(np.diff(motion.xy[: end : self._stride])).sum()
        off_target = int(np.count_nonzero(at_nothing & motion.low[:end])) // motion.frames(
            limit.OFF_TARGET_SECONDS
        )
        stray_closings = sum(bool(at_nothing[closing]) for closing in motion.closings if closing < end)
        return (
            int(travel > limit.EXCESS_TRAVEL * motion.size)
            + min(off_target, 2)
            + (stray_closings >= limit.STRAY_CLOSINGS)
        )

    @cached_property
    def _off_target_frames(self) -> Bools:
        motion = self._motion
        at_nothing = motion.to_objects(motion.object_xy).min(axis=1) > motion.reach
        return np.asarray(
            at_nothing & (motion.to_destinations(motion.xy).min(axis=1) > limit.OUTSIDE * motion.size)
        )

    def _turns(self, points: list[list[float]]) -> int:
        corners = points[:1]
        for point in points:
            if math.dist(point, corners[-1]) > limit.TURN_LEG * self._motion.size:
                corners.append(point)
        on_the_spot = limit.MOVED * self._motion.size  # bobbing up and down there is not turning about
        # A triangle's angle is acute where the far side is shorter than Pythagoras would have it.
        return sum(
            math.dist(a, c) < math.hypot(math.dist(a, b), math.dist(b, c))
            and max(math.dist(a[:2], b[:2]), math.dist(b[:2], c[:2])) > on_the_spot
            for a, b, c in zip(corners, corners[1:], corners[2:], strict=False)
        )
