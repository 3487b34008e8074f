import itertools
import os
import subprocess
import sys

import mujoco
import numpy as np
import pytest
from support import CUBES, Acts, cli, stay

import vlaprobe as vp
from vlaprobe.assets import ASSETS
from vlaprobe.core.env import positions
from vlaprobe.scenes.robots.end_effector import WORKSPACE
from vlaprobe.scenes.robots.registry import ROBOTS
from vlaprobe.scenes.tabletop import menagerie
from vlaprobe.scenes.tabletop.cameras import Cameras
from vlaprobe.scenes.tabletop.model import build_model, start_positions
from vlaprobe.scenes.tabletop.placement import sample_start
from vlaprobe.scenes.tabletop.scene import CAMERAS

QUIET = {"progress": False, "workers": 1}
AXES = vp.load_suite("axes")


@pytest.fixture
def stand_in(tmp_path, monkeypatch):
    """A Menagerie whose WidowX has our kinematics, and a small red block of mesh on each link."""
    pytest.importorskip("mujoco_menagerie")
    spec = mujoco.MjSpec.from_file(str(ASSETS / "widowx.xml"))
    spec.add_mesh(name="block", uservert=np.ravel(list(itertools.product((-0.01, 0.01), repeat=3))))
    for body in spec.bodies[1:]:
        body.add_geom(type=mujoco.mjtGeom.mjGEOM_MESH, meshname="block", pos=[0.03, 0, 0], rgba=[1, 0, 0, 1])
    for finger in ("left_finger", "right_finger"):
        spec.joint(finger).range = [0, 0.03]
    (folder := tmp_path / "menagerie/trossen_wx250s").mkdir(parents=True)
    (folder / "wx250s.xml").write_text(spec.to_xml())
    monkeypatch.setenv("MENAGERIE_ROOT", str(folder.parent))


def needs_menagerie(robot):
    if not os.environ.get("MENAGERIE_ROOT"):
        pytest.skip("set MENAGERIE_ROOT to a checkout of MuJoCo Menagerie")
    try:
        return menagerie.model_file(ROBOTS[robot])
    except vp.InputError as error:
        pytest.skip(str(error))


def varied_positions(scene, count):
    """The hand anywhere in its workspace, and in every other state an object in the air beside it."""
    rng, robot = np.random.default_rng(0), ROBOTS[scene.robot]
    states = start_positions(
        scene, np.array([sample_start(scene, np.random.default_rng([0, index]))[0] for index in range(count)])
    )
    hand, joints = robot.inverse_kinematics(rng.uniform(*WORKSPACE, (count, 6)), states[:, : robot.joints])
    states[:, : robot.joints + 2] = np.hstack(
        [joints, rng.uniform(0.015, robot.finger_travel, (count, 1)).repeat(2, 1)]
    )
    states[::2, robot.joints + 2 : robot.joints + 5] = hand[::2, :3]
    return states


def test_meshes_ride_on_their_links_without_hue_and_fingers_meet_the_pads(stand_in):
    model = build_model(CUBES.with_options(meshes=True).scene)
    data = mujoco.MjData(model)
    data.qpos[:] = varied_positions(CUBES.scene, 1)[0]
    mujoco.mj_kinematics(model, data)
    on_arm = model.body_rootid[model.geom_bodyid] == model.body("base").id
    drawn = np.flatnonzero(on_arm & (model.geom_group < 3))
    assert len(drawn) == 9
    for geom in drawn:
        body = data.body(model.geom_bodyid[geom])
        sideways = {"left_finger": 0.01, "right_finger": -0.01}.get(body.name, 0)
        place = (data.geom_xpos[geom] - body.xpos) @ body.xmat.reshape(3, 3)
        np.testing.assert_allclose(place, [0.03, sideways, 0], atol=1e-5)
        assert np.ptp(model.geom_rgba[geom, :3]) == 0


def test_looks_change_pictures_and_never_physics_and_the_folder_keeps_them(tmp_path, stand_in):
    plain, dressed = (
        vp.run("oracle,noise_mm=10", out=tmp_path / str(meshes), episodes=2, meshes=meshes, **QUIET)
        for meshes in (False, True)
    )
    for (_, one), (_, other) in zip(plain.traces(), dressed.traces(), strict=True):
        assert np.array_equal(
            positions(one.joints, one.object_poses), positions(other.joints, other.object_poses)
        )
    start = positions(one.joints, one.object_poses)[:1]
    assert not np.array_equal(
        *(run.cameras("train").draw("main", (48, 64), start) for run in (plain, dressed))
    )
    assert dressed.settings.menagerie
    with pytest.raises(vp.InputError, match="meshes: was True, is now False"):
        vp.run("keyword", out=dressed.path, episodes=2, **QUIET)
    assert mujoco.MjModel.from_xml_string(vp.scene(meshes=True)).nmesh == 9


