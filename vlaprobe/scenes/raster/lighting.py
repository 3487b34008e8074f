"""OpenGL's fixed-function lighting, as MuJoCo sets it up, with exact shadows."""

import math

from vlaprobe.scenes.raster.jit import HUGE, ONE, TINY, ZERO, f32, inlined, kernel
from vlaprobe.scenes.raster.outlines import highest, lowest, set_bounds
from vlaprobe.scenes.raster.records import NOTHING, Record, Table
from vlaprobe.scenes.raster.vectors import (
    Vector,
    along,
    dot,
    load,
    matrix,
    plus,
    product,
    scaled,
    store,
    unit,
    vector,
)

# A shadow ray starts this far off its surface, per metre from the camera, so that it clears it.
CLEARANCE = f32(2e-5)
FULL = (ONE, ONE, ONE)


@kernel
def aim_shadow_rays(work: Record) -> None:
    """Start a ray to the light from each sample that faces it, and bound those samples in `work.lit`."""
    sight, shadow, light_axes = work.sight, work.shadow, matrix(work.light_axes)
    nowhere_low, nowhere_high = (HUGE, HUGE, HUGE), (-HUGE, -HUGE, -HUGE)
    low, high = nowhere_low, nowhere_high
    for i in range(work.count):
        normal = load(work.normal, i)
        origin = scaled(plus(load(sight.direction, i), normal, CLEARANCE), sight.distance[i])
        faces_light = (sight.geom[i] != NOTHING) & (dot(normal, light_axes[2]) > ZERO)
        store(shadow.origin, i, origin)
        store(shadow.direction, i, light_axes[2])
        shadow.distance[i] = HUGE if faces_light else ZERO
        from_light = along(light_axes, origin)
        low = lowest(low, from_light if faces_light else nowhere_low)
        high = highest(high, from_light if faces_light else nowhere_high)
    set_bounds(work.lit, low, high)


@inlined
def _power(cosine: float, exponent: float) -> float:
    """Close to `cosine ** exponent` wherever that is bright, without a call that SIMD cannot make."""
    value = max(ONE - exponent * (ONE - cosine) * f32(1 / 16), ZERO)
    for _ in range(4):
        value *= value
    return value


@inlined
def _reflected(
    work: Record, i: int, towards: Vector, ambient: Vector, diffuse: Vector, specular: Vector
) -> Vector:
    normal, view = load(work.normal, i), unit(load(work.sight.direction, i))
    facing = dot(normal, towards)
    halfway = (facing - dot(normal, view)) / math.sqrt(max(f32(2) * (ONE - dot(towards, view)), TINY))
    shine = work.specular[i] * _power(halfway, work.shininess[i]) if facing > ZERO else ZERO
    return plus(product(load(work.paint, i), plus(ambient, diffuse, max(facing, ZERO))), specular, shine)


@kernel
def light_samples(work: Record, lights: Table, background: Vector) -> None:
    """Fill `work.colour`, from 0 to 255."""
    for i in range(work.count):
        store(work.colour, i, scaled(load(work.paint, i), work.emission[i]))
    for index in range(len(lights)):
        light, towards = lights[index], vector(work.towards_light[index])
        ambient, diffuse, specular = vector(light.ambient), vector(light.diffuse), vector(light.specular)
        # MuJoCo adds the shadow light in a pass of its own, so only the others saturate together.
        casts_shadow = light.casts_shadow
        ceiling = scaled(FULL, HUGE if casts_shadow else ONE)
        for i in range(work.count):
            added = lowest(_reflected(work, i, towards, ambient, diffuse, specular), FULL)
            reached = ZERO if casts_shadow & (work.shadow.distance[i] < HUGE) else ONE
            store(work.colour, i, lowest(plus(load(work.colour, i), added, reached), ceiling))
    for i in range(work.count):
        colour = lowest(product(load(work.colour, i), load(work.tint, i)), scaled(FULL, f32(255)))
        store(work.colour, i, background if work.sight.geom[i] == NOTHING else colour)
