"""A scene as a MuJoCo model. Positions are the arm's joints, two fingers, then seven for each object."""

import mujoco
import numpy as np

from vlaprobe.arrays import Floats
from vlaprobe.assets import ASSETS
from vlaprobe.scenes.robots import ROBOTS
from vlaprobe.scenes.scene import Destination, Scene

_WOOD_DENSITY = 700.0
_WALL_THICKNESS = 0.004
_MAT_THICKNESS = 0.0006  # drawn, not felt: a destination's floor is the table
_BOX = mujoco.mjtGeom.mjGEOM_BOX


def start_positions(scene: Scene, layouts: Floats) -> Floats:
    """`(n, nq)` positions for `(n, objects, 3)` layouts of x, y and yaw."""
    objects = np.zeros((*layouts.shape[:2], 7))
    objects[..., :2] = layouts[..., :2]
    objects[..., 2] = [cube.size / 2 for cube in scene.objects.values()]
    objects[..., 3], objects[..., 6] = np.cos(layouts[..., 2] / 2), np.sin(layouts[..., 2] / 2)
    arms = np.tile(ROBOTS[scene.robot].start_joints, (len(layouts), 1))
    return np.hstack([arms, objects.reshape(len(layouts), -1)])


def build_spec(scene: Scene, layout: Floats | None = None) -> mujoco.MjSpec:
    """The scene with its objects at `layout`, and the start of an episode as keyframe 0."""
    if layout is None:
        layout = scene.sample_layout(np.random.default_rng(0))
    start = start_positions(scene, layout[None])[0]
    spec = mujoco.MjSpec.from_file(str(ASSETS / f"{scene.robot}.xml"))
    arm = ROBOTS[scene.robot].start_joints
    for name, destination in scene.destinations.items():
        _add_destination(spec, name, destination)
    poses = start[len(arm) :].reshape(-1, 7)
    for (name, cube), pose in zip(scene.objects.items(), poses, strict=True):
        body = spec.worldbody.add_body(name=name, pos=pose[:3], quat=pose[3:])
        body.add_freejoint(name=name)
        body.add_geom(
            name=name,
            type=_BOX,
            size=[cube.size / 2] * 3,
            density=_WOOD_DENSITY,
            material="matt",
            rgba=[*cube.colour, 1],
        )
        for finger in ("left_finger", "right_finger"):
            spec.add_sensor(
                type=mujoco.mjtSensor.mjSENS_CONTACT,
                objtype=mujoco.mjtObj.mjOBJ_BODY,
                objname=finger,
                reftype=mujoco.mjtObj.mjOBJ_BODY,
                refname=name,
                intprm=[1 << int(mujoco.mjtConDataField.mjCONDATA_FOUND), 0, 1],
            )
    spec.add_key(name="start", qpos=start, ctrl=arm)
    return spec


def build_model(scene: Scene, *, visuals: bool = True) -> mujoco.MjModel:
    """Without `visuals` the model moves in the same way, and steps faster."""
    spec = build_spec(scene)
    spec.compiler.discardvisual = not visuals
    return spec.compile()


def _add_destination(spec: mujoco.MjSpec, name: str, destination: Destination) -> None:
    look = {"type": _BOX, "material": "matt", "rgba": [*destination.colour, 1]}
    half_x, half_y = np.divide(destination.size, 2)
    body = spec.worldbody.add_body(name=name, pos=[*destination.centre, 0])
    body.add_geom(name=name, size=[half_x, half_y, _MAT_THICKNESS], contype=0, conaffinity=0, **look)
    if destination.wall_height:
        half, rise = _WALL_THICKNESS / 2, destination.wall_height / 2
        for side in (-1, 1):
            body.add_geom(pos=[side * (half_x + half), 0, rise], size=[half, half_y + 2 * half, rise], **look)
            body.add_geom(pos=[0, side * (half_y + half), rise], size=[half_x, half, rise], **look)
