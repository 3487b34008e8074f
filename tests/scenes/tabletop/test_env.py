import mujoco
import numpy as np
import pytest
from scipy.spatial.transform import Rotation
from support import CUBES, OPEN, SHUT, Follows, pick, put, step_all, traces_of

import vlaprobe as vp
from vlaprobe.scenes.robots import widowx
from vlaprobe.scenes.robots.end_effector import EE_START_POSE, WORKSPACE, ee_rpy
from vlaprobe.scenes.tabletop.cameras import Cameras
from vlaprobe.scenes.tabletop.model import build_model, start_positions
from vlaprobe.scenes.tabletop.placement import sample_start

SCENE = CUBES.scene
POINTING_DOWN = np.array([[0, 0, 1], [0, 1, 0], [-1, 0, 0]])


def layouts(count):
    rng = np.random.default_rng(0)
    return np.array([sample_start(SCENE, rng)[0] for _ in range(count)])


def start(count=1, control_hz=5):
    env = vp.load_benchmark(CUBES).make_env("train", count, "bridge", control_hz, 1)
    env.reset(np.arange(count), list(CUBES.episodes(("train", index) for index in range(count))))
    return env, env.observe(np.arange(count))


def repeat(env, action, times):
    return [step_all(env, [action]) for _ in range(times)][-1]


def test_inverse_kinematics_agrees_with_mujoco_anywhere_in_the_workspace():
    model = build_model(SCENE)
    data = mujoco.MjData(model)
    asked = np.random.default_rng(0).uniform(*WORKSPACE, (500, 6))
    poses, joints = widowx.inverse_kinematics(asked)
    assert np.array_equal(poses[:, [2, 5]], asked[:, [2, 5]])
    assert ((model.jnt_range[:6, 0] < joints) & (joints < model.jnt_range[:6, 1])).all()
    for pose, angles in zip(poses, joints, strict=True):
        data.qpos[:6] = angles
        mujoco.mj_kinematics(model, data)
        site = data.site("fingertips")
        rotation = Rotation.from_euler("xyz", pose[3:]).as_matrix() @ POINTING_DOWN
        np.testing.assert_allclose(site.xpos, pose[:3], atol=1e-9)
        np.testing.assert_allclose(site.xmat, rotation.ravel(), atol=1e-9)
        np.testing.assert_allclose(ee_rpy(site.xmat[None])[0], pose[3:], atol=1e-9)


def test_an_episode_starts_open_and_pointing_down():
    _, state = start()
    np.testing.assert_allclose(state.ee_pose[0], EE_START_POSE, atol=1e-9)
    assert state.gripper[0] == 1


@pytest.mark.parametrize("axis", range(6))
def test_each_delta_moves_its_own_axis_within_the_step(axis):
    env, _ = start()
    delta = np.eye(6)[axis] * (0.03 if axis < 3 else 0.15)
    state = repeat(env, [*delta, OPEN], 2)
    error = np.abs(state.ee_pose[0] - EE_START_POSE - 2 * delta)
    assert error[:3].max() < 0.001
    assert error[3:].max() < 0.01


@pytest.mark.parametrize("control_hz", [3, 15, 20, 50])
def test_other_rates_reach_the_same_place(control_hz):
    env, _ = start(control_hz=control_hz)
    repeat(env, [0.05 / control_hz, 0, 0, 0, 0, 0, SHUT], control_hz)
    state = repeat(env, [0, 0, 0, 0, 0, 0, SHUT], control_hz)
    assert state.ee_pose[0, 0] == pytest.approx(EE_START_POSE[0] + 0.05, abs=1e-4)
    assert state.gripper[0] < 0.01


@pytest.mark.parametrize(
    "push", [[1, 0, 0, 0, 0, 0], [0, -1, 0, 0, 0, 0], [0, 0, 1, 0, 0, 0], [0, 0, 0, 0, 0, 1]]
)
def test_a_target_cannot_wind_up_beyond_the_workspace(push):
    env, _ = start()
    push = np.array(push)
    at_the_edge = repeat(env, [*(push * 1e6), OPEN], 20).ee_pose[0]
    stepped_back = repeat(env, [*(push * -0.02), OPEN], 1).ee_pose[0]
    assert (at_the_edge - stepped_back) @ push == pytest.approx(0.02, abs=0.002)


