"""A benchmark from outside the package: its verdicts, its faults, and the conformance test."""

import dataclasses
import importlib
import os
import sys

import numpy as np
import pytest
from other_benchmarks import install
from support import Acts, cli, stay

import vlaprobe as vp
from vlaprobe.core.actions import ACTION_SPACES, ActionSpace
from vlaprobe.core.benchmark import Fingerprint
from vlaprobe.evaluate.trace import render_states
from vlaprobe.testing import assert_benchmark_conforms

QUIET = {"split": "train", "workers": 1, "progress": False}


@pytest.fixture
def blocks(tmp_path, monkeypatch):
    return install(tmp_path / "site", monkeypatch)


@pytest.fixture
def changed(blocks, monkeypatch):
    """Returns the example with `method` of its environment replaced by `new(original, env, *arguments)`."""

    def change(method, new):
        env = sys.modules["blocks_env"].BlocksEnv
        original = getattr(env, method)
        monkeypatch.setattr(env, method, lambda *arguments: new(original, *arguments))
        return blocks()

    return change


class Misreads(vp.Parser):
    def parse(self, text):
        return vp.Goal("red_block", "left_mat")


def test_verdicts_from_motion_match_what_was_planted(blocks, tmp_path):
    (tmp_path / "misreads.py").write_text(
        "import vlaprobe as vp\nclass Red(vp.Parser):\n"
        "    def parse(self, text): return vp.Goal('red_block', 'left_mat')\n"
    )
    policies = [
        f"{tmp_path}/misreads.py:Red,state_intent=false,label=red",
        "oracle,noise_mm=9,state_intent=false",
    ]
    run = vp.run(policies, "blocks", out=tmp_path / "run", episodes=24, **QUIET)
    causes = [row["cause"] for row in run.episodes()]
    assert causes[:6] == [
        None,
        "wrong_destination",
        "wrong_object",
        "wrong_both",
        "wrong_object",
        "wrong_both",
    ]
    assert set(causes[24:]) == {None, "missed_grasp"}


def test_a_probe_finds_that_a_policy_ignores_the_words(blocks):
    found = {(one.kind, *one.about) for one in vp.probe(Misreads(), "blocks", episodes=36, **QUIET).findings}
    assert {("does_not_follow", "object"), ("does_not_follow", "destination"), ("tracks_object",)} <= found


def test_stored_episodes_render_what_the_policy_saw(blocks, tmp_path):
    seen = []
    policy = Acts(
        lambda obs: seen.append(obs.images["main"][0]) or stay(obs) + 0.02, cameras={"main": (30, 40)}
    )
    run = vp.run(policy, "blocks-in-processes", out=tmp_path / "run", episodes=1, max_steps=4, **QUIET)
    np.testing.assert_array_equal(
        run.cameras("train").draw("main", (30, 40), render_states(run.trace("train/0"))[:4]), seen
    )


def test_a_benchmark_that_is_not_installed_gets_videos_from_python_and_a_page_without(
    blocks, tmp_path, caplog
):
    class Unlisted(blocks):
        suite = blocks.suite.model_copy(update={"name": "unlisted"})

    run = vp.run("oracle", Unlisted(), out=tmp_path / "run", episodes=1, **QUIET)
    assert len(list(vp.report(run).html(tmp_path / "with").parent.rglob("*.jpg"))) == 1
    assert not list(vp.report(run.path).html(tmp_path / "without").parent.rglob("*.jpg"))
    assert "lacks videos: the benchmark unlisted is not installed" in caplog.text
    assert "not installed" in cli("replay", run.path, "train/0", "--out", tmp_path / "a.gif").stderr


def test_a_changed_benchmark_neither_resumes_nor_renders_a_folder(blocks, tmp_path, monkeypatch):
    vp.run("oracle", "blocks", out=tmp_path / "run", episodes=1, **QUIET)
    monkeypatch.setattr(blocks, "fingerprint", lambda _: Fingerprint("another"))
    with pytest.raises(vp.InputError, match=r"world: was '\w+', is now 'another'"):
        vp.run("oracle", "blocks", out=tmp_path / "run", episodes=2, **QUIET)
    with pytest.raises(vp.InputError, match="have changed since"):
        vp.replay(tmp_path / "run", "train/0", out=tmp_path / "a.gif")


