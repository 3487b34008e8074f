"""Against LIBERO itself, whose interpreter LIBERO_PYTHON names."""

import json
import os
import shutil
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import psutil
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from support import Acts, cli

import vlaprobe as vp
from vlaprobe.adapters.presets import PresetPolicy
from vlaprobe.evaluate.interventions import plan_experiments, trials_of
from vlaprobe.evaluate.rollout.runner import rollout
from vlaprobe.evaluate.settings import Settings
from vlaprobe.scenes.libero.benchmark import Libero, LiberoSuite

pytestmark = pytest.mark.peers
TESTS = Path(__file__).parents[2]
BOWL_ON_STOVE = 1  # of libero-goal


class ByState(PresetPolicy):
    """Takes the bowl by its rim to the stove, or in its second trial stops short. Keeps what it saw."""

    privileged = True

    def __init__(self):
        self.adopt("libero", {"size": "256", "execute_steps": None})
        self.episodes = []

    def act(self, obs):
        (memory,), (poses,) = obs.memory, obs.poses
        if not memory:
            bowl, stove = (np.add(poses[name][:3], [0, 0.048, 0]) for name in obs.goal[0])
            way = [
                (bowl, 0.1, -1),
                (bowl, 0, -1),
                (bowl, 0, 1),
                (bowl, 0.1, 1),
                (stove, 0.1, 1),
                (stove, 0, 1),
            ]
            memory["way"] = way[:4] if self.episodes else way
            self.episodes.append({"states": [], "actions": []})
        place, above, grip = memory["way"].pop(0)
        motion = (np.add(place, [0, 0, above]) - obs.ee_pos[0]) / (25 * 0.0125)
        chunk = [[*motion.tolist(), 0, 0, 0, grip]] * 25 + [[0] * 6 + [grip]] * 5
        self.episodes[-1]["states"].append(self.inputs.state(obs)[0])
        self.episodes[-1]["actions"] += chunk
        return vp.Reply([chunk], done=[not memory["way"]])


def own_script(folder, episodes, crash=False, **options):
    job = {"suite": "libero_goal", "task": "put_the_bowl_on_the_stove", "seed": 0, "pictures": False}
    job |= {"episodes": episodes, "crash": crash, **options}
    (folder / "job.json").write_text(json.dumps(job))
    command = [os.environ["LIBERO_PYTHON"], TESTS / "helpers/published_libero_loop.py", folder]
    done = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, text=True, timeout=600)
    assert done.returncode == crash, done.stderr
    return vp.open(folder / "recorded")


def test_a_run_equals_the_published_loop_and_its_wrapper(tmp_path):
    policy = ByState()
    options = {"split": "train", "episodes": 20, "shard": (BOWL_ON_STOVE, 10), "workers": 1}
    run = vp.run(policy, "libero-goal", out=tmp_path / "run", progress=False, **options)
    recorded = own_script(tmp_path, [one["actions"] for one in policy.episodes])

    verdicts = [(one["outcome"], one["chosen_object"]) for one in run.episodes()]
    assert verdicts == [("success", "akita_black_bowl_1"), ("control", "akita_black_bowl_1")]
    for trial, (ours, theirs) in enumerate(zip(run.traces(), recorded.traces(), strict=True)):
        seen, published = policy.episodes[trial], np.load(tmp_path / f"{trial}.npz")
        assert ours[1].success == theirs[1].success == published["done"]
        assert_array_equal(seen["states"], published["states"][::30])
        assert_array_equal(ours[1].object_poses, theirs[1].object_poses)
        assert_array_equal(ours[1].regions, theirs[1].regions)
        for key in ("instruction", "steps", "outcome", "chosen_object", "chosen_destination"):
            assert ours[0][key] == theirs[0][key]
    assert list(recorded.plan) == ["libero_goal"]
    with pytest.raises(vp.InputError, match="recorded in a simulation of your own"):
        vp.replay(recorded, "libero_goal/0", out=tmp_path / "a.gif")


