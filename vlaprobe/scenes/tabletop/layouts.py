"""Samples where objects start. A layout has a row of x, y and yaw for each."""

import math
from typing import Self

import numpy as np
from pydantic import NonNegativeFloat, PositiveFloat, model_validator

from vlaprobe.core.arrays import Floats
from vlaprobe.core.errors import InputError
from vlaprobe.records import Record

_CANDIDATES_PER_ROUND = 32
_ROUNDS = 2000


class Area(Record):
    """A rectangle for objects' centres."""

    x: tuple[float, float]
    y: tuple[float, float]

    def overlaps(self, other: "Area") -> bool:
        """Return whether the two rectangles share a point."""
        return all(a[0] <= b[1] and b[0] <= a[1] for a, b in ((self.x, other.x), (self.y, other.y)))

    @model_validator(mode="after")
    def _check_order(self) -> Self:
        if self.x[0] > self.x[1] or self.y[0] > self.y[1]:
            raise ValueError("write each range as [least, greatest]")
        return self


class LayoutRule(Area):
    """A distribution of layouts, which is uniform over its areas and keeps objects apart."""

    more_areas: tuple[Area, ...] = ()  # an object falls in any area with equal chance
    spacing: PositiveFloat  # least distance between centres
    yaw_degrees: NonNegativeFloat

    @property
    def areas(self) -> list[Area]:
        """Its own area, followed by `more_areas`."""
        return [self, *self.more_areas]

    def sample(self, count: int, rng: np.random.Generator) -> Floats:
        """Return a layout of `count` objects. Whole layouts are rejected, so no object is special."""
        for _ in range(_ROUNDS):
            layouts = self._candidates(count, rng)
            places = layouts[..., 0] + 1j * layouts[..., 1]
            crowded = np.abs(places[:, :, None] - places[:, None]) < self.spacing
            roomy = np.flatnonzero(crowded.sum(axis=(1, 2)) == count)  # each is near itself alone
            if roomy.size:
                return np.array(layouts[roomy[0]])
        raise self._no_room(count, "layout")

    def sample_around(self, placed: Floats, count: int, rng: np.random.Generator) -> Floats:
        """Return `placed` with `count` more rows that keep their distance, in the first area if they fit."""
        preferred = self.model_copy(update={"more_areas": ()})
        for _ in range(_ROUNDS):
            layout = placed
            options = np.vstack([preferred._candidates(count, rng), self._candidates(count, rng)])
            for candidates in options.transpose(1, 0, 2):
                gaps = np.linalg.norm(candidates[:, None, :2] - layout[:, :2], axis=2).min(axis=1)
                layout = np.vstack([layout, candidates[gaps >= self.spacing][:1]])
            if len(layout) == len(placed) + count:
                return np.vstack([placed, rng.permutation(layout[len(placed) :])])
        raise self._no_room(len(placed) + count, "clutter_layout")

    def _candidates(self, count: int, rng: np.random.Generator) -> Floats:
        yaw, shape = math.radians(self.yaw_degrees), (_CANDIDATES_PER_ROUND, count)
        ranges = np.array([[area.x, area.y, (-yaw, yaw)] for area in self.areas])
        chosen = ranges[rng.integers(len(ranges), size=shape) if self.more_areas else 0]
        low, high = chosen[..., 0], chosen[..., 1]
        return np.asarray(low + (high - low) * rng.random((*shape, 3)))

    def _no_room(self, count: int, key: str) -> InputError:
        return InputError(
            f"cannot place {count} objects {self.spacing} m apart: widen scene.{key} or lower its spacing"
        )
