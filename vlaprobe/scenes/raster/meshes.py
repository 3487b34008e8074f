"""Meshes: their tables, and the search of MuJoCo's own bounding-box tree for a packet's nearest triangles."""

import mujoco
import numpy as np

from vlaprobe.scenes.raster import structs
from vlaprobe.scenes.raster.jit import HUGE, ONE, TINY, ZERO, f32, i32, inlined, kernel, unsigned
from vlaprobe.scenes.raster.shapes import box_span
from vlaprobe.scenes.raster.structs import GRID, MAX_TREE_DEPTH, NOTHING, PACKET, RenderModel, Struct, Table
from vlaprobe.scenes.raster.vectors import Matrix, Vector, cross, dot, load, matrix, minus, vector

# OpenGL takes the face's normal at a vertex whose own is further from it than this cosine.
CREASE = 0.8
# Triangles and their boxes overlap a little, so that rounding opens no cracks between them.
OVERLAP = f32(1e-4)


def triangle_table(model: mujoco.MjModel) -> Table:
    """Return every mesh's triangles, in the model's order."""
    owner = np.repeat(np.arange(model.nmesh), model.mesh_facenum)
    corners = model.mesh_vert[model.mesh_face + model.mesh_vertadr[owner, None]]
    normals = model.mesh_normal[model.mesh_facenormal + model.mesh_normaladr[owner, None]]
    sides = corners[:, 1:] - corners[:, :1]
    flat = np.cross(sides[:, 0], sides[:, 1])[:, None]
    flat /= np.linalg.norm(flat, axis=-1, keepdims=True) + TINY
    mapped = model.mesh_texcoordadr[owner] >= 0
    creased = ((normals * flat).sum(axis=-1) < CREASE) & ~mapped[:, None]

    table = np.zeros(len(owner), structs.TRIANGLE)
    table["span"] = np.hstack([corners[:, :1], sides])
    table["normals"] = np.where(creased[..., None], flat, normals)
    table["uvs"] = corners * (0.5, -0.5, 0)  # a mesh without coordinates takes its texture from above
    uv_index = model.mesh_facetexcoord + model.mesh_texcoordadr[owner, None]
    table["uvs"][mapped, :, :2] = model.mesh_texcoord[uv_index[mapped]]
    return table


def node_table(model: mujoco.MjModel) -> Table:
    """Return every mesh's bounding-box tree, each at its `mesh_bvhadr`."""
    table = np.zeros(model.nbvhstatic, structs.NODE)
    for root, count, first_face in zip(model.mesh_bvhadr, model.mesh_bvhnum, model.mesh_faceadr, strict=True):
        tree = slice(root, root + count)
        boxes, faces, children = model.bvh_aabb[tree], model.bvh_nodeid[tree], model.bvh_child[tree]
        table["centre"][tree] = boxes[:, :3]
        table["half"][tree] = boxes[:, 3:] + OVERLAP * boxes[:1, 3:].max(initial=0)
        table["children"][tree] = np.where(children < 0, NOTHING, children + root)
        table["triangle"][tree] = np.where(faces < 0, NOTHING, faces + first_face)
    return table


@inlined
def triangle_crossing(origin: Vector, direction: Vector, span: Matrix) -> tuple[float, float, float, float]:
    """Return the distance to a triangle's plane, barycentric u and v, and a number above 0 from the front."""
    corner, first_side, second_side = span
    normal = cross(first_side, second_side)
    facing = -dot(direction, normal)
    inverse = ONE / (facing if facing != ZERO else TINY)
    offset = minus(origin, corner)
    twist = cross(offset, direction)
    u, v = dot(second_side, twist) * inverse, -dot(first_side, twist) * inverse
    return dot(offset, normal) * inverse, u, v, facing


@kernel
def trace_mesh(rays: Struct, count: int, near: float, geom: int, model: RenderModel, two_sided: bool) -> None:
    """Walk the tree with the whole packet, narrowing it at each box to the run of rays that hit it."""
    stack, nodes, triangles = rays.stack, model.nodes, model.triangles
    stack[0, 0], stack[1, 0], stack[2, 0] = model.geoms[geom].root, 0, count
    depth = 1
    while depth:
        depth -= 1
        node, start, stop = nodes[stack[0, depth]], unsigned(stack[1, depth]), unsigned(stack[2, depth])
        triangle = node.triangle
        if triangle != NOTHING:
            span = matrix(triangles[triangle].span)
            for i in range(start, stop):
                origin, direction = load(rays.mesh_origin, i), load(rays.mesh_direction, i)
                distance, u, v, facing = triangle_crossing(origin, direction, span)
                faces_ray = ((facing > ZERO) | two_sided) & (facing != ZERO)
                inside = (min(u, v, ONE - u - v) >= -OVERLAP) & faces_ray
                distance = distance if inside & (distance >= near) else HUGE
                if distance < rays.distance[i]:
                    rays.distance[i], rays.geom[i], rays.triangle[i] = distance, geom, triangle
            continue

        centre, half = vector(node.centre), vector(node.half)
        first, last = i32(PACKET), i32(NOTHING)
        for i in range(start, stop):
            origin = minus(load(rays.mesh_origin, i), centre)
            entry, leave = box_span(origin, load(rays.mesh_reciprocal, i), half)
            hit = max(entry, near) <= min(leave, rays.distance[i])
            first, last = min(first, i32(i if hit else PACKET)), max(last, i32(i) if hit else i32(NOTHING))
        for side in range(2):
            if last != NOTHING and node.children[side] != NOTHING and depth < MAX_TREE_DEPTH:
                stack[0, depth] = node.children[side]
                # Whole rows of the grid fill whole SIMD registers.
                stack[1, depth], stack[2, depth] = first // GRID * GRID, last // GRID * GRID + GRID
                depth += 1
