"""`Recorder` makes a run folder from a loop of your own, in any simulator."""

import math
import os
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from importlib.metadata import version
from typing import Any, TypeVar

import mujoco
import numpy as np

from vlaprobe.core.arrays import Floats
from vlaprobe.core.env import Frame, SceneInfo
from vlaprobe.core.episode import EpisodeSpec
from vlaprobe.core.errors import InputError
from vlaprobe.core.suite import check_split_name
from vlaprobe.evaluate.attribution import Verdict, judge, rules_in_force
from vlaprobe.evaluate.settings import PolicyRecord, Settings
from vlaprobe.evaluate.trace import make_trace, measured_actions
from vlaprobe.records import reading
from vlaprobe.results.storage import parts
from vlaprobe.results.storage.conflicts import join
from vlaprobe.results.storage.folder import RunFolder
from vlaprobe.results.storage.task_index import TaskIndex
from vlaprobe.scenes.sensors import Place, Sensors
from vlaprobe.scenes.task_suite import TaskSpec, TaskSuite

_Part = TypeVar("_Part", bound=Place)
_FIELDS = ("ee_pose", "gripper", "joints", "object_poses", "contacts")
_GRIPPER_SLACK = 0.05
_NO_STEP_SECONDS = 1.0  # for an episode that ended before its first step, whose rate cannot be known


@dataclass
class _Recording:
    task: TaskSpec
    scene: SceneInfo
    frames: list[Frame]
    times: list[float]
    step_seconds: float | None = None  # None where it is measured on MuJoCo's clock
    opens: list[bool] = field(default_factory=list)  # the command that led to each frame but the first
    sound: bool = True


