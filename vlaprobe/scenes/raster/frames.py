"""The compiled entry points: whole frames, from poses to pixels."""

import hashlib
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import numba

from vlaprobe.arrays import Floats, Ints, Pixels
from vlaprobe.scenes.raster.jit import HALF, HUGE, NO, OPTIONS, YES, ZERO, f32, inlined, kernel
from vlaprobe.scenes.raster.lighting import aim_shadow_rays, light_samples
from vlaprobe.scenes.raster.outlines import covers, highest, lowest, outline_box, set_bounds
from vlaprobe.scenes.raster.records import GRID, MESH, NOTHING, PLANE, Record, Scenery, Table
from vlaprobe.scenes.raster.surfaces import (
    apply_material,
    describe_mesh,
    describe_primitive,
    unwrap_primitive,
)
from vlaprobe.scenes.raster.textures import apply_texture
from vlaprobe.scenes.raster.tiles import (
    EDGES_PER_PACKET,
    TILE,
    aim_at_edges,
    aim_at_grid,
    start_tile,
    write_edge_pixels,
    write_smooth_pixels,
)
from vlaprobe.scenes.raster.tracing import trace_geom
from vlaprobe.scenes.raster.vectors import Matrix, along, dot, matrix, minus, store, vector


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
def _place(work: Record, placed: Table, scenery: Scenery, lens: Record, poses: Poses, frame: int) -> None:
    """Bring one frame's geoms and lights into the camera's coordinates."""
    eye, view = vector(poses.cam_xpos[frame, lens.camera]), _columns(poses.cam_xmat[frame, lens.camera])
    light_axes = _each_along(view, matrix(lens.light_axes))
    for k in range(3):
        work.light_axes[k, 0], work.light_axes[k, 1], work.light_axes[k, 2] = light_axes[k]
    for index in range(len(scenery.lights)):
        light, towards = scenery.lights[index], work.towards_light[index]
        direction = vector(light.towards)
        towards[0], towards[1], towards[2] = direction if light.on_camera else along(view, direction)
    for index in range(len(placed)):
        geom, place = scenery.geoms[index], placed[index]
        centre = along(view, minus(vector(poses.geom_xpos[frame, geom.id]), eye))
        axes, half = _each_along(view, _columns(poses.geom_xmat[frame, geom.id])), vector(geom.half)
        for k in range(3):
            place.centre[k] = centre[k]
            place.axes[k, 0], place.axes[k, 1], place.axes[k, 2] = axes[k]
        outline_box(place.from_camera, centre, axes, half, YES)
        outline_box(place.from_light, along(light_axes, centre), _each_along(light_axes, axes), half, NO)
        if geom.shape == PLANE and dot(centre, axes[2]) > ZERO:  # unseen from behind
            place.from_camera.high[2] = -HUGE


@inlined
def _select_geoms(work: Record, placed: Table) -> None:
    for index in range(len(placed)):
        placed[index].in_tile = covers(placed[index].from_camera, work.tile)


@inlined
def _look(work: Record, placed: Table, scenery: Scenery, lens: Record) -> None:
    """Find the geom that each of the packet's samples shows."""
    far = lens.far
    for i in range(work.count):
        work.sight.distance[i], work.sight.geom[i] = far, NOTHING
        store(work.tint, i, (f32(255), f32(255), f32(255)))
    for index in range(len(placed)):
        if placed[index].in_tile:
            trace_geom(work.sight, work.count, lens.near, index, placed[index], scenery, NO)


@inlined
def _is_seen(work: Record, index: int) -> bool:
    seen = False
    for i in range(work.count):
        seen |= work.sight.geom[i] == index
    return seen


@inlined
def _shade(work: Record, placed: Table, scenery: Scenery, lens: Record) -> None:
    """Colour the packet's samples."""
    for index in range(len(placed)):
        geom, place = scenery.geoms[index], placed[index]
        if not (place.in_tile and _is_seen(work, index)):
            continue
        apply_material(work, index, geom)
        if geom.shape == MESH:
            describe_mesh(work, index, place, scenery.triangles)
        else:
            describe_primitive(work, index, geom, place)
        if geom.texture.start != NOTHING:
            if geom.shape != MESH:
                unwrap_primitive(work, index, geom, place)
            apply_texture(work, index, geom.texture, place, scenery.texels)
    if scenery.lights[-1].casts_shadow:
        aim_shadow_rays(work)
        for index in range(len(placed)):
            if covers(placed[index].from_light, work.lit):
                trace_geom(work.shadow, work.count, ZERO, index, placed[index], scenery, YES)
    light_samples(work, scenery.lights, vector(lens.background))


