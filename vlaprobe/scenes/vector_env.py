"""Makes a vector environment of single environments, in this process or in processes of their own."""

import traceback
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import cached_property
from typing import Any, Protocol

import numpy as np

from vlaprobe.core.arrays import Bools, Floats, Ints, Pixels
from vlaprobe.core.edits import Edit
from vlaprobe.core.env import Env, Faults, Frame, SceneInfo, Size, StepResult, VectorEnv, stack
from vlaprobe.core.episode import EpisodeSpec
from vlaprobe.core.errors import SimulatorError


class EnvHandle(Protocol):
    """Calls the methods of an `EnvHost`, from any thread."""

    def call(self, method: str, *arguments: object) -> Any:
        """Return the method's result, or raise `SimulatorError`."""


class EnvHost:
    """Holds one environment, and answers each request of a vector environment in a single call."""

    def __init__(self, make_env: Callable[[], Env]) -> None:
        self._make_env = make_env

    @cached_property
    def _env(self) -> Env:
        return self._make_env()

    def answer(self, method: str, arguments: Sequence[object]) -> tuple[Any, str | None]:
        """Call a method of its own or else of the environment, and return the result and any error."""
        try:
            return getattr(self if hasattr(self, method) else self._env, method)(*arguments), None
        except Exception as error:
            return None, f"{type(error).__name__}: {error}\n{traceback.format_exc()}"

    def change(
        self, action_space: str, control_hz: float, method: str, *arguments: object
    ) -> tuple[Any, ...]:
        """Call a method that changes the state. Return its result, `clipped`, the frame and any new scene."""
        env = self._env
        env.action_space, env.control_hz = action_space, control_hz
        result = getattr(env, method)(*arguments)
        fields = dict(vars(env.observe()))
        # These are copies, since an environment may go on to change the arrays that it has handed out.
        state = {key: np.array(value) for key, value in fields.pop("state").items()}
        arrays: dict[str, Any] = {name: np.array(() if one is None else one) for name, one in fields.items()}
        scene = None if method in ("step", "hold") else env.describe()
        return result, env.clipped, Frame(**arrays, state=state), scene


class EnvList(VectorEnv):
    """A vector environment that passes each call on to one handle for each environment."""

    def __init__(
        self, handles: Sequence[EnvHandle], action_space: str, control_hz: float, threads: int
    ) -> None:
        self._handles, self._settings = handles, (action_space, control_hz)
        self._threads = ThreadPoolExecutor(threads)
        self._map = self._threads.map if min(threads, len(handles)) > 1 else map
        self._frames: dict[int, Frame] = {}
        self._scenes: dict[int, SceneInfo] = {}

    def reset(self, ids: Ints, episodes: Sequence[EpisodeSpec]) -> Faults:
        return self._change(ids, [("reset", replace(one, memory=None)) for one in episodes])[1]

    def describe(self, ids: Ints) -> list[SceneInfo]:
        return [self._scenes[env] for env in ids.tolist()]

    def observe(self, ids: Ints) -> Frame:
        frames = [self._frames[env] for env in ids.tolist()]
        names = vars(frames[0]).keys() - {"state"}
        return Frame(
            **{name: stack([getattr(one, name) for one in frames]) for name in names},
            state={key: np.array([one.state[key] for one in frames]) for key in frames[0].state},
        )

    def step(self, ids: Ints, actions: Floats, hold: Bools) -> StepResult:
        calls = [("hold",) if held else ("step", one) for one, held in zip(actions, hold, strict=True)]
        flags, faults = self._change(ids, calls)
        return StepResult(self.observe(ids), flags[:, 0], np.zeros(len(ids), bool), flags[:, 1], faults)

    def render(self, ids: Ints, camera: str, size: Size, states: Floats) -> Pixels:
        pairs = zip(ids, states, strict=True)
        return np.array([self._handles[env].call("render", camera, size, state) for env, state in pairs])

    def get_state(self, ids: Ints) -> list[Any]:
        return [self._handles[env].call("get_state") for env in ids]

    def set_state(self, ids: Ints, states: Sequence[Any]) -> None:
        for fault in self._change(ids, [("set_state", state) for state in states])[1].values():
            raise SimulatorError(fault)

    def apply(self, ids: Ints, edit: Edit) -> Faults:
        return self._change(ids, [("apply", edit)] * len(ids))[1]

    def close(self) -> None:
        self._threads.shutdown(wait=False)

    def _change(self, ids: Ints, calls: Sequence[tuple[object, ...]]) -> tuple[Bools, Faults]:
        """Return each environment's flags of success and clipping. One that broke keeps its last frame."""
        faults: Faults = {}

        def change(env: int, call: tuple[object, ...]) -> tuple[bool, bool]:
            try:
                success, clipped, self._frames[env], scene = self._handles[env].call(
                    "change", *self._settings, *call
                )
            except SimulatorError as error:
                faults[env] = f"the simulator broke: {error}"
                return False, False
            if scene is not None:
                self._scenes[env] = scene
            return bool(success), bool(clipped)

        return np.array(list(self._map(change, ids.tolist(), calls))), faults


class SyncVectorEnv(EnvList):
    """Runs `num_envs` of an `Env` in this process, one after another.

    All calls are made on one thread, since a simulator's OpenGL context belongs to the thread that made it.
    """

    def __init__(
        self, make_env: Callable[[], Env], num_envs: int, action_space: str, control_hz: float
    ) -> None:
        self._thread = ThreadPoolExecutor(1)
        handles = [_LocalHandle(make_env, self._thread) for _ in range(num_envs)]
        super().__init__(handles, action_space, control_hz, threads=1)

    def close(self) -> None:
        self._thread.shutdown(wait=False)


class _LocalHandle:
    def __init__(self, make_env: Callable[[], Env], thread: ThreadPoolExecutor) -> None:
        self._thread, self._host = thread, EnvHost(make_env)

    def call(self, method: str, *arguments: object) -> Any:
        result, error = self._thread.submit(self._host.answer, method, arguments).result()
        if error is not None:
            raise SimulatorError(error)
        return result
