"""Intervals and corrections for rates, in closed form: `run` prints them, and scipy.stats loads slowly."""

import math
from collections.abc import Sequence
from statistics import NormalDist

_Z = NormalDist().inv_cdf(0.975)
_Z_ONE_SIDED = NormalDist().inv_cdf(0.95)


def wilson(hits: float, n: float) -> tuple[float, float]:
    """Return the 95% Wilson score interval. Unlike SciPy's, it takes fractional counts."""
    if not n:
        return 0.0, 1.0
    centre, spread = hits + _Z**2 / 2, _Z * math.sqrt(hits * (n - hits) / n + _Z**2 / 4)
    low, high = (centre - spread) / (n + _Z**2), (centre + spread) / (n + _Z**2)
    return (low if hits else 0.0), (high if hits < n else 1.0)


def template_interval(hits: Sequence[int], counts: Sequence[int]) -> tuple[float, float]:
    """Return a 95% interval for the rate on templates like these, from each one's hits and episodes.

    The sample is the templates, however many episodes each has. Where each template always works or always
    fails, this is Wilson's interval with one trial for each. It narrows as they agree, but never to a point,
    and it holds Wilson's interval for the episodes.
    """
    templates = [(hit, n) for hit, n in zip(hits, counts, strict=True) if n]
    low, high = wilson(sum(hits), sum(counts))
    misses = [(n - hit, n) for hit, n in templates]
    return min(low, _lower_bound(templates)), max(high, 1 - _lower_bound(misses))


def _lower_bound(templates: Sequence[tuple[int, int]]) -> float:
    """Return a score bound that explains a lower rate by unseen templates that always fail.

    Mixing those in to bring the mean down to m gives the variance m (level - m), where `level` is the second
    moment over the first. A coin that pays `level` has that variance, so Wilson's bound applies, scaled.
    """
    hits, episodes = sum(hit for hit, _ in templates), sum(n for _, n in templates)
    if not hits:
        return 0.0
    level = sum(hit * hit / n for hit, n in templates) / hits
    trials = episodes**2 / sum(n * n for _, n in templates)  # Kish's count, for unequal templates
    heads = trials * min(hits / episodes / level, 1.0)
    low = wilson(heads, trials)[0]
    if heads < 2.5:
        # Wilson's bound is too high after one or two hits. Brown, Cai and DasGupta (2001) put Poisson's
        # one-sided bound there; this is Wilson and Hilferty's form of it, which takes fractions.
        root = 1 - 1 / (9 * heads) - _Z_ONE_SIDED / (3 * math.sqrt(heads))
        low = min(low, heads * max(root, 0.0) ** 3 / trials)
    return level * low


def chance_corrected(rate: float, options: float) -> float | None:
    """Rescale a rate so that a blind choice scores 0 and always right 1. Return None for one option."""
    return (rate * options - 1) / (options - 1) if options > 1 else None


def holm(p_values: Sequence[float]) -> list[float]:
    """Return Holm's adjusted p-values, in the order given. SciPy corrects only for false discovery rate."""
    adjusted, floor = [1.0] * len(p_values), 0.0
    for rank, test in enumerate(sorted(range(len(p_values)), key=p_values.__getitem__)):
        floor = max(floor, (len(p_values) - rank) * p_values[test])
        adjusted[test] = min(floor, 1.0)
    return adjusted
