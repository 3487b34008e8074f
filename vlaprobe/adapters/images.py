"""Evaluation-time image steps, as Octo and OpenVLA do them in TensorFlow.

Each takes one `(height, width, 3)` RGB frame and does its heavy work outside the GIL.
"""

import functools
import math
import tempfile
from dataclasses import dataclass
from typing import Any

import numba
import numpy as np
from numpy.typing import NDArray
from PIL import Image

from vlaprobe.core.arrays import Floats, Ints, Pixels

CROP_AREA = 0.9  # the mean of the random crops that both models were trained on
JPEG_QUALITY = 95
_LANCZOS_LOBES = 3


def resize(frame: Pixels, size: tuple[int, int], *, crop: bool = False) -> Pixels:
    """Stretch to `(height, width)` with antialiased Lanczos-3, in floating point, and round once.

    `crop` adds Octo's centre crop, which comes before the rounding.
    """
    if frame.shape[:2] == size and not crop:
        return frame
    image = _resample(frame, _lanczos(frame.shape[0], size[0]), _lanczos(frame.shape[1], size[1]))
    if crop:
        image = _zoom(image)
    return np.rint(image, out=image).clip(0, 255, out=image).astype(np.uint8, order="C")


def centre_crop(frame: Pixels) -> Pixels:
    """Keep the middle 90% of the area at the same size, with the rounding of OpenVLA's evaluations."""
    return (_zoom(frame) * np.float32(255.5 / 255)).astype(np.uint8, order="C")


def jpeg_round_trip(frame: Pixels) -> Pixels:
    """Add the artefacts that the training images were stored with."""
    # Pillow keeps the GIL while it encodes to memory, but not to a file.
    with tempfile.TemporaryFile() as file:
        Image.fromarray(frame).save(file, "JPEG", quality=JPEG_QUALITY, subsampling="4:2:0")
        return np.array(Image.open(file, formats=["JPEG"]))


@dataclass(frozen=True)
class _Taps:
    """Along one axis, output `i` is the sum over `k` of `weights[i, k] * input[sources[i, k]]`."""

    sources: Ints
    weights: Floats


@functools.lru_cache(maxsize=64)
def _lanczos(inputs: int, outputs: int) -> _Taps:
    scale = inputs / outputs
    stretch = max(scale, 1.0)
    reach = _LANCZOS_LOBES * stretch
    centres = (np.arange(outputs)[:, None] + 0.5) * scale - 0.5
    sources = np.ceil(centres - reach).astype(np.intp) + np.arange(math.ceil(2 * reach))
    offsets = (sources - centres) / stretch
    inside = (np.abs(offsets) < _LANCZOS_LOBES) & (sources >= 0) & (sources < inputs)
    weights = inside * np.sinc(offsets) * np.sinc(offsets / _LANCZOS_LOBES)
    weights /= weights.sum(axis=1, keepdims=True)
    return _Taps(sources.clip(0, inputs - 1), weights.astype(np.float32))


@functools.lru_cache(maxsize=64)
def _bilinear_zoom(length: int) -> _Taps:
    middle = (length - 1) / 2
    positions = middle + math.sqrt(CROP_AREA) * (np.arange(length)[:, None] - middle)
    sources = np.floor(positions).astype(np.intp) + np.arange(2)
    weights = 1 - np.abs(sources - positions)
    return _Taps(sources.clip(0, length - 1), weights.astype(np.float32))


def _zoom(image: Pixels | Floats) -> Floats:
    return _resample(image, _bilinear_zoom(image.shape[0]), _bilinear_zoom(image.shape[1]))


def _resample(image: Pixels | Floats, down: _Taps, across: _Taps) -> Floats:
    height, width, channels = image.shape
    flat: NDArray[Any] = np.ascontiguousarray(image).reshape(height, -1)
    rows = _mix_rows(flat, down.sources, down.weights)
    # Transposed, the second pass also runs along whole rows, which vectorises.
    columns = _mix_rows(np.ascontiguousarray(rows.T).reshape(width, -1), across.sources, across.weights)
    return np.ascontiguousarray(columns.reshape(-1, len(rows)).T).reshape(len(rows), -1, channels)


@numba.njit(nogil=True, cache=True)
def _mix_rows(rows: Pixels | Floats, sources: Ints, weights: Floats) -> Floats:
    mixed = np.zeros((len(sources), rows.shape[1]), np.float32)
    for i in range(len(sources)):
        total = mixed[i]
        for tap in range(sources.shape[1]):
            row, weight = rows[sources[i, tap]], weights[i, tap]
            for j in range(len(total)):
                total[j] += weight * np.float32(row[j])
    return mixed
