"""A choice that a hand's motion shows."""

from dataclasses import dataclass

import numpy as np

from vlaprobe.core.arrays import Floats
from vlaprobe.evaluate.attribution import thresholds as limit


@dataclass(frozen=True)
class Commitment:
    name: str
    frame: int  # when it was made
    until: int  # the last frame of the gestures that show it
    evidence: str
    clear: bool  # strong enough to overrule a stated intent
    by_pushing: bool = False


def nearest(distances: Floats, within: float, size: float) -> int | None:
    """The one thing that is near enough and clearly nearer than the rest."""
    first, *others = np.argsort(distances).tolist()
    alone = not others or distances[others[0]] > distances[first] + limit.NEARER_BY * size
    return first if distances[first] < within and alone else None
