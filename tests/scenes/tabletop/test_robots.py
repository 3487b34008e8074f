import mujoco
import numpy as np
import pytest
from scipy.spatial.transform import Rotation
from support import CUBES, OPEN, SHUT, Acts, cli, pick, put, stay, step_all

import vlaprobe as vp
from vlaprobe.core.actions import ACTION_SPACES
from vlaprobe.scenes.robots import panda
from vlaprobe.scenes.robots.end_effector import EE_START_POSE, WORKSPACE, ee_rpy
from vlaprobe.scenes.robots.registry import ROBOTS
from vlaprobe.scenes.tabletop.model import build_model

PANDA = CUBES.with_options(robot="panda").scene


def start(robot, space="bridge", count=1):
    benchmark = vp.load_benchmark(CUBES, robot=robot)
    env = benchmark.make_env("train", count, space, ACTION_SPACES[space].control_hz, 1)
    env.reset(np.arange(count), list(CUBES.episodes([("train", 0)] * count)))
    return env


def drive(space, *stretches, robot="panda"):
    """The last frame after each `(action, steps)`, at the space's own rate."""
    env = start(robot, space)
    for action, steps in stretches:
        for _ in range(steps):
            state = step_all(env, [action])
    return state


def traces(tmp_path, policy, **options):
    run = vp.run(
        policy, out=tmp_path, split="train", progress=False, **{"episodes": 2, "workers": 1} | options
    )
    return [trace for _, trace in sorted(run.traces(), key=lambda pair: pair[0]["index"])]


def test_the_pandas_kinematics_agree_with_its_model():
    model = build_model(PANDA)
    data, joints = mujoco.MjData(model), np.random.default_rng(0).uniform(*panda.JOINT_RANGE, (200, 7))
    assert ((model.jnt_range[:7, 0] < joints) & (joints < model.jnt_range[:7, 1])).all()
    for angles, pose in zip(joints, panda.forward_kinematics(joints), strict=True):
        data.qpos[:7] = angles
        mujoco.mj_kinematics(model, data)
        site = data.site("fingertips")
        np.testing.assert_allclose(pose, [*site.xpos, *ee_rpy(site.xmat[None])[0]], atol=1e-9)


def test_the_panda_reaches_the_whole_workspace_pointing_down_and_says_where_it_falls_short():
    asked = np.random.default_rng(0).uniform(*WORKSPACE, (400, 6))
    asked[:200, 3:5] = 0
    near = np.tile(panda.START_JOINTS[:7], (400, 1))
    poses, joints = panda.inverse_kinematics(asked, near)
    np.testing.assert_allclose(poses, panda.forward_kinematics(joints), atol=1e-4)
    np.testing.assert_allclose(poses[:200], asked[:200], atol=1e-3)
    assert np.abs(poses - asked)[:, :3].max() < 0.05
    for row in (0, 250, 399):
        assert np.array_equal(panda.inverse_kinematics(asked[row, None], near[:1])[1][0], joints[row])


@pytest.mark.parametrize("axis", range(6))
def test_each_delta_moves_the_pandas_own_axis_within_the_step(axis):
    delta = np.eye(6)[axis] * (0.03 if axis < 3 else 0.15)
    error = np.abs(drive("bridge", ([*delta, OPEN], 2)).ee_pose[0] - EE_START_POSE - 2 * delta)
    assert error[:3].max() < 0.002
    assert error[3:].max() < 0.01


def test_the_pandas_elbow_does_not_drift_over_many_circles():
    angles, joints = np.linspace(0, 60 * np.pi, 600), panda.START_JOINTS[None, :7]
    for angle in angles:
        pose = EE_START_POSE + np.array(
            [0.08 * np.sin(angle), 0.08 * np.cos(angle), 0, 0.3 * np.sin(angle), 0, 0]
        )
        _, joints = panda.inverse_kinematics(pose[None], joints)
    _, joints = panda.inverse_kinematics(EE_START_POSE[None], joints)
    assert np.abs(joints[0] - panda.START_JOINTS[:7]).max() < 0.3


