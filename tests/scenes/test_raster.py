"""The built-in camera against MuJoCo's ray caster and known values, and (`peers`) against its OpenGL."""

import itertools
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import mujoco
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.ndimage import binary_erosion
from scipy.spatial.transform import Rotation

from vlaprobe.core.errors import InputError
from vlaprobe.scenes.raster import Poses, Rasteriser
from vlaprobe.scenes.registry import load_suite
from vlaprobe.scenes.robots import widowx
from vlaprobe.scenes.robots.end_effector import WORKSPACE
from vlaprobe.scenes.tabletop.model import build_model, start_positions
from vlaprobe.scenes.tabletop.placement import sample_start

CAMERAS = ("main", "wrist")
DRAWN = np.array([1, 1, 1, 0, 0, 0], np.uint8)
examples = settings(max_examples=20, derandomize=True, deadline=None)


def ring(name, mapped):
    """A torus: a mesh that hides and shades itself."""
    around, across = np.mgrid[:17, :9].reshape(2, -1) / [[16], [8]]
    rim = 0.07 * np.exp(2j * np.pi * around) * (1 + 0.35 * np.cos(2 * np.pi * across))
    vertices = np.c_[rim.real, 0.7 * rim.imag, 0.025 * np.sin(2 * np.pi * across)]
    corners = np.arange(17 * 9).reshape(17, 9)[:-1, :-1].reshape(-1, 1)
    numbers = {"vertex": vertices, "face": corners + np.array([0, 9, 10, 0, 10, 1])}
    if mapped:
        numbers["texcoord"] = np.c_[around, across]
    fields = " ".join(f'{key}="{" ".join(map(str, values.ravel()))}"' for key, values in numbers.items())
    return f'<mesh name="{name}" {fields}/>'


def gallery():
    """Every shape, plain and textured, free to move above a table that stands on an endless floor."""
    shapes = [f'type="{kind}" size="0.04 0.06 0.03"' for kind in ("box", "ellipsoid", "capsule", "cylinder")]
    shapes += ['type="sphere" size="0.04"', 'type="mesh" mesh="ring"', 'type="mesh" mesh="mapped"']
    materials = ('rgba="0.8 0.4 0.2 1"', 'material="tiles"')
    bodies = "".join(
        f"<body><freejoint/><geom {s} {one}/></body>" for s, one in itertools.product(shapes, materials)
    )
    return mujoco.MjModel.from_xml_string(f"""
    <mujoco>
      <statistic extent="1.5"/>
      <visual>
        <map znear="0.02" zfar="10"/>
        <headlight ambient="0.2 0.2 0.2" specular="0.1 0.1 0.1"/>
        <!-- OpenGL's round shapes are polygons, and the usual 28 sides show from close by. -->
        <quality numslices="56" numstacks="32"/>
      </visual>
      <asset>
        {ring("ring", False)} {ring("mapped", True)}
        <texture name="tiles" type="2d" builtin="checker" width="100" height="64" rgb1="0.9 0.9 0.5"
                 rgb2="0.2 0.4 0.8" mark="cross" markrgb="1 0 0"/>
        <material name="tiles" texture="tiles" texrepeat="1.5 1" specular="0.2"
                  shininess="0.2" emission="0.1"/>
        <material name="floor" texture="tiles" texrepeat="0.5 0.5" texuniform="true" specular="0"/>
      </asset>
      <worldbody>
        <light type="directional" pos="0 0 2" dir="0.3 0.2 -1"
               diffuse="0.5 0.5 0.4" ambient="0.05 0.05 0.05"/>
        <light type="directional" dir="-1 0 -0.3" diffuse="0 0.1 0.2" specular="0 0 0" castshadow="false"/>
        <camera name="main" pos="0 -0.7 0.6" euler="55 0 0"/>
        <geom type="plane" size="0 0 1" pos="0 0 -0.3" material="floor"/>
        <geom type="plane" size="0.4 0.3 0.02" material="tiles"/>
        <geom name="post" type="cylinder" size="0.02 0.1" pos="0.2 0.1 0.1"/>
        <geom type="box" size="0.1 0.1 0.1" group="3"/>
        <geom type="box" size="0.1 0.1 0.1" pos="0 0 0.2" rgba="1 1 1 0"/>
        <body>
          <freejoint/><inertial pos="0 0 0" mass="1" diaginertia="1 1 1"/><camera name="wrist" fovy="70"/>
        </body>
        {bodies}
      </worldbody>
    </mujoco>""")


def scattered(model, seed):
    """The gallery's shapes over the table, with the wrist camera among them, looking mostly down."""
    rng, data = np.random.default_rng(seed), mujoco.MjData(model)
    bodies = data.qpos.reshape(-1, 7)
    bodies[:, :3] = rng.uniform((-0.3, -0.25, 0), (0.3, 0.25, 0.25), (len(bodies), 3))
    bodies[:, 3:] = rng.normal(size=(len(bodies), 4))
    bodies[0, 2:4] += 0.1, 3
    mujoco.mj_fwdPosition(model, data)
    return data


