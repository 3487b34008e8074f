"""The compiled entry points: whole images, from poses to pixels."""

import hashlib
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import numba

from vlaprobe.core.arrays import Bools, Ints, Pixels
from vlaprobe.scenes.raster import tiles
from vlaprobe.scenes.raster.jit import HALF, OPTIONS, ZERO, inlined
from vlaprobe.scenes.raster.outlines import covers, set_bounds
from vlaprobe.scenes.raster.packets import select_geoms, shade, trace_camera_rays
from vlaprobe.scenes.raster.poses import Poses, place_frame
from vlaprobe.scenes.raster.structs import GRID, NOTHING, RenderModel, Struct, Table
from vlaprobe.scenes.raster.tiles import TILE
from vlaprobe.scenes.raster.vectors import maximum, minimum, vector


@inlined
def _differs_from_backdrop(work: Struct, placed: Table, model: RenderModel, lit: Struct) -> bool:
    """Return whether a moving geom or its shadow may reach into the tile."""
    for index in range(len(placed)):
        place = placed[index]
        if not model.geoms[index].fixed and (
            covers(place.from_camera, work.tile) or covers(place.from_light, lit)
        ):
            return True
    return False


@inlined
def _render_tile(
    work: Struct, placed: Table, model: RenderModel, lens: Struct, rows: int, columns: int
) -> None:
    """Fill `work.pixels` and `work.tile_lit`. The first packet holds the corners, and the rest the edges."""
    select_geoms(work, placed)
    tiles.aim_at_grid(work, rows + 1, ZERO)
    edges, done, batch = 0, 0, 0
    while True:
        trace_camera_rays(work, placed, model, lens)
        shade(work, placed, model, lens)
        low, high = vector(work.lit.low), vector(work.lit.high)
        if batch:
            low, high = minimum(low, vector(work.tile_lit.low)), maximum(high, vector(work.tile_lit.high))
            tiles.blend_edges(work, done, batch)
        else:
            edges = tiles.blend_corners(work, rows, columns)
        set_bounds(work.tile_lit, low, high)
        done += batch
        batch = min(edges - done, tiles.EDGES_PER_PACKET)
        if not batch:
            return
        tiles.aim_at_edges(work, done, batch)


def _compile(sources: str) -> tuple[Callable[..., None], ...]:
    """Build the entry points as closures over `sources`, since Numba's cache overlooks called modules."""

    def render(
        images: Pixels,
        poses: Poses,
        model: RenderModel,
        lenses: Table,
        workspace: Table,
        placed: Table,
        lit: Table,
        on_backdrop: Bools,
        is_backdrop: bool,
    ) -> None:
        """Render `images`, or in frames `on_backdrop` only the tiles that may differ from it.

        `lit` bounds each of the backdrop's tiles from the light. Rendering the backdrop itself fills it in.
        """
        _ = sources
        work, lens = workspace[0], lenses[0]
        frames, height, width = images.shape[:3]
        for frame in range(frames):
            image = images[frame].reshape(height, 3 * width)
            place_frame(work, placed, model, lens, poses, frame)
            for top in range(0, height, TILE):
                for left in range(0, width, TILE):
                    tile = top // TILE, left // TILE
                    rows, columns = min(TILE, height - top), min(TILE, width - left)
                    tiles.start_tile(work, lens, top, left)
                    if on_backdrop[frame] and not _differs_from_backdrop(work, placed, model, lit[tile]):
                        continue
                    _render_tile(work, placed, model, lens, rows, columns)
                    tiles.copy_tile(work, image, top, left, rows, columns)
                    if is_backdrop:
                        set_bounds(lit[tile], vector(work.tile_lit.low), vector(work.tile_lit.high))

    def segment(
        ids: Ints, poses: Poses, model: RenderModel, lenses: Table, workspace: Table, placed: Table
    ) -> None:
        """Fill `ids` with the geom at each pixel's centre."""
        _ = sources
        work, lens = workspace[0], lenses[0]
        frames, height, width = ids.shape
        for frame in range(frames):
            place_frame(work, placed, model, lens, poses, frame)
            for top in range(0, height, TILE):
                for left in range(0, width, TILE):
                    rows = min(TILE, height - top)
                    tiles.start_tile(work, lens, top, left)
                    select_geoms(work, placed)
                    tiles.aim_at_grid(work, rows, HALF)
                    trace_camera_rays(work, placed, model, lens)
                    for row in range(rows):
                        for column in range(min(TILE, width - left)):
                            index = work.camera_rays.geom[row * GRID + column]
                            geom = NOTHING if index == NOTHING else model.geoms[index].id
                            ids[frame, top + row, left + column] = geom

    compiled = tuple(map(numba.njit(nogil=True, **OPTIONS), (render, segment)))
    # `cache=True` would fail the import where no folder can be written, as in a read-only container.
    with suppress(RuntimeError):
        for function in compiled:
            function.enable_caching()
    return compiled


_SOURCES = b"".join(path.read_bytes() for path in sorted(Path(__file__).parent.glob("*.py")))
render_frames, segment_frames = _compile(hashlib.sha256(_SOURCES).hexdigest())
