"""Reads the end effector, the objects and the destinations from any MuJoCo model.

It also runs in other simulators' environments, so it needs only NumPy and MuJoCo.
"""

import itertools
from collections.abc import Mapping, Sequence
from typing import Any

import mujoco
import numpy as np

from vlaprobe.core.arrays import Floats, Ints
from vlaprobe.core.env import Frame, SceneInfo
from vlaprobe.core.errors import InputError, UnknownNameError
from vlaprobe.core.geometry import roll_pitch_yaw, turned

Place = str | tuple[str, float]  # a site, body or geom, perhaps with a half width in place of its own
_KINDS = {
    "site": mujoco.mjtObj.mjOBJ_SITE,
    "body": mujoco.mjtObj.mjOBJ_BODY,
    "geom": mujoco.mjtObj.mjOBJ_GEOM,
}
_COUNTS = {"site": "nsite", "body": "nbody", "geom": "ngeom"}
_ABOVE_CENTRE = 0.05  # a floor is looked for from here down: flat markers are often sunk into what they mark
_OFF_THE_FINGERS = 0.5  # of a finger's length; a wrist is farther
# MuJoCo answers these by putting the scene back to its start, and plays on.
_INSTABILITIES = [int(getattr(mujoco.mjtWarning, f"mjWARN_BAD{name}")) for name in ("QPOS", "QVEL", "QACC")]
_QUARTER_TURNS = np.array(
    [
        turn
        for axes in itertools.permutations(np.eye(3))
        for signs in itertools.product((1, -1), repeat=3)
        if np.linalg.det(turn := np.multiply(axes, signs)) > 0
    ]
)