def poses_of(*states):
    return Poses(*(np.stack([getattr(data, field) for data in states]) for field in Poses._fields))


def render(world, size=(30, 40), assets="", light='ambient="1 1 1" diffuse="0 0 0"'):
    """A view from 1 m above the origin, 2 m high and 2.67 m wide there."""
    model = mujoco.MjModel.from_xml_string(f"""
    <mujoco><statistic extent="1"/><visual><headlight specular="0 0 0" {light}/></visual>
    <asset>{assets}</asset>
    <worldbody><camera name="main" pos="0 0 1" fovy="90"/>{world}</worldbody></mujoco>""")
    data = mujoco.MjData(model)
    mujoco.mj_forward(model, data)
    return Rasteriser(model).draw("main", size, poses_of(data))[0].astype(int)


@pytest.fixture(scope="module")
def model():
    return gallery()


@pytest.fixture(scope="module")
def rasteriser(model):
    return Rasteriser(model)


def cast(model, data, camera, size):
    """MuJoCo's ray caster through each pixel's centre, from the near plane: geoms, and the points hit."""
    camera, (height, width) = model.camera(camera), size
    half = np.tan(np.radians(camera.fovy[0]) / 2)
    y, x = (np.mgrid[:height, :width].reshape(2, -1) + 0.5) * 2 / [[height], [width]] - 1
    directions = (
        np.c_[x * half * 4 / 3, -y * half, -np.ones_like(x)] @ data.cam_xmat[camera.id].reshape(3, 3).T
    )
    points = data.cam_xpos[camera.id] + directions * model.vis.map.znear * model.stat.extent
    geoms = np.empty(len(points), np.int32)
    for index, (point, direction) in enumerate(zip(points, directions, strict=True)):
        distance = mujoco.mj_ray(model, data, point, direction, DRAWN, True, -1, geoms[index : index + 1])
        point += distance * direction
    depths = (data.cam_xpos[camera.id] - points) @ data.cam_xmat[camera.id, 2::3]
    geoms[depths > model.vis.map.zfar * model.stat.extent] = -1
    return geoms.reshape(size), points.reshape(*size, 3)


@examples
@given(st.integers(0, 10**6), st.sampled_from(CAMERAS), st.integers(30, 70), st.integers(30, 70))
def test_each_pixel_shows_the_geom_that_mujoco_s_ray_hits(model, rasteriser, seed, camera, height, width):
    data = scattered(model, seed)
    # Rays also stop where they leave a geom, which no camera shows, so keep the near plane out of them all.
    data.qpos[2] = 0.45
    mujoco.mj_fwdPosition(model, data)
    expected, _ = cast(model, data, camera, (height, width))
    assert (rasteriser.segment(camera, (height, width), poses_of(data))[0] != expected).sum() <= 2


@pytest.mark.parametrize("seed", range(3))
def test_shadows_fall_where_mujoco_s_rays_to_the_light_are_stopped(seed):
    model, size = gallery(), (150, 200)
    model.vis.headlight.active = model.light_active[1] = model.mat_emission[:] = 0
    model.light_ambient[0] = 1  # so that all that the light reaches is bright, and all else is black
    data = scattered(model, seed)
    geoms, points = cast(model, data, "main", size)
    towards, hit = -data.light_xdir[0], np.empty(1, np.int32)
    starts = points.reshape(-1, 3) + 2 * towards
    reach = np.reshape([mujoco.mj_ray(model, data, p, -towards, DRAWN, True, -1, hit) for p in starts], size)
    stopped = reach < 2 - 1e-6
    black = Rasteriser(model).draw("main", size, poses_of(data))[0].max(axis=2) == 0
    # A pixel that a shadow's edge crosses is in between, so judge those that are a pixel away from any.
    shaded, lit = binary_erosion(stopped, np.ones((3, 3))), binary_erosion(~stopped, np.ones((3, 3)))
    assert (shaded & (geoms == 1)).sum() > 100 and (shaded & (geoms > 2)).sum() > 10
    assert (~black[shaded]).mean() < 0.005  # slivers of light that pass between pixels' centres
    # A mesh turns from the light where its smoothed normals do, a little before or after its facets.
    is_mesh = model.geom_type[geoms] == mujoco.mjtGeom.mjGEOM_MESH
    assert not black[lit & ~is_mesh].any() and black[lit & is_mesh].mean() < 0.1


