"""A feature's statistics, as LeRobot, Octo and OpenVLA store them."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from vlaprobe.core.arrays import Ints, Pixels

Summary = dict[str, list[Any]]

_QUANTILES = {"q01": 0.01, "q10": 0.1, "q50": 0.5, "q90": 0.9, "q99": 0.99}
_LEVELS = np.arange(256) / 255
_PIXEL_STRIDE = 5


def describe(values: NDArray[Any], quantiles: Mapping[str, float]) -> Summary:
    """Over the rows of `(frames,)` or `(frames, size)`. Each format has its own names for `quantiles`."""
    rows = values.reshape(len(values), -1).astype(float)
    figures = {"min": rows.min(0), "max": rows.max(0), "mean": rows.mean(0), "std": rows.std(0)}
    figures |= zip(quantiles, np.quantile(rows, list(quantiles.values()), axis=0), strict=True)
    return {name: figure.tolist() for name, figure in figures.items()}


def summarise(values: NDArray[Any]) -> Summary:
    return describe(values, _QUANTILES) | {"count": [len(values)]}


def count_levels(frames: Pixels) -> Ints:
    """`(3, 256)`: how often each channel has each value, on a grid of the pixels."""
    sample = frames[:, ::_PIXEL_STRIDE, ::_PIXEL_STRIDE]
    return np.array([np.bincount(sample[..., channel].ravel(), minlength=256) for channel in range(3)])


def summarise_levels(counts: Ints, frames: int) -> Summary:
    """Each figure is `(3, 1, 1)`, from 0 to 1."""
    totals, below = counts.sum(axis=1, keepdims=True), counts.cumsum(axis=1)
    mean = counts / totals @ _LEVELS
    figures = {
        "min": _LEVELS[(below > 0).argmax(axis=1)],
        "max": _LEVELS[below.argmax(axis=1)],
        "mean": mean,
        "std": np.sqrt((counts / totals * (_LEVELS - mean[:, None]) ** 2).sum(axis=1)),
    }
    figures |= {name: _LEVELS[(below >= q * totals).argmax(axis=1)] for name, q in _QUANTILES.items()}
    return {name: figure.reshape(3, 1, 1).tolist() for name, figure in figures.items()} | {"count": [frames]}