class Recorder:
    """Stores the episodes of your own loop in a run folder.

    For each episode call `start`, or `start_arrays` outside MuJoCo, then `step` after every control step,
    and then `finish`.

    It only reads the simulation. `policy` and `split` are names in tables. A folder holds one `suite`, and
    any number of recorders may add to it, also at once. `opengl` names the backend that draws the policy's
    pictures, and `warnings` are shown beside its score. Name any other `simulator`, so that the folder
    does not record MuJoCo's version.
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
        simulator: str = "MuJoCo",
    ) -> None:
        check_split_name(split)
        if not policy:
            raise InputError("`policy` needs a name, for the tables")
        with reading("Recorder"):
            external = TaskSuite(name=suite, simulator=simulator, recorded=True)
            joined, release = time.time_ns(), version("vlaprobe")
            record = PolicyRecord(
                label=policy, privileged=False, identity={}, vlaprobe=release, joined=joined, opengl=opengl
            )
        settings = Settings(
            seed=0,
            draw=0,
            max_steps=None,
            mujoco=mujoco.__version__ if simulator == "MuJoCo" else None,
            world="",
            suite=external,
        )
        self._folder = RunFolder(RunFolder(out).path.absolute())  # the script may change its directory
        self._label, self._split = policy, split
        join(self._folder, settings, {policy: record}, with_results=[policy])
        self._folder.add_warnings(policy, warnings)
        self._tasks = TaskIndex(self._folder.path)
        self._episode: _Recording | None = None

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
        """Begin an episode in MuJoCo, once its objects have settled.

        `goal` is `(object, destination)`, a list of those, or None for a task of another kind. `hand` is the
        site or body between the fingertips, and `fingers` are two bodies. `objects` are bodies, and
        `destinations` sites, bodies or geoms; a dict gives them other names in tables.
        """
        bodies, places = _by_name(objects), _by_name(destinations)
        task = self._task(instruction, goal, list(bodies), list(places), template)
        sensors = Sensors(model, data, hand, fingers, bodies, places)
        self._episode = _Recording(task, sensors.scene(), [sensors.read()], [data.time])
        self._sensors, self._data, self._instabilities = sensors, data, sensors.instabilities()

    def start_arrays(
        self,
        instruction: str,
        goal: Sequence[str] | Sequence[Sequence[str]] | None,
        frame: Frame,
        *,
        objects: Mapping[str, Sequence[float]],
        destinations: Mapping[str, Sequence[float]],
        control_hz: float,
        template: str | None = None,
    ) -> None:
        """Begin an episode in any simulator, after which `step` takes each frame. z is up from the table top.

        Args:
            frame: The first `vp.Frame`, whose rows of objects are in the order of `objects`.
            objects: Each object's full extents in x, y and z.
            destinations: The x, y and z of each floor's centre, its full extents, and its walls' height.
        """
        task = self._task(instruction, goal, list(objects), list(destinations), template)
        sizes = _numbers("each size in `objects`", list(objects.values()), (len(objects), 3))
        regions = _numbers(
            "each of `destinations`", list(destinations.values()) or np.zeros((0, 6)), (len(destinations), 6)
        )
        if not (
            np.all(sizes > 0)
            and np.all(regions[:, 3:5] > 0)
            and np.isfinite(regions).all()
            and 0 < control_hz < math.inf
        ):
            raise InputError("sizes and `control_hz` must be finite and above 0")
        scene = SceneInfo(task.objects, sizes, task.destinations, regions * (1, 1, 1, 0.5, 0.5, 1))
        self._episode = _Recording(task, scene, [_checked(frame, len(objects))], [0.0], 1 / control_hz)
        self._episode.sound = bool(self._episode.frames[0].is_finite())

    def step(self, closed: bool, frame: Frame | None = None) -> None:
        """Record a control step. `closed` is whether its action told the fingers to close.

        After `start_arrays`, give the `frame` that followed it too.
        """
        episode = self._under_way()
        if not isinstance(closed, bool | np.bool_):
            raise InputError(f"`closed` is True or False, as in `action[-1] > 0`, not {closed!r}")
        if (frame is None) != (episode.step_seconds is None):
            raise InputError("`step` takes a frame after `start_arrays`, and none after `start`")
        if frame is None:
            frame, now, instabilities = self._sensors.read(), self._data.time, self._sensors.instabilities()
            episode.sound &= not (
                instabilities and (instabilities != self._instabilities or now <= episode.times[-1])
            )
        else:
            frame, now = _checked(frame, len(episode.scene.objects)), episode.times[-1] + 1
        episode.sound &= bool(frame.is_finite())
        if not episode.sound:
            return
        if now <= episode.times[-1]:
            raise InputError(
                "data.time has not advanced. Call `step` once after each control step; and if a reset "
                "rebuilds the simulation, give `start` the new model and data"
            )
        episode.frames.append(frame)
        episode.times.append(now)
        episode.opens.append(not closed)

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
        recorded, self._episode = self._under_way(), None
        if isinstance(error, BaseException):
            error = f"{type(error).__name__}: {error}".removesuffix(": ")
        if not recorded.sound:
            error = f"the simulation is unstable at step {len(recorded.frames)}"
        task, steps = recorded.task, len(recorded.opens)
        index = self._tasks.claim(self._label, self._split, task)
        episode = EpisodeSpec(self._split, index, 0, task.said, task.objects, task.destinations)
        arrays: dict[str, Any] = {
            name: np.array([getattr(one, name) for one in recorded.frames]) for name in _FIELDS
        }
        frames = Frame(**arrays)
        measured_seconds = round(float(np.median(np.diff(recorded.times))), 9) if steps else _NO_STEP_SECONDS
        trace = make_trace(
            *(episode, recorded.scene, frames, measured_actions(frames.ee_pose, np.array(recorded.opens))),
            step_seconds=recorded.step_seconds or measured_seconds,
            steps=steps,
            success=bool(success) and error is None,
            ending="error" if error is not None else "success" if success else "done" if stopped else "limit",
            intent=None,
            error=None if error is None else str(error),
        )
        verdict = judge(trace := trace if attributable else replace(trace, goal=()))
        self._folder.add_episodes(
            self._label, parts.to_table(self._label, [(episode, trace, verdict)], rules_in_force())
        )
        return verdict

    def cancel(self) -> None:
        """Drop the episode under way, if there is one, without storing it."""
        self._episode = None

    def _task(
        self, instruction: str, goal: Any, objects: list[str], destinations: list[str], template: str | None
    ) -> TaskSpec:
        if self._episode is not None:
            raise InputError(
                "an episode is under way: call `finish` before the next `start`, with `error=` if it broke"
            )
        pairs = [goal] if goal and isinstance(goal, Sequence) and isinstance(goal[0], str) else goal or []
        with reading("Recorder.start"):
            names = {"objects": objects, "destinations": destinations, "goal": pairs}
            return TaskSpec.model_validate(
                {"instruction": instruction, "template": template or instruction} | names
            )

    def _under_way(self) -> _Recording:
        if self._episode is None:
            raise InputError("no episode is under way: call `start` first")
        return self._episode


def _numbers(name: str, values: Any, shape: tuple[int, ...]) -> Floats:
    with reading(name):
        if (array := np.array(values, float)).shape != shape:
            raise ValueError(f"expected an array of shape {shape}, not {array.shape}")
    return array


def _checked(frame: Frame, objects: int) -> Frame:
    """Return a copy of a user's frame, since a simulator may change its arrays in place."""
    shapes = {"ee_pose": (6,), "gripper": (), "object_poses": (objects, 7), "contacts": (objects, 2)}
    arrays: dict[str, Any] = {
        name: _numbers(name, getattr(frame, name), shape) for name, shape in shapes.items()
    }
    if arrays["gripper"] < -_GRIPPER_SLACK or arrays["gripper"] > 1 + _GRIPPER_SLACK:
        raise InputError(f"`gripper` is from 0, closed, to 1, open, not {frame.gripper}")
    return Frame(**arrays)


def _by_name(parts: Sequence[_Part] | Mapping[str, _Part]) -> Mapping[str, _Part]:
    if isinstance(parts, Mapping):
        return parts
    listed: Sequence[Any] = [parts] if isinstance(parts, str) else parts
    return {part[0] if isinstance(part, tuple) else part: part for part in listed}
