"""Renders stored positions of a tabletop scene, so that what a policy saw can be shown again exactly."""

import itertools
import time
import warnings

import mujoco
import numpy as np

from vlaprobe.core.arrays import Floats, Ints, Pixels
from vlaprobe.core.benchmark import Renderer
from vlaprobe.core.errors import InputError
from vlaprobe.scenes.opengl import OpenGL
from vlaprobe.scenes.raster import Poses, Rasteriser
from vlaprobe.scenes.tabletop.model import build_model
from vlaprobe.scenes.tabletop.scene import Scene


class Cameras(Renderer):
    """The `main` and `wrist` cameras of a scene. Several threads may render at once."""

    def __init__(self, scene: Scene) -> None:
        self.model = build_model(scene)
        self._renderer = OpenGL(self.model) if scene.renderer == "opengl" else _BuiltIn(self.model)

    def draw(self, camera: str, size: tuple[int, int], states: Floats) -> Pixels:
        if np.shape(states)[-1] != self.model.nq:
            raise InputError(
                "these positions are of another robot or simulator, which this scene cannot show"
            )
        return self._renderer.draw(camera, size, states)

    def segment(self, camera: str, size: tuple[int, int], states: Floats) -> Ints:
        """Return the geom that each pixel shows, or -1."""
        return self._renderer.segment(camera, size, states)

    def show(self, camera: str, states: Floats, step_seconds: float) -> None:
        import glfw
        import mujoco.viewer

        # Without a screen, MuJoCo's viewer would end the process.
        with warnings.catch_warnings(action="ignore"):
            has_screen = glfw.init()
        if not has_screen:
            raise InputError(
                "MuJoCo's viewer needs a screen with OpenGL; without one, write a file with --out"
            )
        model, data = self.model, mujoco.MjData(self.model)
        try:
            window = mujoco.viewer.launch_passive(model, data, show_left_ui=False, show_right_ui=False)
        except RuntimeError as error:
            raise InputError(f"{error}: run `mjpython -m vlaprobe replay ...`") from error
        with window:
            window.cam.type, window.cam.fixedcamid = mujoco.mjtCamera.mjCAMERA_FIXED, model.camera(camera).id
            for pose in itertools.cycle(states):
                if not window.is_running():
                    break
                with window.lock():
                    data.qpos[:] = pose
                    mujoco.mj_forward(model, data)
                window.sync()
                time.sleep(step_seconds)


class _BuiltIn:
    def __init__(self, model: mujoco.MjModel) -> None:
        self._model, self._rasteriser = model, Rasteriser(model)
        self._spare_data: list[mujoco.MjData] = []

    def draw(self, camera: str, size: tuple[int, int], positions: Floats) -> Pixels:
        return self._rasteriser.draw(camera, size, self._poses(positions))

    def segment(self, camera: str, size: tuple[int, int], positions: Floats) -> Ints:
        return self._rasteriser.segment(camera, size, self._poses(positions))

    def _poses(self, positions: Floats) -> Poses:
        try:
            data = self._spare_data.pop()
        except IndexError:
            data = mujoco.MjData(self._model)
        poses = Poses(*(np.empty((len(positions), *getattr(data, field).shape)) for field in Poses._fields))
        for row, qpos in enumerate(positions):
            data.qpos[:] = qpos
            mujoco.mj_kinematics(self._model, data)
            mujoco.mj_camlight(self._model, data)
            for field, array in zip(Poses._fields, poses, strict=True):
                array[row] = getattr(data, field)
        self._spare_data.append(data)
        return poses