class Swings(PresetPolicy):
    """Moves fast, so that a picture of a slightly other moment differs. Keeps what it saw."""

    action = (1, -1, 0.5, 0.5, 0, 0, 1)

    def __init__(self):
        self.adopt("libero", {"size": "256", "execute_steps": None})
        self.episodes = []

    def act(self, obs):
        for i, memory in enumerate(obs.memory):
            if not memory:
                memory.update(pictures=[], states=[])
                self.episodes.append(memory)
            memory["pictures"].append([frames[i] for frames in obs.images.values()])
            memory["states"].append(self.inputs.state(obs)[i])
        return [self.action] * len(obs)


@pytest.mark.parametrize(
    ("suite", "task", "seed"),
    [("spatial", 4, 0), ("10", 2, 7)],
    ids=["a bowl in an open drawer, with OpenVLA's seed", "a stove, with openpi's seed"],
)
def test_any_trial_in_any_shard_sees_what_the_published_loop_shows(tmp_path, suite, task, seed):
    options = {
        "split": "train",
        "episodes": 40,
        "max_steps": 2,
        "seed": seed,
        "workers": 1,
        "progress": False,
    }
    late, batched = Swings(), Swings()
    vp.run(late, f"libero-{suite}", out=tmp_path / "late", shard=(30 + task, 40), **options)
    run = vp.run(batched, f"libero-{suite}", out=tmp_path / "run", shard=(task, 10), batch=2, **options)
    source = run.settings.suite.splits["train"][task].source
    script = {"suite": f"libero_{suite}", "task": source, "seed": seed, "pictures": True}
    recorded = own_script(tmp_path, [[Swings.action] * 2] * 4, **script)
    for trial, seen in [*enumerate(batched.episodes), (3, *late.episodes)]:
        published = np.load(tmp_path / f"{trial}.npz")
        assert_array_equal(seen["states"], published["states"])
        assert_array_equal(seen["pictures"], published["pictures"])
    assert len({trace.regions.tobytes() for _, trace in run.traces()}) == 4  # the fixtures move
    assert [one.opengl for folder in (run, recorded) for one in folder.policies.values()] == ["osmesa"] * 2


def test_every_task_of_libero_s_own_has_its_name_as_its_prompt():
    program = """
import pathlib, re
from libero.libero import get_libero_path
from libero.libero.envs.bddl_utils import robosuite_parse_problem
from vlaprobe.scenes.libero.problems import BddlProblem
files = list(pathlib.Path(get_libero_path("bddl_files")).glob("*/*.bddl"))
prompts = [BddlProblem(file.stem, robosuite_parse_problem(str(file))).prompt for file in files]
print(sum(re.sub(".*SCENE[0-9]+_", "", f.stem) == p.replace(" ", "_") for f, p in zip(files, prompts)))
"""
    command = [os.environ["LIBERO_PYTHON"], "-c", program]
    done = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, text=True, check=True)
    assert done.stdout.split()[-1] == "130"


def test_the_oracle_is_not_said_to_choose_the_compartment_that_its_hand_slid_over(tmp_path):
    options = {"split": "train", "episodes": 10, "shard": (5, 10), "workers": 1, "progress": False}
    run = vp.run(["oracle", "oracle,state_intent=false"], "libero-10", out=tmp_path, **options)
    stated, unstated = run.episodes()
    assert (stated["outcome"], stated["chosen_destination"], stated["carried_out"]) == (
        "success",
        stated["destination"],
        True,
    )
    assert unstated["chosen_destination"] in (None, stated["destination"])


def with_mujoco(version, folder, monkeypatch):
    """Has LIBERO's own MuJoCo give another version."""
    (folder / "sitecustomize.py").write_text(f"import mujoco\nmujoco.__version__ = {version!r}")
    monkeypatch.setenv("PYTHONPATH", str(folder))


