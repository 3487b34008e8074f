"""Each geom's outline from the camera and from the light, so that a tile tests only those that reach it."""

from vlaprobe.scenes.raster.jit import HUGE, ONE, TINY, ZERO, f32, inlined, kernel
from vlaprobe.scenes.raster.structs import Struct
from vlaprobe.scenes.raster.vectors import (
    Matrix,
    Vector,
    along,
    combine,
    dot,
    maximum,
    minimum,
    minus,
    plus,
    scaled,
)

# Outlines are this much too large, in metres, so that rounding never loses a sample.
MARGIN = f32(1e-5)


@inlined
def set_bounds(bounds: Struct, low: Vector, high: Vector) -> None:
    """Set the two corners of `bounds`."""
    bounds.low[0], bounds.low[1], bounds.low[2] = low
    bounds.high[0], bounds.high[1], bounds.high[2] = high


@kernel
def outline_box(outline: Struct, centre: Vector, axes: Matrix, half: Vector, perspective: bool) -> None:
    """Outline a box, looking along -z from the origin, or without perspective from far up the z axis."""
    half = plus(half, (ONE, ONE, ONE), MARGIN)
    low, high = (HUGE, HUGE, HUGE), (-HUGE, -HUGE, -HUGE)
    for corner in range(8):
        x, y, z = half
        offset = (x if corner & 1 else -x, y if corner & 2 else -y, z if corner & 4 else -z)
        x, y, z = plus(centre, combine(axes, offset), ONE)
        shrink = ONE / max(-z, TINY) if perspective else ONE
        low, high = minimum(low, (x * shrink, y * shrink, z)), maximum(high, (x * shrink, y * shrink, z))
    if perspective and high[2] > -MARGIN:
        # What lies beside the camera has no bounds in the image; what lies wholly behind it is empty.
        reach = HUGE if low[2] < ZERO else -HUGE
        low, high = (-reach, -reach, low[2]), (reach, reach, high[2])
    set_bounds(outline, low, high)

    # An edge is on the outline if just one of its two faces is turned to the viewer.
    eye = along(axes, minus((ZERO, ZERO, ZERO), centre) if perspective else (ZERO, ZERO, ONE))
    nearness = ONE if perspective else ZERO
    outline.line_count = 0
    for edge in range(12):
        a, b = edge % 3, (edge + 1) % 3
        sign_a, sign_b = (ONE if edge & 1 else -ONE), (ONE if edge < 6 else -ONE)
        clear_a, clear_b = sign_a * eye[a] - nearness * half[a], sign_b * eye[b] - nearness * half[b]
        if (clear_a > ZERO) != (clear_b > ZERO):
            inward = plus(scaled(axes[a], -sign_a * abs(clear_b)), axes[b], -sign_b * abs(clear_a))
            reach = abs(clear_b) * half[a] + abs(clear_a) * half[b]
            line = outline.lines[outline.line_count]
            line[0], line[1] = inward[0], inward[1]
            line[2] = -inward[2] if perspective else reach - dot(inward, centre)
            outline.line_count += 1


@inlined
def covers(outline: Struct, region: Struct) -> bool:
    """Return whether an outlined geom may come between the viewer and some of a region."""
    low, high = region.low, region.high
    apart = (outline.high[0] < low[0]) | (outline.low[0] > high[0])
    if apart | (outline.high[1] < low[1]) | (outline.low[1] > high[1]) | (outline.high[2] < low[2]):
        return False
    for index in range(outline.line_count):
        a, b, c = outline.lines[index, 0], outline.lines[index, 1], outline.lines[index, 2]
        if max(a * low[0], a * high[0]) + max(b * low[1], b * high[1]) + c < ZERO:
            return False
    return True
