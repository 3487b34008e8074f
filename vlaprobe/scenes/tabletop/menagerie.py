"""The makers' meshes, from MuJoCo Menagerie, laid over our own robots. They have no collisions."""

from functools import cache
from pathlib import Path
from typing import NamedTuple

import mujoco
import numpy as np

from vlaprobe.core.arrays import Floats, Ints
from vlaprobe.core.errors import InputError
from vlaprobe.records import reading
from vlaprobe.scenes.robots.registry import Robot

_HIDDEN_GROUP = 3
_FINGERTIP = 0.012  # the length of a finger's end that grips
_DARKEST = 0.34  # any darker, and faces that the light misses merge


class _Part(NamedTuple):
    """A mesh in world coordinates, with the arm's joints at zero and its fingers open."""

    vertices: Floats
    faces: Ints
    link: int  # the joint that moves it, or -1
    grey: float


def model_file(robot: Robot) -> Path:
    """Return the maker's MJCF, which is downloaded unless `MENAGERIE_ROOT` names a checkout."""
    try:
        import mujoco_menagerie
    except ModuleNotFoundError as error:
        raise InputError(
            '--meshes needs mujoco-menagerie: in the vlaprobe folder, run pip install ".[meshes]"'
        ) from error
    try:
        entry = mujoco_menagerie.get(robot.menagerie)
        return Path(entry.xml(entry.default_model))
    except mujoco_menagerie.MenagerieError as error:
        raise InputError(f"cannot get the meshes of {robot.menagerie}: {error}") from error


def dress(spec: mujoco.MjSpec, robot: Robot) -> None:
    """Replace the primitives of the robot in `spec` with meshes."""
    model = spec.compile()
    data = _opened(model, robot.start_joints[robot.joints :])
    base = model.body_parentid[model.jnt_bodyid[0]]
    for geom in spec.body(model.body(base).name).find_all(mujoco.mjtObj.mjOBJ_GEOM):
        geom.group = _HIDDEN_GROUP
    parts = [part._replace(vertices=part.vertices + data.xpos[base]) for part in _read(model_file(robot))]
    for number, part in enumerate(_flush_with_pads(parts, robot, model, data)):
        body = data.body(base if part.link < 0 else model.jnt_bodyid[part.link])
        mesh = spec.add_mesh(
            name=f"maker_{number}",
            uservert=((part.vertices - body.xpos) @ body.xmat.reshape(3, 3)).ravel(),
            userface=part.faces.ravel(),
            inertia=mujoco.mjtMeshInertia.mjMESH_INERTIA_SHELL,
        )
        spec.body(body.name).add_geom(
            spec.find_default("look"),
            type=mujoco.mjtGeom.mjGEOM_MESH,
            meshname=mesh.name,
            rgba=[part.grey] * 3 + [1],
        )


def _opened(model: mujoco.MjModel, fingers: Floats) -> mujoco.MjData:
    data = mujoco.MjData(model)
    data.qpos[model.jnt_qposadr[model.jnt_type == mujoco.mjtJoint.mjJNT_SLIDE]] = fingers
    mujoco.mj_kinematics(model, data)
    return data


@cache
def _read(file: Path) -> list[_Part]:
    with reading(file):
        model = mujoco.MjModel.from_xml_path(str(file))
    ranges = model.jnt_range[model.jnt_type == mujoco.mjtJoint.mjJNT_SLIDE]
    data = _opened(model, np.array([max(ends, key=abs) for ends in ranges]))
    parts = []
    for geom in np.flatnonzero(
        (model.geom_type == mujoco.mjtGeom.mjGEOM_MESH) & (model.geom_group < _HIDDEN_GROUP)
    ):
        mesh = model.geom_dataid[geom]
        vertices = model.mesh_vert[model.mesh_vertadr[mesh] :][: model.mesh_vertnum[mesh]]
        parts.append(
            _Part(
                vertices=vertices @ data.geom_xmat[geom].reshape(3, 3).T + data.geom_xpos[geom],
                faces=model.mesh_face[model.mesh_faceadr[mesh] :][: model.mesh_facenum[mesh]].copy(),
                link=int(model.body_jntadr[model.body_weldid[model.geom_bodyid[geom]]]),
                grey=_grey(model, int(geom)),
            )
        )
    return parts


def _grey(model: mujoco.MjModel, geom: int) -> float:
    """Return a geom's brightness. Only the objects that instructions name may have a hue."""
    material = model.geom_matid[geom]
    grey = (model.geom_rgba[geom] if material < 0 else model.mat_rgba[material])[:3].mean()
    if material >= 0 and (texture := model.mat_texid[material, mujoco.mjtTextureRole.mjTEXROLE_RGB]) >= 0:
        texels = model.tex_width[texture] * model.tex_height[texture] * model.tex_nchannel[texture]
        grey *= model.tex_data[model.tex_adr[texture] :][:texels].mean() / 255
    return float(np.clip(grey, _DARKEST, 0.85))


def _flush_with_pads(
    parts: list[_Part], robot: Robot, model: mujoco.MjModel, data: mujoco.MjData
) -> list[_Part]:
    """Slide each finger's meshes so that they are seen to touch an object just when our pad does."""
    tips = data.site("fingertips")
    shifts = {}
    for link in (robot.joints, robot.joints + 1):
        points = np.vstack([part.vertices for part in parts if part.link == link]) - tips.xpos
        along, outward = points @ tips.xmat[::3], points @ data.xaxis[link]
        inner_face = outward[along > along.max() - _FINGERTIP].min()
        shifts[link] = (robot.finger_travel - inner_face) * data.xaxis[link]
    return [part._replace(vertices=part.vertices + shifts.get(part.link, 0)) for part in parts]