def test_a_later_mujoco_is_refused_unless_asked_for_and_then_stays_beside_the_score(tmp_path, monkeypatch):
    with_mujoco("3.3.7", tmp_path, monkeypatch)
    command = ["run", "oracle", "--suite=libero-object", "--split=train", "--episodes=1", "--max-steps=1"]
    refused = cli(*command, "--out", tmp_path / "run")
    assert (refused.exit_code, "--any-mujoco" in refused.stderr, (tmp_path / "run").exists()) == (
        2,
        True,
        False,
    )
    assert (
        "Warning for oracle: MuJoCo 3.3.7" in cli(*command, "--out", tmp_path / "run", "--any-mujoco").stdout
    )


def test_a_broken_opengl_is_found_before_the_policy_loads_and_backends_never_mix(tmp_path, monkeypatch):
    options = {"split": "train", "episodes": 1, "max_steps": 1, "workers": 1, "progress": False}

    def run(backend, folder, label="p"):
        monkeypatch.setenv("MUJOCO_GL", backend)
        monkeypatch.delenv("PYOPENGL_PLATFORM", raising=False)  # importing MuJoCo here has set it
        policy = Acts(lambda obs: [[0] * 7], action_space="libero", cameras={"main": (8, 8)}, label=label)
        return vp.run(policy, "libero-object", out=tmp_path / folder, **options)

    runs = run("osmesa", "one"), run("egl", "other")
    for refused in (lambda: vp.compare(*runs), lambda: run("egl", "one", "q")):
        with pytest.raises(vp.InputError, match="different OpenGL backends: osmesa and egl"):
            refused()
    assert "NOT COMPARABLE" in str(vp.report(*runs))
    monkeypatch.setenv("__EGL_VENDOR_LIBRARY_FILENAMES", str(tmp_path / "none.json"))
    with pytest.raises(vp.InputError, match=r"OpenGL does not start.*MUJOCO_GL is egl"):
        vp.run("openvla:no/such/checkpoint", "libero-object", out=tmp_path / "broken", **options)
    assert vp.run("oracle", "libero-object", out=tmp_path / "blind", **options).complete


def test_a_script_that_crashes_leaves_an_error_and_no_failure(tmp_path):
    (episode,) = own_script(tmp_path, [[[0.1, 0, 0, 0, 0, 0, -1]] * 3], crash=True).episodes()
    assert (episode["outcome"], episode["cause"]) == ("error", "RuntimeError: the policy broke")


def test_planted_faults_are_told_apart_in_three_suites(tmp_path):
    suites = [f"--suite=libero-{name}" for name in ("spatial", "object", "goal")]
    command = [
        sys.executable,
        TESTS.parent / "benchmarks/libero.py",
        "--out",
        tmp_path,
        "--trials=2",
        *suites,
    ]
    printed = subprocess.run([*command, "--set=tuning"], capture_output=True, text=True, check=True).stdout
    counts = json.loads(printed.splitlines()[-2].removeprefix("all "))
    assert counts["failures"] >= 15
    assert counts["right"] >= counts["failures"] - 1
    assert counts["unattributable"] == 2
    assert "error" not in counts


@pytest.mark.parametrize(
    ("suite", "attributable", "retargeted"),
    [("spatial", 10, 9), ("object", 10, 10), ("goal", 7, 5), ("10", 7, 5)],
)
def test_the_splits_of_every_suite(suite, attributable, retargeted):
    benchmark = vp.load_benchmark(f"libero-{suite}")
    train, paraphrase, retarget = benchmark.suite.splits.values()
    assert (len(train), sum(bool(task.goal) for task in train), len(retarget)) == (
        10,
        attributable,
        retargeted,
    )
    assert len({task.instruction for task in train + paraphrase}) == 40
    originals = {task.source: task for task in train}
    for task in retarget:
        assert task.goal[0].object != originals[task.source].goal[0].object
        assert " ".join(benchmark.suite.words[task.goal[0].object]) in task.instruction
    episodes = benchmark.suite.episodes(("paraphrase", index) for index in (3, 13, 23, 33))
    assert [one.options["trial"] for one in episodes] == [0, 1, 2, 3]
    assert list(map(benchmark.max_episodes, benchmark.suite.splits)) == [500, 500, 50 * retargeted]


