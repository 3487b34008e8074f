"""Brings one frame's poses into the camera's coordinates."""

from typing import NamedTuple

from vlaprobe.core.arrays import Floats
from vlaprobe.scenes.raster.jit import HUGE, NO, YES, ZERO, inlined, kernel
from vlaprobe.scenes.raster.outlines import outline_box
from vlaprobe.scenes.raster.structs import PLANE, RenderModel, Struct, Table
from vlaprobe.scenes.raster.vectors import Matrix, along, dot, matrix, minus, vector


class Poses(NamedTuple):
    """Where everything is in each of `n` frames: `MjData`'s arrays of the same names, stacked."""

    geom_xpos: Floats  # (n, ngeom, 3)
    geom_xmat: Floats  # (n, ngeom, 9)
    cam_xpos: Floats  # (n, ncam, 3)
    cam_xmat: Floats  # (n, ncam, 9)


@inlined
def _columns(xmat: Floats) -> Matrix:
    return (xmat[0], xmat[3], xmat[6]), (xmat[1], xmat[4], xmat[7]), (xmat[2], xmat[5], xmat[8])


@inlined
def _each_along(frame: Matrix, axes: Matrix) -> Matrix:
    return along(frame, axes[0]), along(frame, axes[1]), along(frame, axes[2])


@kernel
def place_frame(
    work: Struct, placed: Table, model: RenderModel, lens: Struct, poses: Poses, frame: int
) -> None:
    """Fill `placed`, and the directions of the lights in `work`."""
    eye, view = vector(poses.cam_xpos[frame, lens.camera]), _columns(poses.cam_xmat[frame, lens.camera])
    light_axes = _each_along(view, matrix(lens.light_axes))
    for k in range(3):
        work.light_axes[k, 0], work.light_axes[k, 1], work.light_axes[k, 2] = light_axes[k]
    for index in range(len(model.lights)):
        light, towards = model.lights[index], work.towards_light[index]
        direction = vector(light.towards)
        towards[0], towards[1], towards[2] = direction if light.on_camera else along(view, direction)
    for index in range(len(placed)):
        geom, place = model.geoms[index], placed[index]
        centre = along(view, minus(vector(poses.geom_xpos[frame, geom.id]), eye))
        axes, half = _each_along(view, _columns(poses.geom_xmat[frame, geom.id])), vector(geom.half)
        for k in range(3):
            place.centre[k] = centre[k]
            place.axes[k, 0], place.axes[k, 1], place.axes[k, 2] = axes[k]
        outline_box(place.from_camera, centre, axes, half, YES)
        outline_box(place.from_light, along(light_axes, centre), _each_along(light_axes, axes), half, NO)
        if geom.shape == PLANE and dot(centre, axes[2]) > ZERO:  # unseen from behind
            place.from_camera.high[2] = -HUGE
