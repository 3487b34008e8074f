"""Derives from a trace where the gripper is, how it moves, and when its fingers open and close.

Points on the table are complex numbers, x + iy.
"""

import math
from collections.abc import Iterator
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from vlaprobe.core.actions import GRIP_OPENS_ABOVE
from vlaprobe.core.arrays import Bools, Floats
from vlaprobe.core.geometry import pinched
from vlaprobe.core.trace import Trace
from vlaprobe.evaluate.attribution import thresholds as limit

Points = NDArray[np.complex128]
_LEVEL = 1e-6  # metres


def on_table(positions: Floats) -> Points:
    """Return the x and y of positions as complex numbers."""
    return np.asarray(positions[..., 0] + 1j * positions[..., 1], np.complex128)


def spans(mask: Bools, bridge: int = 0) -> Iterator[range]:
    """Yield the runs of frames in which `mask` holds, joined across gaps of up to `bridge` frames."""
    frames = np.flatnonzero(mask).tolist()
    start = 0
    for position, frame in enumerate(frames, start=1):
        if position == len(frames) or frames[position] > frame + bridge + 1:
            yield range(frames[start], frame + 1)
            start = position


class Motion:
    """The features of one trace that the rules test. `size` is the objects' mean width, in metres."""

    def __init__(self, trace: Trace) -> None:
        self.trace = trace
        self.last = len(trace.hand) - 1
        widths = trace.object_sizes[:, :2]
        wide = widths.min(axis=1) > limit.SPAN
        self.rims: Floats = wide * widths.min(axis=1) / 2  # a distance to a wide object is to its rim
        self._any_rims = bool(wide.any())
        self.size = float(np.where(wide[:, None], limit.SPAN, widths).mean())
        self.xy, self.z = on_table(trace.hand), trace.hand[:, 2]
        self.object_xy = on_table(trace.object_poses)
        self.touched: Bools = trace.contacts[..., 0] | trace.contacts[..., 1]
        by_the_rim = wide & trace.contacts.all(axis=2) & (trace.opening[:, None] > limit.THIN)
        self.pinched: Bools = pinched(trace.contacts, trace.opening) | by_the_rim
        # The command, not the opening: an object can block fingers that try to close, or knock them shut.
        self.closed: Bools = np.append(self.pinched[0].any(), trace.actions[:, -1] <= GRIP_OPENS_ABOVE)
        changes = (np.flatnonzero(self.closed[1:] != self.closed[:-1]) + 1).tolist()
        self.closings = [frame for frame in changes if self.closed[frame]]
        self.releases = [frame for frame in changes if not self.closed[frame]]

        starts = self.object_xy[0, ~self._covered(trace.object_poses[0, :, :3])].tolist()
        spacing = min((abs(a - b) for i, a in enumerate(starts) for b in starts[:i]), default=np.inf)
        self.reach = min(limit.REACH * self.size, limit.REACH_OF_SPACING * spacing)

    def frames(self, seconds: float) -> int:
        """Return the number of frames in a duration, which is at least 1."""
        return max(1, round(seconds / self.trace.step_seconds))

    @cached_property
    def rest_positions(self) -> Floats:
        """The `(frames, objects, 3)` position of each object when the gripper was last away.

        A policy aims at that place. An object that is shoved along is near the gripper without being chosen.
        """
        poses = self.trace.object_poses[..., :3]
        near = self.to_objects(self.object_xy) < 2 * self.reach
        away = ~(self.touched | (near & self.low[:, None]))
        latest = np.maximum.accumulate(np.arange(len(away))[:, None] * away)
        return poses[latest, np.arange(away.shape[1])]

    def mean_xy(self, frames: range) -> np.complex128:
        """Return the gripper's mean position over these frames."""
        return np.complex128(self.xy[frames.start : frames.stop].sum() / len(frames))

    def to_rest_positions(self, frames: range) -> Floats:
        """Return the distance from the gripper's mean position to where each object rested at the start."""
        rest_positions = self.rest_positions[frames.start]
        distances = np.maximum(np.abs(on_table(rest_positions) - self.mean_xy(frames)) - self.rims, 0)
        return np.where(self._covered(rest_positions), np.inf, distances)

    def to_objects(self, places: Points) -> Floats:
        """Return the gripper's `(frames, objects)` distances to objects here, negative within a rim."""
        return np.asarray(np.abs(places - self.xy[:, None]) - self.rims)

    def _covered(self, centres: Floats) -> Bools:
        """Return whether each object is the lower of a stack that has a wide one. The upper is the target."""
        if not self._any_rims:
            return np.zeros(len(centres), bool)
        apart = np.abs(on_table(centres)[:, None] - on_table(centres))
        stacked = apart < np.maximum.outer(self.rims, self.rims)
        return np.asarray((stacked & (centres[:, None, 2] < centres[:, 2])).any(axis=1))

    @cached_property
    def release_xy(self) -> Points:
        """The point at which the gripper would set down what it last closed on, in each frame."""
        if not self._any_rims and self.trace.walls is None:
            return self.xy
        offsets = np.zeros(len(self.xy), np.complex128)
        for closing in self.closings:
            distances = self.to_rest_positions(range(closing, closing + 1))
            way = on_table(self.rest_positions[closing])[index := distances.argmin()] - self.xy[closing]
            offsets[closing:] = (
                (distances[index] < self.reach) * self.rims[index] * np.exp(1j * np.angle(way))
            )
        for frame, held in zip(*np.nonzero(self.pinched), strict=True):
            # A narrow object that has tilted hangs beside the fingers too, and is let go from there.
            regrasp = next((closing for closing in self.closings if closing > frame), None)
            until = frame + 1 if self.rims[held] else regrasp
            offsets[frame:until] = self.object_xy[frame, held] - self.xy[frame]
        return np.asarray(self.xy + offsets)

    @cached_property
    def began_in(self) -> Bools:
        """An `(objects, destinations)` mask of where each object started. A plate lies in itself."""
        return np.asarray(self.to_destinations(self.object_xy[0]) <= 0)

    def delivers(self, frames: range) -> bool:
        """Return whether the gripper has closed elsewhere, and does not close again before it leaves."""
        elsewhere = np.abs(self.xy - self.mean_xy(frames)) > self.reach
        before = [frame for frame in self.closings if frame < frames.start]
        after = [frame for frame in self.closings if frame >= frames.start]
        return bool(
            before and elsewhere[before[-1]] and (not after or elsewhere[frames.start : after[0]].any())
        )

    def closes_within(self, frames: range, seconds_after: float) -> bool:
        """Return whether the fingers close during `frames` or soon after, while still over that place."""
        end = frames.stop + self.frames(seconds_after)
        return any(
            frames.start <= frame < end and abs(self.xy[frame] - self.mean_xy(frames)) < self.reach
            for frame in self.closings
        )

    def releases_within(self, frames: range) -> bool:
        """Return whether the fingers open during `frames`."""
        return any(frame in frames for frame in self.releases)

    def holds(self, frame: int) -> bool:
        """Return whether the gripper carries an object at a frame."""
        return bool(self.carried[frame].any())

    def lowered(self, frame: int) -> bool:
        """Return whether the gripper is low, and was clearly higher a moment ago, since it was last down."""
        last_down = max((visit.stop for visit in self.visits if visit.stop <= frame), default=0)
        earlier = self.z[max(frame - self.frames(limit.LONG_STAY_SECONDS), last_down) : frame + 1]
        return bool(self.low[frame] and earlier.max() - self.z[frame] > 2 * limit.MOVED * self.size)

    def to_destinations(self, points: Points | np.complex128) -> Floats:
        """Return the distance to each destination's edge, on a new last axis. It is negative inside."""
        regions = self.trace.regions
        offset = np.asarray(points)[..., None] - on_table(regions)
        dx, dy = np.abs(offset.real) - regions[:, 3], np.abs(offset.imag) - regions[:, 4]
        return np.asarray(np.hypot(np.maximum(dx, 0), np.maximum(dy, 0)) + np.minimum(np.maximum(dx, dy), 0))

    @cached_property
    def low(self) -> Bools:
        """Whether, in each frame, the fingertips are down at the nearest object or at a destination."""
        trace, heights = self.trace, self.trace.object_sizes[:, 2]
        tops = np.where(self.pinched[0], heights, trace.object_poses[0, :, 2] + heights / 2)
        if trace.walls is None and np.ptp([*tops, *heights]) < _LEVEL and not trace.regions[:, 2].any():
            return np.asarray(self.z < heights.max() + limit.LOW * self.size)  # the same, and much sooner
        to_objects = self.to_objects(self.object_xy)
        to_objects[:, self._covered(trace.object_poses[0, :, :3])] = np.inf
        hanging = np.full(len(self.z), heights[self.pinched[0]].max(initial=0))
        for closing in self.closings:  # from then on, the nearest object may hang from the fingers
            hanging[closing:] = heights[to_objects[closing].argmin()]
        floors = trace.regions[:, 2] + (0 if trace.walls is None else trace.walls) + hanging[:, None]
        # Beside a high shelf, a gripper that is nearer to an object on the table is far above that object.
        other_objects = np.where(
            self.pinched | np.isin(trace.objects, trace.destinations), np.inf, to_objects
        )
        within = np.clip(other_objects.min(axis=1, keepdims=True), 0, limit.OUTSIDE * self.size)
        floors[self.to_destinations(self.xy) > within] = -np.inf
        below = np.maximum(tops[to_objects.argmin(axis=1)], floors.max(axis=1, initial=-np.inf))
        return np.asarray(self.z < below + limit.LOW * self.size)

    @cached_property
    def visits(self) -> list[range]:
        """The runs of frames in which the gripper is low. Rising for a single frame does not end one."""
        return list(spans(self.low, bridge=1))

    def still(self, during: range, scale: int = 1, *, level: bool = True) -> Bools:
        """Return whether the gripper is stationary in each window of `during`; with `level`, in z too.

        A line is fitted through the path, so shaking on the spot is still and creeping along is not.
        """
        count = self.frames(scale * limit.STAY_SECONDS) + 1
        if len(during) < count:
            return np.zeros(0, bool)
        frames = np.arange(during.start, during.stop - count + 1)[:, None] + np.arange(count)
        path, times = self.xy[frames], (np.arange(count) - (count - 1) / 2) * self.trace.step_seconds
        slope = times / (times @ times)
        drift = np.maximum(np.abs(path @ slope), level * limit.CLIMB_WEIGHT * np.abs(self.z[frames] @ slope))
        strayed = np.abs(path - path.sum(axis=1, keepdims=True) / count).max(axis=1)
        slow = drift < limit.STILL_SPEED * self.size / math.sqrt(scale)
        return np.asarray(slow & (strayed < min(scale, 2) * limit.STAY_RADIUS * self.size))

    def paused(self, frame: int, stays: int = 1) -> bool:
        """Return whether the gripper stays over one spot, at any height, for `stays` stays near `frame`."""
        stay = self.frames(limit.STAY_SECONDS)
        around = range(max(frame - stays * stay, 0), min(frame + stays * stay, self.last + 1))
        return any(len(span) > (stays - 1) * stay for span in spans(self.still(around, level=False)))

    def passing(self, frames: range, seconds: float) -> bool:
        """Return whether the gripper moves the same way in the `seconds` before and after `frames`."""
        span, poses = self.frames(seconds), self.trace.hand
        before = (poses[frames[0], :3] - poses[max(frames[0] - span, 0), :3]).tolist()
        after = (poses[min(frames[-1] + span, self.last), :3] - poses[frames[-1], :3]).tolist()
        if min(math.hypot(*before[:2]), math.hypot(*after[:2])) < limit.STILL_SPEED * self.size * seconds:
            return False
        alignment = sum(a * b for a, b in zip(before, after, strict=True))
        return bool(alignment > limit.SAME_WAY * math.hypot(*before) * math.hypot(*after))

    def creeping(self, frames: range) -> bool:
        """Return whether a gripper that has long been low moves on, too slowly to count as passing."""
        span, now = self.frames(limit.LONG_STAY_SECONDS), frames[0]
        if now < span or not self.low[now - span : now].all():
            return False
        end = min(now + span, self.last)
        before, after = self.xy[now] - self.xy[now - span], (self.xy[end] - self.xy[now]) * span / (end - now)
        same_way = (before * after.conjugate()).real > limit.SAME_WAY * abs(before * after)
        return bool(same_way and min(abs(before), abs(after)) > limit.CREPT * self.size)

    @cached_property
    def idle(self) -> bool:
        """Whether the gripper never left its starting position."""
        path = self.trace.hand[:, :3]
        return bool(np.linalg.norm(path - path[0], axis=1).max() < limit.IDLE * self.size)

    @cached_property
    def carried(self) -> Bools:
        """A `(frames, objects)` mask of the objects that are in both fingers and have been moved."""
        shift = np.linalg.norm(self.trace.object_poses[..., :3] - self.rest_positions, axis=2)
        return np.asarray(self.pinched & self.closed[:, None] & (shift > limit.MOVED * self.size))
