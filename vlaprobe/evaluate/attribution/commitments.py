"""The choices that a hand's motion shows."""

from dataclasses import dataclass

import numpy as np

from vlaprobe.evaluate.trace import Trace


@dataclass(frozen=True)
class Commitment:
    name: str
    frame: int
    evidence: str
    clear: bool  # strong enough to overrule a stated intent


def find_commitments(trace: Trace) -> tuple[Commitment | None, Commitment | None]:
    """The first commitment to an object, and the first to a destination."""
    hand, objects = trace.hand[:, :3], trace.object_poses[..., :3]
    change = np.diff(trace.opening, prepend=trace.opening[0])
    thing = place = None
    for frame in np.flatnonzero(change < -0.2):
        gaps = np.linalg.norm(objects[frame - 1, :, :2] - hand[frame, :2], axis=1)
        if gaps.min() < 0.04 and hand[frame, 2] < 0.065:
            name = trace.objects[gaps.argmin()]
            thing = Commitment(name, int(frame), f"step {frame}: closed near {name}", gaps.min() < 0.02)
            break
    for frame in np.flatnonzero(change > 0.2):
        gaps = (np.abs(hand[frame, :2] - trace.regions[:, :2]) - trace.regions[:, 3:]).max(axis=1)
        if gaps.min() < 0.01:
            name = trace.destinations[gaps.argmin()]
            place = Commitment(name, int(frame), f"step {frame}: released over {name}", gaps.min() < 0)
            break
    return thing, place
