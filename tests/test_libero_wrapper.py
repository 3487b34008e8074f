"""Where `record_libero` begins and ends episodes, on the gantry behind LIBERO's interface."""

from types import SimpleNamespace

import pytest
from gantry import GOAL, NAMES, Gantry

import vlaprobe as vp
from vlaprobe.evaluate.libero import wrapper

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
    def __init__(self):
        self.env = SimpleNamespace(parsed_problem=PROBLEM, bddl_file_name="libero_cans/move_the_can.bddl")

    def reset(self):
        self.env.gantry = Gantry()

    def step(self, action):
        self.env.gantry.step((1, 0, 1), False)
        return {}, 0, self.env.gantry.data.time >= self.succeeds_at, {}

    def close(self):
        pass


@pytest.fixture(autouse=True)
def gantry_parts(monkeypatch):
    def parts_of(inner, objects, destinations):
        return NAMES | {"model": inner.gantry.model, "data": inner.gantry.data}

    monkeypatch.setattr(wrapper, "parts_of", parts_of)
    monkeypatch.delattr("sys.last_value", raising=False)  # pytest leaves an earlier test's failure there


def play(env, steps, succeeds=False):
    env._wrapped.succeeds_at = (10 + steps - 0.5) / 10 if succeeds else float("inf")
    env.reset()
    for action in [IDLE] * 10 + [MOVE] * steps:
        env.step(action)


def stored(folder, *keys):
    return [tuple(map(one.get, keys)) for one in vp.open(folder).episodes()]


@pytest.mark.parametrize(
    ("max_steps", "first", "last"),
    [(None, "idle", CUT_SHORT), (30, CUT_SHORT, CUT_SHORT), (0, "idle", "idle")],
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
    env = vp.record_libero(Libero(), tmp_path, "mine")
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