def test_missing_meshes_are_refused_before_anything_is_written(tmp_path, stand_in):
    result = cli("run", "oracle", "--meshes", "--robot", "panda", "--out", tmp_path / "run")
    assert result.exit_code == 2
    assert "cannot get the meshes of franka_emika_panda" in result.stderr
    assert not (tmp_path / "run").exists()


def test_without_opengl_the_option_is_refused_with_the_remedy(tmp_path):
    command = [
        sys.executable,
        "-m",
        "vlaprobe",
        "run",
        "oracle",
        "--renderer",
        "opengl",
        "--out",
        tmp_path / "run",
    ]
    result = subprocess.run(
        command, capture_output=True, text=True, env=os.environ | {"MUJOCO_GL": "disable"}
    )
    assert result.returncode == 2
    assert "MUJOCO_GL=osmesa" in result.stderr
    assert "Traceback" not in result.stderr
    assert not (tmp_path / "run").exists()


@pytest.mark.peers
@pytest.mark.parametrize(("robot", "hand"), [("widowx", "wx250s/gripper_link"), ("panda", "hand")])
def test_forward_kinematics_agree_with_menagerie(robot, hand):
    theirs = mujoco.MjModel.from_xml_path(str(needs_menagerie(robot)))
    ours, joints = build_model(CUBES.with_options(robot=robot).scene), ROBOTS[robot].joints
    np.testing.assert_allclose(ours.jnt_range[:joints], theirs.jnt_range[:joints], atol=1e-4)
    errors = []
    for angles in np.random.default_rng(0).uniform(*ours.jnt_range[:joints].T, (500, joints)):
        tips = []
        for model, name in ((ours, "hand"), (theirs, hand)):
            data = mujoco.MjData(model)
            data.qpos[:joints] = angles
            mujoco.mj_kinematics(model, data)
            body, base = data.body(name), data.body(model.body_parentid[model.jnt_bodyid[0]])
            tips.append(body.xpos - base.xpos + np.diag([0.11] * 3) @ body.xmat.reshape(3, 3).T)
        errors.append(np.linalg.norm(tips[0] - tips[1], axis=1).max())
    print(f"\n{robot}: forward kinematics differ by at most {1000 * max(errors):.2g} mm")
    assert max(errors) < 0.001


@pytest.mark.peers
@pytest.mark.parametrize("camera", CAMERAS)
@pytest.mark.parametrize(
    ("split", "meshes"), [("clutter", True), ("embodiment", False), ("embodiment", True)]
)
def test_the_renderers_agree(split, meshes, camera):
    """Run with MUJOCO_GL=osmesa; `-s` prints the figures."""
    scenes = [
        AXES.with_options(meshes=meshes, renderer=name).scene_of(split) for name in ("builtin", "opengl")
    ]
    if meshes:
        needs_menagerie(scenes[0].robot)
    both, states = [Cameras(scene) for scene in scenes], varied_positions(scenes[0], 200)
    same = np.equal(*(one.segment(camera, (240, 320), states) for one in both)).mean(axis=(1, 2))
    errors = np.abs(np.subtract(*(one.draw(camera, (240, 320), states).astype(np.int16) for one in both)))
    print(
        f"\n{split} {meshes=} {camera}: same geom {same.mean():.3%} (worst frame {same.min():.3%}),", end=" "
    )
    print(f"mean colour error {errors.mean():.2f} of 255, within 8 in {np.mean(errors.max(axis=3) <= 8):.1%}")
    assert same.mean() >= 0.99
    assert same.min() >= 0.97  # OpenGL's polygons show when a round link fills the view
    assert errors.mean() <= 3


@pytest.mark.peers
def test_a_run_through_opengl_has_the_same_stretched_view_on_any_number_of_workers(tmp_path):
    def first_frames(renderer, workers):
        seen = {}

        def look(obs):
            seen.update(zip(obs.instruction, obs.images["main"].astype(int), strict=True))
            return stay(obs)

        policy, out = (
            Acts(look, cameras={"main": (96, 96), "wrist": (32, 80)}),
            tmp_path / f"{renderer}{workers}",
        )
        options = {"split": "train", "episodes": 4, "max_steps": 1, "progress": False}
        assert vp.run(policy, out=out, renderer=renderer, workers=workers, **options).complete
        return np.array([seen[text] for text in sorted(seen)])

    alone = first_frames("opengl", 1)
    assert np.array_equal(alone, first_frames("opengl", 4))
    assert 0 < np.abs(alone - first_frames("builtin", 1)).mean() < 3
