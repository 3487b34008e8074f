"""Renders with MuJoCo's own renderer, in the same 4:3 view as the built-in camera."""

import atexit
import weakref
from multiprocessing.pool import ThreadPool

import mujoco
import numpy as np

from vlaprobe.core.arrays import Floats, Ints, Pixels
from vlaprobe.core.errors import InputError
from vlaprobe.scenes.raster import ASPECT


class OpenGL:
    """Renders a model on a thread of its own, since an OpenGL context belongs to one thread."""

    def __init__(self, model: mujoco.MjModel) -> None:
        self._model, self._data = model, mujoco.MjData(model)
        self._renderers: dict[tuple[int, int], mujoco.Renderer] = {}
        self._thread = ThreadPool(1)  # unlike an executor's, its thread is still there at exit
        close = weakref.finalize(self, _close, self._thread, self._renderers)
        try:
            self._thread.apply(self._renderer, [(1, 1)])
        except Exception as error:
            raise InputError(
                f"OpenGL did not start ({error}). Without a display, set MUJOCO_GL=egl or MUJOCO_GL=osmesa, "
                "or leave out --renderer opengl."
            ) from error
        # These run in reverse, and before the handlers with which the driver shuts down.
        atexit.register(self._thread.join)
        atexit.register(close)

    def draw(self, camera: str, size: tuple[int, int], positions: Floats) -> Pixels:
        """Return an RGB image for each row of `positions`."""
        frames = [self._thread.apply(self._render, (camera, size, qpos, False)) for qpos in positions]
        return np.array(frames, np.uint8).reshape(len(positions), *size, 3)

    def segment(self, camera: str, size: tuple[int, int], positions: Floats) -> Ints:
        """Return an image of geom ids, with -1 for the background, for each row of `positions`."""
        frames = [self._thread.apply(self._render, (camera, size, qpos, True)) for qpos in positions]
        return np.array(frames, np.int32).reshape(len(positions), *size, 2)[..., 0]

    def _renderer(self, size: tuple[int, int]) -> "mujoco.Renderer":
        if size not in self._renderers:
            self._model.vis.global_.offheight, self._model.vis.global_.offwidth = size
            self._renderers[size] = mujoco.Renderer(self._model, *size)
        return self._renderers[size]

    def _render(self, camera: str, size: tuple[int, int], qpos: Floats, segmenting: bool) -> Pixels | Ints:
        renderer = self._renderer((size[0], size[1]))
        self._data.qpos[:] = qpos
        for stage in (mujoco.mj_kinematics, mujoco.mj_comPos, mujoco.mj_camlight):
            stage(self._model, self._data)
        renderer.update_scene(self._data, camera)
        for eye in renderer.scene.camera:
            eye.frustum_width = ASPECT * eye.frustum_top
        if segmenting:
            renderer.enable_segmentation_rendering()
        else:
            renderer.disable_segmentation_rendering()
        return np.asarray(renderer.render())


def _close(thread: ThreadPool, renderers: "dict[tuple[int, int], mujoco.Renderer]") -> None:
    for renderer in renderers.values():
        thread.apply_async(renderer.close)
    thread.close()