@inlined
def _is_disturbed(work: Record, placed: Table, scenery: Scenery, lit: Record) -> bool:
    """Whether a moving geom or its shadow may reach into the tile, so that the backdrop will not do."""
    for index in range(len(placed)):
        place = placed[index]
        if not scenery.geoms[index].fixed and (
            covers(place.from_camera, work.tile) or covers(place.from_light, lit)
        ):
            return True
    return False


def _compile(sources: str) -> tuple[Callable[..., None], Callable[..., None]]:
    """Numba's disk cache notices changes to this file and to closure variables, but not to called modules."""

    def draw(
        images: Pixels,
        poses: Poses,
        scenery: Scenery,
        lenses: Table,
        workspace: Table,
        placed: Table,
        lit: Table,
        on_backdrop: Any,
        is_backdrop: bool,
    ) -> None:
        """Draw `images`, or for frames `on_backdrop` only the tiles that differ from it.

        `lit` bounds each tile's surfaces from the light. Drawing the backdrop itself fills it in.
        """
        _ = sources
        work, lens = workspace[0], lenses[0]
        frames, height, width, _channels = images.shape
        for frame in range(frames):
            image = images[frame]
            _place(work, placed, scenery, lens, poses, frame)
            for top in range(0, height, TILE):
                for left in range(0, width, TILE):
                    start_tile(work, lens, top, left)
                    if on_backdrop[frame] and not _is_disturbed(
                        work, placed, scenery, lit[top // TILE, left // TILE]
                    ):
                        continue
                    rows, columns = min(TILE, height - top), min(TILE, width - left)
                    _select_geoms(work, placed)
                    aim_at_grid(work, rows + 1, ZERO)
                    # The first packet holds the corners, and any others the edges that it found.
                    edges, first, count = 0, 0, 0
                    while True:
                        _look(work, placed, scenery, lens)
                        _shade(work, placed, scenery, lens)
                        if is_backdrop:
                            bounds = lit[top // TILE, left // TILE]
                            low = lowest(vector(bounds.low), vector(work.lit.low))
                            set_bounds(bounds, low, highest(vector(bounds.high), vector(work.lit.high)))
                        if count:
                            write_edge_pixels(work, image, top, left, first, count)
                        else:
                            edges = write_smooth_pixels(work, image, top, left, rows, columns)
                        first += count
                        count = min(edges - first, EDGES_PER_PACKET)
                        if not count:
                            break
                        aim_at_edges(work, first, count)

    def segment(
        ids: Ints, poses: Poses, scenery: Scenery, lenses: Table, workspace: Table, placed: Table
    ) -> None:
        """Fill `ids` with the geom at each pixel's centre."""
        _ = sources
        work, lens = workspace[0], lenses[0]
        frames, height, width = ids.shape
        for frame in range(frames):
            _place(work, placed, scenery, lens, poses, frame)
            for top in range(0, height, TILE):
                for left in range(0, width, TILE):
                    rows = min(TILE, height - top)
                    start_tile(work, lens, top, left)
                    _select_geoms(work, placed)
                    aim_at_grid(work, rows, HALF)
                    _look(work, placed, scenery, lens)
                    for row in range(rows):
                        for column in range(min(TILE, width - left)):
                            index = work.sight.geom[row * GRID + column]
                            ids[frame, top + row, left + column] = (
                                NOTHING if index == NOTHING else scenery.geoms[index].id
                            )

    entry_point = numba.njit(cache=True, nogil=True, **OPTIONS)
    return entry_point(draw), entry_point(segment)


_SOURCES = b"".join(path.read_bytes() for path in sorted(Path(__file__).parent.glob("*.py")))
draw_frames, segment_frames = _compile(hashlib.sha256(_SOURCES).hexdigest())
