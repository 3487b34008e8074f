"""Describes what is fixed through an episode: objects, destinations, robot, lighting and camera."""

from typing import Annotated, Literal, Self

import numpy as np
from pydantic import Field, model_validator

from vlaprobe.core.arrays import Floats
from vlaprobe.core.errors import UnknownNameError
from vlaprobe.records import Record, added
from vlaprobe.scenes.robots.registry import ROBOTS
from vlaprobe.scenes.tabletop.layouts import LayoutRule
from vlaprobe.scenes.tabletop.objects import Colour, Destination, ObjectSpec

_Point = tuple[float, float, float]
Objects = Annotated[dict[str, ObjectSpec], Field(min_length=1)]
Destinations = Annotated[dict[str, Destination], Field(min_length=1)]

CAMERAS = ("main", "wrist")


class TableSurface(Record):
    """The colours of the table's wood."""

    colour: Colour = (0.74, 0.68, 0.6)
    grain: Colour = (0.69, 0.63, 0.555)


class Light(Record):
    """The scene's directional light and its ambient light."""

    direction: _Point = (-0.2, 0.25, -1.0)
    colour: Colour = (0.38, 0.38, 0.38)
    ambient: Colour = (0.45, 0.45, 0.45)

    @model_validator(mode="after")
    def _check_direction(self) -> Self:
        if self.direction[2] >= 0:
            raise ValueError("the light must shine downward: its direction needs a negative z")
        return self


class Camera(Record):
    """The `main` camera, with z up in its image. By default, Bridge's over-the-shoulder view."""

    position: _Point = (0.0, -0.16, 0.36)
    look_at: _Point = (0.3318, 0.0235, 0.0)
    fovy_degrees: Annotated[float, Field(gt=0, lt=180)] = 42.1

    @property
    def axes(self) -> Floats:
        """The right, up and forward directions, as rows. Looking straight down, x is up in the image."""
        forward = np.subtract(self.look_at, self.position)
        right = np.cross(forward, (0, 0, 1) if forward[:2].any() else (1, 0, 0))
        axes = np.array([right, np.cross(right, forward), forward])
        return np.asarray(axes / np.linalg.norm(axes, axis=1, keepdims=True))

    @model_validator(mode="after")
    def _check_aim(self) -> Self:
        if self.position == self.look_at:
            raise ValueError("position and look_at must differ")
        return self


class Scene(Record):
    """A tabletop scene, as a suite's file states it."""

    layout: LayoutRule
    objects: Objects  # those that instructions may name
    destinations: Destinations
    clutter: dict[str, ObjectSpec] = {}  # never named, and placed around the objects
    clutter_layout: LayoutRule | None = None  # by default, `layout`
    robot: str = "widowx"
    table: TableSurface = TableSurface()
    light: Light = Light()
    camera: Camera = Camera()
    renderer: Literal["builtin", "opengl"] = "builtin"
    meshes: bool = False  # render the robot with its maker's meshes
    # An episode's default time limit. SimplerEnv gives the same robot 12 s, or 24 s for its longest task.
    seconds: Annotated[float, Field(gt=0, le=1000)] = added(30.0)
    # Objects of training that a split has taken away. To name one is a mistake of the policy's, not an error.
    absent: Annotated[tuple[str, ...], Field(exclude=True)] = ()

    @property
    def movables(self) -> dict[str, ObjectSpec]:
        """The objects and the clutter, in the order of layouts, positions and traces."""
        return self.objects | self.clutter

    @property
    def boxes(self) -> dict[str, Destination]:
        """The destinations that have lids, in the order of their joints."""
        return {name: place for name, place in self.destinations.items() if place.lid}

    @property
    def table_holds(self) -> int:
        """The number of objects that fit on the table. With boxes, one place in all stays free."""
        return min(len(self.movables), max(len(self.movables) + 1 - len(self.boxes), 0))

    @property
    def sizes(self) -> Floats:
        """The `(objects, 3)` full extents of the objects and the clutter."""
        return np.array([obj.extents for obj in self.movables.values()])

    @model_validator(mode="after")
    def _check_names(self) -> Self:
        if self.robot not in ROBOTS:
            raise UnknownNameError("robot", self.robot, ROBOTS)
        names = [*self.objects, *self.clutter, *self.destinations]
        if twice := next((name for name in names if names.count(name) > 1), None):
            raise ValueError(f"{twice!r} is more than one of an object, clutter and a destination")
        if self.boxes and self.clutter:
            raise ValueError("a scene with lids takes no clutter: list those things as objects")
        return self
