"""The data that the kernels share. NumPy records give them named fields at offsets known when compiling."""

from typing import Any, NamedTuple

import numpy as np

Struct = Any
Table = Any  # an array of structs

# Samples are traced in packets: a square grid on a tile's pixel corners, or a list along its edges.
GRID = 16
PACKET = GRID * GRID

PLANE, BOX, ELLIPSOID, CAPSULE, CYLINDER, MESH = range(6)
NOTHING = -1


def _struct(**fields: Any) -> np.dtype[np.void]:
    return np.dtype(list(fields.items()), align=True)


TEXTURE = _struct(
    start="i8",  # in `RenderModel.texels`, or NOTHING
    width_bits="i4",
    height_bits="i4",
    repeat=("f4", 2),
    shift=("f4", 2),
    texels_per_metre=("f4", 3),  # along each of the geom's axes
)
GEOM = _struct(
    id="i4",
    shape="i4",
    half=("f4", 3),  # of the box that bounds it, in its own frame
    root="i4",  # of a mesh's tree, in `RenderModel.nodes`
    colour=("f4", 3),
    emission="f4",
    specular="f4",
    shininess="f4",
    texture=TEXTURE,
    fixed="?",  # to the world, and so part of a fixed camera's backdrop
)
LIGHT = _struct(
    towards=("f4", 3),
    ambient=("f4", 3),
    diffuse=("f4", 3),
    specular=("f4", 3),
    on_camera="?",  # `towards` is in the camera's frame, not the world's
    casts_shadow="?",  # only ever the last light
)
NODE = _struct(centre=("f4", 3), half=("f4", 3), children=("i4", 2), triangle="i4")
# `span` is a corner, and the two sides that leave it.
TRIANGLE = _struct(span=("f4", (3, 3)), normals=("f4", (3, 3)), uvs=("f4", (3, 3)))


class RenderModel(NamedTuple):
    """All that rendering needs of a MuJoCo model, apart from poses."""

    geoms: Table
    lights: Table
    nodes: Table
    triangles: Table
    texels: Table


LENS = _struct(
    camera="i4",
    half_width="f4",  # of the view, one metre from the camera
    half_height="f4",
    near="f4",
    far="f4",
    background=("f4", 3),
    light_axes=("f4", (3, 3)),  # in the world; the third points at the light that casts shadows
)

# A region seen from the camera or from the light; `low[2]` and `high[2]` grow towards the viewer.
BOUNDS = _struct(low=("f4", 3), high=("f4", 3))
# Bounds cut down by lines (a, b, c), each of which keeps the points where ax + by + c >= 0.
OUTLINE = _struct(low=("f4", 3), high=("f4", 3), lines=("f4", (6, 3)), line_count="i4")
# A geom in one frame. This and everything below is in the camera's coordinates: it looks along -z.
PLACED = _struct(centre=("f4", 3), axes=("f4", (3, 3)), from_camera=OUTLINE, from_light=OUTLINE, in_tile="?")

_SCALARS = ("f4", PACKET)
_VECTORS = ("f4", (3, PACKET))
_INTEGERS = ("i4", PACKET)
MAX_TREE_DEPTH = 128
MAX_LIGHTS = 8  # as in OpenGL

RAYS = _struct(
    origin=_VECTORS,
    direction=_VECTORS,
    distance=_SCALARS,  # to the nearest hit so far, in lengths of `direction`
    geom=_INTEGERS,  # an index into `RenderModel.geoms`, or NOTHING
    triangle=_INTEGERS,
    mesh_origin=_VECTORS,  # these three are in the frame of the mesh being searched
    mesh_direction=_VECTORS,
    mesh_reciprocal=_VECTORS,
    stack=("i4", (3, MAX_TREE_DEPTH)),
)
WORKSPACE = _struct(
    # The tile's packed colours, or NOTHING on an edge. Kept far from `colour`, or LLVM narrows the loop.
    pixels=_INTEGERS,
    camera_rays=RAYS,
    shadow_rays=RAYS,
    normal=_VECTORS,
    albedo=_VECTORS,
    emission=_SCALARS,
    specular=_SCALARS,
    shininess=_SCALARS,
    uv=("f4", (2, PACKET)),
    highlight=_SCALARS,
    pair_index=("i4", (2, PACKET)),  # the texels above a sample, and those below
    pair=("i8", (2, PACKET)),
    tint=_VECTORS,  # from the texture
    colour=("f4", (3, PACKET + GRID)),  # with a spare row, as `blend_corners` reads one sample past the grid
    edges=_INTEGERS,
    light_axes=("f4", (3, 3)),
    towards_light=("f4", (MAX_LIGHTS, 3)),
    pixel_size=("f4", 2),  # one metre from the camera
    tile=BOUNDS,
    lit=BOUNDS,  # the packet's surfaces, from the light
    tile_lit=BOUNDS,  # the same for all of the tile's packets
    count="i4",  # samples in the packet
)
