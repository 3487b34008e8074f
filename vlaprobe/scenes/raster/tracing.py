"""Finds what a packet of rays hits. The camera's rays and the shadow rays both come through here."""

from vlaprobe.scenes.raster.jit import inlined, kernel
from vlaprobe.scenes.raster.meshes import trace_mesh
from vlaprobe.scenes.raster.records import BOX, CAPSULE, CYLINDER, ELLIPSOID, PLANE, Record, Scenery
from vlaprobe.scenes.raster.shapes import (
    box_entry,
    capsule_entry,
    cylinder_entry,
    ellipsoid_entry,
    plane_entry,
)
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
def local_ray(rays: Record, i: int, centre: Vector, axes: Matrix) -> tuple[Vector, Vector]:
    return along(axes, minus(load(rays.origin, i), centre)), along(axes, load(rays.direction, i))


@inlined
def _keep_nearer(rays: Record, i: int, distance: float, near: float, index: int) -> None:
    if (distance >= near) & (distance < rays.distance[i]):
        rays.distance[i], rays.geom[i] = distance, index


@kernel
def trace_geom(
    rays: Record, count: int, near: float, index: int, placed: Record, scenery: Scenery, two_sided: bool
) -> None:
    """Give the geom every ray that meets it beyond `near` and before anything else so far."""
    geom = scenery.geoms[index]
    centre, axes, half = vector(placed.centre), matrix(placed.axes), vector(geom.half)
    # One loop a shape, because a loop that chooses among them is not vectorised.
    if geom.shape == PLANE:
        for i in range(count):
            origin, direction = local_ray(rays, i, centre, axes)
            _keep_nearer(rays, i, plane_entry(origin, direction, half), near, index)
    elif geom.shape == BOX:
        for i in range(count):
            origin, direction = local_ray(rays, i, centre, axes)
            _keep_nearer(rays, i, box_entry(origin, direction, half), near, index)
    elif geom.shape == ELLIPSOID:
        for i in range(count):
            origin, direction = local_ray(rays, i, centre, axes)
            _keep_nearer(rays, i, ellipsoid_entry(origin, direction, half), near, index)
    elif geom.shape == CAPSULE:
        for i in range(count):
            origin, direction = local_ray(rays, i, centre, axes)
            _keep_nearer(rays, i, capsule_entry(origin, direction, half), near, index)
    elif geom.shape == CYLINDER:
        for i in range(count):
            origin, direction = local_ray(rays, i, centre, axes)
            _keep_nearer(rays, i, cylinder_entry(origin, direction, half), near, index)
    else:
        for i in range(count):
            origin, direction = local_ray(rays, i, centre, axes)
            store(rays.mesh_origin, i, origin)
            store(rays.mesh_direction, i, direction)
            store(rays.mesh_reciprocal, i, reciprocal(direction))
        trace_mesh(rays, count, near, index, geom.root, scenery.nodes, scenery.triangles, two_sided)
