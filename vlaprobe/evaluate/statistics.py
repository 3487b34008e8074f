"""Intervals for rates."""

import math
from statistics import NormalDist

_Z = NormalDist().inv_cdf(0.975)


def wilson(hits: int, n: int) -> tuple[float, float]:
    """The 95% Wilson score interval. Importing SciPy's would add half a second to every command."""
    if not n:
        return 0.0, 1.0
    centre, spread = hits + _Z**2 / 2, _Z * math.sqrt(hits * (n - hits) / n + _Z**2 / 4)
    low, high = (centre - spread) / (n + _Z**2), (centre + spread) / (n + _Z**2)
    return (low if hits else 0.0), (high if hits < n else 1.0)
