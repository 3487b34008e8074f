"""Reads a MuJoCo model into the tables that the kernels render from."""

import mujoco
import numpy as np

from vlaprobe.core.arrays import Floats, Ints
from vlaprobe.core.errors import InputError
from vlaprobe.scenes.raster import structs
from vlaprobe.scenes.raster.meshes import node_table, triangle_table
from vlaprobe.scenes.raster.structs import GEOM, LENS, LIGHT, MAX_LIGHTS, NOTHING, RenderModel, Struct, Table
from vlaprobe.scenes.raster.textures import mipmap, size_bits, texture_image

ASPECT = 4 / 3
VISIBLE_GROUPS = 3
SHAPES = {
    "plane": structs.PLANE,
    "box": structs.BOX,
    "sphere": structs.ELLIPSOID,
    "ellipsoid": structs.ELLIPSOID,
    "capsule": structs.CAPSULE,
    "cylinder": structs.CYLINDER,
    "mesh": structs.MESH,
    "sdf": structs.MESH,
}
# MuJoCo's own values: a geom's colour when none is given, and its finish when it has no material.
UNSET_RGBA = (0.5, 0.5, 0.5, 1.0)
PLAIN_FINISH = (0.0, 0.5, 0.5)  # emission, specular and shininess
SHININESS_EXPONENT = 128
UNLIT_AMBIENT = 0.3


def read_model(model: mujoco.MjModel, data: mujoco.MjData) -> RenderModel:
    """Return the model's tables, with its lights pointing as they do in `data`."""
    visible = [
        g for g in range(model.ngeom) if model.geom_group[g] < VISIBLE_GROUPS and _rgba(model, g)[3] > 0
    ]
    geoms, triangles = np.zeros(len(visible), GEOM), triangle_table(model)
    texels: list[Ints] = [np.zeros(0, np.int64)]
    starts: dict[int, int] = {}
    for geom, geom_id in zip(geoms, visible, strict=True):
        _read_shape(geom, model, geom_id)
        _read_material(geom, model, geom_id)
        material = model.geom_matid[geom_id]
        texture = model.mat_texid[material, mujoco.mjtTextureRole.mjTEXROLE_RGB] if material >= 0 else NOTHING
        geom["texture"]["start"] = NOTHING
        if texture == NOTHING:
            continue
        if model.tex_type[texture] != mujoco.mjtTexture.mjTEXTURE_2D:
            geom["colour"] *= _mean_colour(model, texture) / 255
            continue
        image = texture_image(model, texture)
        if texture not in starts:
            starts[texture] = sum(map(len, texels))
            texels.append(mipmap(image))
        geom["texture"]["start"] = starts[texture]
        geom["texture"]["width_bits"], geom["texture"]["height_bits"] = size_bits(image)
        _read_mapping(geom, model, triangles)
    return RenderModel(geoms, _read_lights(model, data), node_table(model), triangles, np.concatenate(texels))


def read_lens(model: mujoco.MjModel, camera: int, lights: Table) -> Table:
    """Return one camera's struct, as an array of one."""
    if model.cam_projection[camera] != mujoco.mjtProjection.mjPROJ_PERSPECTIVE:
        name = model.camera(camera).name
        raise InputError(f"camera {name!r} is not a perspective camera, all that the built-in one renders")
    lenses = np.zeros(1, LENS)
    lens = lenses[0]
    lens["camera"] = camera
    lens["half_height"] = np.tan(np.radians(model.cam_fovy[camera]) / 2)
    lens["half_width"] = ASPECT * lens["half_height"]
    lens["near"], lens["far"] = model.vis.map.znear * model.stat.extent, _far(model)
    skyboxes = np.flatnonzero(model.tex_type == mujoco.mjtTexture.mjTEXTURE_SKYBOX)
    lens["background"] = _mean_colour(model, skyboxes[0]) if len(skyboxes) else 0
    turn, axes = np.empty(4), np.empty(9)
    mujoco.mju_quatZ2Vec(turn, lights[-1]["towards"].astype(float))
    mujoco.mju_quat2Mat(axes, turn)
    lens["light_axes"] = axes.reshape(3, 3).T
    return lenses


def _far(model: mujoco.MjModel) -> float:
    return float(model.vis.map.zfar * model.stat.extent)


def _mean_colour(model: mujoco.MjModel, texture: int) -> Floats:
    return np.asarray(texture_image(model, texture).mean(axis=(0, 1)))


def _rgba(model: mujoco.MjModel, geom_id: int) -> Floats:
    material, own = model.geom_matid[geom_id], model.geom_rgba[geom_id]
    return np.asarray(model.mat_rgba[material] if material >= 0 and tuple(own) == UNSET_RGBA else own)


