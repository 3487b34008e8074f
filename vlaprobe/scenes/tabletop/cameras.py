"""Pictures of stored positions, so that what a policy saw can be drawn again exactly."""

import mujoco
import numpy as np

from vlaprobe.core.arrays import Floats, Ints, Pixels
from vlaprobe.scenes.opengl import OpenGL
from vlaprobe.scenes.raster import Poses, Rasteriser
from vlaprobe.scenes.tabletop.model import build_model
from vlaprobe.scenes.tabletop.scene import Scene


class Cameras:
    """The `main` and `wrist` cameras of a scene, through its renderer. Several threads may draw at once."""

    def __init__(self, scene: Scene) -> None:
        self.model = build_model(scene)
        self._renderer = OpenGL(self.model) if scene.renderer == "opengl" else _BuiltIn(self.model)

    def draw(self, camera: str, size: tuple[int, int], positions: Floats) -> Pixels:
        """`(n, height, width, 3)` RGB for `(n, nq)` positions."""
        return self._renderer.draw(camera, size, positions)

    def segment(self, camera: str, size: tuple[int, int], positions: Floats) -> Ints:
        """The geom that each pixel shows, or -1."""
        return self._renderer.segment(camera, size, positions)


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
