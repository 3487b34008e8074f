"""Arithmetic on 3-tuples, which compiled code keeps in registers."""

import math
from typing import Any

from vlaprobe.scenes.raster.jit import ONE, TINY, inlined, unsigned

Vector = tuple[float, float, float]
Matrix = tuple[Vector, Vector, Vector]


@inlined
def vector(values: Any) -> Vector:
    """Copy three values into a tuple."""
    return values[0], values[1], values[2]


@inlined
def matrix(rows: Any) -> Matrix:
    """Copy a 3 x 3 array into tuples."""
    return vector(rows[0]), vector(rows[1]), vector(rows[2])


@inlined
def load(components: Any, i: int) -> Vector:
    """Return sample `i` of a (3, samples) array."""
    at = unsigned(i)
    return components[0, at], components[1, at], components[2, at]


@inlined
def store(components: Any, i: int, a: Vector) -> None:
    """Set sample `i` of a (3, samples) array."""
    components[0, i], components[1, i], components[2, i] = a


@inlined
def plus(a: Vector, b: Vector, times: float) -> Vector:
    """Return `a + times * b`."""
    return a[0] + times * b[0], a[1] + times * b[1], a[2] + times * b[2]


@inlined
def minus(a: Vector, b: Vector) -> Vector:
    """Return `a - b`."""
    return a[0] - b[0], a[1] - b[1], a[2] - b[2]


@inlined
def scaled(a: Vector, times: float) -> Vector:
    """Return `a * times`."""
    return a[0] * times, a[1] * times, a[2] * times


@inlined
def product(a: Vector, b: Vector) -> Vector:
    """Multiply two vectors element by element."""
    return a[0] * b[0], a[1] * b[1], a[2] * b[2]


@inlined
def reciprocal(a: Vector) -> Vector:
    """Return `1 / a`, which is finite even at zero."""
    return (
        ONE / (a[0] + math.copysign(TINY, a[0])),
        ONE / (a[1] + math.copysign(TINY, a[1])),
        ONE / (a[2] + math.copysign(TINY, a[2])),
    )


@inlined
def dot(a: Vector, b: Vector) -> float:
    """Return the dot product."""
    return a[0] * b[0] + a[1] * b[1] + a[2] * b[2]


@inlined
def cross(a: Vector, b: Vector) -> Vector:
    """Return the cross product."""
    return a[1] * b[2] - a[2] * b[1], a[2] * b[0] - a[0] * b[2], a[0] * b[1] - a[1] * b[0]


@inlined
def unit(a: Vector) -> Vector:
    """Scale a vector to length 1."""
    return scaled(a, ONE / math.sqrt(dot(a, a) + TINY))


@inlined
def along(axes: Matrix, a: Vector) -> Vector:
    """Return the components of `a` along three axes."""
    return dot(axes[0], a), dot(axes[1], a), dot(axes[2], a)


@inlined
def combine(axes: Matrix, weights: Vector) -> Vector:
    """Return the weighted sum of three axes, which undoes `along` if they are orthonormal."""
    return plus(plus(scaled(axes[0], weights[0]), axes[1], weights[1]), axes[2], weights[2])


@inlined
def minimum(a: Vector, b: Vector) -> Vector:
    """Return the least of each component."""
    return min(a[0], b[0]), min(a[1], b[1]), min(a[2], b[2])


@inlined
def maximum(a: Vector, b: Vector) -> Vector:
    """Return the greatest of each component."""
    return max(a[0], b[0]), max(a[1], b[1]), max(a[2], b[2])