@pytest.mark.parametrize("space", ["bridge", "libero", "droid"])
def test_violent_actions_keep_the_panda_stable_and_the_cubes_above_the_table(space):
    kind, rng = ACTION_SPACES[space], np.random.default_rng(0)
    env = start("panda", space, 12)
    for _ in range(40):
        actions = rng.normal(0, 1, (12, kind.size))
        if space == "bridge":
            actions = actions * ([0.08] * 3 + [0.4] * 4) + [0, 0, -0.03, 0, 0, 0, 0.5]
        for _ in range(round(kind.control_hz / 5)):
            state = step_all(env, actions)
            assert state.object_poses[..., 2].min() > 0.005
            assert state.ee_pose[:, 2].min() > -0.005


@pytest.mark.parametrize("robot", ROBOTS)
def test_libero_actions_move_as_fast_as_in_libero(robot):
    """robosuite's controller covers 11.5 mm a step for an action of 1, and more than 1 counts as 1."""
    state = drive("libero", ([0, 7, -0.5, 0, 0, 0, -1], 8), ([0] * 7, 4), robot=robot)
    np.testing.assert_allclose(
        state.ee_pose[0], np.add(EE_START_POSE, [0, 0.092, -0.046, 0, 0, 0]), atol=0.002
    )


def test_libero_rotations_are_about_the_worlds_axes():
    state = drive("libero", ([0, 0, 0, 0, 0, 0.5, 0], 20), ([0, 0, 0, 0.3, 0, 0, 0], 10), ([0] * 7, 4))
    expected = Rotation.from_rotvec([0.33, 0, 0]) * Rotation.from_rotvec([0, 0, 1.1])
    np.testing.assert_allclose(state.ee_pose[0, 3:], expected.as_euler("xyz"), atol=0.01)


@pytest.mark.parametrize(
    ("space", "grips", "opening"),
    [
        ("libero", [0.1], 0),
        ("libero", [1, -0.1], 1),
        ("libero", [1, 0], 0),
        ("libero", [0], 1),
        ("droid", [0.6], 0),
        ("droid", [1, 0.4], 1),
    ],
)
def test_grips_keep_their_own_convention(space, grips, opening):
    still = [0] * (ACTION_SPACES[space].size - 1)
    assert drive(space, *(([*still, grip], 8) for grip in grips)).gripper[0] == pytest.approx(
        opening, abs=0.02
    )


@pytest.mark.parametrize("joint", range(7))
def test_droid_actions_turn_one_joint_each(joint):
    state = drive("droid", (np.eye(8)[joint] * 0.25, 6), ([0] * 8, 3))
    np.testing.assert_allclose(
        state.joints[0, :7] - panda.START_JOINTS[:7], np.eye(7)[joint] * 0.1, atol=0.002
    )


def test_joint_velocities_cannot_leave_the_workspace():
    assert (
        drive("droid", ([0, -1, 0, 1, 0, 0, 0, 0], 40), ([0] * 8, 3)).ee_pose[0, 2] < WORKSPACE[1, 2] + 0.002
    )


@pytest.mark.parametrize("robot", ROBOTS)
def test_absolute_poses_are_reached_and_angles_wrap(robot):
    state = drive("absolute", ([0.33, -0.05, 0.1, 0.1, 0, 2 * np.pi - 0.4, 0], 4), robot=robot)
    np.testing.assert_allclose(state.ee_pose[0], [0.33, -0.05, 0.1, 0.1, 0, -0.4], atol=0.002)
    assert state.gripper[0] < 0.02


@pytest.mark.parametrize(
    ("space", "action", "rate"),
    [
        ("libero", [0.3, 0.2, -0.4, 0.1, 0, 0.2, 1], 20),
        ("droid", [0.2, 0.1, 0, 0.1, 0, 0, 0.3, 1], 15),
        ("absolute", [0.3, 0.02, 0.15, 0, 0, 0.2, 0], 5),
    ],
)
def test_traces_hold_bridge_actions_whatever_the_space(tmp_path, space, action, rate):
    policy = Acts(lambda obs: np.tile(action, (len(obs), 1)), action_space=space)
    trace, _ = traces(tmp_path, policy, max_steps=10)
    assert trace.step_seconds == 1 / rate
    assert (trace.actions[:, -1] == 0).all()
    assert np.abs(trace.hand[-1] - EE_START_POSE).max() > 0.05
    np.testing.assert_allclose(trace.hand[-1], EE_START_POSE + trace.actions[:, :6].sum(axis=0), atol=0.015)


