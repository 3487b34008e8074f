"""The things on the table, and where they start."""

import math
from typing import Annotated

import numpy as np
from pydantic import Field, NonNegativeFloat, PositiveFloat

from vlaprobe.arrays import Floats
from vlaprobe.errors import InputError
from vlaprobe.records import Record
from vlaprobe.scenes.robots import RobotName

_Unit = Annotated[float, Field(ge=0, le=1)]
Colour = tuple[_Unit, _Unit, _Unit]

_CANDIDATES_PER_ROUND = 32
_ROUNDS = 2000


class Cube(Record):
    size: PositiveFloat  # edge length
    colour: Colour


class Destination(Record):
    """A rectangle on the table: a tray if it has walls, else a flat zone."""

    centre: tuple[float, float]
    size: tuple[PositiveFloat, PositiveFloat]  # inside the walls
    wall_height: NonNegativeFloat = 0.0
    colour: Colour


class LayoutRule(Record):
    x: tuple[float, float]
    y: tuple[float, float]
    spacing: PositiveFloat  # least distance between centres
    yaw_degrees: NonNegativeFloat


class Scene(Record):
    layout: LayoutRule
    objects: Annotated[dict[str, Cube], Field(min_length=1)]
    destinations: Annotated[dict[str, Destination], Field(min_length=1)]
    robot: RobotName = "widowx"

    def sample_layout(self, rng: np.random.Generator) -> Floats:
        """`(objects, 3)` rows of x, y and yaw. Whole layouts are rejected, so no object is special."""
        rule, count = self.layout, len(self.objects)
        yaw = math.radians(rule.yaw_degrees)
        low, high = np.array([[rule.x[0], rule.y[0], -yaw], [rule.x[1], rule.y[1], yaw]])
        for _ in range(_ROUNDS):
            layouts: Floats = low + (high - low) * rng.random((_CANDIDATES_PER_ROUND, count, 3))
            places = layouts[..., 0] + 1j * layouts[..., 1]
            crowded = np.abs(places[:, :, None] - places[:, None]) < rule.spacing
            roomy = np.flatnonzero(crowded.sum(axis=(1, 2)) == count)  # each is near itself alone
            if roomy.size:
                return np.array(layouts[roomy[0]])
        raise InputError(
            f"cannot place {count} objects {rule.spacing} m apart: widen scene.layout or lower its spacing"
        )
