"""The one interface between a policy and the evaluator."""

import enum
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Final, Self, cast

import numpy as np
from numpy.typing import ArrayLike

from vlaprobe.core.arrays import Bools, Floats, Ints, Pixels
from vlaprobe.core.task import Goal, Task
from vlaprobe.scenes.action_conversion import ACTION_SPACES, ActionSpaceName
from vlaprobe.scenes.robots.registry import RobotName
from vlaprobe.scenes.tabletop.skills import Skills
from vlaprobe.scenes.tabletop.suite import Training


class NoParse(enum.Enum):
    """The type of `NO_PARSE`."""

    NO_PARSE = "no_parse"


NO_PARSE: Final = NoParse.NO_PARSE
Intent = Goal | NoParse | None


@dataclass(frozen=True)
class Window:
    """The last `Policy.frame_window` control steps, oldest first. Every array starts with `(n, window)`.

    At an episode's start its first step fills the window, and `real` is False on the copies.
    """

    images: Mapping[str, Pixels]
    ee_pos: Floats
    ee_rpy: Floats
    gripper: Floats
    joints: Floats
    real: Bools
    libero_state: Floats | None = None


@dataclass(frozen=True)
class PrivilegedState:
    """What only a privileged policy sees."""

    poses: Sequence[Mapping[str, Floats]]
    goal: Sequence[Goal]
    sizes: Sequence[Mapping[str, Sequence[float]]]
    task: Sequence[Task]
    lids: Sequence[Mapping[str, float]]
    # For the controller of a planner, and of `oracle` in a suite of chores.
    skills: Skills | None = None
    places: Sequence[Mapping[str, str]] = ()


@dataclass(frozen=True)
class Observation:
    """What `n` episodes look like now. Metres and radians in the base frame: x forward, y left, z up."""

    instruction: Sequence[str]
    images: Mapping[str, Pixels]  # camera -> (n, height, width, 3) RGB, top row first
    ee_pos: Floats  # (n, 3), the point between the fingertips
    ee_rpy: Floats  # (n, 3), zero when pointing down with the fingers closing along y
    gripper: Floats  # (n,), 0 closed to 1 open
    joints: Floats  # (n, joints)
    step: Ints  # (n,), control steps so far
    memory: Sequence[dict[Any, Any]]  # each episode's own, empty at its start
    rng: Sequence[np.random.Generator]  # each episode's own
    window: Window
    goal_images: Mapping[str, Pixels]  # like `images`, with the goal achieved; see `Policy.goal_image`
    _truth: PrivilegedState | None = None
    libero_state: Floats | None = None  # (n, 8), in LIBERO alone: its own state, as its data sets hold it

    def __len__(self) -> int:
        return len(self.instruction)

    @property
    def poses(self) -> Sequence[Mapping[str, Floats]]:
        """`poses[i][name]` is `(x, y, z, yaw)` of an object's centre or a destination's floor centre."""
        return self.truth("poses").poses

    @property
    def goal(self) -> Sequence[Goal]:
        """The goal that each instruction names, or the first step of its `task`."""
        return self.truth("goal").goal

    @property
    def sizes(self) -> Sequence[Mapping[str, Sequence[float]]]:
        """`sizes[i][name]` is an object's full extents, or a destination's floor and wall height."""
        return self.truth("sizes").sizes

    @property
    def task(self) -> Sequence[Task]:
        """All that each instruction asks for."""
        return self.truth("task").task

    @property
    def lids(self) -> Sequence[Mapping[str, float]]:
        """`lids[i][box]` is from 0, shut, to 1, open."""
        return self.truth("lids").lids

    def truth(self, field: str) -> PrivilegedState:
        if self._truth is None:
            raise AttributeError(f"obs.{field} is privileged: set `privileged = True` on the policy")
        return self._truth


@dataclass(frozen=True)
class Reply:
    """Actions, with one entry per episode in each of the optional fields."""

    actions: ArrayLike
    done: Sequence[bool] | Bools | None = None  # end the episode after these actions
    intent: Sequence[Intent] | None = None  # the goal it understood; None states nothing


class Configured:
    """Remembers its constructor's arguments, so that a run folder can tell two settings of a class apart."""

    label: str | None = None  # the name in tables; by default the class's
    _arguments: tuple[tuple[object, ...], dict[str, object]]

    def __new__(cls, *args: Any, **kwargs: Any) -> Self:
        self = super().__new__(cls)
        self._arguments = (args, kwargs)
        return self


class _RateOfActionSpace:
    """The default of `Policy.control_hz`, which a class or an instance may simply assign over."""

    def __get__(self, policy: "Policy | None", kind: "type[Policy]") -> float:
        name = (kind if policy is None else policy).action_space
        return ACTION_SPACES.get(name, ACTION_SPACES["bridge"]).control_hz


class Policy(Configured, ABC):
    """Write `act`. The attributes declare what the evaluator should do around it."""

    cameras: Mapping[str, tuple[int, int]] = {}  # "main" or "wrist" -> (height, width) to draw
    privileged: bool = False  # adds obs.poses and obs.goal, and reports say so
    goal_image: bool = False  # fills obs.goal_images
    action_space: ActionSpaceName = "bridge"  # or "libero", "droid", "absolute"
    robot: RobotName | None = None  # the one it was made for, which a run takes in place of the suite's
    control_hz: float = cast(float, _RateOfActionSpace())  # 5, but 20 for "libero" and 15 for "droid"
    frame_window: int = 1  # control steps in obs.window
    execute_steps: int | None = None  # rows of a chunk to run before asking again; None runs all
    ensemble_decay: float | None = None  # ask every step; the j-th oldest chunk weighs exp(-decay * j)
    max_batch: int | None = None  # episodes in one call, unless the user sets `--batch`
    one_at_a_time: bool = False  # never two episodes under way, for a model with state outside obs.memory

    @abstractmethod
    def act(self, obs: Observation) -> ArrayLike | Reply:
        """Return `(n, 7)` actions `(dx, dy, dz, droll, dpitch, dyaw, grip)`, or chunks `(n, steps, 7)`.

        Another `action_space` has columns of its own: see docs/robots.md.
        """

    def study(self, training: Training) -> None:
        """Called before a run, with the part of the suite that is not held out."""

    def prepare_frame(self, camera: str, frame: Pixels) -> Pixels:
        """Turn one drawn frame into the one in `obs`, of any fixed size.

        Runs once a frame, on several threads, while `act` works on other episodes.
        """
        return frame

    def provenance(self) -> Mapping[str, object]:
        """JSON values that decide this policy's behaviour, such as a checkpoint's hash.

        The run folder records them, and refuses to resume when they differ.
        """
        return {}
