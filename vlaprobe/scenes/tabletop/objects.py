"""Describes what lies on the table: objects, as primitives or meshes, and destinations."""

import base64
import math
import os
from pathlib import Path
from typing import Annotated, Literal, Self

import numpy as np
from pydantic import Field, NonNegativeFloat, PositiveFloat, ValidationInfo, field_validator, model_validator

from vlaprobe.core.arrays import Bools, Floats, Ints
from vlaprobe.records import Record, added, refuse_if_huge
from vlaprobe.scenes.tabletop.obj_files import surface_of_obj

_Unit = Annotated[float, Field(ge=0, le=1)]
Colour = tuple[_Unit, _Unit, _Unit]
_SMALLEST, _LARGEST = 0.001, 0.5
WALL_THICKNESS = 0.004
LID_GAP, LID_THICKNESS = 0.001, 0.004  # a lid runs on its joint, just clear of the walls
KNOB = (0.018, 0.018, 0.018)


class Mesh(Record):
    """A file's triangles, stored whole so that a run folder can be rendered without the file."""

    vertices: str  # base64 of little-endian float32 triples
    faces: str  # base64 of little-endian int32 triples

    @classmethod
    def read(cls, file: Path) -> Self:
        """Read an OBJ or STL file."""
        import mujoco

        if file.suffix.lower() not in (".obj", ".stl") or not file.is_file():
            raise ValueError(f"{file} is not an OBJ or STL file")
        refuse_if_huge(file)
        spec, content = mujoco.MjSpec(), file.read_bytes()
        if file.suffix.lower() == ".obj":
            content = surface_of_obj(content)
        spec.assets = {file.name: content}
        spec.add_mesh(name="mesh", file=file.name, inertia=mujoco.mjtMeshInertia.mjMESH_INERTIA_CONVEX)
        spec.worldbody.add_geom(type=mujoco.mjtGeom.mjGEOM_MESH, meshname="mesh")
        model, turn = spec.compile(), np.empty(9)
        mujoco.mju_quat2Mat(turn, model.mesh_quat[0])  # MuJoCo turns a mesh to its principal axes
        arrays = (model.mesh_vert @ turn.reshape(3, 3).T).astype("<f4"), model.mesh_face.astype("<i4")
        vertices, faces = (base64.b64encode(array.tobytes()).decode() for array in arrays)
        return cls(vertices=vertices, faces=faces)

    def arrays(self) -> tuple[Floats, Ints]:
        """Return the `(n, 3)` vertices and the `(m, 3)` faces."""
        return (
            np.frombuffer(base64.b64decode(self.vertices), "<f4").reshape(-1, 3).astype(float),
            np.frombuffer(base64.b64decode(self.faces), "<i4").reshape(-1, 3),
        )


