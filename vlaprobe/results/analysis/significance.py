"""Runs two-sided tests of episodes and of templates. Only `compare` imports it, as scipy.stats is slow."""

from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import Literal

import numpy as np
from scipy import stats

from vlaprobe.core.arrays import Floats

# Every permutation is tried where there are fewer, as with 15 paired templates; otherwise a seeded sample.
_PERMUTATIONS = 49_999


def paired_episodes(only_first: int, only_second: int) -> float:
    """Return the p-value of McNemar's exact test, from the episodes that just one side got right."""
    differing = only_first + only_second
    return float(stats.binomtest(only_first, differing).pvalue) if differing else 1.0


def unpaired_episodes(hits: Sequence[int], counts: Sequence[int]) -> float:
    """Return the p-value of Fisher's exact test of two rates."""
    return float(stats.fisher_exact(np.array([hits, np.subtract(counts, hits)])).pvalue)


def paired_templates(differences: Floats) -> float:
    """Return the p-value of the sign-flip test on each template's difference."""
    differences = differences[differences != 0]
    if len(differences) < 2:
        return 1.0
    # In one order and direction, so that the sampled permutations do not depend on which side is first.
    ordered = np.sort(differences if differences.sum() >= 0 else -differences)
    return _permuted((tuple(ordered),), _margin, "samples")


def unpaired_templates(first: Floats, second: Floats) -> float:
    """Return the p-value of a permutation test of templates' rates, on Welch's t since spreads differ."""
    if min(len(first), len(second)) < 2:
        return 1.0
    return _permuted((tuple(np.sort(first)), tuple(np.sort(second))), _welch, "independent")


def _margin(differences: Floats, axis: int) -> Floats:
    return np.asarray(np.abs(differences.sum(axis)))


def _welch(first: Floats, second: Floats, axis: int) -> Floats:
    variance = sum(rates.var(axis, ddof=1) / rates.shape[axis] for rates in (first, second))
    # The floor serves sets of equal rates. Rounding keeps ties tied, whatever the order of the sums.
    t: Floats = np.abs(first.mean(axis) - second.mean(axis)) / np.sqrt(variance + 1e-9)
    return t.round(6)


@lru_cache(1024)  # splits and policies often have the same rates
def _permuted(
    samples: tuple[tuple[float, ...], ...],
    statistic: Callable[..., Floats],
    kind: Literal["samples", "independent"],
) -> float:
    result = stats.permutation_test(
        tuple(map(np.array, samples)),
        statistic,
        permutation_type=kind,
        alternative="greater",
        n_resamples=_PERMUTATIONS,
        vectorized=True,
        batch=4096,
        random_state=np.random.default_rng(0),
    )
    return float(result.pvalue)
