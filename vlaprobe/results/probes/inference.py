"""Computes tests and intervals over layouts, since episodes on one layout are not independent."""

from collections import Counter
from collections.abc import Iterable, Sequence

from vlaprobe.results.statistics import wilson

ALPHA = 0.05
Scores = Iterable[tuple[int, int]]  # a layout, and a pair's evidence for (positive) or against a claim


def sign_test(scores: Scores, unresolved: Iterable[int] = ()) -> float:
    """Return the exact one-sided p-value that more layouts favour the claim than oppose it.

    An `unresolved` layout has an error or a missing episode. It might oppose the claim, and is taken to.
    """
    from scipy.stats import binomtest  # slow to import

    totals: Counter[int] = Counter()
    for layout, score in scores:
        totals[layout] += score
    votes = [total > 0 for total in ({**totals} | dict.fromkeys(unresolved, -1)).values() if total]
    return float(binomtest(sum(votes), len(votes), alternative="greater").pvalue) if votes else 1.0


def layout_interval(hits: float, layouts: Sequence[int]) -> tuple[float, float]:
    """Return Wilson's 95% interval for `hits` among pairs, as if the pairs on one layout all agreed."""
    if not layouts:
        return wilson(0, 0)
    independent = len(layouts) ** 2 / sum(count**2 for count in Counter(layouts).values())
    return wilson(hits / len(layouts) * independent, independent)
