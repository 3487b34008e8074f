"""Builds a scene's MuJoCo model. Its qpos is the arm's joints, two fingers, the lids, then 7 per object."""

import importlib.util
from collections.abc import Sequence

import mujoco
import numpy as np

from vlaprobe.assets import ASSETS
from vlaprobe.core.arrays import Floats
from vlaprobe.core.errors import InputError
from vlaprobe.scenes.robots.registry import ROBOTS
from vlaprobe.scenes.tabletop.menagerie import dress
from vlaprobe.scenes.tabletop.objects import (
    KNOB,
    LID_GAP,
    LID_THICKNESS,
    WALL_THICKNESS,
    Destination,
    Lid,
    ObjectSpec,
)
from vlaprobe.scenes.tabletop.placement import sample_start
from vlaprobe.scenes.tabletop.scene import Scene

_WOOD_DENSITY = 700.0
_MAT_THICKNESS = 0.0006  # visual only: a destination's floor is the table
_ROLLING_FRICTION = 0.001  # without it, a nudged ball never stops
_LID_FRICTION = 0.3  # newtons; a lid stays where it is left
_KNOB_COLOUR = (0.75, 0.75, 0.77, 1)
_LIGHT_DISTANCE = 1.15
_BOX = mujoco.mjtGeom.mjGEOM_BOX


def start_positions(scene: Scene, layouts: Floats, open_boxes: Sequence[str | None] = ()) -> Floats:
    """Return `(n, nq)` positions for `(n, objects, 3)` layouts, with any box that is open in each."""
    objects = np.zeros((*layouts.shape[:2], 7))
    objects[..., :2] = layouts[..., :2]
    objects[..., 2] = scene.sizes[:, 2] / 2
    objects[..., 3], objects[..., 6] = np.cos(layouts[..., 2] / 2), np.sin(layouts[..., 2] / 2)
    arms = np.tile(ROBOTS[scene.robot].start_joints, (len(layouts), 1))
    lids = np.zeros((len(layouts), len(boxes := scene.boxes)))
    for row, opened in enumerate(open_boxes):
        lids[row] = lid_travels(scene) * [box == opened for box in boxes]
    return np.hstack([arms, lids, objects.reshape(len(layouts), -1)])


def lid_travels(scene: Scene) -> Floats:
    """Return how far each lid slides, in metres."""
    return np.array([place.lid.travel for place in scene.destinations.values() if place.lid])


def build_spec(scene: Scene, layout: Floats | None = None, open_box: str | None = None) -> mujoco.MjSpec:
    """Return the scene with its objects at `layout`, and the start of an episode as keyframe 0."""
    # Checked here, since an older MuJoCo cannot even parse the MJCF.
    if not importlib.util.find_spec("mujoco.batch"):
        raise InputError(
            f"the scene needs MuJoCo 4.2 or later, not {mujoco.__version__}: pip install -U mujoco"
        )
    if layout is None:
        layout = sample_start(scene, np.random.default_rng(0))[0]
    start = start_positions(scene, layout[None], [open_box])[0]
    robot = ROBOTS[scene.robot]
    spec = mujoco.MjSpec.from_file(str(ASSETS / f"{scene.robot}.xml"))
    _configure_scene(spec, scene)
    if scene.meshes:
        dress(spec, robot)
    for name in [*scene.destinations, *scene.movables]:
        if spec.body(name) or spec.geom(name) or spec.joint(name):
            raise InputError(f"{name!r} is the name of a part of the robot or the room; choose another")
    for name, destination in scene.destinations.items():
        _add_destination(spec, name, destination)
    poses = start[len(robot.start_joints) + len(scene.boxes) :].reshape(-1, 7)
    for (name, obj), pose in zip(scene.movables.items(), poses, strict=True):
        _add_object(spec, name, obj, pose)
    spec.add_key(name="start", qpos=start, ctrl=robot.start_joints)
    return spec


def build_model(scene: Scene, *, visuals: bool = True) -> mujoco.MjModel:
    """Compile the scene. Without `visuals` the model moves in the same way, and steps faster."""
    spec = build_spec(scene if visuals else scene.model_copy(update={"meshes": False}))
    spec.compiler.discardvisual = not visuals
    return spec.compile()