@pytest.mark.parametrize("space", ["libero", "droid", "absolute"])
def test_a_cube_can_be_placed_through_each_space_and_the_judge_reads_the_motion(tmp_path, space):
    def steer(obs, i, pose, grip):
        if space == "absolute":
            return [*pose, grip]
        if space == "libero":
            return [*(pose - np.append(obs.ee_pos[i], obs.ee_rpy[i])) * ([30] * 3 + [3] * 3), 1 - 2 * grip]
        return [
            *(panda.inverse_kinematics(pose[None], obs.joints[i, None])[1][0] - obs.joints[i]) * 5,
            1 - grip,
        ]

    def act(obs):
        rows = []
        for i, memory in enumerate(obs.memory):
            cube, place = obs.poses[i]["blue_cube"], obs.poses[i]["tray"]
            route = memory.setdefault(
                "route", [*pick(cube[:2].copy()), (*place[:2], 0.1, SHUT), *put(place[:2])]
            )
            *point, grip = route[min(int(obs.step[i] / policy.control_hz / 1.2), len(route) - 1)]
            rows.append(steer(obs, i, np.array([*point, 0, 0, memory.setdefault("yaw", cube[3])]), grip))
        return rows

    policy = Acts(act, action_space=space, robot="panda", privileged=True)
    steps = round(12 * policy.control_hz)
    run = vp.run(policy, out=tmp_path, split="combination", episodes=2, max_steps=steps, progress=False)
    assert [(one["cause"], one["chosen_object"], one["carried_out"]) for one in run.episodes()] == [
        (None, "blue_cube", True),
        ("wrong_both", "blue_cube", True),
    ]


def test_a_declared_rate_beats_the_spaces():
    assert Acts(stay, action_space="libero", control_hz=10).control_hz == 10
    assert vp.Policy.control_hz == 5


def test_the_wrong_number_of_columns_says_what_was_expected(tmp_path):
    assert "expected (1, 8)" in traces(tmp_path, Acts(stay, action_space="droid"))[0].error


def test_the_pandas_episodes_succeed_and_do_not_depend_on_batch_or_workers(tmp_path):
    alone = traces(tmp_path / "a", "oracle", robot="panda", episodes=9, batch=1)
    together = traces(tmp_path / "b", "oracle", robot="panda", episodes=9, workers=2)
    for one, other in zip(alone, together, strict=True):
        assert one.success
        assert one.joints.shape[1] == 9
        assert np.array_equal(one.joints, other.joints)
        assert np.array_equal(one.object_poses, other.object_poses)


@pytest.mark.parametrize(
    ("declared", "asked", "joints"), [(None, None, 6), ("panda", None, 7), ("panda", "widowx", 6)]
)
def test_the_option_beats_the_policys_robot_which_beats_the_suites(tmp_path, declared, asked, joints):
    seen = []
    traces(
        tmp_path,
        Acts(lambda obs: seen.append(obs.joints) or stay(obs), robot=declared),
        robot=asked,
        max_steps=1,
    )
    assert seen[0].shape == (2, joints)


@pytest.mark.parametrize(
    ("policies", "robot", "message"),
    [
        ([Acts(stay, action_space="droid")], "widowx", "drive only the panda"),
        ([Acts(stay, robot="panda", label="a"), Acts(stay, robot="widowx")], None, "choose it with --robot"),
        ([Acts(stay, action_space="joints")], None, "valid: bridge, libero, droid, absolute"),
        ([Acts(stay, robot="ur5")], None, "valid: widowx, panda"),
        (["oracle"], "ur5", "valid: widowx, panda"),
    ],
)
def test_what_cannot_be_driven_is_refused_before_anything_is_written(tmp_path, policies, robot, message):
    with pytest.raises(vp.InputError, match=message):
        vp.run(policies, out=tmp_path / "run", robot=robot)
    assert not (tmp_path / "run").exists()


def test_a_folder_keeps_its_robot(tmp_path):
    assert cli("run", "oracle", "--robot", "panda", "--episodes", 1, "--out", tmp_path).exit_code == 0
    result = cli("run", "keyword", "--episodes", 1, "--out", tmp_path)
    assert result.exit_code == 2
    assert "robot: was 'panda', is now 'widowx'" in result.stderr
