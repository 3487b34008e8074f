"""The public recorder, on an environment that is not ours."""

import json
from concurrent.futures import ThreadPoolExecutor

import mujoco
import numpy as np
import pytest
from gantry_robot import GOAL, MJCF, NAMES, Gantry, record
from numpy.testing import assert_allclose, assert_array_equal
from support import cli

import vlaprobe as vp

CASES = [
    ({}, ("success", None, "can_1", "left_pad")),
    ({"does": ("can_2", "left_pad")}, ("grounding", "wrong_object", "can_2", "left_pad")),
    ({"does": ("can_1", "shelf")}, ("grounding", "wrong_destination", "can_1", "shelf")),
    ({"miss": 0.035}, ("control", "missed_grasp", "can_1", "left_pad")),
    ({"does": ("can_2", "shelf"), "goal": None}, ("undetermined", "unattributable", None, None)),
    ({"goal": None}, ("success", None, None, None)),
]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    path = tmp_path_factory.mktemp("recorded")
    for options, _ in CASES:
        record(vp.Recorder(path, "clumsy"), **options)
    steady = vp.Recorder(path, "steady")
    for options, _ in reversed(CASES):
        record(steady, goal=options.get("goal", GOAL))
    return path


@pytest.fixture
def started(tmp_path):
    env, recorder = Gantry(), vp.Recorder(tmp_path, "mine")
    recorder.start(env.model, env.data, "do it", GOAL, **NAMES)
    return env, recorder


def test_verdicts_are_those_of_what_the_hand_did(folder):
    keys = ("outcome", "cause", "chosen_object", "chosen_destination")
    found = [tuple(map(one.get, keys)) for one in vp.open(folder).episodes() if one["policy"] == "clumsy"]
    assert found == [expected for _, expected in CASES]


def test_a_trace_has_upright_boxes_and_heights_from_the_table(folder):
    trace = vp.open(folder).trace("test/0", "steady")
    assert_allclose(trace.object_sizes, [[0.04, 0.04, 0.06]] * 2, atol=1e-6)
    assert_allclose(trace.object_poses[0], [[1, y, 0.03, 1, 0, 0, 0] for y in (0.08, -0.08)], atol=1e-6)
    assert_allclose(trace.regions, [[1.2, 0.2, 0, 0.06, 0.06], [1.2, -0.2, 0.04, 0.06, 0.06]], atol=1e-5)
    assert_allclose(trace.hand[0], [1, 0, 0.2, 0, 0, 0], atol=1e-6)
    assert (trace.step_seconds, trace.steps) == (0.1, 48)
    assert trace.contacts[24].tolist() == [[True, True], [False, False]]
    assert_allclose(trace.opening[[0, 24]], [1, 0.5], atol=0.05)


def test_policies_are_paired_by_task_in_whatever_order_they_played(folder):
    run = vp.open(folder)
    tasks = {label: [e["object"] for e in run.episodes() if e["policy"] == label] for label in run.policies}
    assert tasks["clumsy"] == tasks["steady"] == ["can_1"] * 4 + ["-"] * 2
    (test,) = vp.compare(folder).table()
    assert (test["only_first"], test["only_second"]) == (0, 4)


def test_every_reader_takes_the_folder(folder, tmp_path):
    clumsy, _ = json.loads(cli("report", folder, "--format", "json").stdout)
    counts = [clumsy[key] for key in ("n", "success", "grounding", "control", "undetermined")]
    assert (counts, clumsy["object_chance"]) == ([6, 2, 2, 1, 1], 0.5)
    assert "unattributable" in cli("report", folder, "--details").stdout
    assert "0 of 12 verdicts changed" in cli("attribute", folder).stdout
    page = vp.report(folder).html(tmp_path)
    assert "commits to can_2" in (page.parent / "data" / "episodes-0.js").read_text()


def test_the_command_under_the_tables_can_be_pasted(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    record(vp.Recorder("my run", "mine"))
    assert "vlaprobe report 'my run'" in str(vp.open("my run"))


def test_what_needs_the_scene_or_fixed_numbers_is_refused(folder, tmp_path):
    with pytest.raises(vp.InputError, match="a simulation of your own"):
        vp.replay(folder, "test/0", policy="steady", out=tmp_path / "a.gif")
    with pytest.raises(vp.InputError, match="numbers its own episodes"):
        vp.merge(folder, out=tmp_path / "all")
    with pytest.raises(vp.InputError, match="other settings"):
        vp.run("oracle", out=folder, episodes=1)
    with pytest.raises(vp.InputError, match=r"suite\.name: was 'recorded'"):
        vp.Recorder(folder, "steady", suite="other")


def test_recording_leaves_the_physics_as_it_is(started):
    (env, recorder), plain = started, Gantry()
    for closed, _ in zip(env.carry(*GOAL), plain.carry(*GOAL), strict=True):
        recorder.step(closed)
    assert_array_equal(env.data.qpos, plain.data.qpos)


def test_recorders_at_once_lose_no_episode(tmp_path):
    def three(number):
        recorder, env = vp.Recorder(tmp_path, "mine"), Gantry()
        for _ in range(3):
            recorder.start(env.model, env.data, f"task {number % 2}", GOAL, **NAMES)
            recorder.finish(False)

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(three, range(4)))
    run = vp.open(tmp_path)
    assert run.complete
    assert sorted(one["instruction"] for one in run.episodes()) == ["task 0"] * 6 + ["task 1"] * 6


def test_what_a_policy_has_not_played_is_missing(tmp_path):
    record(vp.Recorder(tmp_path, "first"))
    record(vp.Recorder(tmp_path, "second"), instruction="something else")
    assert [(row["success"], row["missing"]) for row in vp.open(tmp_path).table()] == [(1, 1), (1, 1)]


