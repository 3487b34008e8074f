"""A choice of an object or a destination, as the gripper's motion shows it."""

from dataclasses import dataclass

import numpy as np

from vlaprobe.core.arrays import Floats
from vlaprobe.evaluate.attribution import thresholds as limit


@dataclass(frozen=True)
class Commitment:
    """The gripper's choice of one object or destination, with the evidence for it."""

    name: str
    frame: int  # when it was made
    until: int  # the last frame of the gestures that show it
    evidence: str
    clear: bool  # strong enough to overrule a stated intent
    by_pushing: bool = False


def nearest(distances: Floats, within: float, size: float) -> int | None:
    """Return the index of the one entity that is `within` range and clearly nearer than the rest."""
    first, *others = np.argsort(distances).tolist()
    alone = not others or distances[others[0]] > distances[first] + limit.NEARER_BY * size
    return first if distances[first] < within and alone else None