def test_violent_actions_keep_the_physics_stable_and_the_cubes_above_the_table():
    env, _ = start(24)
    rng = np.random.default_rng(0)
    for _ in range(60):
        state = step_all(env, rng.normal([0, 0, -0.03, 0, 0, 0, 0.5], [0.08] * 3 + [0.4] * 4, (24, 7)))
        assert state.object_poses[..., 2].min() > 0.005
        assert state.ee_pose[:, 2].min() > -0.005


def test_a_grasp_is_friction_alone():
    def lift_then_open(places):
        return [*pick(places["cube"]), (*places["cube"], 0.1, OPEN), (*places["cube"], 0.1, OPEN)]

    for trace in traces_of(Follows(lift_then_open)):
        height = trace.object_poses[:, trace.objects.index(trace.goal[0].object), 2]
        assert height.max() == pytest.approx(0.1, abs=0.005)
        assert height[-1] == pytest.approx(0.015, abs=0.001)


@pytest.mark.parametrize(
    ("route", "success"),
    [
        (lambda p: pick(p["cube"]) + put(p["place"]), True),
        (lambda p: pick(p["cube"]) + put(p["place"], SHUT), False),
        (lambda p: pick(p["cube"]) + put(p["other_place"]), False),
        (
            lambda p: [
                *pick(p["other_cube"]),
                *put(p["other_place"]),
                (*p["other_place"], 0.1, OPEN),
                *pick(p["cube"]),
                *put(p["place"]),
            ],
            False,
        ),
        (
            lambda p: [
                *pick(p["other_cube"]),
                *put(p["other_cube"]),
                (*p["other_cube"], 0.1, OPEN),
                *pick(p["cube"]),
                *put(p["place"]),
            ],
            True,
        ),
    ],
    ids=["placed", "still held", "elsewhere", "another delivered too", "another put back"],
)
def test_success_needs_the_named_object_alone_released_in_the_named_place(route, success):
    assert [trace.success for trace in traces_of(Follows(route))] == [success] * 6


def test_visual_geoms_do_not_change_the_physics():
    full, lean = build_model(SCENE), build_model(SCENE, visuals=False)
    assert lean.ngeom < full.ngeom
    np.testing.assert_array_equal(full.body_mass, lean.body_mass)
    np.testing.assert_array_equal(full.body_inertia, lean.body_inertia)


def test_the_main_camera_sees_everything_whole_and_unhidden_at_the_start():
    cameras = Cameras(SCENE)
    arm = np.flatnonzero(
        cameras.model.body_rootid[cameras.model.geom_bodyid] == cameras.model.body("base").id
    )
    things = [cameras.model.body(name).id for name in [*SCENE.objects, *SCENE.destinations]]
    starts = start_positions(SCENE, layouts(100))
    turned_away = starts.copy()
    turned_away[:, 0] = np.pi
    seen, clear = (cameras.segment("main", (240, 320), positions) for positions in (starts, turned_away))
    shows_thing = np.isin(cameras.model.geom_bodyid[clear], things) & (clear >= 0)
    assert np.isin(seen, arm).any()
    assert not (np.isin(seen, arm) & shows_thing).any()
    assert not shows_thing[:, [0, -1]].any()
    assert not shows_thing[:, :, [0, -1]].any()
    for thing in things:
        assert (cameras.model.geom_bodyid[seen] == thing).sum(axis=(1, 2)).min() > 300


@pytest.mark.parametrize("camera", ["main", "wrist"])
def test_only_the_cubes_have_saturated_colours(camera):
    cameras = Cameras(SCENE)
    away = start_positions(SCENE, layouts(1) - [1.0, 0, 0])
    for positions, saturated in ((away, False), (start_positions(SCENE, layouts(1)), True)):
        image = cameras.draw(camera, (120, 160), positions).astype(float)
        assert (np.ptp(image, axis=-1) > 0.25 * image.max(axis=-1) + 2).any() == saturated