@pytest.mark.parametrize(
    ("mention", "file"),
    [
        ("from sim import X", "sim.py"),
        ("return 'sim:Env'", "sim.py"),
        ("import between", "sim.py"),
        ("from .envs import sim", "lab/envs/sim.py"),
        ("return 'lab.envs.sim:Env'", "lab/envs/sim.py"),
    ],
)
def test_the_default_fingerprint_follows_what_is_imported_late_or_only_named(
    blocks, tmp_path, monkeypatch, mention, file
):
    module = "lab.mine" if "/" in file else "mine"
    (tmp_path / "lab/envs").mkdir(parents=True)
    (tmp_path / "between.py").write_text("import sim")
    (tmp_path / f"{module.replace('.', '/')}.py").write_text(
        f"from blocks_benchmark import Blocks\nclass Mine(Blocks):\n    def later(self): {mention}\n"
    )
    monkeypatch.syspath_prepend(tmp_path)
    benchmark, seen = importlib.import_module(module).Mine(), []
    for edited, text in [(file, "X = 1"), ("unrelated.py", "X = 2"), (file, "X = 2")]:
        (tmp_path / edited).write_text(text)
        seen.append(benchmark.fingerprint())
    benchmark.friction = 2
    assert seen[0] == seen[1] != seen[2] != benchmark.fingerprint()
    for name in {module, module.partition(".")[0]}:
        del sys.modules[name]


def test_robots_are_not_mixed_and_a_folder_reopens_with_its_own(blocks, tmp_path, monkeypatch):
    def start(self, robot="gantry"):
        self.robot = robot

    spec = blocks.spec
    monkeypatch.setattr(blocks, "__init__", start)
    monkeypatch.setattr(blocks, "robots", ("gantry", "slow"))
    monkeypatch.setattr(blocks, "with_robot", lambda self, robot: blocks(robot or self.robot))
    monkeypatch.setattr(
        blocks, "spec", lambda self, split: dataclasses.replace(spec(self, split), robot=self.robot)
    )
    vp.run("oracle", "blocks", out=tmp_path / "run", episodes=1, robot="slow", **QUIET)
    assert vp.open(tmp_path / "run").benchmark.robot == "slow"
    with pytest.raises(vp.InputError, match="robot: was 'slow', is now 'gantry'"):
        vp.run("keyword", "blocks", out=tmp_path / "run", episodes=1, **QUIET)


@pytest.mark.parametrize("method", ["reset", "step"])
def test_a_pose_that_is_not_finite_is_an_error_and_no_failure(changed, tmp_path, method):
    def blows_up(original, env, argument):
        result = original(env, argument)
        env.blocks *= np.nan if env.goal == ("green_block", "left_mat") else 1
        return result

    run = vp.run("oracle", changed(method, blows_up), out=tmp_path / "run", **QUIET)
    assert [row["outcome"] for row in run.episodes()] == ["success"] * 2 + ["error"] + ["success"] * 3
    assert run.first_error()["cause"] == "the simulator broke: a pose is not finite"


@pytest.mark.parametrize("method", ["__init__", "reset"])
def test_demonstrations_name_the_simulator_s_error(changed, tmp_path, method):
    with pytest.raises(vp.InputError, match=r"0 of .* the simulator broke: ZeroDivisionError"):
        vp.demos(changed(method, lambda *_: 1 / 0), out=tmp_path / "demos", episodes=6, progress=False)


def test_the_expert_is_not_run_at_a_rate_that_does_not_fit(blocks, tmp_path, monkeypatch):
    spec = dataclasses.replace(blocks().spec("train"), control_hz=12)
    monkeypatch.setattr(blocks, "spec", lambda *_: spec)
    with pytest.raises(vp.InputError, match="the expert acts at 5 Hz, but blocks takes 12 Hz"):
        vp.demos("blocks", out=tmp_path / "demos")
    assert [row["checked"] for row in vp.suite("blocks").table()] == [0, 0]


def test_an_audit_claims_only_the_checks_that_it_made(blocks):
    assert "has no check for leaks" in " ".join(str(vp.suite("blocks", episodes=1)).split())


def test_processes_without_a_limit_are_refused(blocks, tmp_path, monkeypatch):
    monkeypatch.setattr(type(vp.load_benchmark("blocks-in-processes")), "spec", blocks.spec)
    with pytest.raises(vp.InputError, match="needs max_envs"):
        vp.run("oracle", "blocks-in-processes", out=tmp_path / "run", **QUIET)


@pytest.mark.parametrize("method", ["reset", "describe", "observe", "step"])
def test_an_exception_of_the_simulator_is_an_error_of_that_episode_alone(changed, tmp_path, method):
    def breaks(original, env, *arguments):
        result = original(env, *arguments)
        return 1 / 0 if env.goal == ("green_block", "left_mat") else result

    run = vp.run("oracle", changed(method, breaks), out=tmp_path / "run", **QUIET)
    assert [row["outcome"] for row in run.episodes()] == ["success"] * 2 + ["error"] + ["success"] * 3
    assert run.first_error()["cause"] == "the simulator broke: ZeroDivisionError: division by zero"
    assert vp.report(run).html().exists()


