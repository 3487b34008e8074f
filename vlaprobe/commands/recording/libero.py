"""Implements `record_libero`, which records a LIBERO environment in an evaluation script of your own."""

import os
from multiprocessing.util import Finalize
from numbers import Integral
from pathlib import Path
from typing import Any, cast

import mujoco

from vlaprobe.commands.recording.at_exit import call_at_end
from vlaprobe.commands.recording.libero_episodes import ScriptEpisodes, is_idle, published_limit
from vlaprobe.commands.recording.recorder import Recorder
from vlaprobe.core.errors import InputError
from vlaprobe.evaluate.attribution import Verdict
from vlaprobe.scenes.libero.problems import BddlProblem
from vlaprobe.scenes.libero.versions import mujoco_error, mujoco_problem


def record_libero(
    env: Any,
    out: str | os.PathLike[str],
    policy: str,
    *,
    instruction: str | None = None,
    split: str | None = None,
    max_steps: int | None = None,
    any_mujoco: bool = False,
) -> "RecordedLibero":
    """Wrap a LIBERO environment so that every episode is judged and stored in `out`.

    Args:
        env: LIBERO's `OffScreenRenderEnv` or `ControlEnv`.
        out: The run folder.
        policy: The policy's name in tables.
        instruction: The prompt that the policy gets. In LIBERO's own tasks the default is `task.language`.
        split: The split's name in tables. The default is the task's suite, such as libero_object.
        max_steps: The script's step limit. A failure that it leaves sooner is an error. The default is the
            suite's published limit, or the longest episode so far. With 0, it may end episodes at will.
        any_mujoco: Record even under a version of MuJoCo that changes LIBERO's scenes.
    """
    if isinstance(env, RecordedLibero):  # one wrapper around another would store every episode twice
        env.finish()
    if isinstance(env, RecordedLibero | _BlockedLibero):
        env = env._wrapped
    if not hasattr(getattr(env, "env", None), "parsed_problem"):
        raise InputError(f"expected LIBERO's OffScreenRenderEnv or ControlEnv, not {type(env).__name__}")
    if max_steps is not None and not (isinstance(max_steps, Integral) and max_steps >= 0):
        raise InputError(f"max_steps is a whole number, 0 or more, not {max_steps!r}")
    file = Path(env.env.bddl_file_name).absolute()
    problem = BddlProblem(file.stem, env.env.parsed_problem)
    if instruction is None and problem.misleading_name:
        raise InputError(
            f'the name of {file} says "{problem.misleading_name}", but the text in it says '
            f'"{problem.prompt}". Give record_libero the prompt that your policy gets, as instruction=. '
            "The one that fits the goal is env.language_instruction."
        )
    changed_scenes = mujoco_problem(mujoco.__version__)
    if changed_scenes and not any_mujoco:
        return cast(RecordedLibero, _BlockedLibero(env, mujoco_error(changed_scenes, "any_mujoco=True")))
    recorder = Recorder(
        out,
        policy,
        split=split or file.parent.name,
        suite="libero",
        opengl=os.environ.get("MUJOCO_GL") if env.env.has_offscreen_renderer else None,
        warnings=[changed_scenes] if changed_scenes else [],
    )
    limit = published_limit(file.parent.name) if max_steps is None else max_steps
    return RecordedLibero(
        env, ScriptEpisodes(recorder, problem, instruction, limit, limit_grows=max_steps is None)
    )


class RecordedLibero:
    """A LIBERO environment that records. An episode ends at its first success, or else at the next reset."""

    def __init__(self, env: Any, episodes: ScriptEpisodes) -> None:
        self._wrapped, self._episodes = env, episodes
        self._at_end: Finalize | None = None

    def __getattr__(self, name: str) -> Any:
        return getattr(object.__getattribute__(self, "_wrapped"), name)  # a copy starts without one

    @property
    def verdict(self) -> Verdict | None:
        """The verdict on the episode that ended last, or None while one is running."""
        return self._episodes.verdict

    def finish(self) -> Verdict | None:
        """End the episode now, if no success has, and return its verdict."""
        self._episodes.finish()
        return self.verdict

    def reset(self) -> Any:
        """Store any running episode, and reset the environment."""
        self._episodes.before_reset()
        return self._wrapped.reset()

    def set_init_state(self, init_state: Any) -> Any:
        """Set the simulator's state, and begin an episode from it."""
        self._store_at_end()
        self._episodes.before_init_state()
        observation = self._wrapped.set_init_state(init_state)
        self._episodes.after_init_state(self._wrapped.env)
        return observation

    def step(self, action: Any) -> Any:
        """Step the environment, and record the step."""
        self._store_at_end()
        self._episodes.before_step(self._wrapped.env, action)
        try:
            result = self._wrapped.step(action)
        except BaseException as error:
            self._episodes.finish(error=error)
            raise
        self._episodes.after_step(self._wrapped.env, action, success=result[2])
        return result

    def abort(self, error: BaseException) -> None:
        """End the episode as an error, not a failure. Call this where a script catches exceptions."""
        self._episodes.abort(self._wrapped.env, error)

    def close(self) -> None:
        """Store any running episode, and close the environment."""
        self._episodes.abandon()
        self._wrapped.close()

    def _store_at_end(self) -> None:
        """Store the last episode at exit, as scripts never close their envs. A fork must ask again."""
        if not (self._at_end and self._at_end.still_active()):
            self._at_end = call_at_end(self, self._episodes.abandon)


class _BlockedLibero:
    """Lets a script set its scene up and look at it, but refuses the policy's first action."""

    def __init__(self, env: Any, refusal: str) -> None:
        self._wrapped, self._refusal, self._refused = env, refusal, False

    def __getattr__(self, name: str) -> Any:
        wrapped = object.__getattribute__(self, "_wrapped")  # a copy starts without one
        if hasattr(RecordedLibero, name) and not hasattr(wrapped, name):
            raise InputError(self._refusal)
        return getattr(wrapped, name)

    def reset(self) -> Any:
        if self._refused:  # published scripts swallow whatever a step raises
            raise InputError(self._refusal)
        return self._wrapped.reset()

    def step(self, action: Any) -> Any:
        if is_idle(action):
            return self._wrapped.step(action)
        self._refused = True
        raise InputError(self._refusal)
