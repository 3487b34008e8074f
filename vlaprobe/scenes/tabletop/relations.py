"""Refers to an object by where it lies, or by what it is not."""

from collections.abc import Mapping, Sequence
from typing import Literal, Self

import numpy as np
from pydantic import PositiveFloat, model_validator

from vlaprobe.core.arrays import Floats
from vlaprobe.records import Record
from vlaprobe.scenes.tabletop.scene import Scene

ROBOT = "robot"


class Relation(Record):
    """A way to refer to an object without its name, such as "the leftmost cube"."""

    kind: Literal["leftmost", "rightmost", "nearest", "farthest", "not"]
    words: str  # for `not`, {others} stands for the other objects' keywords
    landmark: str | None = None  # of `nearest` and `farthest`: a destination, or "robot"
    margin: PositiveFloat = 0.03  # by which the object must beat the runner-up, in every way of measuring

    def singles_out(self, scene: Scene, layout: Floats, row: int) -> bool:
        """Return whether the relation holds for the object in `row`, by a margin over every other."""
        scores = self._scores(scene, layout[:, :2])
        return bool((np.delete(scores, row, axis=1) <= scores[:, row, None] - self.margin).all())

    def _scores(self, scene: Scene, places: Floats) -> Floats:
        """Return `(interpretations, objects)` scores in metres. A relation must hold in every one."""
        if self.landmark is None:
            seen = (
                np.column_stack([places, scene.sizes[:, 2] / 2]) - scene.camera.position
            ) @ scene.camera.axes.T
            leftward = np.array([places[:, 1], -seen[:, 0] / seen[:, 2] * seen[:, 2].mean()])
            return leftward if self.kind == "leftmost" else -leftward
        if self.landmark == ROBOT:
            distances = np.array([np.linalg.norm(places, axis=1), places[:, 0]])
        else:
            place = scene.destinations[self.landmark]
            to_centre = np.abs(places - place.centre)
            distances = np.linalg.norm([to_centre, np.maximum(to_centre - place.extents[:2] / 2, 0)], axis=2)
        return distances if self.kind == "farthest" else -distances

    @model_validator(mode="after")
    def _check_landmark(self) -> Self:
        if (self.landmark is None) == (self.kind in ("nearest", "farthest")):
            raise ValueError("`nearest` and `farthest` need a landmark, and the other kinds take none")
        if ("{others}" in self.words) != (self.kind == "not"):
            raise ValueError("the words of `not` need {others}, and the other kinds cannot have it")
        return self


def describe(
    relations: Sequence[Relation],
    name: str,
    scene: Scene,
    layout: Floats,
    keywords: Mapping[str, str],
    index: int,
) -> str:
    """Return words that fit the object `name` alone: by its place if that is clear, or else by negation."""
    row = list(scene.movables).index(name)
    by_place = [one for one in relations if one.kind != "not" and one.singles_out(scene, layout, row)]
    choices = by_place or [one for one in relations if one.kind == "not"]
    words = choices[np.random.default_rng([index, 3]).integers(len(choices))].words
    return words.replace("{others}", " or ".join(word for other, word in keywords.items() if other != name))