def test_a_process_that_dies_is_replaced_and_none_outlives_the_run(blocks, tmp_path):
    import psutil

    def workers():
        return [one for one in psutil.Process().children() if "blocks_env:BlocksEnv" in one.cmdline()]

    def act(obs):
        if obs.instruction[0] == "put the red block on the right mat" and obs.step[0] == 1:
            for worker in workers():
                worker.kill()
        return stay(obs)

    run = vp.run(Acts(act), "blocks-in-processes", out=tmp_path / "run", episodes=3, max_steps=3, **QUIET)
    assert [row["outcome"] for row in run.episodes()] == ["undetermined", "error", "undetermined"]
    assert not workers()


def test_a_benchmark_may_bring_its_own_camera_action_space_and_state(changed, tmp_path, monkeypatch):
    monkeypatch.setitem(ACTION_SPACES, "slides", ActionSpace((-0.05,) * 3 + (0,), (0.05,) * 3 + (1,), 5.0))
    changed("step", lambda original, env, action: original(env, np.insert(action, 3, np.zeros(3))))
    usual = changed(
        "observe", lambda original, env: dataclasses.replace(original(env), state={"height": env.tip[2:]})
    )

    class Own(type(usual)):
        def spec(self, split):
            return dataclasses.replace(usual.spec(split), cameras=("top",), action_spaces=("slides",))

    heights = []
    act = lambda obs: heights.append(obs.state["height"][0, 0]) or [[0, 0, -0.01, 1]]  # noqa: E731
    policy = Acts(act, cameras={"top": (8, 8)}, action_space="slides")
    run = vp.run(policy, Own(), out=tmp_path / "run", episodes=1, max_steps=3, **QUIET)
    assert heights == pytest.approx([0.17, 0.16, 0.15])
    assert run.trace("train/0").policy_actions.tolist() == [[0, 0, -0.01, 1]] * 3
    with pytest.raises(vp.InputError, match="has bridge actions, but blocks takes slides"):
        vp.run("oracle", Own(), out=tmp_path / "other")


@pytest.mark.parametrize(
    ("policy", "options", "message"),
    [
        ("oracle", {"robot": "panda"}, "blocks takes no --robot"),
        ("oracle", {"draw": 1}, "takes no --draw"),
        ("expert", {}, "is a planner, and blocks has no controller"),
        (Acts(stay, cameras={"wrist": (8, 8)}), {}, "camera 'wrist', but blocks has 'main'"),
        (Acts(stay, goal_image=True), {}, "needs images of the goal"),
        (Acts(stay, control_hz=3), {}, "blocks takes 5 Hz, or a whole fraction"),
    ],
)
def test_what_does_not_fit_is_refused_before_anything_is_written(blocks, tmp_path, policy, options, message):
    with pytest.raises(vp.InputError, match=message):
        vp.run(policy, "blocks", out=tmp_path / "run", **options)
    assert not (tmp_path / "run").exists()


def _unseeded(original, env, episode):
    original(env, episode)
    env.blocks[:, 0] += int.from_bytes(os.urandom(4)) * 1e-13


def _disturbs(original, env, *arguments):
    env.tip = env.tip + 1e-9
    return original(env, *arguments)


@pytest.mark.parametrize(
    ("method", "fault", "promise"),
    [
        ("reset", _unseeded, "the same in any environment"),
        ("get_state", lambda original, env: {**original(env), "tip": env.tip.round(6)}, "repeat exactly"),
        ("render", _disturbs, "rendering changes nothing"),
        ("render", lambda original, *given: original(*given) / 255, "uint8 RGB"),
        (
            "render",
            lambda original, env, camera, size, _: original(env, camera, size, np.zeros(24)),
            "motion",
        ),
        ("apply", lambda *_: None, "MoveObject puts red_block"),
        (
            "describe",
            lambda original, env: dataclasses.replace(original(env), regions=np.ones((2, 5))),
            "regions",
        ),
        ("observe", lambda original, env: dataclasses.replace(original(env), gripper=2.0), "from 0 to 1"),
    ],
)
def test_the_conformance_test_names_a_broken_promise(changed, method, fault, promise):
    with pytest.raises(AssertionError, match=promise):
        assert_benchmark_conforms(changed(method, fault))


def test_tasks_of_another_kind_count_in_no_finding_and_are_not_missing(blocks):
    train = blocks.suite.splits["train"]
    other = train[0].model_copy(
        update={"goal": (), "conditions": (("in", "red_block", "left_mat"), ("open", "lid"))}
    )

    class Mixed(blocks):
        suite = blocks.suite.model_copy(update={"splits": {"train": (other, *train)}})

    result = vp.probe("oracle", Mixed(), episodes=7, **QUIET)
    assert result.complete
    assert {(row["n"], row["success"]) for row in result.table() if "missing" in row} == {(6, 6)}
