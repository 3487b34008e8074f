"""The rasteriser's Python API, which checks requests and caches the backdrops of fixed cameras."""

from functools import lru_cache, partial
from typing import NamedTuple

import mujoco
import numpy as np
from numpy.typing import NDArray

from vlaprobe.core.arrays import MAX_IMAGE_SIDE, Bools, Pixels
from vlaprobe.core.errors import InputError, UnknownNameError
from vlaprobe.scenes.raster.poses import Poses
from vlaprobe.scenes.raster.render import render_frames, segment_frames
from vlaprobe.scenes.raster.scenery import read_lens, read_model
from vlaprobe.scenes.raster.structs import BOUNDS, PLACED, WORKSPACE, RenderModel, Table
from vlaprobe.scenes.raster.tiles import TILE

KEPT_BACKDROPS = 8
CACHE_LINE = 64


class _Backdrop(NamedTuple):
    """The fixed geoms as a fixed camera sees them, and each tile's bounds from the light."""

    image: Pixels
    lit: Table


class Rasteriser:
    """Renders a model's cameras from poses alone, so an image never depends on the batch or earlier calls.

    The model is read once, here. Calls use one thread, release the GIL and may overlap.
    """

    def __init__(self, model: mujoco.MjModel) -> None:
        data = mujoco.MjData(model)
        for stage in (mujoco.mj_kinematics, mujoco.mj_comPos, mujoco.mj_camlight):
            stage(model, data)
        self._rest = Poses(*(getattr(data, name)[None].astype(np.float32) for name in Poses._fields))
        self._model = tables = read_model(model, data)
        self._fixed_geoms = tables.geoms["id"][tables.geoms["fixed"]]
        self._lenses = {model.camera(c).name: read_lens(model, c, tables.lights) for c in range(model.ncam)}
        self._fixed_cameras = {
            model.camera(c).name for c in range(model.ncam) if model.body_weldid[model.cam_bodyid[c]] == 0
        }
        self._backdrop = lru_cache(KEPT_BACKDROPS)(
            partial(_render_backdrop, tables, self._lenses, self._rest)
        )

    def draw(self, camera: str, size: tuple[int, int], poses: Poses) -> Pixels:
        """Render a camera's 4:3 view, stretched to `size`, as `(n, height, width, 3)` RGB, top row first."""
        poses = self._checked(camera, size, poses)
        lens = self._lenses[camera]
        images = np.empty((len(poses.geom_xpos), *size, 3), np.uint8)
        on_backdrop, lit = np.zeros(len(images), bool), np.empty((0, 0), BOUNDS)
        if camera in self._fixed_cameras:
            images[:], lit = self._backdrop(camera, *size)
            on_backdrop = self._is_at_rest(lens["camera"], poses)
        scratch = _scratch(self._model, lens, size)
        render_frames(images, poses, self._model, lens, *scratch, lit, on_backdrop, False)
        return images

    def segment(self, camera: str, size: tuple[int, int], poses: Poses) -> NDArray[np.int32]:
        """Return the geom id at each pixel's centre, `(n, height, width)`, with -1 for the background."""
        poses = self._checked(camera, size, poses)
        lens = self._lenses[camera]
        ids = np.empty((len(poses.geom_xpos), *size), np.int32)
        segment_frames(ids, poses, self._model, lens, *_scratch(self._model, lens, size))
        return ids

    def _checked(self, camera: str, size: tuple[int, int], poses: Poses) -> Poses:
        """Return the poses as the kernels take them, which check no bounds themselves."""
        if camera not in self._lenses:
            raise UnknownNameError("camera", camera, self._lenses)
        sides = np.asarray(size)
        if sides.shape != (2,) or sides.dtype.kind not in "iu" or min(size) < 1 or max(size) > MAX_IMAGE_SIDE:
            raise InputError(
                f"an image size is (height, width) in whole pixels from 1 to {MAX_IMAGE_SIDE}, not {size!r}"
            )
        poses = Poses(*(np.array(values, np.float32, order="C") for values in poses))
        for name, values, rest in zip(Poses._fields, poses, self._rest, strict=True):
            expected = (len(poses.geom_xpos), *rest.shape[1:])
            if values.shape != expected:
                raise InputError(f"{name} has shape {values.shape}; this model needs {expected}")
            if not np.isfinite(values).all():
                raise InputError(f"{name} holds a value that is not finite")
        return poses

    def _is_at_rest(self, camera: NDArray[np.int32], poses: Poses) -> Bools:
        """Return which frames have the camera and the fixed geoms just where the backdrop has them."""
        at_rest = np.ones(len(poses.geom_xpos), bool)
        watched = (self._fixed_geoms, self._fixed_geoms, camera, camera)
        for values, rest, rows in zip(poses, self._rest, watched, strict=True):
            at_rest &= (values == rest).take(rows, axis=1).all(axis=(1, 2))
        return at_rest


def _scratch(model: RenderModel, lens: Table, size: tuple[int, int]) -> tuple[Table, Table]:
    """Allocate one call's working memory, aligned so that no SIMD load straddles two cache lines."""
    memory = np.zeros(WORKSPACE.itemsize + CACHE_LINE, np.uint8)
    workspace = np.ndarray(1, WORKSPACE, memory.data, offset=-memory.ctypes.data % CACHE_LINE)
    workspace["pixel_size"] = 2 * lens["half_width"][0] / size[1], 2 * lens["half_height"][0] / size[0]
    return workspace, np.empty(len(model.geoms), PLACED)


def _render_backdrop(
    model: RenderModel, lenses: dict[str, Table], rest: Poses, camera: str, height: int, width: int
) -> _Backdrop:
    fixed, lens = model._replace(geoms=model.geoms[model.geoms["fixed"]]), lenses[camera]
    image = np.empty((1, height, width, 3), np.uint8)
    lit = np.empty((-(-height // TILE), -(-width // TILE)), BOUNDS)
    render_frames(
        image, rest, fixed, lens, *_scratch(fixed, lens, (height, width)), lit, np.zeros(1, bool), True
    )
    return _Backdrop(image, lit)
