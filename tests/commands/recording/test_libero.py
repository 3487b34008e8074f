"""Where `record_libero` begins and ends episodes, on the gantry behind LIBERO's interface."""

import copy
import multiprocessing
import time
from types import SimpleNamespace

import psutil
import pytest
from gantry_robot import GOAL, NAMES, Gantry

import vlaprobe as vp
from vlaprobe.commands.recording import libero_episodes

IDLE, MOVE = [0] * 6 + [-1], [0.1] * 6 + [-1]
CUT_SHORT = "the script left the episode before its step limit"
PROBLEM = {
    "objects": {"can": NAMES["objects"]},
    "fixtures": {"table": ["table"]},
    "regions": {"left_pad": {"target": "table"}},
    "initial_state": [],
    "goal_state": [["on", *GOAL]],
}


class Libero:
    succeeds_at = float("inf")

    def __init__(self, file="libero_cans/put_the_can_away.bddl", text="put the can away"):
        parsed = PROBLEM | {"language_instruction": text.split()}
        self.env = SimpleNamespace(parsed_problem=parsed, bddl_file_name=file, has_offscreen_renderer=False)

    def set_init_state(self, state):
        pass

    def reset(self):
        self.env.gantry = Gantry()

    def step(self, action):
        self.env.gantry.step((1, 0, 1), False)
        return {}, 0, self.env.gantry.data.time >= self.succeeds_at, {}

    def close(self):
        pass


@pytest.fixture(autouse=True)
def gantry_parts(monkeypatch):
    def sensor_arguments(inner, objects, destinations):
        return NAMES | {"model": inner.gantry.model, "data": inner.gantry.data}

    monkeypatch.setattr(libero_episodes, "sensor_arguments", sensor_arguments)
    monkeypatch.setattr("mujoco.__version__", "3.3.2")
    monkeypatch.delattr("sys.last_value", raising=False)  # pytest leaves an earlier test's failure there


def play(env, steps, succeeds=False):
    env._wrapped.succeeds_at = (10 + steps - 0.5) / 10 if succeeds else float("inf")
    env.reset()
    env.set_init_state(None)
    for action in [IDLE] * 10 + [MOVE] * steps:
        env.step(action)


def stored(folder, *keys):
    return [tuple(map(one.get, keys)) for one in vp.open(folder).episodes()]


@pytest.mark.parametrize(
    ("max_steps", "first", "last"),
    [(30, CUT_SHORT, CUT_SHORT), (0, "idle", "idle")],
)
def test_an_episode_that_the_script_left_early_is_an_error(max_steps, first, last, tmp_path):
    env = vp.record_libero(Libero(), tmp_path, "mine", max_steps=max_steps)
    for steps, succeeds in [(3, False), (30, False), (20, False), (5, True), (19, False)]:
        play(env, steps, succeeds)
    env.close()
    assert stored(tmp_path, "steps", "cause") == [
        (3, first),
        (30, "idle"),
        (20, "idle"),
        (5, None),
        (19, last),
    ]


def test_a_failure_never_shows_the_verdict_of_the_success_before_it(tmp_path):
    env = vp.record_libero(Libero(), tmp_path, "mine", max_steps=3)
    play(env, 3, succeeds=True)
    assert env.verdict.outcome == env.finish().outcome == "success"
    play(env, 3)
    assert env.verdict is None
    assert env.finish().cause == "idle"
    env.close()
    assert stored(tmp_path, "outcome") == [("success",), ("undetermined",)]


def test_wrapping_again_stores_each_episode_once(tmp_path):
    env = Libero()
    for instruction in ("one", "two"):
        env = vp.record_libero(env, tmp_path, "mine", instruction=instruction)
        play(env, 3)
    env.close()
    assert stored(tmp_path, "instruction", "steps") == [("one", 3), ("two", 3)]


def test_a_caught_exception_is_named(tmp_path):
    env = vp.record_libero(Libero(), tmp_path, "mine")
    play(env, 3)
    env.abort(TimeoutError("no answer"))
    assert stored(tmp_path, "outcome", "cause") == [("error", "TimeoutError: no answer")]