@examples
@given(st.integers(0, 10**6), st.integers(1, 150), st.integers(1, 150))
def test_the_backdrop_changes_no_pixel(model, rasteriser, seed, height, width):
    elsewhere = gallery()
    elsewhere.cam_pos[0] += 1  # its backdrop fits no frame, so it draws every tile
    data = scattered(model, seed)
    data.geom_xpos[7 + seed % 5 :: 2, 2] += 2  # out of view, but not their shadows
    expected = Rasteriser(elsewhere).draw("main", (height, width), poses_of(data))
    assert np.array_equal(rasteriser.draw("main", (height, width), poses_of(data)), expected)


def test_a_fixed_geom_is_drawn_where_the_poses_put_it(model, rasteriser):
    moved = gallery()
    moved.geom("post").pos[0] = -0.2
    poses = poses_of(scattered(moved, 0), scattered(model, 0))
    images = rasteriser.draw("main", (60, 80), poses)
    assert not np.array_equal(images[0], images[1])
    assert np.array_equal(images, Rasteriser(moved).draw("main", (60, 80), poses))


@pytest.mark.parametrize("camera", CAMERAS)
def test_a_frame_is_the_same_in_any_batch_order_or_thread(model, rasteriser, camera):
    states = [scattered(model, seed) for seed in range(12)]
    together = rasteriser.draw(camera, (50, 70), poses_of(*states))
    fresh = Rasteriser(model)
    with ThreadPoolExecutor(4) as pool:
        singly = list(pool.map(lambda data: fresh.draw(camera, (50, 70), poses_of(data))[0], states[::-1]))
    assert np.array_equal(together, singly[::-1])
    assert len({image.tobytes() for image in together}) == len(states)


@pytest.mark.parametrize("size", [(1, 1), (1, 4096), (4096, 1), (15, 16), (31, 29)])
def test_every_size_is_filled(size):
    image = render('<geom type="plane" size="9 9 1" rgba="0.2 0.4 0.8 1"/>', size)
    assert image.shape == (*size, 3)
    assert (image == (51, 102, 204)).all()


@pytest.mark.parametrize("size", [(30, 40), (120, 40), (60, 240)])
def test_the_view_is_four_by_three_stretched_with_the_top_row_first(size):
    image = render('<geom type="plane" size="0.33333 0.25 1" pos="0.33333 0.75 0" rgba="1 1 1 1"/>', size)
    rows, columns = np.mgrid[: size[0], : size[1]] + 0.5
    inside = (rows < size[0] / 4) & (columns > size[1] / 2) & (columns < size[1] * 3 / 4)
    assert abs(image[..., 0] / 255 - inside).max() <= 0.51
    assert image[..., 0].mean() / 255 == pytest.approx(1 / 16, rel=0.01)


def test_an_edge_pixel_shows_how_much_of_it_is_covered():
    disc = '<geom type="cylinder" size="0.7 0.0001" rgba="1 1 1 1"/>'
    y, x = (np.mgrid[:480, :640] + 0.5) / 240
    covered = (np.hypot(x - 4 / 3, y - 1) < 0.7).reshape(30, 16, 40, 16).mean(axis=(1, 3))
    on_edge = (covered > 0) & (covered < 1)
    assert abs(render(disc)[..., 0] / 255 - covered)[on_edge].mean() < 0.09  # one sample gives 0.2


def test_lights_add_up_as_in_opengl():
    world = """<geom type="plane" size="9 9 1" material="paint"/>
               <light type="directional" dir="0.6 0 -0.8" diffuse="0.5 0.25 0" specular="0 0 0"/>"""
    paint = '<material name="paint" rgba="0.5 0.5 0.5 1" emission="0.1"/>'
    image = render(world, assets=paint, light='ambient="0.1 0.1 0.1" diffuse="0.2 0.2 0.2"')
    assert abs(image - 255 * 0.5 * (0.4 + 0.8 * np.array([0.5, 0.25, 0]))).max() <= 0.51


@pytest.mark.parametrize(("repeat", "corners"), [(1, [255, 0, 0, 255]), (200, [128] * 4)])
def test_a_texture_is_upright_and_fades_to_its_mean_when_too_fine(repeat, corners):
    assets = f"""<texture name="t" type="2d" builtin="checker" width="64" height="64"
                          rgb1="1 1 1" rgb2="0 0 0"/>
                 <material name="m" texture="t" texrepeat="{repeat} {repeat}"/>"""
    image = render('<geom type="plane" size="1 1 1" material="m"/>', assets=assets)
    assert image[[7, 7, 22, 22], [12, 27, 12, 27], 0] == pytest.approx(corners, abs=1)


def test_the_near_plane_cuts_geoms_open():
    floor = '<geom type="plane" size="9 9 1" rgba="0 0 1 1"/>'
    for top, colour in ((0.989, (255, 0, 0)), (0.991, (0, 0, 255)), (1.05, (0, 0, 255))):
        box = f'<geom type="box" size="1 1 0.1" pos="0 0 {top - 0.1}" rgba="1 0 0 1"/>'
        assert (render(floor + box) == colour).all()