class ObjectSpec(Record):
    """A movable object. Its frame is at the centre of its bounding box, and it starts with z up."""

    size: PositiveFloat | tuple[PositiveFloat, PositiveFloat, PositiveFloat]  # the longest side, or all three
    colour: Colour
    shape: Literal["box", "ball", "cylinder"] = "box"
    mesh: Mesh | None = None  # in a suite's file, a path from that file's folder
    up: Literal["z", "y"] = "z"  # the mesh file's axis that points up

    @property
    def extents(self) -> Floats:
        """The three sides of its bounding box, in metres."""
        if isinstance(self.size, tuple):
            return np.array(self.size)
        sides = np.ones(3) if self.mesh is None else np.ptp(self._upright(self.mesh), axis=0)
        return np.asarray(self.size * (sides / sides.max()))

    @property
    def appearance(self) -> dict[str, object]:
        """Its colour and outline, for the page's top view."""
        colour = bytes(round(255 * part) for part in self.colour).hex()
        return {"colour": f"#{colour}", "round": self.shape in ("ball", "cylinder")}

    def triangles(self) -> tuple[Floats, Ints] | None:
        """Return the mesh's vertices, centred and scaled, and its faces, or None for a primitive."""
        if self.mesh is None:
            return None
        vertices = self._upright(self.mesh)
        unit = (vertices - vertices.min(axis=0)) / np.ptp(vertices, axis=0)
        return (unit - 0.5) * self.extents, self.mesh.arrays()[1]

    def _upright(self, mesh: Mesh) -> Floats:
        vertices = mesh.arrays()[0]
        return vertices if self.up == "z" else vertices[:, [0, 2, 1]] * [1, -1, 1]

    @field_validator("mesh", mode="before")
    @classmethod
    def _read_mesh(cls, value: object, info: ValidationInfo) -> object:
        if isinstance(value, str | Path):
            return Mesh.read(Path((info.context or {}).get("folder", ""), os.path.expanduser(value)))
        return value

    @model_validator(mode="after")
    def _check_shape(self) -> Self:
        x, y, z = self.extents
        if min(x, y, z) < _SMALLEST or max(x, y, z) > _LARGEST:
            raise ValueError(f"sizes are in metres, with each side from {_SMALLEST} to {_LARGEST}")
        if self.mesh is not None and self.shape != "box":
            raise ValueError("give a shape or a mesh, not both")
        if self.mesh is None and self.up != "z":
            raise ValueError("`up` is for meshes")
        if (self.shape != "box" and x != y) or (self.shape == "ball" and x != z):
            raise ValueError("a ball's size is its diameter, and a cylinder's [diameter, diameter, height]")
        return self


class Lid(Record):
    """A box's lid, which slides horizontally by a knob at its centre."""

    slide: tuple[float, float]  # from shut to open, in x and y
    colour: Colour

    @property
    def travel(self) -> float:
        """The distance from shut to open, in metres."""
        return math.hypot(*self.slide)

    @model_validator(mode="after")
    def _check_slide(self) -> Self:
        if not _SMALLEST <= self.travel <= _LARGEST:
            raise ValueError(f"a lid slides from {_SMALLEST} to {_LARGEST} m")
        return self


class Destination(Record):
    """A rectangle on the table: a box if it has a lid, a tray if it has walls, else a flat zone."""

    centre: tuple[float, float]
    size: tuple[PositiveFloat, PositiveFloat]  # inside the walls
    wall_height: NonNegativeFloat = 0.0
    colour: Colour
    lid: Lid | None = added(None)
    holds: Annotated[int, Field(ge=1, le=100)] = added(1)  # how many objects skills may put in it

    @property
    def extents(self) -> Floats:
        """The inside length and width, and the walls' height."""
        return np.array([*self.size, self.wall_height])

    @property
    def height(self) -> float:
        """The total height, with any lid and its knob."""
        return self.wall_height + (LID_GAP + LID_THICKNESS + KNOB[2] if self.lid else 0)

    @property
    def spots(self) -> Floats:
        """The `(holds, 2)` points at which objects are put, farthest first so that none is hidden."""
        shares = 0.5 - (np.arange(self.holds) + 0.5) / self.holds
        return np.asarray(self.centre + np.outer(shares, (self.size[0], 0)))

    def contains(self, points: Floats) -> Bools:
        """Return whether each `(..., 2)` point is over its floor."""
        return np.asarray((np.abs(points - self.centre) <= self.extents[:2] / 2).all(axis=-1))

    def knob(self, opening: float) -> Floats:
        """Return the knob's x and y at an `opening` from 0, which is shut, to 1."""
        return np.asarray(self.centre + opening * np.array(self.lid.slide if self.lid else (0, 0)))

    def shares_lid_room(self, other: "Destination") -> bool:
        """Return whether the two lids would collide if both were open."""
        apart = np.add(self.size, other.size) / 2 + 2 * WALL_THICKNESS
        return bool((np.abs(self.knob(1) - other.knob(1)) < apart).all())

    @model_validator(mode="after")
    def _check_lid(self) -> Self:
        if self.lid and not self.wall_height:
            raise ValueError("a lid needs walls: give a wall_height")
        return self
