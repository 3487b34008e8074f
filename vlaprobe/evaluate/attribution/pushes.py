"""Detects pushes. Pushing an object toward a destination chooses it, and brushing past one does not."""

import numpy as np

from vlaprobe.evaluate.attribution import thresholds as limit
from vlaprobe.evaluate.attribution.commitment import Commitment
from vlaprobe.evaluate.attribution.motion import Motion, on_table, spans
from vlaprobe.evaluate.attribution.wandering import Wandering


def with_push(motion: Motion, found: list[Commitment], wandering: Wandering) -> list[Commitment]:
    """Return the commitments in `found`, or a push in their place if that came first.

    A push starts beside its object, perhaps nearer another, so it overrules a gesture on the same descent.
    """
    for push, index in _pushes(motion):
        name = motion.trace.objects[index]
        descent = next((visit for visit in motion.visits if push.start in visit), push)
        if found and (found[0].frame < descent.start or found[0].name == name):
            break
        start, end = motion.object_xy[push.start - 1, index], motion.object_xy[push[-1], index]
        delivered = bool(motion.to_destinations(end).min() < 0)
        others = [c for c in found if c.name != name and (c.frame >= push.start or c.clear)]
        if others and not (delivered and not any(c.clear for c in others)):
            continue
        # The gripper's way, since a cube veers off a fingertip.
        way, ways = motion.xy[push[-1]] - motion.xy[push.start - 1], on_table(motion.trace.regions) - start
        aimed = (way * ways.conj()).real > limit.TOWARD * np.abs(way * ways)
        ahead = motion.to_objects(motion.object_xy)[push, index].min() < motion.reach
        score = wandering.approach_score(0, descent.start) + delivered
        if ahead and aimed.any() and score >= wandering.penalty(score, push.start):
            evidence = f"step {push.start}: pushed {name} {1000 * abs(end - start):.0f} mm"
            return [Commitment(name, push.start, push[-1], evidence, clear=False, by_pushing=True)]
    return found


def _pushes(motion: Motion) -> list[tuple[range, int]]:
    """Return the frames and the index of each object that slid far without being carried, earliest first."""
    paths, least = motion.object_xy, limit.PUSHED * motion.size
    pushes = []
    for index in np.flatnonzero(np.abs(paths - paths[0]).max(axis=0) > least).tolist():
        path, carried = paths[:, index], motion.carried[:, index]
        stride = np.abs(np.diff(path, prepend=path[0]))
        sliding = stride > limit.SLIDE_SPEED * motion.size * motion.trace.step_seconds
        for slide in spans(sliding, bridge=motion.frames(limit.LATE_SECONDS)):
            if abs(path[slide[-1]] - path[slide.start - 1]) > least and not carried[: slide.stop].any():
                pushes.append((slide, index))
    return sorted(pushes, key=lambda push: push[0].start)
