"""Policies that hang, quit, run out of memory or only break, and physics that fails."""

import gc
import subprocess
import sys
import time
import weakref

import numpy as np
import pytest
from support import Acts, cli, stay, traces_of

import vlaprobe as vp
from vlaprobe.evaluate.rollout import watchdog
from vlaprobe.scenes.tabletop.physics import Physics


def run(policy, out, **options):
    return vp.run(
        policy, out=out, **{"episodes": 6, "split": "train", "max_steps": 2, "progress": False} | options
    )


def on_blue(misbehave):
    def act(obs):
        if any("blue" in text for text in obs.instruction):
            misbehave()
        return stay(obs)

    return Acts(act)


def errors_of(result):
    return [(one["object"], one["cause"]) for one in result.episodes() if one["outcome"] == "error"]


def stubborn():
    while True:
        try:
            time.sleep(600)
        except Exception:
            continue


@pytest.mark.parametrize("workers", [1, 2])
def test_a_hang_is_an_error_of_only_the_episodes_at_fault(tmp_path, workers):
    result = run(on_blue(stubborn), tmp_path, timeout=0.3, batch=3, workers=workers)
    message = "TimeoutError: act gave no answer in 0.3 s; --timeout sets this limit"
    assert errors_of(result) == [("blue_cube", message)] * 2
    assert "in stubborn" in result.first_error()["evidence"]


def test_a_policy_that_always_hangs_is_waited_for_only_a_few_times(tmp_path):
    calls = []
    result = run(Acts(lambda obs: calls.append(1) or stubborn()), tmp_path, episodes=500, timeout=0.05)
    assert len(calls) == 5
    assert not result.complete


def test_a_hang_that_no_signal_reaches_ends_the_process_with_its_stack(tmp_path):
    script = (
        "import signal, time, vlaprobe as vp\n"
        "from vlaprobe.evaluate.rollout import watchdog\n"
        "watchdog._GRACE_SECONDS = 0.1\n"
        "def deaf(obs):\n"
        "    signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGALRM])\n"
        "    time.sleep(600)\n"
        "vp.run(vp.policy(cameras={})(deaf), out='out', episodes=1, timeout=0.1)\n"
    )
    ended = subprocess.run(
        [sys.executable, "-c", script], cwd=tmp_path, capture_output=True, text=True, timeout=99
    )
    assert ended.returncode == 1
    assert "in deaf" in ended.stderr


def test_the_default_limit_is_hours_at_first_and_grows_with_a_slow_policy(monkeypatch):
    clock, limits = iter([0, 1, 1, 1801, 1801, 1802]), []
    monkeypatch.setattr(watchdog, "time", type("Clock", (), {"monotonic": lambda: next(clock)}))
    monkeypatch.setattr(
        watchdog, "_alarm", lambda s, real=watchdog._alarm: limits.append(s / 3600) or real(s)
    )
    act = watchdog.Watchdog(lambda obs: None, None)
    for _ in range(3):
        act(None)
    assert limits == [6, 1, 10]


def test_a_policy_cannot_exit_for_the_run(tmp_path):
    result = run(on_blue(lambda: sys.exit(0)), tmp_path)
    assert errors_of(result) == [("blue_cube", "RuntimeError: act called exit(0)")] * 2


def test_a_policy_that_breaks_on_everything_stops_early_and_exits_with_1(tmp_path, caplog):
    (tmp_path / "broken.py").write_text("import vlaprobe as vp\n@vp.policy(cameras={})\ndef act(obs): 1 / 0")
    result = cli(
        "run", f"{tmp_path}/broken.py:act", "--out", tmp_path / "out", "--episodes", 1000, "--batch", 8
    )
    assert result.exit_code == 1
    assert "ZeroDivisionError" in result.stderr
    assert "stopped early" in caplog.text
    for row in vp.open(tmp_path / "out").table():
        assert 32 <= row["error"] <= 48
        assert row["error"] + row["missing"] == 1000