def _read_shape(geom: Struct, model: mujoco.MjModel, geom_id: int) -> None:
    kind = mujoco.mjtGeom(model.geom_type[geom_id]).name.removeprefix("mjGEOM_").lower()
    if kind not in SHAPES:
        name = model.geom(geom_id).name or geom_id
        raise InputError(f"geom {name!r} is of type {kind}; the built-in camera renders {', '.join(SHAPES)}")
    body = model.geom_bodyid[geom_id]
    geom["id"], geom["shape"] = geom_id, SHAPES[kind]
    geom["fixed"] = model.body_weldid[body] == 0 and model.body_mocapid[model.body_rootid[body]] < 0
    x, y, _ = size = model.geom_size[geom_id]
    if kind == "plane":
        geom["half"] = (*np.where(size[:2] > 0, size[:2], 2 * _far(model)), 0)  # no size means endless
    elif geom["shape"] == structs.MESH:
        geom["root"] = root = model.mesh_bvhadr[model.geom_dataid[geom_id]]
        geom["half"] = abs(model.bvh_aabb[root, :3]) + model.bvh_aabb[root, 3:]
    else:
        round_shapes = {"sphere": (x, x, x), "capsule": (x, x, x + y), "cylinder": (x, x, y)}
        geom["half"] = round_shapes.get(kind, size)


def _read_material(geom: Struct, model: mujoco.MjModel, geom_id: int) -> None:
    material = model.geom_matid[geom_id]
    geom["colour"] = _rgba(model, geom_id)[:3]
    finishes = (model.mat_emission, model.mat_specular, model.mat_shininess)
    emission, specular, shininess = [one[material] for one in finishes] if material >= 0 else PLAIN_FINISH
    geom["emission"], geom["specular"], geom["shininess"] = emission, specular, SHININESS_EXPONENT * shininess


def _read_mapping(geom: Struct, model: mujoco.MjModel, triangles: Table) -> None:
    """Set how often a texture repeats over a geom's coordinates, and how fine that makes it."""
    geom_id, texture, half = geom["id"], geom["texture"], geom["half"].astype(float)
    material = model.geom_matid[geom_id]
    size = half[:2] if geom["shape"] not in (structs.PLANE, structs.MESH) else model.geom_size[geom_id, :2]
    known_size = np.where(size > 0, size, 1)
    repeat = np.where(model.mat_texrepeat[material] > 0, model.mat_texrepeat[material], 1)
    repeat = repeat * (known_size if model.mat_texuniform[material] else 1)
    shift, span = np.zeros(2), 2 * half[:2]  # `span` is the metres that the coordinates 0 to 1 cover

    if geom["shape"] == structs.PLANE and not size.all():
        repeat = np.where(size > 0, repeat, repeat * half[:2])
        shift = -0.5 - np.where(size > 0, 0, repeat / 2)
    elif geom["shape"] == structs.MESH:
        mesh = model.geom_dataid[geom_id]
        if model.mesh_texcoordadr[mesh] < 0:
            repeat, shift = repeat / known_size, shift - 0.5
        faces = triangles[model.mesh_faceadr[mesh] :][: model.mesh_facenum[mesh]]
        uv_sides = faces["uvs"][:, 1:] - faces["uvs"][:, :1]
        span = np.full(2, np.linalg.norm(faces["span"][:, 1:]) / (np.linalg.norm(uv_sides) + 1e-9))
    elif geom["shape"] not in (structs.PLANE, structs.BOX):
        span = np.array([2 * np.pi * half[0], 2 * half[2]])

    texture["repeat"], texture["shift"] = repeat, shift % 1
    texels = 2.0 ** np.array([texture["width_bits"], texture["height_bits"]])
    u, v = texels * repeat / span
    flat_densities = {structs.PLANE: (u, v, 0), structs.BOX: (u, max(u, v), v)}
    texture["texels_per_metre"] = flat_densities.get(geom["shape"], max(u, v))


def _read_lights(model: mujoco.MjModel, data: mujoco.MjData) -> Table:
    """Return at least one light, with the one that casts shadows last."""
    head = model.vis.headlight
    lights = [((0, 0, 1), head.ambient, head.diffuse, head.specular, True, False)] if head.active else []
    active = np.flatnonzero(model.light_active)[: MAX_LIGHTS - len(lights)]
    caster = next((light for light in active if model.light_castshadow[light]), NOTHING)
    for light in sorted(active, key=lambda light: light == caster):
        colours = model.light_ambient[light], model.light_diffuse[light], model.light_specular[light]
        lights.append((-data.light_xdir[light], *colours, False, light == caster))
    return np.array(lights or [((0, 0, 1), UNLIT_AMBIENT, 0, 0, True, False)], LIGHT)
