"""Gymnasium environments over the runner's own rollout. Importing this registers `vlaprobe/Suite-v0`."""

import string
from collections.abc import Mapping
from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces
from gymnasium.vector import AutoresetMode, VectorEnv
from gymnasium.vector.utils import batch_space, iterate
from numpy.typing import ArrayLike, NDArray

from vlaprobe.core.actions import ACTION_SPACES
from vlaprobe.core.arrays import Bools, Floats, Pixels
from vlaprobe.core.errors import InputError, SimulatorError, UnknownNameError
from vlaprobe.core.observation import Observation
from vlaprobe.core.policy import Policy
from vlaprobe.evaluate.attribution import judge
from vlaprobe.evaluate.compatibility import check_compatibility
from vlaprobe.evaluate.config import EnvironmentConfig
from vlaprobe.evaluate.rollout.batch import BatchRollout
from vlaprobe.evaluate.rollout.observations import EpisodeState
from vlaprobe.evaluate.rollout.runner import step_limit
from vlaprobe.scenes.registry import SuiteSource, load_benchmark

Info = dict[str, Any]
Obs = dict[str, Any]

_PROPRIOCEPTION = ("ee_pos", "ee_rpy", "gripper", "joints")
_RELATION_LENGTH = 200
_TURN = 2 * np.pi


class _Caller(Policy):
    """Holds the declarations of whoever calls `step`."""

    def act(self, obs: Observation) -> ArrayLike:
        raise TypeError("an environment's actions come through step")


class SuiteVectorEnv(VectorEnv[Obs, Floats, NDArray[Any]]):
    """`num_envs` episodes of one split, in one vector environment. An ended one is replaced at the next step.

    `reset(seed=s)` starts from the first of the episodes that `run` rolls out with that seed, and each
    later episode is the next in that order. `options={"episode": i}` starts from the i-th.
    """

    metadata = {"autoreset_mode": AutoresetMode.NEXT_STEP, "render_modes": ["rgb_array"]}

    def __init__(
        self,
        num_envs: int = 1,
        *,
        suite: SuiteSource = "cubes",
        split: str | None = None,
        cameras: Mapping[str, tuple[int, int]] = {"main": (224, 224)},
        action_space: str = "bridge",
        robot: str | None = None,
        control_hz: float | None = None,
        max_steps: int | None = None,
        draw: int = 0,
        render_mode: str | None = None,
    ) -> None:
        EnvironmentConfig.check_as_given(num_envs=num_envs, max_steps=max_steps, draw=draw)
        if render_mode not in (None, "rgb_array") or (render_mode and not cameras):
            raise InputError("the one render_mode is rgb_array, which shows the first of `cameras`")
        caller = _Caller()
        caller.label = "the environment"
        vars(caller).update(cameras=cameras, action_space=action_space)
        if control_hz is not None:
            caller.control_hz = control_hz
        benchmark = load_benchmark(suite, robot=robot)
        self._split, self._draw = split or benchmark.suite.first_split, draw
        benchmark, *_ = check_compatibility(
            benchmark, {caller.label: caller}, robot=robot, split=self._split, draw=draw
        )
        self._suite, spec = benchmark.suite, benchmark.spec(self._split)
        self._rollout = BatchRollout(
            benchmark, self._split, caller, num_envs, max_steps=max_steps or step_limit(caller, spec)
        )
        self.num_envs, self.render_mode = num_envs, render_mode
        self.metadata = self.metadata | {"render_fps": caller.control_hz}
        low, high = np.array([ACTION_SPACES[action_space].low, ACTION_SPACES[action_space].high], np.float32)
        self.single_action_space = spaces.Box(low, high)
        self.single_observation_space = self._observation_space(cameras, spec.joints)
        self.action_space = batch_space(self.single_action_space, num_envs)
        self.observation_space = batch_space(self.single_observation_space, num_envs)
        self._seed = self._next_index = 0
        self._states: dict[int, EpisodeState] = {}
        self._ended = np.zeros(num_envs, bool)

    def reset(self, *, seed: int | None = None, options: Info | None = None) -> tuple[Obs, Info]:
        options = options or {}
        for name in options.keys() - {"episode"}:
            raise UnknownNameError("reset option", name, ["episode"])
        for name, value in (("seed", seed), ("episode", options.get("episode"))):
            if value is not None and not (isinstance(value, int | np.integer) and value >= 0):
                raise InputError(f"the {name} is one whole number from 0, not {value!r}")
        if seed is not None:
            super().reset(seed=int(seed))
            self._seed, self._next_index = int(seed), 0
        self._next_index = int(options.get("episode", self._next_index))
        self._begin(list(range(self.num_envs)))
        return self._observe(), self._merged([{} for _ in self._states])

    def step(self, actions: Floats) -> tuple[Obs, Floats, Bools, Bools, Info]:
        obs_dict, rewards, terminated, truncated, infos = self.advance(actions)
        return obs_dict, rewards, terminated, truncated, self._merged(infos)

    def advance(self, actions: Floats) -> tuple[Obs, Floats, Bools, Bools, list[Info]]:
        """Do as `step` does, but return the infos as a list."""
        if not self._states:
            raise gymnasium.error.ResetNeeded("call reset before step")
        actions = _checked(actions, self.action_space)
        live, replaced = np.flatnonzero(~self._ended).tolist(), np.flatnonzero(self._ended).tolist()
        ended = self._rollout.step(live, actions[live]) if live else []
        self._begin(replaced)
        ids = {state.episode.index: env for env, state in self._states.items()}
        infos: list[Info] = [{} for _ in self._states]
        succeeded = np.zeros(self.num_envs, bool)
        for episode, trace in ended:
            env = ids[episode.index]
            self._ended[env], succeeded[env] = True, trace.success
            infos[env] = {"is_success": trace.success, "verdict": judge(trace), "trace": trace}
        return self._observe(), succeeded.astype(float), succeeded, self._ended & ~succeeded, infos

    def names(self) -> list[str]:
        """Return each environment's episode, as `split/index`."""
        return [f"{self._split}/{state.episode.index}" for state in self._states.values()]

    def render(self) -> tuple[Any, ...] | None:
        if self.render_mode is None:
            return None
        return tuple(
            next(iter(self._rollout.observe(list(self._states), list(self._states.values())).images.values()))
        )

    def close_extras(self, **_: Any) -> None:
        self._rollout.close()

    def _begin(self, ids: list[int]) -> None:
        if not ids:
            return
        names = [(self._split, self._next_index + offset) for offset in range(len(ids))]
        episodes = self._suite.episodes(names, self._seed, self._draw)
        self._states |= (started := self._rollout.start(dict(zip(ids, episodes, strict=True))))
        if len(started) < len(ids):
            raise SimulatorError(self._rollout.take_finished()[0][1].error)
        self._next_index += len(ids)
        self._ended[ids] = False

    def _observe(self) -> Obs:
        obs = self._rollout.observe(list(self._states), list(self._states.values()))
        obs_dict: Obs = {name: getattr(obs, name) for name in _PROPRIOCEPTION} | {
            "instruction": tuple(obs.instruction)
        }
        return obs_dict | ({"images": dict(obs.images)} if obs.images else {})

    def _merged(self, infos: list[Info]) -> Info:
        merged: Info = {}
        for env, (name, info) in enumerate(zip(self.names(), infos, strict=True)):
            merged = self._add_info(merged, {"episode_name": name} | info, env)
        return merged

    def _observation_space(self, cameras: Mapping[str, tuple[int, int]], joints: int) -> spaces.Dict:
        # Relations are worded for each layout, so the texts cannot all be listed beforehand.
        texts = [one.text for one in self._suite.instructions(self._draw)[self._split]]
        letters = "".join(sorted(set(string.printable + "".join(texts))))
        fields: dict[str, spaces.Space[Any]] = {
            "instruction": spaces.Text(max(map(len, texts)) + _RELATION_LENGTH, charset=letters),
            "ee_pos": spaces.Box(-2, 2, (3,), np.float64),
            "ee_rpy": spaces.Box(-_TURN, _TURN, (3,), np.float64),
            "gripper": spaces.Box(0, 1, (), np.float64),
            "joints": spaces.Box(-_TURN, _TURN, (joints,), np.float64),
        }
        if cameras:
            images = {name: spaces.Box(0, 255, (*size, 3), np.uint8) for name, size in cameras.items()}
            fields["images"] = spaces.Dict(dict(images))
        return spaces.Dict(fields)


