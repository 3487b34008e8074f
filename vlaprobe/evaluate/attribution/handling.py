"""How well the hand carried out what it chose, and where that went wrong."""

import numpy as np

from vlaprobe.evaluate.attribution import thresholds as limit
from vlaprobe.evaluate.attribution.commitment import Commitment
from vlaprobe.evaluate.attribution.motion import Motion


def delivered(motion: Motion, thing: str, place: str) -> bool:
    """Whether the object came to rest, released, in the destination at any time."""
    trace = motion.trace
    index, region = trace.objects.index(thing), trace.destinations.index(place)
    path = trace.object_poses[:, index, :3]
    inside = motion.to_destinations(motion.object_xy[:, index])[:, region] <= 0
    down = path[:, 2] - trace.regions[region, 2] < limit.RESTING * trace.object_sizes[index, 2]
    speed = np.abs(np.diff(path, axis=0, append=path[-1:])).max(axis=1) / trace.step_seconds
    return bool((inside & down & ~motion.touched[:, index] & (speed < limit.STILL_SPEED * motion.size)).any())


def control_cause(
    motion: Motion, thing: str, to_object: Commitment | None, to_destination: Commitment | None
) -> tuple[str, str]:
    """The cause of a failure with no wrong choice, and a clause of evidence. The last attempt decides."""
    trace, index = motion.trace, motion.trace.objects.index(thing)
    timed_out = trace.ending == "limit"
    carried = np.flatnonzero(motion.carried[:, index])
    over_destination = (
        motion.to_destinations(motion.load[-motion.frames(limit.STAY_SECONDS) - 1 :]).max(axis=0) <= 0
    )

    if motion.pinched[-1, index]:
        if timed_out and not (to_destination or over_destination.any()):
            return "timeout", f"still holding {thing} at the step limit"
        return "not_released", f"still holding {thing} at the end"
    if not carried.size:
        if to_object and to_object.by_pushing:
            return "misplaced", f"{thing} was pushed, and not left in its destination"
        unfinished = not to_object or to_object.frame > motion.last - motion.frames(limit.LATE_SECONDS)
        if timed_out and unfinished and not to_destination:
            return "timeout", f"{thing} was not yet grasped at the step limit"
        return "missed_grasp", f"{thing} was never lifted"

    lost = int(carried[-1]) + 1
    if to_destination:
        put_down = to_destination.frame <= lost + motion.frames(limit.PASS_SECONDS)
    else:
        put_down = motion.lowered(lost) and motion.releases_within(
            range(lost, lost + motion.frames(limit.PASS_SECONDS))
        )
    if put_down:
        return "misplaced", f"step {lost}: let go of {thing}, and the goal was not met"
    return "dropped", f"step {lost}: lost {thing} on the way"
