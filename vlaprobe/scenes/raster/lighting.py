"""OpenGL's fixed-function lighting, as MuJoCo sets it up, with exact shadows."""

import math

from vlaprobe.scenes.raster.jit import HUGE, ONE, TINY, ZERO, f32, i32, inlined, kernel
from vlaprobe.scenes.raster.structs import NOTHING, Struct, Table
from vlaprobe.scenes.raster.vectors import (
    Vector,
    dot,
    load,
    maximum,
    minimum,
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
# Bounds are found in whole steps of a tenth of a millimetre, as LLVM vectorises only an integer minimum.
STEP, MOST_STEPS = f32(1e-4), f32(1e9)


@kernel
def aim_shadow_rays(work: Struct) -> None:
    """Start a ray to the light from each sample that faces it, and bound those samples in `work.lit`."""
    camera, shadow, towards = work.camera_rays, work.shadow_rays, vector(work.light_axes[2])
    for i in range(work.count):
        normal = load(work.normal, i)
        ray = plus(load(camera.direction, i), normal, CLEARANCE)
        store(shadow.origin, i, scaled(ray, camera.distance[i]))
        store(shadow.direction, i, towards)
        shadow.distance[i] = HUGE if (camera.geom[i] != NOTHING) & (dot(normal, towards) > ZERO) else ZERO
    for axis in range(3):
        steps_along = scaled(vector(work.light_axes[axis]), ONE / STEP)
        low, high = i32(MOST_STEPS), i32(-MOST_STEPS)
        for i in range(work.count):
            steps, faces_light = dot(steps_along, load(shadow.origin, i)), shadow.distance[i] > ZERO
            low = min(low, i32(steps if faces_light else MOST_STEPS))
            high = max(high, i32(steps if faces_light else -MOST_STEPS))
        work.lit.low[axis], work.lit.high[axis] = f32(low - 1) * STEP, f32(high + 1) * STEP


@inlined
def _power(cosine: float, exponent: float) -> float:
    """Approximate `cosine ** exponent` where that is bright, without a call that SIMD cannot make."""
    value = max(ONE - exponent * (ONE - cosine) * f32(1 / 16), ZERO)
    for _ in range(4):
        value *= value
    return value


@inlined
def _highlight(work: Struct, i: int, towards: Vector) -> float:
    normal, view = load(work.normal, i), unit(load(work.camera_rays.direction, i))
    facing = dot(normal, towards)
    halfway = (facing - dot(normal, view)) / math.sqrt(max(f32(2) * (ONE - dot(towards, view)), TINY))
    return work.specular[i] * _power(halfway, work.shininess[i]) if facing > ZERO else ZERO


@kernel
def light_samples(work: Struct, lights: Table, background: Vector) -> None:
    """Fill `work.colour`, from 0 to 255."""
    for i in range(work.count):
        store(work.colour, i, scaled(load(work.albedo, i), work.emission[i]))
    for index in range(len(lights)):
        light, towards = lights[index], vector(work.towards_light[index])
        ambient, diffuse, specular = vector(light.ambient), vector(light.diffuse), vector(light.specular)
        if dot(specular, specular) > ZERO:
            for i in range(work.count):
                work.highlight[i] = _highlight(work, i, towards)
        # MuJoCo adds the shadow light in a pass of its own, so only the others saturate together.
        casts_shadow = light.casts_shadow
        ceiling = scaled(FULL, HUGE if casts_shadow else ONE)
        for i in range(work.count):
            falling = plus(ambient, diffuse, max(dot(load(work.normal, i), towards), ZERO))
            added = minimum(plus(product(load(work.albedo, i), falling), specular, work.highlight[i]), FULL)
            reached = ZERO if casts_shadow & (work.shadow_rays.distance[i] < HUGE) else ONE
            store(work.colour, i, minimum(plus(load(work.colour, i), added, reached), ceiling))
    for i in range(work.count):
        colour = minimum(product(load(work.colour, i), load(work.tint, i)), scaled(FULL, f32(255)))
        colour = maximum(colour, (ZERO, ZERO, ZERO))
        store(work.colour, i, background if work.camera_rays.geom[i] == NOTHING else colour)
