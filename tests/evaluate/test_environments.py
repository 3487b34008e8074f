import gymnasium
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env
from gymnasium.wrappers.vector import RecordEpisodeStatistics
from support import traces_of

import vlaprobe as vp
from vlaprobe.evaluate.attribution import judge

ID = "vlaprobe.evaluate.environments:vlaprobe/Suite-v0"
STAY = np.array([0, 0, 0, 0, 0, 0, 1.0])


class Replays(vp.Policy):
    """Repeats the oracle's actions, in the single precision that its traces keep."""

    def __init__(self, scripts):
        self.scripts = scripts

    def act(self, obs):
        return [self.action(*pair) for pair in zip(obs.instruction, obs.step, strict=True)]

    def action(self, instruction, step):
        script = self.scripts[instruction]
        return script[step] if step < len(script) else STAY


@pytest.fixture(scope="module")
def replays():
    texts = [one.text for one in vp.load_suite("cubes").instructions()["train"]]
    return Replays(dict(zip(texts, (t.actions for t in traces_of("oracle,noise_mm=18", 12)), strict=False)))


@pytest.mark.filterwarnings("ignore:.*symmetric and normalized")
@pytest.mark.parametrize(
    "options",
    [
        {"cameras": {"main": (24, 32), "wrist": (16, 16)}, "render_mode": "rgb_array"},
        {"cameras": {"main": (8, 8)}, "action_space": "droid", "suite": "axes", "split": "relation"},
    ],
)
def test_gymnasium_s_own_checker_passes(options):
    check_env(gymnasium.make(ID, **options).unwrapped)


def test_a_loop_of_one_s_own_gets_the_runner_s_episodes_and_verdicts(replays):
    env, expected = gymnasium.make(ID, cameras={}, max_steps=50), traces_of(replays, 8, max_steps=50)
    assert {judge(trace).outcome for trace in expected} == {"success", "control"}
    for index, trace in enumerate(expected):
        (obs, info), steps = env.reset(seed=None if index else 0), 0
        while "verdict" not in info:
            obs, reward, terminated, truncated, info = env.step(replays.action(obs["instruction"], steps))
            steps += 1
            assert obs in env.observation_space
        np.testing.assert_equal(vars(info["trace"]), vars(trace))
        assert (info["verdict"], info["episode_name"], steps) == (judge(trace), f"train/{index}", trace.steps)
        assert reward == terminated == info["is_success"] == trace.success != truncated


def test_a_vector_replaces_each_ended_episode_with_the_next(replays):
    envs = RecordEpisodeStatistics(gymnasium.make_vec(ID, 3, cameras={"main": (8, 8)}, max_steps=50))
    (obs, _), steps, traces = envs.reset(seed=0), np.zeros(3, int), {}
    while not all(f"train/{index}" in traces for index in range(6)):
        actions = [replays.action(*pair) for pair in zip(obs["instruction"], steps, strict=True)]
        obs, _, terminated, truncated, info = envs.step(np.array(actions))
        assert obs in envs.observation_space
        steps = np.where(terminated | truncated, -1, steps + 1)
        for slot in np.flatnonzero(terminated | truncated):
            traces[info["episode_name"][slot]] = trace = info["trace"][slot]
            assert (info["verdict"][slot], info["episode"]["l"][slot]) == (judge(trace), trace.steps)
    for index, trace in enumerate(traces_of(replays, 6, max_steps=50)):
        np.testing.assert_equal(vars(traces[f"train/{index}"]), vars(trace))


def test_a_non_finite_action_is_an_error_and_misuse_is_refused():
    env = gymnasium.make(ID, cameras={}, split="paraphrase").unwrapped
    assert env.reset(options={"episode": 7})[1] == {"episode_name": "paraphrase/7"}
    with pytest.raises(vp.InputError, match="shape"):
        env.step(STAY[:6])
    *_, truncated, info = env.step(STAY * np.nan)
    assert (truncated, info["verdict"].outcome) == (True, "error")
    with pytest.raises(gymnasium.error.ResetNeeded):
        env.step(STAY)
    for options in (
        {"split": "test"},
        {"action_space": "joints"},
        {"cameras": {"top": (8, 8)}},
        {"max_steps": 0},
    ):
        with pytest.raises(vp.InputError):
            gymnasium.make(ID, **options)
    with pytest.raises(vp.InputError, match="num_envs: Input should be greater"):
        gymnasium.make_vec(ID, 0)


@pytest.mark.parametrize("action", [[0] * 6, [[0] * 7], ["open"] * 7, {"grip": 1}])
def test_a_bad_action_is_refused_with_the_single_environment_s_shape(action):
    env = gymnasium.make("vlaprobe.evaluate.environments:vlaprobe/Suite-v0", cameras={})
    env.reset()
    with pytest.raises(vp.InputError, match=r"of shape \(7,\)"):
        env.step(action)