@pytest.mark.parametrize(
    ("folder", "limit"), [("libero_object", 280), ("libero_10_swap", 520), ("libero_100", 220), ("mine", 220)]
)
def test_by_default_a_failure_must_reach_the_published_limit(tmp_path, folder, limit):
    env = vp.record_libero(Libero(f"{folder}/put_the_can_away.bddl"), tmp_path, "mine")
    for steps in (3, limit - 1, limit, limit + 30, limit):
        play(env, steps)
    env.close()
    assert stored(tmp_path, "cause") == [(CUT_SHORT,), (CUT_SHORT,), ("idle",), ("idle",), (CUT_SHORT,)]


@pytest.mark.parametrize("idle_steps", [0, 10])
def test_an_episode_whose_policy_breaks_before_its_first_action_is_an_error(tmp_path, idle_steps):
    env = vp.record_libero(Libero(), tmp_path, "mine")
    env.reset()  # a reset alone is no episode
    for _ in range(3):
        env.reset()
        env.set_init_state(None)
        for _ in range(idle_steps):
            env.step(IDLE)
    env.close()
    assert stored(tmp_path, "steps", "cause") == [(0, CUT_SHORT)] * 3


@pytest.mark.parametrize("bad", [float("nan"), float("inf")])
@pytest.mark.parametrize(("steps", "column"), [(0, 6), (4, 0)])
def test_a_non_finite_action_is_an_error(tmp_path, bad, steps, column):
    env = vp.record_libero(Libero(), tmp_path, "mine", max_steps=6)
    play(env, steps)
    for _ in range(6 - steps):
        env.step([bad if i == column else 0 for i in range(7)])
    play(env, 6)
    env.close()
    assert stored(tmp_path, "cause") == [(f"non-finite action at step {steps}",), ("idle",)]


@pytest.mark.filterwarnings("ignore:.*fork")
@pytest.mark.parametrize("ending", ["returns", "is terminated"])
def test_a_worker_process_stores_its_last_episode(tmp_path, ending):
    env, context = (
        vp.record_libero(Libero(), tmp_path, "mine", max_steps=5),
        multiprocessing.get_context("fork"),
    )
    played = context.Event()

    def work():
        play(env, 5)
        play(env, 5)
        played.set()
        time.sleep(60 * (ending == "is terminated"))

    (worker := context.Process(target=work)).start()
    assert played.wait(60)
    if ending == "is terminated":
        # Python handles a signal that comes just before a blocking call only once that call returns.
        while psutil.Process(worker.pid).status() != psutil.STATUS_SLEEPING:
            time.sleep(0.01)
        worker.terminate()
    worker.join(60)
    assert worker.exitcode == {"returns": 0, "is terminated": -15}[ending]
    assert stored(tmp_path, "steps", "cause") == [(5, "idle")] * 2


def test_a_name_that_says_something_else_than_the_file_blames_no_policy(tmp_path):
    def changed():
        return Libero("libero_cans_task/put_the_box_away.bddl")

    with pytest.raises(vp.InputError, match=r'"put the box away".*"put the can away".*instruction='):
        vp.record_libero(changed(), tmp_path, "mine")
    for told in ("put the can away", "Put the box away."):
        play(env := vp.record_libero(changed(), tmp_path, "mine", instruction=told, max_steps=3), 3)
        env.close()
    assert stored(tmp_path, "cause") == [("idle",), ("unattributable",)]


def test_a_later_mujoco_is_refused_even_by_a_script_that_swallows_errors(tmp_path, monkeypatch):
    monkeypatch.setattr("mujoco.__version__", "3.3.5")
    env = vp.record_libero(Libero(), tmp_path, "mine")
    for refused in (lambda: play(env, 1), env.reset, lambda: env.verdict):
        with pytest.raises(vp.InputError, match=r"floor darker.*mujoco==3\.3\.2.*any_mujoco=True"):
            refused()
    assert not list(tmp_path.iterdir())
    play(env := vp.record_libero(copy.copy(env), tmp_path, "mine", any_mujoco=True), 3, succeeds=True)
    assert "Warning for mine: MuJoCo 3.3.5 draws" in str(vp.open(tmp_path))


@pytest.mark.parametrize("idle_actions", [3, 30])
def test_a_policy_s_own_idle_actions_after_a_short_wait_cut_nothing_short(tmp_path, idle_actions):
    env = vp.record_libero(Libero(), tmp_path, "mine", max_steps=30)
    env.reset()
    for action in [IDLE] * (5 + idle_actions) + [MOVE] * (30 - idle_actions):
        env.step(action)
    assert env.finish().cause == "idle"