def _configure_scene(spec: mujoco.MjSpec, scene: Scene) -> None:
    grain, light, camera = spec.texture("grain"), spec.light("ceiling"), spec.camera("main")
    grain.rgb1, grain.rgb2, grain.markrgb = scene.table.colour, scene.table.colour, scene.table.grain
    light.dir, light.diffuse = scene.light.direction, scene.light.colour
    # OpenGL draws shadows only in front of the light's position.
    light.pos = spec.stat.center - _LIGHT_DISTANCE * light.dir / np.linalg.norm(light.dir)
    spec.visual.headlight.ambient = scene.light.ambient
    camera.pos, camera.fovy = scene.camera.position, scene.camera.fovy_degrees
    mujoco.mju_mat2Quat(camera.quat, (scene.camera.axes.T * [1, 1, -1]).ravel())


def _add_object(spec: mujoco.MjSpec, name: str, obj: ObjectSpec, pose: Floats) -> None:
    body = spec.worldbody.add_body(name=name, pos=pose[:3], quat=pose[3:])
    body.add_freejoint(name=name)
    geom = body.add_geom(name=name, density=_WOOD_DENSITY, material="matt", rgba=[*obj.colour, 1])
    x, y, z = obj.extents / 2
    if triangles := obj.triangles():
        vertices, faces = (array.ravel() for array in triangles)
        spec.add_mesh(
            name=name, uservert=vertices, userface=faces, inertia=mujoco.mjtMeshInertia.mjMESH_INERTIA_CONVEX
        )
        geom.type, geom.meshname = mujoco.mjtGeom.mjGEOM_MESH, name
    else:
        geom.type, geom.size = {
            "box": (_BOX, [x, y, z]),
            "ball": (mujoco.mjtGeom.mjGEOM_SPHERE, [x, 0, 0]),
            "cylinder": (mujoco.mjtGeom.mjGEOM_CYLINDER, [x, z, 0]),
        }[obj.shape]
    if triangles or obj.shape != "box":
        geom.condim, geom.friction[2] = 6, _ROLLING_FRICTION
    for finger in ("left_finger", "right_finger"):
        spec.add_sensor(
            type=mujoco.mjtSensor.mjSENS_CONTACT,
            objtype=mujoco.mjtObj.mjOBJ_BODY,
            objname=finger,
            reftype=mujoco.mjtObj.mjOBJ_BODY,
            refname=name,
            intprm=[1 << int(mujoco.mjtConDataField.mjCONDATA_FOUND), 0, 1],
        )


def _add_destination(spec: mujoco.MjSpec, name: str, destination: Destination) -> None:
    visuals = {"type": _BOX, "material": "matt", "rgba": [*destination.colour, 1]}
    half_x, half_y = np.divide(destination.size, 2)
    body = spec.worldbody.add_body(name=name, pos=[*destination.centre, 0])
    body.add_geom(name=name, size=[half_x, half_y, _MAT_THICKNESS], contype=0, conaffinity=0, **visuals)
    if destination.wall_height:
        half, rise = WALL_THICKNESS / 2, destination.wall_height / 2
        for side in (-1, 1):
            body.add_geom(
                pos=[side * (half_x + half), 0, rise], size=[half, half_y + 2 * half, rise], **visuals
            )
            body.add_geom(pos=[0, side * (half_y + half), rise], size=[half_x, half, rise], **visuals)
    if destination.lid:
        _add_lid(spec, destination, destination.lid)


def _add_lid(spec: mujoco.MjSpec, box: Destination, lid: Lid) -> None:
    """Add a lid with no actuator, so that only contact moves it."""
    body = spec.worldbody.add_body(pos=[*box.centre, box.wall_height + LID_GAP + LID_THICKNESS / 2])
    body.add_joint(
        type=mujoco.mjtJoint.mjJNT_SLIDE,
        axis=[*np.divide(lid.slide, lid.travel), 0],
        range=[0, lid.travel],
        frictionloss=_LID_FRICTION,
    )
    visuals = {"type": _BOX, "material": "matt", "density": _WOOD_DENSITY}
    half_x, half_y = np.divide(box.size, 2) + WALL_THICKNESS
    body.add_geom(size=[half_x, half_y, LID_THICKNESS / 2], rgba=[*lid.colour, 1], **visuals)
    body.add_geom(
        pos=[0, 0, (LID_THICKNESS + KNOB[2]) / 2], size=np.divide(KNOB, 2), rgba=_KNOB_COLOUR, **visuals
    )
