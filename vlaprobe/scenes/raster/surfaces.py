"""The normal, the material and the texture coordinates at each sample of a geom."""

import math

from vlaprobe.scenes.raster.jit import HALF, ONE, TINY, ZERO, f32, inlined, kernel, unsigned
from vlaprobe.scenes.raster.meshes import triangle_crossing
from vlaprobe.scenes.raster.structs import BOX, CAPSULE, CYLINDER, ELLIPSOID, PLANE, Struct, Table
from vlaprobe.scenes.raster.tracing import local_ray
from vlaprobe.scenes.raster.vectors import (
    Matrix,
    Vector,
    along,
    combine,
    load,
    matrix,
    minus,
    product,
    reciprocal,
    scaled,
    store,
    unit,
    vector,
)

TURN = f32(2 * math.pi)


@inlined
def _local_point(rays: Struct, i: int, centre: Vector, axes: Matrix) -> Vector:
    return along(axes, minus(scaled(load(rays.direction, i), rays.distance[i]), centre))


@inlined
def _normal(shape: int, point: Vector, half: Vector) -> Vector:
    """Return a primitive's outward normal in its own frame, of any length."""
    x, y, z = point
    past_x, past_y, past_z = abs(x) - half[0], abs(y) - half[1], abs(z) - half[2]
    if shape == BOX:
        past = max(past_x, past_y, past_z)
        return (x if past_x == past else ZERO, y if past_y == past else ZERO, z if past_z == past else ZERO)
    if shape == CYLINDER:
        return (ZERO, ZERO, z) if past_z > math.sqrt(x * x + y * y) - half[0] else (x, y, ZERO)
    if shape == CAPSULE:
        return x, y, math.copysign(max(past_z + half[0], ZERO), z)
    if shape == ELLIPSOID:
        return product(product(point, reciprocal(half)), reciprocal(half))
    return ZERO, ZERO, ONE


@kernel
def primitive_normals(work: Struct, index: int, geom: Struct, placed: Struct) -> None:
    """Fill `work.normal` at a primitive's samples."""
    centre, axes, half, shape = vector(placed.centre), matrix(placed.axes), vector(geom.half), geom.shape
    if shape == PLANE:
        for i in range(work.count):
            if work.camera_rays.geom[i] == index:
                store(work.normal, i, axes[2])
        return
    for i in range(work.count):
        normal = unit(combine(axes, _normal(shape, _local_point(work.camera_rays, i, centre, axes), half)))
        if work.camera_rays.geom[i] == index:
            store(work.normal, i, normal)


@kernel
def interpolate_mesh(work: Struct, index: int, placed: Struct, triangles: Table) -> None:
    """Interpolate normals and texture coordinates across each sample's triangle."""
    centre, axes = vector(placed.centre), matrix(placed.axes)
    for i in range(work.count):
        if work.camera_rays.geom[i] == index:
            face = triangles[unsigned(work.camera_rays.triangle[i])]
            origin, direction = local_ray(work.camera_rays, i, centre, axes)
            _, u, v, _ = triangle_crossing(origin, direction, matrix(face.span))
            weights = (ONE - u - v, u, v)
            store(work.normal, i, unit(combine(axes, combine(matrix(face.normals), weights))))
            work.uv[0, i], work.uv[1, i], _ = combine(matrix(face.uvs), weights)


@kernel
def apply_material(work: Struct, index: int, geom: Struct) -> None:
    """Copy a geom's material to its samples."""
    colour, emission, specular, shininess = vector(geom.colour), geom.emission, geom.specular, geom.shininess
    for i in range(work.count):
        if work.camera_rays.geom[i] == index:
            store(work.albedo, i, colour)
            work.emission[i], work.specular[i], work.shininess[i] = emission, specular, shininess


@inlined
def _round_uv(shape: int, point: Vector, half: Vector) -> tuple[float, float]:
    x, y, z = product(point, reciprocal(half))
    around = math.atan2(y, x) / TURN
    around = around + ONE if around < ZERO else around
    across = math.sqrt(x * x + y * y)
    if shape == ELLIPSOID:
        return around, math.atan2(across, z) / (HALF * TURN)
    if shape == CYLINDER:
        return (HALF + HALF * x, HALF + HALF * y) if abs(z) > across else (around, HALF - HALF * z)
    # A capsule's side and each of its caps take the whole texture.
    sweep = half[2] - half[0]
    rise = (abs(point[2]) - sweep) / half[0]
    if rise < ZERO:
        return around, HALF - HALF * point[2] / (sweep + TINY)
    latitude = f32(4) * math.atan2(rise, across) / TURN
    return around, ONE - latitude if z > ZERO else latitude


@kernel
def primitive_uvs(work: Struct, index: int, geom: Struct, placed: Struct) -> None:
    """Find texture coordinates as MuJoCo lays them on its built-in shapes."""
    centre, axes, half, shape = vector(placed.centre), matrix(placed.axes), vector(geom.half), geom.shape
    if shape in (PLANE, BOX):
        shrink, flat = reciprocal(half), shape == PLANE
        for i in range(work.count):
            x, y, z = product(_local_point(work.camera_rays, i, centre, axes), shrink)
            on_top = flat | (abs(z) >= max(abs(x), abs(y)))
            work.uv[0, i] = HALF + HALF * (x if on_top | (abs(y) > abs(x)) else y)
            work.uv[1, i] = HALF - HALF * (y if on_top else z)
        return
    for i in range(work.count):
        if work.camera_rays.geom[i] == index:
            work.uv[0, i], work.uv[1, i] = _round_uv(
                shape, _local_point(work.camera_rays, i, centre, axes), half
            )