class SuiteEnv(gymnasium.Env[Obs, Floats]):
    """One episode at a time. It takes the keyword arguments of `SuiteVectorEnv`."""

    metadata = {"render_modes": ["rgb_array"], "render_fps": 5}

    def __init__(self, **options: Any) -> None:
        self._vector = vector = SuiteVectorEnv(1, **options)
        self.action_space, self.observation_space = (
            vector.single_action_space,
            vector.single_observation_space,
        )
        self.render_mode = vector.render_mode
        self.metadata = self.metadata | {"render_fps": vector.metadata["render_fps"]}
        self._over = True

    def reset(self, *, seed: int | None = None, options: Info | None = None) -> tuple[Obs, Info]:
        obs_dict, _ = self._vector.reset(seed=seed, options=options)
        super().reset(seed=None if seed is None else int(seed))
        self._over = False
        return self._only(obs_dict), {"episode_name": self._vector.names()[0]}

    def step(self, action: Floats) -> tuple[Obs, float, bool, bool, Info]:
        if self._over:
            raise gymnasium.error.ResetNeeded("no episode is under way: call reset")
        action = _checked(action, self.action_space)
        obs_dict, rewards, terminated, truncated, (info,) = self._vector.advance(action[None])
        self._over = bool(terminated[0] or truncated[0])
        info = {"episode_name": self._vector.names()[0]} | info
        return self._only(obs_dict), float(rewards[0]), bool(terminated[0]), bool(truncated[0]), info

    def render(self) -> Any:
        frames: tuple[Pixels, ...] | None = self._vector.render()
        return frames and frames[0]

    def close(self) -> None:
        self._vector.close()

    def _only(self, obs_dict: Obs) -> Obs:
        (one,) = iterate(self._vector.observation_space, obs_dict)
        return {**one, "gripper": np.asarray(one["gripper"])}


def _checked(actions: ArrayLike, space: spaces.Space[Any]) -> Floats:
    try:
        numbers = np.asarray(actions, np.float64)
    except (TypeError, ValueError) as error:
        raise InputError(f"expected actions as numbers of shape {space.shape}: {error}") from error
    if numbers.shape != space.shape:
        raise InputError(f"expected actions of shape {space.shape}, not {numbers.shape}")
    return numbers


gymnasium.register(
    "vlaprobe/Suite-v0",
    entry_point=f"{__name__}:SuiteEnv",
    vector_entry_point=f"{__name__}:SuiteVectorEnv",
)
