"""`record_libero`: the recorder around a LIBERO environment, in an evaluation script of your own."""

import os
import sys
import weakref
from pathlib import Path
from typing import Any

import numpy as np

from vlaprobe.errors import InputError
from vlaprobe.evaluate.attribution import Verdict
from vlaprobe.evaluate.recording.recorder import Recorder
from vlaprobe.scenes.libero import SETTLE_STEPS
from vlaprobe.scenes.libero.binding import all_hold, parts_of
from vlaprobe.scenes.libero.problems import Problem


def record_libero(
    env: Any,
    out: str | os.PathLike[str],
    policy: str,
    *,
    instruction: str | None = None,
    split: str | None = None,
    max_steps: int | None = None,
) -> "RecordedLibero":
    """`env`, with every episode judged and stored in `out` under the name `policy`.

    `instruction` is the prompt that the policy gets, if that is not the benchmark's `task.language`.
    `split` is by default the task's suite, such as libero_object.
    A failure that the script leaves before `max_steps` is an error. By default, that is the length of the
    longest episode so far; with 0, the script may end episodes when it likes.
    """
    if isinstance(env, RecordedLibero):  # one wrapper around another would store every episode twice
        env.finish()
        env = env._wrapped
    if not hasattr(getattr(env, "env", None), "parsed_problem"):
        raise InputError(f"expected LIBERO's OffScreenRenderEnv or ControlEnv, not {type(env).__name__}")
    file = Path(env.env.bddl_file_name).absolute()
    recorder = Recorder(out, policy, split=split or file.parent.name, suite="libero")
    problem = Problem(file.stem, env.env.parsed_problem)
    return RecordedLibero(env, _Episodes(recorder, problem, instruction, max_steps))


class _Episodes:
    """Finds where episodes begin and end. It holds no environment, so it can outlive one."""

    def __init__(
        self, recorder: Recorder, problem: Problem, instruction: str | None, max_steps: int | None
    ) -> None:
        self._recorder, self._task, self._to_keep = recorder, problem.task(instruction), problem.to_keep
        self._max_steps, self._longest = max_steps, 0
        self.verdict: Verdict | None = None
        self._recording = False
        self.restart()

    def restart(self) -> None:
        self.finish()
        self._idle_steps, self._over, self._closed, self._kept = 0, False, False, True

    def before_step(self, inner: Any, action: Any) -> None:
        """The idle steps in which objects settle are no part of the episode."""
        if self._recording or self._over:
            return
        if self._idle_steps < SETTLE_STEPS and not np.any(action[:-1]) and action[-1] <= 0:
            self._idle_steps += 1
            return
        task = self._task
        parts = parts_of(inner, task.objects, task.destinations)
        self._recorder.start(instruction=task.instruction, goal=task.goal, template=task.template, **parts)
        self._recording, self._steps, self.verdict = True, 0, None

    def after_step(self, inner: Any, action: Any, success: bool) -> None:
        if not self._recording:
            return
        self._closed = bool(action[-1] > 0) if action[-1] else self._closed
        self._kept = all_hold(inner, self._to_keep)
        self._recorder.step(self._closed)
        self._steps += 1
        self._longest = max(self._longest, self._steps)
        if success:
            self.finish(success=True)

    def finish(self, success: bool = False, error: BaseException | str | None = None) -> None:
        if not self._recording:
            return
        self._recording, self._over = False, True
        limit = self._longest if self._max_steps is None else self._max_steps
        # Published scripts catch a policy's exceptions and go on. Some count idle steps toward their limit.
        if not success and error is None and self._steps + SETTLE_STEPS < limit:
            error = (
                f"the script left the episode before its step limit\nafter {self._steps} of {limit} steps; "
                "if it ends episodes early on purpose, give record_libero max_steps=0"
            )
        self.verdict = self._recorder.finish(success, error=error, attributable=self._kept)

    def abandon(self) -> None:
        """A script that is ending through an exception has cut its last episode short."""
        crash = None if hasattr(sys, "ps1") else getattr(sys, "last_value", None)
        self.finish(error=sys.exception() or crash)


class RecordedLibero:
    """Behaves as the environment does. An episode ends at its first success, or else at the next reset."""

    def __init__(self, env: Any, episodes: _Episodes) -> None:
        self._wrapped, self._episodes = env, episodes
        weakref.finalize(self, episodes.abandon)  # published scripts never close their environments

    def __getattr__(self, name: str) -> Any:
        return getattr(object.__getattribute__(self, "_wrapped"), name)  # a copy starts without one

    @property
    def verdict(self) -> Verdict | None:
        """Of the episode that ended last; None while one is under way."""
        return self._episodes.verdict

    def finish(self) -> Verdict | None:
        """End the episode now, if no success has, and return its verdict."""
        self._episodes.finish()
        return self.verdict

    def reset(self) -> Any:
        self._episodes.restart()
        return self._wrapped.reset()

    def set_init_state(self, init_state: Any) -> Any:
        self._episodes.restart()
        return self._wrapped.set_init_state(init_state)

    def step(self, action: Any) -> Any:
        self._episodes.before_step(self._wrapped.env, action)
        try:
            result = self._wrapped.step(action)
        except BaseException as error:
            self._episodes.finish(error=error)
            raise
        self._episodes.after_step(self._wrapped.env, action, success=result[2])
        return result

    def abort(self, error: BaseException) -> None:
        """For a script that catches its policy's exceptions: the episode is an error, not a failure."""
        self._episodes.finish(error=error)

    def close(self) -> None:
        self._episodes.abandon()
        self._wrapped.close()