def test_nothing_to_draw_is_black_or_empty(model, rasteriser):
    assert not render("").any()
    none = Poses(*(values[:0] for values in poses_of(scattered(model, 0))))
    assert rasteriser.draw("main", (4, 5), none).shape == (0, 4, 5, 3)


@pytest.mark.parametrize("method", ["draw", "segment"])
def test_bad_requests_are_refused(model, rasteriser, method):
    call, poses = getattr(rasteriser, method), poses_of(scattered(model, 0))
    with pytest.raises(InputError, match="unknown camera 'top'; valid: main, wrist"):
        call("top", (8, 8), poses)
    for size in ((0, 8), (8, 4097), (8.0, 8), (8, 8, 3), 8, (True, True)):
        with pytest.raises(InputError, match="from 1 to 4096"):
            call("main", size, poses)
    with pytest.raises(InputError, match="geom_xmat has shape"):
        call("main", (8, 8), poses._replace(geom_xmat=poses.geom_xmat[:, 1:]))
    with pytest.raises(InputError, match=r"cam_xpos .* not finite"):
        call("main", (8, 8), poses._replace(cam_xpos=poses.cam_xpos * np.nan))


def test_what_cannot_be_drawn_is_refused():
    with pytest.raises(InputError, match="'top' is not a perspective camera"):
        render('<camera name="top" projection="orthographic"/>')
    with pytest.raises(InputError, match="'hill' is of type hfield"):
        render(
            '<geom name="hill" type="hfield" hfield="h"/>',
            assets='<hfield name="h" nrow="2" ncol="2" size="1 1 1 1"/>',
        )


def reaching(model, seed):
    """The cubes suite with the hand anywhere in its workspace, and in every other state a cube in the air."""
    rng, data, scene = np.random.default_rng(seed), mujoco.MjData(model), load_suite("cubes").scene
    data.qpos[:] = start_positions(scene, sample_start(scene, rng)[0][None])[0]
    hand, joints = widowx.inverse_kinematics(rng.uniform(*WORKSPACE)[None])
    data.qpos[:8] = *joints[0], *[rng.uniform(0.015, widowx.FINGER_TRAVEL)] * 2
    if seed % 2:
        data.qpos[8:15] = *hand[0, :3], *Rotation.from_euler("xyz", hand[0, 3:]).as_quat()[[3, 0, 1, 2]]
    mujoco.mj_fwdPosition(model, data)
    return data


@pytest.mark.peers
@pytest.mark.parametrize("camera", CAMERAS)
@pytest.mark.parametrize(("scene", "mean_error"), [("cubes", 1.5), ("gallery", 3)])
def test_images_agree_with_mujoco_s_opengl(scene, mean_error, camera):
    """Run with MUJOCO_GL=osmesa; `-s` prints the figures."""
    model, pose = (
        (gallery(), scattered) if scene == "gallery" else (build_model(load_suite(scene).scene), reaching)
    )
    rasteriser, size, same, errors = Rasteriser(model), (240, 320), [], []
    with mujoco.Renderer(model, *size) as opengl:
        for seed in range(200):
            data = pose(model, seed)
            opengl.update_scene(data, camera)
            opengl.disable_segmentation_rendering()
            errors.append(
                abs(opengl.render().astype(np.int16) - rasteriser.draw(camera, size, poses_of(data))[0])
            )
            opengl.enable_segmentation_rendering()
            same.append(
                (opengl.render()[..., 0] == rasteriser.segment(camera, size, poses_of(data))[0]).mean()
            )
    error, close = np.mean(errors), np.mean(np.max(errors, axis=3) <= 8)
    print(f"\n{scene} {camera}: same geom {np.mean(same):.3%} (worst frame {min(same):.3%}),", end=" ")
    print(f"mean colour error {error:.2f} of 255, within 8 in {close:.1%} of pixels")
    assert min(same) >= 0.99
    assert error <= mean_error


def test_the_kernels_are_cached_where_they_can_be_and_load_where_they_cannot(tmp_path):
    program = "from vlaprobe.scenes.raster.render import render_frames; print(render_frames.stats.cache_path)"
    only_there = os.environ | {"NUMBA_CACHE_LOCATOR_CLASSES": "UserProvidedCacheLocator"}
    (tmp_path / "a file").touch()
    for folder, expected in [(tmp_path, str(tmp_path)), (tmp_path / "a file", "None")]:
        environment = only_there | {"NUMBA_CACHE_DIR": str(folder)}
        printed = subprocess.check_output([sys.executable, "-c", program], env=environment, text=True)
        assert printed.startswith(expected)