class Sensors:
    """Reads frames, with heights counted from the `surface` on which the lowest object is now.

    Sizes and regions are measured now. Each object's frame is its body's, turned so that z is up.
    """

    def __init__(
        self,
        model: mujoco.MjModel,
        data: mujoco.MjData,
        hand: str,
        fingers: Sequence[str],
        objects: Mapping[str, str],
        destinations: Mapping[str, Place],
    ) -> None:
        if not (isinstance(model, mujoco.MjModel) and isinstance(data, mujoco.MjData)):
            raise InputError(
                f"expected mujoco.MjModel and mujoco.MjData, not {type(model)} and {type(data)}. They are "
                "physics.model.ptr and physics.data.ptr in dm_control, and sim.model._model and "
                "sim.data._data in robosuite"
            )
        if isinstance(fingers, str) or len(set(fingers)) != 2:
            raise InputError(f"`fingers` names the bodies of two fingers, not {fingers!r}")
        if not data.xquat.any():
            raise InputError("`data` holds no positions yet: call mujoco.mj_forward(model, data) first")
        self._model, self._data = model, data
        self._hand_kind, self._hand = self._find("hand", hand, ("site", "body"))
        self._hand_turn = _uprighting(self._hand_pose()[1])
        self._fingers = [self._find("finger", name, ("body",))[1] for name in fingers]
        self._shut, self._wide = self._finger_gaps()
        self._check_hand(hand)
        self._bodies = [self._find("object", name, ("body",))[1] for name in objects.values()]

        self._finger_of, self._object_of = np.full((2, model.ngeom + 1), -1)  # a flex's geom is -1
        for owners, bodies in ((self._finger_of, self._fingers), (self._object_of, self._bodies)):
            for number, body in enumerate(bodies):
                owners[self._geoms_under(body)] = number

        self.sizes, self._offsets = np.zeros((2, len(objects), 3))
        self._turns = np.zeros((len(objects), 4))
        for number, body in enumerate(self._bodies):
            own = data.xmat[body].reshape(3, 3)
            turn = _uprighting(own)
            centre, self.sizes[number] = self._box(self._geoms_under(body), own @ turn)
            self._offsets[number] = (centre - data.xpos[body]) @ own
            mujoco.mju_mat2Quat(self._turns[number], turn.ravel())
        boxes = (self._box(self._geoms_under(body), np.eye(3)) for body in self._bodies)
        self.surface = min((centre[2] - size[2] / 2 for centre, size in boxes), default=0.0)
        self._objects, self._destinations = tuple(objects), destinations
        self.measure_regions()

    def measure_regions(self) -> None:
        """Measure the destinations where they are now."""
        self.regions = np.array([self._region(place) for place in self._destinations.values()]).reshape(-1, 6)

    def scene(self, origin: tuple[float, float, float] = (0.0, 0.0, 0.0)) -> SceneInfo:
        """Return the objects and the destinations."""
        return SceneInfo(self._objects, self.sizes, tuple(self._destinations), self.regions, origin=origin)

    def move(self, row: int, position: Floats, turn: float) -> None:
        """Put the centre of a free object at `position`, at rest, and add `turn` to its yaw."""
        body = self._model.body(self._bodies[row])
        joint, offset = self._data.joint(int(body.jntadr[0])), np.empty(3)
        joint.qpos[3:], joint.qvel[:] = turned(joint.qpos[3:], turn), 0
        mujoco.mju_rotVecQuat(offset, self._offsets[row], joint.qpos[3:])
        joint.qpos[:3] = np.add(position, (0, 0, self.surface)) - offset

    def read(self, **fields: Any) -> Frame:
        """Return the present frame, with these further fields."""
        data, (position, axes) = self._data, self._hand_pose()
        poses, turns = np.empty((len(self._bodies), 7)), data.xquat[self._bodies]
        for pose, turn, offset, upright in zip(poses, turns, self._offsets, self._turns, strict=True):
            mujoco.mju_rotVecQuat(pose[:3], offset, turn)
            mujoco.mju_mulQuat(pose[3:], turn, upright)
        poses[:, :3] += data.xpos[self._bodies]
        poses[:, 2] -= self.surface

        pairs = data.contact.geom
        fingers, things = self._finger_of[pairs], self._object_of[pairs[:, ::-1]]
        touching = (fingers >= 0) & (things >= 0)
        contacts = np.zeros((len(poses), 2), bool)
        contacts[things[touching], fingers[touching]] = True
        opening = (self._gap(data) - self._shut) / (self._wide - self._shut)
        ee_pose = np.array(
            [*position[:2], position[2] - self.surface, *roll_pitch_yaw(axes @ self._hand_turn)]
        )
        return Frame(ee_pose, min(max(opening, 0.0), 1.0), poses, contacts, **fields)

    def instabilities(self) -> int:
        """Return MuJoCo's count of restarts. Each one clears it first, so a second may leave it as it was."""
        return int(self._data.warning.number[_INSTABILITIES].sum())

    def _check_hand(self, name: str) -> None:
        """A wrist never comes down to an object, so every choice that ends in a miss would go unseen."""
        position, axes = self._hand_pose()
        fingers = [self._geoms_under(finger) for finger in self._fingers]
        centre, size = self._box(np.concatenate(fingers), axes)
        outside = np.linalg.norm(np.maximum(np.abs((position - centre) @ axes) - size / 2, 0))
        if outside > _OFF_THE_FINGERS * max(self._box(geoms, axes)[1].max() for geoms in fingers):
            raise InputError(
                f"the hand {name!r} is {1000 * outside:.0f} mm away from the fingers: name a site between "
                "the fingertips, or add one to the model"
            )

    def _hand_pose(self) -> tuple[Floats, Floats]:
        data = self._data
        places, axes = (
            (data.site_xpos, data.site_xmat) if self._hand_kind == "site" else (data.xpos, data.xmat)
        )
        return places[self._hand], axes[self._hand].reshape(3, 3)

    def _find(self, role: str, name: str, kinds: Sequence[str]) -> tuple[str, int]:
        for kind in kinds:
            if (number := mujoco.mj_name2id(self._model, _KINDS[kind], str(name))) >= 0:
                return kind, number
        names = (
            mujoco.mj_id2name(self._model, _KINDS[kind], number)
            for kind in kinds
            for number in range(getattr(self._model, _COUNTS[kind]))
        )
        raise UnknownNameError(f"{' or '.join(kinds)} for the {role}", name, filter(None, names))

    def _lineage(self, body: int) -> set[int]:
        return {body} | (self._lineage(int(self._model.body_parentid[body])) if body else set())

    def _geoms_under(self, body: int) -> Ints:
        """Return the geoms of the body and all below it: those that collide, if any do."""
        model, family = self._model, {body}
        for child, parent in enumerate(model.body_parentid.tolist()):
            if child and parent in family:
                family.add(child)
        geoms = np.flatnonzero(np.isin(model.geom_bodyid, list(family)))
        if not geoms.size:
            raise InputError(f"the body {model.body(body).name!r} has no geom")
        solid = geoms[(model.geom_contype[geoms] | model.geom_conaffinity[geoms]) > 0]
        return solid if solid.size else geoms

    def _box(self, geoms: Ints, axes: Floats) -> tuple[Floats, Floats]:
        """Return the centre in the world, and the full extents along the columns of `axes`."""
        turns, bounds = axes.T @ self._data.geom_xmat[geoms].reshape(-1, 3, 3), self._model.geom_aabb[geoms]
        centres = self._data.geom_xpos[geoms] @ axes + np.einsum("gij,gj->gi", turns, bounds[:, :3])
        halves = np.einsum("gij,gj->gi", np.abs(turns), bounds[:, 3:])
        low, high = (centres - halves).min(axis=0), (centres + halves).max(axis=0)
        return axes @ (low + high) / 2, high - low

    def _gap(self, data: mujoco.MjData) -> float:
        left, right = self._fingers
        return float(mujoco.mju_dist3(data.xipos[left], data.xipos[right]))

    def _finger_gaps(self) -> tuple[float, float]:
        """Return the narrowest and the widest gap that the joints of single fingers allow."""
        model, scratch = self._model, mujoco.MjData(self._model)
        left, right = map(self._lineage, self._fingers)
        joints = np.flatnonzero(np.isin(model.jnt_bodyid, list(left ^ right)) & (model.jnt_limited > 0))

        def gap_with(joint: int, position: float) -> float:
            scratch.qpos[model.jnt_qposadr[joint]] = position
            mujoco.mj_kinematics(model, scratch)
            return self._gap(scratch)

        gaps = [0.0, 0.0]
        for end, pick in enumerate((np.argmin, np.argmax)):
            for joint, limits in zip(joints.tolist(), model.jnt_range[joints], strict=True):
                gaps[end] = gap_with(joint, limits[pick([gap_with(joint, one) for one in limits])])
        if gaps[0] >= gaps[1]:
            raise InputError("no joint with a range moves the fingers apart; are these the fingers' bodies?")
        return gaps[0], gaps[1]

    def _region(self, place: Place) -> list[float]:
        name, half_width = (place, None) if isinstance(place, str) else place
        if half_width is not None and not half_width > 0:
            raise InputError(f"the half width of {name} must be above 0, not {half_width}")
        kind, number = self._find("destination", name, ("site", "body", "geom"))
        model, data = self._model, self._data
        if kind == "site":
            owner, centre = model.site_bodyid[number], data.site_xpos[number]
            sides = _half_sides(int(model.site_type[number]), model.site_size[number])
            halves = np.abs(data.site_xmat[number].reshape(3, 3)) @ sides
        else:
            owner = number if kind == "body" else model.geom_bodyid[number]
            geoms = self._geoms_under(number) if kind == "body" else np.array([number])
            centre, size = self._box(geoms, np.eye(3))
            halves = size / 2
        top = centre[2] + max(_ABOVE_CENTRE, 0 if kind == "site" else halves[2] + 1e-3)
        floor = self._floor(np.array([*centre[:2], top]), int(owner), otherwise=centre[2] - halves[2])
        half_widths = halves[:2] if half_width is None else [half_width] * 2
        return [*centre[:2], floor - self.surface, *half_widths, max(centre[2] + halves[2] - floor, 0)]

    def _floor(self, start: Floats, owner: int, otherwise: float) -> float:
        """Return the height of what is first below `start`, passing fingers and other objects."""
        model, hit, down = self._model, np.zeros(1, np.int32), np.array([0.0, 0.0, -1.0])
        passed = {*self._bodies, *self._fingers} - self._lineage(owner)
        while (distance := mujoco.mj_ray(model, self._data, start, down, None, 1, -1, hit)) >= 0:
            start = start + (distance + 1e-6) * down
            if not passed & self._lineage(int(model.geom_bodyid[hit[0]])):
                return float(start[2])
        return otherwise


def _half_sides(shape: int, size: Floats) -> Floats:
    """Return the half sides of the box around a site, whose `size` means something else for each shape."""
    radius, half_length, _ = size
    heights = {
        int(mujoco.mjtGeom.mjGEOM_SPHERE): radius,
        int(mujoco.mjtGeom.mjGEOM_CYLINDER): half_length,
        int(mujoco.mjtGeom.mjGEOM_CAPSULE): half_length + radius,
    }
    return np.array([radius, radius, heights[shape]]) if shape in heights else size


def _uprighting(axes: Floats) -> Floats:
    """Return the exchange of axes that brings these nearest to the world's."""
    return np.asarray(_QUARTER_TURNS[np.einsum("ij,tji->t", axes, _QUARTER_TURNS).argmax()])