def test_another_target_changes_what_libero_calls_a_success(tmp_path):
    class Habit(vp.Parser):
        def parse(self, text):
            return vp.Goal("alphabet_soup_1", "basket_1_contain_region")

    options = {"split": ["train", "retarget"], "episodes": 1, "workers": 1, "progress": False}
    run = vp.run(["oracle", Habit()], "libero-object", out=tmp_path, **options)
    assert [one["cause"] for one in run.episodes()] == [None, None, None, "wrong_object"]
    assert run.table()[0]["object_chance"] == pytest.approx(1 / 6)
    assert vp.compare(run).complete


def test_a_lost_worker_is_an_error_and_a_resume_plays_to_the_step_limit(tmp_path):
    killed, windows = [], []

    def act(obs):
        if obs.step[0] and not killed:
            killed.extend(one for one in psutil.Process().children() if "LiberoEnv" in str(one.cmdline()))
            killed[-1].kill()
        windows.append(obs.window)
        return np.tile([0, 0, 0.01, 0, 0, 0, -1], (len(obs), 100, 1))

    policy = Acts(act, action_space="libero", frame_window=2)
    options = {"out": tmp_path, "split": "train", "episodes": 1, "workers": 1, "progress": False}
    (lost,) = vp.run(policy, "libero-object", **options).episodes()
    assert (lost["outcome"], lost["cause"]) == (
        "error",
        "the simulator broke: its process ended with status -9",
    )
    (again,) = vp.run(policy, "libero-object", **options).episodes()
    assert (again["outcome"], again["steps"]) == ("undetermined", 280)
    assert [window.real.tolist() for window in windows[:2]] == [[[False, True]], [[True, True]]]
    assert_allclose(windows[0].ee_pos[0, 0], [0.2, 0, 0.26], atol=0.02)
    assert not any("LiberoEnv" in str(one.cmdline()) for one in psutil.Process().children())


def test_the_tiny_openvla_runs_in_batches(tmp_path):
    checkpoint = shutil.copytree(TESTS / "adapters/openvla/tiny", tmp_path / "checkpoint")
    bounds = {"q01": [-0.9] * 6 + [0], "q99": [0.9] * 6 + [1], "mask": [True] * 6 + [False]}
    (checkpoint / "dataset_statistics.json").write_text(json.dumps({"libero_object": {"action": bounds}}))
    policies = [f"openvla:{checkpoint},label=tuned", f"openvla:{TESTS}/adapters/openvla/tiny,label=bridge"]
    options = ["--split=train", "--episodes=2", "--max-steps=2", "--batch=2", "--workers=1"]
    result = cli("run", *policies, "--suite=libero-object", "--out", tmp_path / "run", *options)
    assert result.exit_code == 0, result.stderr
    rates = [
        (row["policy"], trace.steps, trace.step_seconds) for row, trace in vp.open(tmp_path / "run").traces()
    ]
    assert sorted(rates) == [("bridge", 2, 0.2)] * 2 + [("tuned", 2, 0.05)] * 2


def test_a_picture_does_not_depend_on_what_its_worker_played_before(tmp_path):
    def first_pictures(folder, **options):
        seen = []

        def act(obs):
            seen.append(obs.images["main"][0])
            return np.ones((1, 7))

        policy = Acts(act, action_space="libero", cameras={"main": (64, 96)})
        options |= {"split": "train", "episodes": 2, "max_steps": 1, "workers": 1, "progress": False}
        vp.run(policy, "libero-object", out=tmp_path / folder, **options)
        return seen

    (_, second), (alone,) = first_pictures("both"), first_pictures("one", shard=(1, 2))
    assert_array_equal(second, alone)
    assert alone.shape == (64, 96, 3)
    assert alone.std() > 10


