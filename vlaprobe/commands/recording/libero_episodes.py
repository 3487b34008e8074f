"""Finds where episodes begin and end in a user's own LIBERO script, and which of them were cut short."""

import sys
from typing import Any

import numpy as np

from vlaprobe.commands.recording.recorder import Recorder
from vlaprobe.evaluate.attribution import Verdict
from vlaprobe.scenes.libero import SETTLE_STEPS, STEP_LIMITS
from vlaprobe.scenes.libero.binding import all_hold, sensor_arguments
from vlaprobe.scenes.libero.problems import BddlProblem

_PUBLISHED_LIMITS = STEP_LIMITS | {"libero-90": 400}


def published_limit(folder: str) -> int:
    """Return the step limit of the suite in this folder or of which it is a variant, or else the shortest."""
    name = folder.replace("_", "-") + "-"
    limits = (limit for suite, limit in _PUBLISHED_LIMITS.items() if name.startswith(f"{suite}-"))
    return next(limits, min(_PUBLISHED_LIMITS.values()))


def is_idle(action: Any) -> bool:
    """Return whether this is the action that scripts send while objects settle: no motion, no closing."""
    return bool(not np.any(action[:-1]) and action[-1] <= 0)


class ScriptEpisodes:
    """Tracks a script's episodes from its calls. With `limit_grows`, a longer episode raises `limit`.

    It holds no environment, so it can outlive one.
    """

    def __init__(
        self,
        recorder: Recorder,
        problem: BddlProblem,
        instruction: str | None,
        limit: int,
        *,
        limit_grows: bool,
    ) -> None:
        self._recorder, self._task, self._to_keep = recorder, problem.task(instruction), problem.to_keep
        self._limit, self._limit_grows = limit, limit_grows
        # A policy that was told the file's name cannot be blamed for missing the goal inside the file.
        self._misled = instruction is not None and instruction.strip(" .").lower() == problem.misleading_name
        self.verdict: Verdict | None = None
        self._running, self._over, self._stepped = False, False, False
        self._steps = self._idle_steps = 0
        self._settling, self._began_idle, self._closed, self._kept = False, False, False, True

    def before_reset(self) -> None:
        """End any running episode, and allow the next to begin."""
        self.finish()
        self._over = self._stepped = False

    def before_init_state(self) -> None:
        """End the running episode if it has taken a step, and allow the next to begin."""
        if self._steps or self._idle_steps:
            self.finish()
        self._over = False

    def after_init_state(self, inner: Any) -> None:
        """Begin an episode, so that it is stored even if the policy breaks before its first action."""
        if not self._stepped:  # otherwise a reset may yet follow
            self._begin(inner)

    def before_step(self, inner: Any, action: Any) -> None:
        """Begin an episode if none has begun, and end it as an error if the action is not finite."""
        self._stepped = True
        if self._over:
            return
        if not self._running:
            self._begin(inner)
        self._settling = not self._steps and self._idle_steps < SETTLE_STEPS and is_idle(action)
        if self._idle_steps and not self._steps and not self._settling:
            self._start_recorder(inner)  # again, since the idle steps are no part of the episode
        if not np.isfinite(np.asarray(action, float)).all():
            self.finish(error=f"non-finite action at step {self._steps}")

    def after_step(self, inner: Any, action: Any, success: bool) -> None:
        """Record a step unless objects are still settling, and end the episode on success."""
        if not self._running:
            return
        if self._settling:
            self._idle_steps += 1
            return
        self._closed = bool(action[-1] > 0) if action[-1] else self._closed
        self._kept = all_hold(inner, self._to_keep)
        self._recorder.step(self._closed)
        if not self._steps:
            self._began_idle = is_idle(action)
        self._steps += 1
        if self._limit_grows:
            self._limit = max(self._limit, self._steps)
        if success:
            self.finish(success=True)

    def finish(self, success: bool = False, error: BaseException | str | None = None) -> None:
        """Judge and store the running episode, or discard it if it has neither a step nor an error."""
        if not self._running:
            return
        if not success and error is None:
            error = self._cut_short()
        no_steps = not self._steps and error is None
        self._steps, self._running, self._over = 0, False, True
        if no_steps:
            self._recorder.cancel()
            return
        self.verdict = self._recorder.finish(
            success, error=error, attributable=self._kept and not self._misled
        )

    def abort(self, inner: Any, error: BaseException) -> None:
        """End the episode as an error, even if it had not yet begun."""
        if not (self._running or self._over):
            self._begin(inner)
        self.finish(error=error)

    def abandon(self) -> None:
        """End the last episode, as an error if the script is exiting through an exception."""
        crash = None if hasattr(sys, "ps1") else getattr(sys, "last_value", None)
        self.finish(error=sys.exception() or crash)

    def _cut_short(self) -> str | None:
        """Say why a failure is an error, if it is. Published scripts swallow a policy's exceptions."""
        steps, limit = self._steps, self._limit
        # Some scripts count their idle steps toward the limit, and a policy's own may pass for the script's.
        with_idle = steps + self._idle_steps
        wait_is_known = self._idle_steps == SETTLE_STEPS and not self._began_idle
        if steps >= limit or (steps and (with_idle == limit if wait_is_known else with_idle >= limit)):
            return None
        advice = (
            "if it has another limit, give that to record_libero as max_steps"
            if steps
            else "the policy never acted; if the script sets up scenes without playing them, give max_steps=0"
        )
        return f"the script left the episode before its step limit\nafter {steps} of {limit} steps; {advice}"

    def _begin(self, inner: Any) -> None:
        self._start_recorder(inner)
        self._running, self._closed, self._kept, self._idle_steps, self.verdict = True, False, True, 0, None

    def _start_recorder(self, inner: Any) -> None:
        task = self._task
        parts = sensor_arguments(inner, task.objects, task.destinations)
        self._recorder.cancel()
        self._recorder.start(instruction=task.instruction, goal=task.goal, template=task.template, **parts)