def test_several_subgoals_name_the_one_that_failed(tmp_path):
    env, recorder = Gantry(), vp.Recorder(tmp_path, "mine")
    recorder.start(env.model, env.data, "both", [GOAL, ("can_2", "shelf")], **NAMES)
    for thing, miss in ((GOAL, 0), (("can_2", "shelf"), 0.035)):
        for closed in env.carry(*thing, miss):
            recorder.step(closed)
    verdict = recorder.finish(False)
    assert (verdict.cause, verdict.failed_subgoal) == ("missed_grasp", "can_2 in shelf")


def test_an_error_is_no_failure(started, tmp_path):
    assert started[1].finish(False, error="the server went away").outcome == "error"
    assert vp.open(tmp_path).table()[0]["causes"] == {"error": {"the server went away": 1}}


def test_a_simulation_that_blew_up_is_an_error(started):
    env, recorder = started
    env.step((1, 0, 1), False)
    env.data.xpos[:] = np.nan
    recorder.step(False)
    assert recorder.finish(False).cause == "the simulation is unstable at step 1"


def test_a_simulation_that_mujoco_restarted_is_an_error_and_spoils_no_later_episode(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)  # MuJoCo writes a log there
    env, recorder, causes = Gantry(), vp.Recorder("run", "mine"), []
    for bad_step in (0, 2, None):
        recorder.start(env.model, env.data, "do it", GOAL, **NAMES)
        for step in range(4):
            env.data.qvel[0] = 1e12 * (step == bad_step)
            env.step((1, 0, 1), False)
            recorder.step(False)
        causes.append(recorder.finish(False).cause)
    assert causes == [*(f"the simulation is unstable at step {step}" for step in (1, 3)), "idle"]


def test_a_change_of_directory_loses_no_episode(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    recorder = vp.Recorder("run", "mine")
    monkeypatch.chdir(tmp_path / "run")
    record(recorder)
    assert len(vp.open(tmp_path / "run").results) == 1


@pytest.mark.parametrize("flag", [-1.0, 0.3, {"success": False}, "False", None, np.array([True, False])])
def test_a_reward_or_an_info_is_no_success_flag(flag, started):
    with pytest.raises(vp.InputError, match="`success` is True or False"):
        started[1].finish(flag)
    assert started[1].finish(np.float32(1)).outcome == "success"


def test_an_exception_is_named_even_if_it_has_no_message(started):
    assert started[1].finish(False, error=KeyboardInterrupt()).cause == "KeyboardInterrupt"


@pytest.mark.parametrize(
    ("site", "top"),
    [
        ('type="cylinder" size="0.06 0.001"', 0.001),
        ('type="ellipsoid" size="0.06 0.06 0.01"', 0.01),
        ('type="capsule" size="0.06 0.01"', 0.07),
        ('size="0.06"', 0.06),
    ],
)
def test_destinations_are_measured_by_their_shape_or_a_given_half_width(site, top, tmp_path):
    model = mujoco.MjModel.from_xml_string(MJCF.replace('type="box" size="0.06 0.06 0.001"', site))
    mujoco.mj_forward(model, data := mujoco.MjData(model))
    recorder = vp.Recorder(tmp_path, "mine")
    recorder.start(model, data, "do it", GOAL, **NAMES | {"destinations": ["left_pad", ("shelf", 0.03)]})
    recorder.finish(False)
    trace = vp.open(tmp_path).trace("test/0")
    assert_allclose(trace.regions[:, 3:], [[0.06, 0.06], [0.03, 0.03]])
    assert_allclose(trace.walls[0], top, atol=1e-5)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"hand": "palm"}, "unknown site or body for the hand 'palm'; valid: left_pad, grip"),
        ({"hand": "mount"}, "'mount' is 50 mm away from the fingers"),
        ({"model": object()}, "expected mujoco.MjModel"),
        ({"goal": {"can_1": "left_pad"}}, "goal"),
        ({"fingers": ("left",)}, "two fingers"),
        ({"fingers": ("can_1", "can_2")}, "moves the fingers apart"),
        ({"objects": ["can_2"]}, "unknown object 'can_1'"),
        ({"objects": {"can_1": "can_9"}}, "unknown body for the object 'can_9'"),
        ({"destinations": ["shelf"]}, "unknown destination 'left_pad'"),
        ({"destinations": []}, "at least one object and one destination"),
        ({"destinations": {"left_pad": ("shelf", -1)}}, "half width"),
        ({"goal": "can_1"}, "goal"),
        ({"instruction": None}, "instruction"),
    ],
)
def test_wrong_names_are_refused(change, message, tmp_path):
    env = Gantry()
    with pytest.raises(vp.InputError, match=message):
        arguments = {"model": env.model, "data": env.data, "instruction": "do it", "goal": GOAL}
        vp.Recorder(tmp_path, "mine").start(**arguments | NAMES | change)


def test_a_policy_needs_a_name(tmp_path):
    with pytest.raises(vp.InputError, match="needs a name"):
        vp.Recorder(tmp_path, "")


def test_calls_out_of_turn_are_refused(started):
    env, recorder = started
    with pytest.raises(vp.InputError, match="has not advanced"):
        recorder.step(False)
    with pytest.raises(vp.InputError, match="True or False"):
        recorder.step(-1.0)
    with pytest.raises(vp.InputError, match="under way: call `finish`"):
        recorder.start(env.model, env.data, "again", GOAL, **NAMES)
    recorder.finish(False)
    with pytest.raises(vp.InputError, match="call `start` first"):
        recorder.step(False)
    with pytest.raises(vp.InputError, match="mj_forward"):
        recorder.start(env.model, mujoco.MjData(env.model), "again", GOAL, **NAMES)
