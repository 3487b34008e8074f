"""Takes a packet of samples from rays to colours."""

from vlaprobe.scenes.raster.jit import NO, YES, ZERO, f32, inlined
from vlaprobe.scenes.raster.lighting import aim_shadow_rays, light_samples
from vlaprobe.scenes.raster.outlines import covers
from vlaprobe.scenes.raster.structs import MESH, NOTHING, RenderModel, Struct, Table
from vlaprobe.scenes.raster.surfaces import apply_material, interpolate_mesh, primitive_normals, primitive_uvs
from vlaprobe.scenes.raster.textures import apply_texture, locate_texels
from vlaprobe.scenes.raster.tracing import trace_geom
from vlaprobe.scenes.raster.vectors import store, vector


@inlined
def select_geoms(work: Struct, placed: Table) -> None:
    """Mark the geoms that may show in the tile."""
    for index in range(len(placed)):
        placed[index].in_tile = covers(placed[index].from_camera, work.tile)


@inlined
def trace_camera_rays(work: Struct, placed: Table, model: RenderModel, lens: Struct) -> None:
    """Find the geom that each of the packet's samples shows."""
    far = lens.far
    for i in range(work.count):
        work.camera_rays.distance[i], work.camera_rays.geom[i] = far, NOTHING
        store(work.tint, i, (f32(255), f32(255), f32(255)))
    for index in range(len(placed)):
        if placed[index].in_tile:
            trace_geom(work.camera_rays, work.count, lens.near, index, placed[index], model, NO)


@inlined
def _is_visible(work: Struct, index: int) -> bool:
    seen = False
    for i in range(work.count):
        seen |= work.camera_rays.geom[i] == index
    return seen


@inlined
def shade(work: Struct, placed: Table, model: RenderModel, lens: Struct) -> None:
    """Colour the packet's samples."""
    seen, convex = 0, NOTHING
    for index in range(len(placed)):
        geom, place = model.geoms[index], placed[index]
        if not (place.in_tile and _is_visible(work, index)):
            continue
        seen += 1
        apply_material(work, index, geom)
        if geom.shape == MESH:
            interpolate_mesh(work, index, place, model.triangles)
        else:
            primitive_normals(work, index, geom, place)
            convex = index
        if geom.texture.start != NOTHING:
            if geom.shape != MESH:
                primitive_uvs(work, index, geom, place)
            locate_texels(work, geom.texture, place)
            apply_texture(work, index, model.texels[geom.texture.start :])
    if model.lights[-1].casts_shadow:
        aim_shadow_rays(work)
        for index in range(len(placed)):
            # A convex geom cannot shade itself, which spares most tiles their only test.
            if (seen > 1 or index != convex) and covers(placed[index].from_light, work.lit):
                trace_geom(work.shadow_rays, work.count, ZERO, index, placed[index], model, YES)
    light_samples(work, model.lights, vector(lens.background))
