"""`Recorder`: a run folder from a loop of your own, in any MuJoCo environment."""

import math
import os
import time
from collections.abc import Mapping, Sequence
from importlib.metadata import version
from typing import Any, TypeVar

import mujoco
import numpy as np

from vlaprobe.commands.recording.takes import Take
from vlaprobe.core.episode import NO_LAYOUT, EpisodeSpec
from vlaprobe.core.errors import InputError
from vlaprobe.core.trace import Ending
from vlaprobe.evaluate.attribution import Verdict, judge
from vlaprobe.evaluate.rollout.simulation import Conduct, storable
from vlaprobe.evaluate.settings import PolicyRecord, Settings
from vlaprobe.records import reading
from vlaprobe.results.storage import parts
from vlaprobe.results.storage.conflicts import admit
from vlaprobe.results.storage.folder import RunFolder
from vlaprobe.results.storage.task_index import TaskIndex
from vlaprobe.scenes.sensors import Place, Sensors
from vlaprobe.scenes.tabletop.suite import check_split_name
from vlaprobe.scenes.task_suite import TaskSpec, TaskSuite

_Part = TypeVar("_Part", bound=Place)
_NO_STEP_SECONDS = 1.0  # for an episode that ended before its first step, whose rate cannot be known


class Recorder:
    """For each episode call `start`, then `step` after every control step, then `finish`.

    It only reads the simulation. `policy` and `split` are names in tables. A folder holds one `suite`, and
    any number of recorders may add to it, also at once. `opengl` names the backend that draws the policy's
    pictures, and `warnings` are shown beside its score.
    """

    def __init__(
        self,
        out: str | os.PathLike[str],
        policy: str,
        *,
        split: str = "test",
        suite: str = "recorded",
        opengl: str | None = None,
        warnings: Sequence[str] = (),
    ) -> None:
        check_split_name(split)
        if not policy:
            raise InputError("`policy` needs a name, for the tables")
        with reading("Recorder"):
            external = TaskSuite(name=suite, simulator="MuJoCo", recorded=True)
            joined, release = time.time_ns(), version("vlaprobe")
            record = PolicyRecord(
                label=policy, privileged=False, identity={}, vlaprobe=release, joined=joined, opengl=opengl
            )
        settings = Settings(
            seed=0, draw=0, max_steps=None, mujoco=mujoco.__version__, world="", suite=external
        )
        self._folder = RunFolder(RunFolder(out).path.absolute())  # the script may change its directory
        self._label, self._split = policy, split
        admit(self._folder, settings, {policy: record}, with_results=[policy])
        self._folder.add_warnings(policy, warnings)
        self._register = TaskIndex(self._folder)
        self._take: Take | None = None

    def start(
        self,
        model: mujoco.MjModel,
        data: mujoco.MjData,
        instruction: str,
        goal: Sequence[str] | Sequence[Sequence[str]] | None,
        *,
        hand: str,
        fingers: Sequence[str],
        objects: Sequence[str] | Mapping[str, str],
        destinations: Sequence[Place] | Mapping[str, Place],
        template: str | None = None,
    ) -> None:
        """Begin an episode, once its objects have settled.

        `goal` is `(object, destination)`, a list of those, or None for a task of another kind. `hand` is the
        site or body between the fingertips, and `fingers` are two bodies. `objects` are bodies, and
        `destinations` sites, bodies or geoms; a dict gives them other names in tables.
        """
        if self._take is not None:
            raise InputError(
                "an episode is under way: call `finish` before the next `start`, with `error=` if it broke"
            )
        bodies, places = _by_name(objects), _by_name(destinations)
        pairs = [goal] if goal and isinstance(goal, Sequence) and isinstance(goal[0], str) else goal or []
        with reading("Recorder.start"):
            names = {"objects": list(bodies), "destinations": list(places), "goal": pairs}
            task = TaskSpec.model_validate(
                {"instruction": instruction, "template": template or instruction} | names
            )
        self._sensors = Sensors(model, data, hand, fingers, bodies, places)
        self._take = Take(task, self._sensors.sizes, self._sensors.regions, [self._sensors.read()])
        self._instabilities, self._sound = self._sensors.instabilities(), True

    def step(self, closed: bool) -> None:
        """`closed` is whether the action that just ran told the fingers to close."""
        take, frame = self._under_way(), self._sensors.read()
        if not isinstance(closed, bool | np.bool_):
            raise InputError(f"`closed` is True or False, as in `action[-1] > 0`, not {closed!r}")
        advanced, instabilities = frame.time > take.frames[-1].time, self._sensors.instabilities()
        restarted = instabilities and (instabilities != self._instabilities or not advanced)
        self._sound &= math.isfinite(frame.hand.sum() + frame.objects.sum()) and not restarted
        if not self._sound:
            return
        if not advanced:
            raise InputError(
                "data.time has not advanced. Call `step` once after each control step; and if a reset "
                "rebuilds the simulation, give `start` the new model and data"
            )
        take.add(frame, bool(closed))

    def finish(
        self,
        success: bool,
        *,
        stopped: bool = False,
        error: str | BaseException | None = None,
        attributable: bool = True,
    ) -> Verdict:
        """Judge and store the episode. `success` is the environment's own flag.

        A failure is taken to have met the step limit, unless the policy `stopped` by itself. With `error`,
        it is no failure of the policy's. One that is not `attributable` failed for a reason outside `goal`.
        """
        if np.size(success) != 1 or success not in (0, 1):
            raise InputError(f"`success` is True or False, not {success!r}")
        take, self._take = self._under_way(), None
        take.attributable = attributable
        if isinstance(error, BaseException):
            error = f"{type(error).__name__}: {error}".removesuffix(": ")
        if not self._sound:
            error = f"the simulation is unstable at step {len(take.frames)}"
        ending: Ending = "success" if success else "done" if stopped else "limit"
        conduct = Conduct(
            steps=len(take.closed),
            success=bool(success) and error is None,
            ending=ending if error is None else "error",
            intent=None,
            error=None if error is None else storable(str(error)),
            clipped=0,
            attempts=(),
        )
        times = [frame.time for frame in take.frames]
        step_seconds = round(float(np.median(np.diff(times))), 9) if take.closed else _NO_STEP_SECONDS
        verdict = judge(trace := take.trace(step_seconds, conduct))
        index = self._register.claim(self._label, self._split, take.task)
        episode = EpisodeSpec(self._split, index, take.task.said, NO_LAYOUT, seed=0)
        self._folder.add_episodes(self._label, parts.to_table(self._label, [(episode, trace, verdict)]))
        return verdict

    def cancel(self) -> None:
        """Drop the episode under way, if there is one, without storing it."""
        self._take = None

    def _under_way(self) -> Take:
        if self._take is None:
            raise InputError("no episode is under way: call `start` first")
        return self._take


def _by_name(parts: Sequence[_Part] | Mapping[str, _Part]) -> Mapping[str, _Part]:
    if isinstance(parts, Mapping):
        return parts
    listed: Sequence[Any] = [parts] if isinstance(parts, str) else parts
    return {part[0] if isinstance(part, tuple) else part: part for part in listed}