@pytest.mark.parametrize(
    ("declared", "message"),
    [
        ({"action_space": "droid"}, "has droid actions"),
        ({"action_space": "libero", "control_hz": 10}, "acts at 10 Hz, but libero-object takes 20 Hz"),
        ({"control_hz": 3}, "a whole fraction"),
    ],
)
def test_policies_that_do_not_fit_are_refused(declared, message, tmp_path):
    with pytest.raises(vp.InputError, match=message):
        vp.run(Acts(None, **declared), "libero-object", out=tmp_path)


def test_a_scene_that_cannot_start_is_an_error_that_the_page_shows(tmp_path, monkeypatch):
    def broken(*arguments, episodes=LiberoSuite.episodes, **options):
        return (replace(one, options=one.options | {"trial": 1.5}) for one in episodes(*arguments, **options))

    monkeypatch.setattr(LiberoSuite, "episodes", broken)
    monkeypatch.setattr(Libero, "max_episodes", lambda *_: 1)
    run = vp.run("oracle", "libero-object", out=tmp_path, split="train", episodes=1, progress=False)
    assert run.first_error()["cause"].startswith("the simulator broke: TypeError")
    assert vp.report(run).html().exists()


def test_replay_under_libero_s_mujoco_names_the_version_alone(tmp_path):
    vp.run("oracle", out=tmp_path, episodes=1, progress=False)
    command = [os.environ["LIBERO_PYTHON"], "-m", "vlaprobe", "replay", tmp_path, "train/0"]
    message = subprocess.run(command, capture_output=True, text=True).stderr
    assert "needs MuJoCo 4.2 or later, not 3.3.2" in message
    assert "--plain" not in message


def test_stored_states_render_what_the_policy_saw(tmp_path):
    seen = []

    def act(obs):
        seen.append(obs.window.images["wrist"][0])
        return np.tile([0.5, 0.2, -0.5, 0, 0, 0.3, 1], (1, 3, 1))

    policy = Acts(act, action_space="libero", cameras={"wrist": (64, 64)}, frame_window=2)
    options = {"split": "train", "episodes": 2, "shard": (1, 2), "max_steps": 9, "progress": False}
    run = vp.run(policy, "libero-goal", out=tmp_path, **options)
    again = run.cameras("train", index=1).draw("wrist", (64, 64), run.trace("train/1").render_states)
    np.testing.assert_array_equal(again[[[0, 0], [2, 3], [5, 6]]], seen)


@pytest.mark.parametrize(("suite", "index", "experiments"), [("object", 0, 7), ("goal", BOWL_ON_STOVE, 8)])
def test_each_experiment_of_a_probe_does_what_it_says(suite, index, experiments):
    benchmark = vp.load_benchmark(f"libero-{suite}")
    names = list(plan_experiments(benchmark, {"train": 10}))
    episodes = list(trials_of(Settings.of(benchmark, 0, 0, None), [(name, "train", index) for name in names]))
    traces = dict(zip(names, rollout(benchmark, vp.load("oracle"), episodes, workers=1), strict=True))
    assert [trace.success for trace in traces.values()] == [True] * experiments

    base, target = traces["baseline"], traces["baseline"].objects.index(traces["baseline"].goal[0].object)
    starts = {name: trace.object_poses[0, :, :2] for name, trace in traces.items()}
    other = base.objects.index(traces["object_word"].goal[0].object)
    assert other != target
    np.testing.assert_allclose(
        starts["swapped"][[target, other]], starts["baseline"][[other, target]], atol=0.01
    )
    assert np.flatnonzero(starts["alone"][:, 0] > -50).tolist() == [target]
    assert traces["held"].contacts[0, target].all() and traces["held"].steps < base.steps
