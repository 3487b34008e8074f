"""Gymnasium environments over the runner's own lane. Importing this registers `vlaprobe/Suite-v0`."""

import os
import string
from collections.abc import Mapping
from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces
from gymnasium.vector import AutoresetMode, VectorEnv
from gymnasium.vector.utils import batch_space, iterate
from numpy.typing import ArrayLike, NDArray

from vlaprobe.core.arrays import Bools, Floats, Pixels
from vlaprobe.core.episode import make_episodes
from vlaprobe.core.errors import InputError, UnknownNameError
from vlaprobe.core.policy import Observation, Policy
from vlaprobe.evaluate.attribution import judge
from vlaprobe.evaluate.compatibility import stage
from vlaprobe.evaluate.config import EnvironmentConfig
from vlaprobe.evaluate.rollout.batch import BatchRollout
from vlaprobe.evaluate.rollout.observations import EpisodeState, make_painter
from vlaprobe.evaluate.rollout.runner import step_limit
from vlaprobe.evaluate.rollout.tabletop import Tabletop
from vlaprobe.scenes.robots.registry import ROBOTS
from vlaprobe.scenes.tabletop.env import World
from vlaprobe.scenes.tabletop.suite import Suite, load_suite

Info = dict[str, Any]
Seen = dict[str, Any]

_SENSES = ("ee_pos", "ee_rpy", "gripper", "joints")
_RELATION_LENGTH = 200
_TURN = 2 * np.pi
# Sensible ranges to sample from. An action outside them runs as it would in `run`.
_ACTION_RANGES = {
    "bridge": ([-0.05] * 3 + [-0.25] * 3 + [0], [0.05] * 3 + [0.25] * 3 + [1]),
    "absolute": ([0.1, -0.3, 0] + [-np.pi / 2] * 3 + [0], [0.5, 0.3, 0.3] + [np.pi / 2] * 3 + [1]),
    "libero": ([-1] * 7, [1] * 7),
    "droid": ([-1] * 7 + [0], [1] * 8),
}


class _Caller(Policy):
    """Holds the declarations of whoever calls `step`."""

    def act(self, obs: Observation) -> ArrayLike:
        raise TypeError("an environment's actions come through step")


