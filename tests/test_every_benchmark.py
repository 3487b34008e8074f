"""Every command, on every registered benchmark. LIBERO's suites need its simulator, so they are `peers`."""

import json
import re
from importlib.util import find_spec

import numpy as np
import pytest
from other_benchmarks import install
from PIL import Image
from support import cli, tiny_text_encoder

import vlaprobe as vp
from vlaprobe.evaluate.rollout.runner import rollout
from vlaprobe.scenes.registry import LIBERO_STEP_LIMITS
from vlaprobe.scenes.tabletop.suite_files import built_in_suites
from vlaprobe.testing import assert_benchmark_conforms, assert_conforms

BENCHMARKS = [*built_in_suites(), "blocks", "blocks-in-processes"]
BENCHMARKS += [pytest.param(name, marks=pytest.mark.peers) for name in LIBERO_STEP_LIMITS]
SEES = """
import numpy as np, vlaprobe as vp

class Sees(vp.Policy):
    cameras = {"main": (48, 48)}

    def act(self, obs):
        drift = obs.images["main"].mean(axis=(1, 2, 3))[:, None] / 255 * [0.01, 0, -0.01, 0, 0, 0, 0]
        return drift + [0, 0, 0, 0, 0, 0, 1]
"""


@pytest.fixture(autouse=True)
def _in_a_folder_with_the_plugins(tmp_path, monkeypatch):
    install(tmp_path / "site", monkeypatch)
    monkeypatch.chdir(tmp_path)


def output(*arguments, exit_codes=(0,)):
    result = cli(*arguments)
    assert result.exit_code in exit_codes, result.stderr
    return result.stdout


def records(*arguments, **options):
    return json.loads(output(*arguments, "--format=json", **options))


def shows_something(file):
    return np.array(Image.open(file).convert("RGB")).std() > 5


@pytest.mark.parametrize("name", BENCHMARKS)
def test_every_command_runs(name, tmp_path):
    count = 2 if name == "libero-goal" else 1  # whose first task is a drawer, which the oracle leaves alone
    suite, one = f"--suite={name}", ["--split=train", f"--episodes={count}", "--workers=1"]
    several_steps = name == "pantry"  # parsers, probes and motion demonstrations are for single steps
    assert name in output("list")

    (tmp_path / "sees.py").write_text(SEES)
    (checked,) = records("check", "sees.py:Sees", suite, "--workers=1")
    assert (checked["error"], checked["images"]) == (None, {"main": [48, 48, 3]})
    assert checked["action_change"]["other_layout"]["translation"] > 0
    assert checked["action_change"]["repeated"]["translation"] == 0
    assert shows_something("check.png")

    rows = records("run", "oracle", "oracle,noise_mm=60,label=clumsy", suite, *one, "--out=run")
    assert [(row["success"], row["error"]) for row in rows] == [(1, 0), (0, 0)]
    listed = [json.loads(line)["policy"] for line in output("episodes", "run").splitlines()]
    assert listed == ["oracle"] * count + ["clumsy"] * count
    assert records("attribute", "run") == []
    assert records("compare", "run")[0]["kind"] == "policies"
    output("merge", "run", "--out=merged")
    assert vp.open("merged").episodes() == vp.open("run").episodes()
    output("replay", "run", f"train/{count - 1}", "--policy=oracle", "--out=stills.png", "--width=64")
    assert shows_something("stills.png")
    output("report", "run", "--format=html")
    videos = (tmp_path / "run/report").rglob("video-*.jpg")
    assert [shows_something(video) for video in videos] == [True] * 2 * count

    output("scene", suite, "--image=scene.png")
    assert shows_something("scene.png")
    exported = cli("scene", suite)
    assert "has no MJCF" in exported.stderr if name.startswith("blocks") else "<keyframe>" in exported.stdout
    (audited,) = records("suite", name, *one[:2])
    assert (audited["checked"], audited["oracle_success"], audited["problems"]) == (1, 1, [])

    single_step = [
        ["parse", "nb-factored", suite, "--split=train", "--format=json"],
        ["probe", "oracle", suite, *one, "--max-steps=3", "--format=json"],
        ["demos", suite, "--episodes=1", "--camera=main=32", "--workers=1", "--out=demos"],
    ]
    if several_steps:
        assert all("have several steps" in cli(*command).stderr for command in single_step)
        return
    parse, probe, demos = single_step
    assert json.loads(output(*parse))[0]["object_correct"] > 0
    if name == "libero-10":  # its only task of one step is the sixth
        assert "raise --episodes" in cli(*probe).stderr
    else:
        assert {"baseline", "blank", "nonsense"} <= set(re.findall(r'"experiment": "(\w+)"', output(*probe)))
    output(*demos)
    assert json.loads((tmp_path / "demos/meta/info.json").read_text())["total_episodes"] == 1
    if find_spec("accelerate"):
        model = f"reference,text_encoder={tiny_text_encoder(tmp_path / 'words')}"
        if name.startswith("blocks"):
            assert "camera 'wrist'" in cli("train", model, "--demos=demos", "--out=model").stderr
            return
        trained = output("train", model, "--demos=demos", "--steps=2", "--batch=2", "--out=model").strip()
        assert records("run", trained, suite, *one, "--max-steps=2", "--out=trained")[0]["error"] == 0


@pytest.mark.parametrize("name", BENCHMARKS)
def test_every_benchmark_conforms(name):
    assert_benchmark_conforms(name)


@pytest.mark.parametrize("name", [*BENCHMARKS[:5], BENCHMARKS[6]])
def test_a_state_from_the_middle_of_a_grasp_repeats_and_stored_actions_give_the_episode_again(name):
    benchmark, first = vp.load_benchmark(name), np.array([0])
    (episode,) = benchmark.suite.episodes([("train", 0)])
    (trace,) = rollout(benchmark, vp.load("oracle"), [episode], workers=1)
    grasped = int(trace.contacts.all(axis=2).any(axis=1).argmax()) + 1
    assert trace.success and 1 < grasped < trace.steps

    def run(env, actions):
        results = [env.step(first, action[None], np.zeros(1, bool)) for action in actions]
        return np.array([one.frame.object_poses[0] for one in results]), [one.success[0] for one in results]

    env = benchmark.make_env("train", 1, "bridge", 5, 1)
    env.reset(first, [episode])
    run(env, trace.policy_actions[:grasped])
    state = env.get_state(first)
    poses, flags = run(env, trace.policy_actions[grasped:])
    np.testing.assert_array_equal(poses.astype(np.float32), trace.object_poses[grasped + 1 : trace.steps + 1])
    for other in (env, benchmark.make_env("train", 1, "bridge", 5, 1)):
        other.set_state(first, state)
        again, flags_again = run(other, trace.policy_actions[grasped:])
        assert (again.tobytes(), flags_again) == (poses.tobytes(), flags)


@pytest.mark.parametrize("name", [*BENCHMARKS[:5], BENCHMARKS[6]])
def test_gymnasium_and_the_adapters_test_take_every_benchmark(name):
    import gymnasium

    assert_conforms("oracle", name, steps=3)
    env = gymnasium.make("vlaprobe.evaluate.environments:vlaprobe/Suite-v0", suite=name, max_steps=1)
    observation, _ = env.reset(seed=0)
    assert observation["images"]["main"].shape == (224, 224, 3)
    *_, truncated, info = env.step(np.array([0, 0, 0, 0, 0, 0, 1], np.float32))
    assert (truncated, info["verdict"].cause) == (True, "idle")
    env.close()
