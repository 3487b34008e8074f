"""The compiled entry points: whole frames, from poses to pixels."""

import hashlib
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import numba

from vlaprobe.core.arrays import Bools, Ints, Pixels
from vlaprobe.scenes.raster.jit import HALF, OPTIONS, ZERO, inlined
from vlaprobe.scenes.raster.outlines import covers, highest, lowest, set_bounds
from vlaprobe.scenes.raster.packets import look, select_geoms, shade
from vlaprobe.scenes.raster.placing import Poses, place_frame
from vlaprobe.scenes.raster.records import GRID, NOTHING, Record, Scenery, Table
from vlaprobe.scenes.raster.tiles import (
    EDGES_PER_PACKET,
    TILE,
    aim_at_edges,
    aim_at_grid,
    blend_corners,
    blend_edges,
    copy_tile,
    start_tile,
)
from vlaprobe.scenes.raster.vectors import vector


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


@inlined
def _draw_tile(work: Record, placed: Table, scenery: Scenery, lens: Record, rows: int, columns: int) -> None:
    """Fill `work.pixels` and `work.tile_lit`. The first packet holds the corners, and the rest the edges."""
    select_geoms(work, placed)
    aim_at_grid(work, rows + 1, ZERO)
    edges, done, batch = 0, 0, 0
    while True:
        look(work, placed, scenery, lens)
        shade(work, placed, scenery, lens)
        low, high = vector(work.lit.low), vector(work.lit.high)
        if batch:
            low, high = lowest(low, vector(work.tile_lit.low)), highest(high, vector(work.tile_lit.high))
            blend_edges(work, done, batch)
        else:
            edges = blend_corners(work, rows, columns)
        set_bounds(work.tile_lit, low, high)
        done += batch
        batch = min(edges - done, EDGES_PER_PACKET)
        if not batch:
            return
        aim_at_edges(work, done, batch)


def _compile(sources: str) -> tuple[Callable[..., None], Callable[..., None]]:
    """Numba's disk cache sees changes to this file and to closure variables, but not to called modules."""

    def draw(
        images: Pixels,
        poses: Poses,
        scenery: Scenery,
        lenses: Table,
        workspace: Table,
        placed: Table,
        lit: Table,
        on_backdrop: Bools,
        is_backdrop: bool,
    ) -> None:
        """Draw `images`, or in frames `on_backdrop` only the tiles that may differ from it.

        `lit` bounds each of the backdrop's tiles from the light. Drawing the backdrop itself fills it in.
        """
        _ = sources
        work, lens = workspace[0], lenses[0]
        frames, height, width = images.shape[:3]
        for frame in range(frames):
            image = images[frame].reshape(height, 3 * width)
            place_frame(work, placed, scenery, lens, poses, frame)
            for top in range(0, height, TILE):
                for left in range(0, width, TILE):
                    tile, rows, columns = (
                        (top // TILE, left // TILE),
                        min(TILE, height - top),
                        min(TILE, width - left),
                    )
                    start_tile(work, lens, top, left)
                    if on_backdrop[frame] and not _is_disturbed(work, placed, scenery, lit[tile]):
                        continue
                    _draw_tile(work, placed, scenery, lens, rows, columns)
                    copy_tile(work, image, top, left, rows, columns)
                    if is_backdrop:
                        set_bounds(lit[tile], vector(work.tile_lit.low), vector(work.tile_lit.high))

    def segment(
        ids: Ints, poses: Poses, scenery: Scenery, lenses: Table, workspace: Table, placed: Table
    ) -> None:
        """Fill `ids` with the geom at each pixel's centre."""
        _ = sources
        work, lens = workspace[0], lenses[0]
        frames, height, width = ids.shape
        for frame in range(frames):
            place_frame(work, placed, scenery, lens, poses, frame)
            for top in range(0, height, TILE):
                for left in range(0, width, TILE):
                    rows = min(TILE, height - top)
                    start_tile(work, lens, top, left)
                    select_geoms(work, placed)
                    aim_at_grid(work, rows, HALF)
                    look(work, placed, scenery, lens)
                    for row in range(rows):
                        for column in range(min(TILE, width - left)):
                            index = work.sight.geom[row * GRID + column]
                            ids[frame, top + row, left + column] = (
                                NOTHING if index == NOTHING else scenery.geoms[index].id
                            )

    drawing, segmenting = map(numba.njit(nogil=True, **OPTIONS), (draw, segment))
    with suppress(RuntimeError):  # neither the install nor the home folder can be written, as in a container
        drawing.enable_caching()
        segmenting.enable_caching()
    return drawing, segmenting


_SOURCES = b"".join(path.read_bytes() for path in sorted(Path(__file__).parent.glob("*.py")))
draw_frames, segment_frames = _compile(hashlib.sha256(_SOURCES).hexdigest())