@pytest.mark.parametrize("workers", [1, 2])
def test_errors_that_merely_come_first_stop_nothing(tmp_path, workers):
    (row,) = run(on_blue(lambda: 1 / 0), tmp_path, episodes=300, workers=workers).table()
    assert (row["error"], row["missing"]) == (100, 0)


def test_a_split_that_only_breaks_does_not_stop_the_others(tmp_path):
    known = {one.text for one in vp.load_suite("cubes").instructions()["combination"]}
    policy = Acts(lambda obs: stay(obs) if known.issuperset(obs.instruction) else None)
    rows = run(policy, tmp_path, episodes=60, split=None, batch=4, max_steps=1).table()
    assert [(row["undetermined"], row["missing"] > 0) for row in rows] == [(0, True), (0, True), (60, False)]


@pytest.mark.parametrize(
    "error", [MemoryError(), RuntimeError("CUDA out of memory."), ValueError("RESOURCE_EXHAUSTED: 2 GiB")]
)
def test_running_out_of_memory_lowers_the_batch_and_changes_no_episode(error):
    def act(obs, room):
        sizes.append(len(obs))
        if len(obs) > room:
            raise error
        return [rng.normal(0, 0.01, 7) for rng in obs.rng]

    sizes = []
    cramped = traces_of(Acts(lambda obs: act(obs, 5)), 16, max_steps=3)
    assert sizes[:2] == [16, 8]
    assert max(sizes[2:]) == 4
    for a, b in zip(cramped, traces_of(Acts(lambda obs: act(obs, 99)), 16, max_steps=3), strict=True):
        np.testing.assert_array_equal(a.hand, b.hand)


def test_a_call_that_raised_keeps_no_episode_s_memory():
    class Lease:
        pass

    def act(obs):
        alive.append(len(leases))
        for memory in obs.memory:
            leases.add(memory.setdefault("lease", Lease()))
        raise OSError

    leases, alive = weakref.WeakSet(), []
    gc.disable()
    try:
        traces_of(Acts(act), 8, batch=4, workers=2)
        assert not leases
    finally:
        gc.enable()
    assert max(alive) <= 4  # the other lane's, until it has seen its error


@pytest.mark.parametrize(
    "declarations", [{}, {"ensemble_decay": 0.0}, {"action_space": "absolute"}, {"action_space": "libero"}]
)
def test_huge_actions_are_clipped_and_the_report_says_how_often(tmp_path, declarations):
    policy = Acts(lambda obs: np.full((len(obs), 2, 7), 1.7e308), **declarations)
    result = run([policy, "oracle"], tmp_path, max_steps=3)
    assert result.complete
    assert [(row["clipped_steps"], row["steps"]) for row in result.table()] == [(18, 18), (0, 18)]
    assert "clipped to the arm's reach or range: Acts, 18 of 18 (100%)" in result.report()


def spoil_speed(physics):
    physics.batch.bind("qvel")[1] = 1e300


def spoil_position(physics):
    physics.batch.bind("qpos")[1] = np.nan


def make_mujoco_raise(physics):
    physics.batch.expand("opt.integrator")[1] = 99


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (spoil_speed, "unstable physics"),
        (spoil_position, "unstable physics"),
        (make_mujoco_raise, "MuJoCo failed"),
    ],
)
def test_failed_physics_is_an_error_of_its_own_slot_with_a_clean_trace(tmp_path, monkeypatch, spoil, message):
    def advance(self, *arguments, real=Physics.advance):
        if len(steps) == 2:
            spoil(self)
        steps.append(1)
        real(self, *arguments)

    clean, steps = traces_of("oracle", 3), []
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(Physics, "advance", advance)
    first, spoilt, last = traces_of("oracle", 3)
    assert spoilt.error.startswith(message)
    np.testing.assert_array_equal(spoilt.object_poses, clean[1].object_poses[:3])
    np.testing.assert_array_equal(first.hand, clean[0].hand)
    np.testing.assert_array_equal(last.hand, clean[2].hand)
    assert not list(tmp_path.iterdir())
