"""Finds the cause of a control failure, in which the choices were right and the execution was not."""

import numpy as np

from vlaprobe.evaluate.attribution import thresholds as limit
from vlaprobe.evaluate.attribution.commitment import Commitment
from vlaprobe.evaluate.attribution.motion import Motion


def delivered(motion: Motion, obj: str, place: str) -> bool:
    """Return whether the object came to rest, released, in the destination at any time."""
    trace = motion.trace
    index, region = trace.objects.index(obj), trace.destinations.index(place)
    path = trace.object_poses[:, index, :3]
    inside = motion.to_destinations(motion.object_xy[:, index])[:, region] <= 0
    down = path[:, 2] - trace.regions[region, 2] < limit.RESTING * trace.object_sizes[index, 2]
    speed = np.abs(np.diff(path, axis=0, append=path[-1:])).max(axis=1) / trace.step_seconds
    return bool((inside & down & ~motion.touched[:, index] & (speed < limit.STILL_SPEED * motion.size)).any())


def control_cause(
    motion: Motion, obj: str, to_object: Commitment | None, to_destination: Commitment | None
) -> tuple[str, str]:
    """Return the cause of a failure with no wrong choice, and its evidence. The last attempt decides."""
    trace, index = motion.trace, motion.trace.objects.index(obj)
    timed_out = trace.ending == "limit"
    carried = np.flatnonzero(motion.carried[:, index])
    over_destination = (
        motion.to_destinations(motion.release_xy[-motion.frames(limit.STAY_SECONDS) - 1 :]).max(axis=0) <= 0
    )

    if motion.pinched[-1, index]:
        if timed_out and not (to_destination or over_destination.any()):
            return "timeout", f"still holding {obj} at the step limit"
        return "not_released", f"still holding {obj} at the end"
    if not carried.size:
        if to_object and to_object.by_pushing:
            return "misplaced", f"{obj} was pushed, and not left in its destination"
        unfinished = not to_object or to_object.frame > motion.last - motion.frames(limit.LATE_SECONDS)
        if timed_out and unfinished and not to_destination:
            return "timeout", f"{obj} was not yet grasped at the step limit"
        return "missed_grasp", f"{obj} was never lifted"

    lost = int(carried[-1]) + 1
    if to_destination:
        put_down = to_destination.frame <= lost + motion.frames(limit.PASS_SECONDS)
    else:
        put_down = motion.lowered(lost) and motion.releases_within(
            range(lost, lost + motion.frames(limit.PASS_SECONDS))
        )
    if put_down:
        return "misplaced", f"step {lost}: let go of {obj}, and the goal was not met"
    return "dropped", f"step {lost}: lost {obj} on the way"
