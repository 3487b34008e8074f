"""Makes a vector environment of single environments, in this process or in processes of their own."""

import traceback
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from typing import Any, Protocol

import numpy as np

from vlaprobe.core.arrays import Bools, Floats, Ints, Pixels
from vlaprobe.core.edits import Edit
from vlaprobe.core.env import Env, Faults, Frame, SceneInfo, Size, StepResult, VectorEnv
from vlaprobe.core.episode import EpisodeSpec
from vlaprobe.core.errors import SimulatorError


class EnvHandle(Protocol):
    """Calls the methods of an `EnvHost`, from any thread."""

    def call(self, method: str, *arguments: object) -> Any:
        """Return the method's result, or raise `SimulatorError`."""


class EnvHost:
    """Holds one environment, and answers each request of a vector environment in a single call."""

    def __init__(self, env: Env) -> None:
        self._env = env

    def answer(self, method: str, arguments: Sequence[object]) -> tuple[Any, str | None]:
        """Call a method of its own or else of the environment, and return the result and any error."""
        try:
            return getattr(self if hasattr(self, method) else self._env, method)(*arguments), None
        except Exception as error:
            return None, f"{type(error).__name__}: {error}\n{traceback.format_exc()}"

    def change(self, action_space: str, control_hz: float, method: str, argument: object) -> tuple[Any, ...]:
        """Call a method that changes the state, and return its result, the next frame and `clipped`."""
        self._env.action_space, self._env.control_hz = action_space, control_hz
        result = getattr(self._env, method)(argument)
        frame = self._env.observe()
        # An environment may go on to change in place the arrays that it has handed out.
        arrays: dict[str, Any] = {
            name: np.array(value) for name, value in vars(frame).items() if isinstance(value, np.ndarray)
        }
        return result, replace(frame, **arrays), self._env.clipped


class EnvList(VectorEnv):
    """A vector environment that passes each call on to one handle for each environment."""

    def __init__(
        self, handles: Sequence[EnvHandle], action_space: str, control_hz: float, threads: int
    ) -> None:
        self._handles, self._settings = handles, (action_space, control_hz)
        self._threads = ThreadPoolExecutor(threads)
        self._map = self._threads.map if min(threads, len(handles)) > 1 else map
        self._frames: dict[int, Frame] = {}

    def reset(self, ids: Ints, episodes: Sequence[EpisodeSpec]) -> Faults:
        return self._change(ids, "reset", [replace(one, memory=None) for one in episodes])[1]

    def describe(self, ids: Ints) -> list[SceneInfo]:
        return [self._handles[env].call("describe") for env in ids]

    def observe(self, ids: Ints) -> Frame:
        frames = [self._frames[env] for env in ids.tolist()]
        first, fields = frames[0], dict[str, Any]()
        for name in vars(first).keys() - {"state"}:
            if getattr(first, name) is not None:
                values = [getattr(frame, name) for frame in frames]
                fixed_shape = name in ("ee_pose", "gripper", "joints")
                fields[name] = np.array(values) if fixed_shape else np.fromiter(values, object, len(values))
        return Frame(
            state={key: np.array([one.state[key] for one in frames]) for key in first.state}, **fields
        )

    def step(self, ids: Ints, actions: Floats, hold: Bools) -> StepResult:
        flags, faults = self._change(ids, "step", list(actions))
        return StepResult(self.observe(ids), flags[:, 0], np.zeros(len(ids), bool), flags[:, 1], faults)

    def render(self, ids: Ints, camera: str, size: Size, states: Floats) -> Pixels:
        pairs = zip(ids, states, strict=True)
        return np.array([self._handles[env].call("render", camera, size, state) for env, state in pairs])

    def get_state(self, ids: Ints) -> list[Any]:
        return [self._handles[env].call("get_state") for env in ids]

    def set_state(self, ids: Ints, states: Sequence[Any]) -> None:
        for fault in self._change(ids, "set_state", states)[1].values():
            raise SimulatorError(fault)

    def apply(self, ids: Ints, edit: Edit) -> Faults:
        return self._change(ids, "apply", [edit] * len(ids))[1]

    def close(self) -> None:
        self._threads.shutdown(wait=False)

    def _change(self, ids: Ints, method: str, arguments: Sequence[object]) -> tuple[Bools, Faults]:
        """Return each environment's flags of success and clipping. One that broke keeps its last frame."""
        faults: Faults = {}

        def change(env: int, argument: object) -> tuple[bool, bool]:
            try:
                success, self._frames[env], clipped = self._handles[env].call(
                    "change", *self._settings, method, argument
                )
            except SimulatorError as error:
                faults[env], success, clipped = f"the simulator broke: {error}", False, False
            return bool(success), bool(clipped)

        return np.array(list(self._map(change, ids.tolist(), arguments))), faults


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
        self._thread, self._host = thread, EnvHost(thread.submit(make_env).result())

    def call(self, method: str, *arguments: object) -> Any:
        result, error = self._thread.submit(self._host.answer, method, arguments).result()
        if error is not None:
            raise SimulatorError(error)
        return result
