"""Where a ray enters each shape, in the shape's own frame: a distance along it, or HUGE for a miss.

Only entries count, so a camera inside a geom sees through it, as with OpenGL's back-face culling.
"""

import math

from vlaprobe.scenes.raster.jit import HUGE, ONE, TINY, ZERO, inlined
from vlaprobe.scenes.raster.vectors import Vector, dot, plus, product, reciprocal


@inlined
def plane_entry(origin: Vector, direction: Vector, half: Vector) -> float:
    """Intersect a ray with a rectangle in the xy plane."""
    distance = -origin[2] * reciprocal(direction)[2]
    x, y, _ = plus(origin, direction, distance)
    return distance if (abs(x) <= half[0]) & (abs(y) <= half[1]) else HUGE


@inlined
def box_span(origin: Vector, inverse_direction: Vector, half: Vector) -> tuple[float, float]:
    """Return where a ray enters and leaves a box. It misses if they are out of order."""
    x, y, z = product(origin, inverse_direction)
    reach_x, reach_y, reach_z = product(half, inverse_direction)
    entry = max(-x - abs(reach_x), -y - abs(reach_y), -z - abs(reach_z))
    return entry, min(abs(reach_x) - x, abs(reach_y) - y, abs(reach_z) - z)


@inlined
def box_entry(origin: Vector, direction: Vector, half: Vector) -> float:
    """Intersect a ray with a box."""
    entry, leave = box_span(origin, reciprocal(direction), half)
    return entry if entry <= leave else HUGE


@inlined
def _ball_span(origin: Vector, direction: Vector, radius: float) -> tuple[float, float]:
    # Measuring from the closest approach keeps small, distant shapes exact in float32.
    inverse_square = ONE / (dot(direction, direction) + TINY)
    middle = -dot(origin, direction) * inverse_square
    closest = plus(origin, direction, middle)
    depth = radius * radius - dot(closest, closest)
    reach = math.copysign(math.sqrt(abs(depth) * inverse_square), depth)
    return middle - reach, middle + reach


@inlined
def _tube_span(origin: Vector, direction: Vector, radius: float) -> tuple[float, float]:
    return _ball_span((origin[0], origin[1], ZERO), (direction[0], direction[1], ZERO), radius)


@inlined
def ellipsoid_entry(origin: Vector, direction: Vector, half: Vector) -> float:
    """Intersect a ray with an ellipsoid or a sphere."""
    shrink = reciprocal(half)
    entry, leave = _ball_span(product(origin, shrink), product(direction, shrink), ONE)
    return entry if entry <= leave else HUGE


@inlined
def cylinder_entry(origin: Vector, direction: Vector, half: Vector) -> float:
    """Intersect a ray with a cylinder along z."""
    entry, leave = _tube_span(origin, direction, half[0])
    inverse = reciprocal(direction)[2]
    middle, reach = -origin[2] * inverse, abs(half[2] * inverse)
    entry = max(entry, middle - reach)
    return entry if entry <= min(leave, middle + reach) else HUGE


@inlined
def capsule_entry(origin: Vector, direction: Vector, half: Vector) -> float:
    """Intersect a ray with a capsule along z."""
    # A capsule is a swept ball. The ray first meets the ball nearest to where it enters the endless tube.
    radius, sweep = half[0], half[2] - half[0]
    height = origin[2] + direction[2] * _tube_span(origin, direction, radius)[0]
    centre = min(max(height, -sweep), sweep)
    entry, leave = _ball_span((origin[0], origin[1], origin[2] - centre), direction, radius)
    return entry if entry <= leave else HUGE
