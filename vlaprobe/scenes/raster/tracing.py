"""Finds what a packet of rays hits. The camera's rays and the shadow rays both come through here."""

from vlaprobe.scenes.raster import shapes
from vlaprobe.scenes.raster.jit import inlined, kernel
from vlaprobe.scenes.raster.meshes import trace_mesh
from vlaprobe.scenes.raster.structs import BOX, CAPSULE, CYLINDER, ELLIPSOID, PLANE, RenderModel, Struct
from vlaprobe.scenes.raster.vectors import (
    Matrix,
    Vector,
    along,
    load,
    matrix,
    minus,
    reciprocal,
    store,
    vector,
)


@inlined
def local_ray(rays: Struct, i: int, centre: Vector, axes: Matrix) -> tuple[Vector, Vector]:
    """Return a ray's origin and direction in a geom's frame."""
    return along(axes, minus(load(rays.origin, i), centre)), along(axes, load(rays.direction, i))


@inlined
def _keep_nearer(rays: Struct, i: int, distance: float, near: float, index: int) -> None:
    if (distance >= near) & (distance < rays.distance[i]):
        rays.distance[i], rays.geom[i] = distance, index


@kernel
def trace_geom(
    rays: Struct, count: int, near: float, index: int, placed: Struct, model: RenderModel, two_sided: bool
) -> None:
    """Give the geom every ray that meets it beyond `near` and before anything else so far."""
    geom = model.geoms[index]
    centre, axes, half = vector(placed.centre), matrix(placed.axes), vector(geom.half)
    # One loop a shape: a loop that chooses among them is not vectorised, and a shared one rounds otherwise.
    if geom.shape == PLANE:
        for i in range(count):
            origin, direction = local_ray(rays, i, centre, axes)
            _keep_nearer(rays, i, shapes.plane_entry(origin, direction, half), near, index)
    elif geom.shape == BOX:
        for i in range(count):
            origin, direction = local_ray(rays, i, centre, axes)
            _keep_nearer(rays, i, shapes.box_entry(origin, direction, half), near, index)
    elif geom.shape == ELLIPSOID:
        for i in range(count):
            origin, direction = local_ray(rays, i, centre, axes)
            _keep_nearer(rays, i, shapes.ellipsoid_entry(origin, direction, half), near, index)
    elif geom.shape == CAPSULE:
        for i in range(count):
            origin, direction = local_ray(rays, i, centre, axes)
            _keep_nearer(rays, i, shapes.capsule_entry(origin, direction, half), near, index)
    elif geom.shape == CYLINDER:
        for i in range(count):
            origin, direction = local_ray(rays, i, centre, axes)
            _keep_nearer(rays, i, shapes.cylinder_entry(origin, direction, half), near, index)
    else:
        for i in range(count):
            origin, direction = local_ray(rays, i, centre, axes)
            store(rays.mesh_origin, i, origin)
            store(rays.mesh_direction, i, direction)
            store(rays.mesh_reciprocal, i, reciprocal(direction))
        trace_mesh(rays, count, near, index, model, two_sided)