class SuiteVectorEnv(VectorEnv[Seen, Floats, NDArray[Any]]):
    """`num_envs` episodes of one split, in one batched world. An ended one is replaced at the next step.

    `reset(seed=s)` starts from the first of the episodes that `run` plays with that seed, and each
    later episode is the next in that order. `options={"episode": i}` starts from the i-th.
    """

    metadata = {"autoreset_mode": AutoresetMode.NEXT_STEP, "render_modes": ["rgb_array"]}

    def __init__(
        self,
        num_envs: int = 1,
        *,
        suite: str | os.PathLike[str] | Suite = "cubes",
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
        suite = load_suite(suite)
        self._split, self._draw = split or next(iter(suite.splits)), draw
        self._suite, _ = stage(suite, {caller.label: caller}, robot=robot, split=self._split, draw=draw)
        scene = self._suite.scene_of(self._split)
        steps, paint = step_limit(caller, scene, max_steps), make_painter(scene, caller) if cameras else None
        world = World(scene, num_envs, caller.control_hz)
        tabletop = Tabletop(scene, caller, world, max_steps=steps, paint=paint, parallel_map=map)
        self._lane = BatchRollout(
            caller, tabletop, max_steps=steps, act=caller.act, next_episode=lambda: None
        )
        self.num_envs, self.render_mode = num_envs, render_mode
        self.metadata = self.metadata | {"render_fps": caller.control_hz}
        low, high = np.array(_ACTION_RANGES[action_space], np.float32)
        self.single_action_space = spaces.Box(low, high)
        self.single_observation_space = self._observation_space(cameras, ROBOTS[scene.robot].joints)
        self.action_space = batch_space(self.single_action_space, num_envs)
        self.observation_space = batch_space(self.single_observation_space, num_envs)
        self._seed = self._next_index = 0
        self._views: dict[int, EpisodeState] = {}
        self._ended = np.zeros(num_envs, bool)

    def reset(self, *, seed: int | None = None, options: Info | None = None) -> tuple[Seen, Info]:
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
        return self._observe(), self._merged([{} for _ in self._views])

    def step(self, actions: Floats) -> tuple[Seen, Floats, Bools, Bools, Info]:
        seen, rewards, terminated, truncated, infos = self.advance(actions)
        return seen, rewards, terminated, truncated, self._merged(infos)

    def advance(self, actions: Floats) -> tuple[Seen, Floats, Bools, Bools, list[Info]]:
        """`step`, with what each episode that ended has to tell as a list."""
        if not self._views:
            raise gymnasium.error.ResetNeeded("call reset before step")
        actions = _checked(actions, self.action_space)
        live, replaced = np.flatnonzero(~self._ended).tolist(), np.flatnonzero(self._ended).tolist()
        ended = self._lane.drive(live, actions[live]) if live else []
        self._begin(replaced)
        slots = {view.episode.index: slot for slot, view in self._views.items()}
        infos: list[Info] = [{} for _ in self._views]
        succeeded = np.zeros(self.num_envs, bool)
        for episode, trace in ended:
            slot = slots[episode.index]
            self._ended[slot], succeeded[slot] = True, trace.success
            infos[slot] = {"is_success": trace.success, "verdict": judge(trace), "trace": trace}
        return self._observe(), succeeded.astype(float), succeeded, self._ended & ~succeeded, infos

    def names(self) -> list[str]:
        """Each slot's episode, as `split/index`."""
        return [f"{self._split}/{view.episode.index}" for view in self._views.values()]

    def render(self) -> tuple[Any, ...] | None:
        if self.render_mode is None:
            return None
        return tuple(next(iter(self._lane.observe(self._views).images.values())))

    def _begin(self, slots: list[int]) -> None:
        if not slots:
            return
        names = [(self._split, self._next_index + offset) for offset in range(len(slots))]
        episodes = make_episodes(self._suite, names, self._seed, self._draw)
        self._views |= self._lane.begin(dict(zip(slots, episodes, strict=True)))
        self._next_index += len(slots)
        self._ended[slots] = False

    def _observe(self) -> Seen:
        obs = self._lane.observe(self._views)
        seen: Seen = {name: getattr(obs, name) for name in _SENSES} | {"instruction": tuple(obs.instruction)}
        return seen | ({"images": dict(obs.images)} if obs.images else {})

    def _merged(self, infos: list[Info]) -> Info:
        merged: Info = {}
        for slot, (name, info) in enumerate(zip(self.names(), infos, strict=True)):
            merged = self._add_info(merged, {"episode_name": name} | info, slot)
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
            pictures = {name: spaces.Box(0, 255, (*size, 3), np.uint8) for name, size in cameras.items()}
            fields["images"] = spaces.Dict(dict(pictures))
        return spaces.Dict(fields)


class SuiteEnv(gymnasium.Env[Seen, Floats]):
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

    def reset(self, *, seed: int | None = None, options: Info | None = None) -> tuple[Seen, Info]:
        seen, _ = self._vector.reset(seed=seed, options=options)
        super().reset(seed=None if seed is None else int(seed))
        self._over = False
        return self._only(seen), {"episode_name": self._vector.names()[0]}

    def step(self, action: Floats) -> tuple[Seen, float, bool, bool, Info]:
        if self._over:
            raise gymnasium.error.ResetNeeded("no episode is under way: call reset")
        action = _checked(action, self.action_space)
        seen, rewards, terminated, truncated, (info,) = self._vector.advance(action[None])
        self._over = bool(terminated[0] or truncated[0])
        info = {"episode_name": self._vector.names()[0]} | info
        return self._only(seen), float(rewards[0]), bool(terminated[0]), bool(truncated[0]), info

    def render(self) -> Any:
        frames: tuple[Pixels, ...] | None = self._vector.render()
        return frames and frames[0]

    def _only(self, seen: Seen) -> Seen:
        (one,) = iterate(self._vector.observation_space, seen)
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
