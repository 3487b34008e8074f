"""The tiles of an image, and their antialiasing.

A tile is sampled at its pixels' corners. A pixel whose four corners nearly agree is their mean; any other
lies on an edge, and is sampled again at four points inside it.
"""

from vlaprobe.core.arrays import Pixels
from vlaprobe.scenes.raster.jit import HALF, HUGE, ONE, f32, i32, inlined, kernel, unsigned
from vlaprobe.scenes.raster.outlines import set_bounds
from vlaprobe.scenes.raster.structs import GRID, NOTHING, PACKET, Struct
from vlaprobe.scenes.raster.vectors import Vector, load, maximum, minimum, minus, plus, store

TILE = GRID - 1  # pixels along a side
EDGE_CONTRAST = f32(12)  # of 255, in any channel
# The usual rotated grid of 4x multisampling, in pixels right of and below a pixel's corner.
INNER_X = (f32(0.375), f32(0.875), f32(0.125), f32(0.625))
INNER_Y = (f32(0.875), f32(0.625), f32(0.375), f32(0.125))
EDGES_PER_PACKET = PACKET // 4


@inlined
def start_tile(work: Struct, lens: Struct, top: int, left: int) -> None:
    """Set `work.tile` to the part of the view that the tile at this pixel shows."""
    width, height = work.pixel_size[0], work.pixel_size[1]
    x, y = f32(left) * width - lens.half_width, lens.half_height - f32(top) * height
    set_bounds(work.tile, (x, y - f32(TILE) * height, -lens.far), (x + f32(TILE) * width, y, HUGE))


@kernel
def aim_at_grid(work: Struct, rows: int, inset: float) -> None:
    """Aim a packet at the tile's pixel corners, or `inset` pixels right of and below them."""
    left, top, width, height = work.tile.low[0], work.tile.high[1], work.pixel_size[0], work.pixel_size[1]
    work.count = rows * GRID
    for i in range(work.count):
        x, y = f32(i32(i % GRID)) + inset, f32(i32(i // GRID)) + inset
        store(work.camera_rays.direction, i, (left + x * width, top - y * height, -ONE))


@kernel
def aim_at_edges(work: Struct, first: int, count: int) -> None:
    """Aim a packet at the insides of `count` of the tile's edge pixels."""
    left, top, width, height = work.tile.low[0], work.tile.high[1], work.pixel_size[0], work.pixel_size[1]
    work.count = (4 * count + GRID - 1) // GRID * GRID
    for slot in range(work.count // 4):
        corner = work.edges[first + min(slot, count - 1)]  # the last one pads the packet
        for inner in range(4):
            x, y = f32(corner % GRID) + INNER_X[inner], f32(corner // GRID) + INNER_Y[inner]
            store(work.camera_rays.direction, 4 * slot + inner, (left + x * width, top - y * height, -ONE))


@inlined
def _packed_mean(a: Vector, b: Vector, c: Vector, d: Vector) -> int:
    red, green, blue = plus((HALF, HALF, HALF), plus(plus(a, b, ONE), plus(c, d, ONE), ONE), f32(0.25))
    return i32(i32(red) | i32(green) << 8 | i32(blue) << 16)


@kernel
def blend_corners(work: Struct, rows: int, columns: int) -> int:
    """Fill the tile's pixels from their corners; list those on edges in `work.edges`, and count them."""
    any_edge = False
    for i in range(rows * GRID):
        a, b = load(work.colour, i), load(work.colour, i + 1)
        c, d = load(work.colour, i + GRID), load(work.colour, i + GRID + 1)
        red, green, blue = minus(maximum(maximum(a, b), maximum(c, d)), minimum(minimum(a, b), minimum(c, d)))
        on_edge = (max(red, green, blue) > EDGE_CONTRAST) & (i32(i % GRID) < i32(columns))
        work.pixels[i] = i32(NOTHING) if on_edge else _packed_mean(a, b, c, d)
        any_edge |= on_edge
    edges = 0
    for i in range(rows * GRID if any_edge else 0):
        work.edges[unsigned(edges)] = i
        edges += work.pixels[i] == NOTHING
    return edges


@kernel
def blend_edges(work: Struct, first: int, count: int) -> None:
    """Fill `count` edge pixels, each with the mean of its four samples."""
    for slot in range(count):
        a, b = load(work.colour, 4 * slot), load(work.colour, 4 * slot + 1)
        c, d = load(work.colour, 4 * slot + 2), load(work.colour, 4 * slot + 3)
        work.pixels[work.edges[first + slot]] = _packed_mean(a, b, c, d)


@kernel
def copy_tile(work: Struct, image: Pixels, top: int, left: int, rows: int, columns: int) -> None:
    """Unpack the tile into `image`, of shape (height, 3 * width)."""
    for row in range(rows):
        source, target = work.pixels[GRID * row :], image[top + row, 3 * left :]
        for column in range(columns):
            packed, at = source[column], 3 * column
            target[at], target[at + 1], target[at + 2] = packed, packed >> 8, packed >> 16
