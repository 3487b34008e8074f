"""The interface to a simulator. An environment never sees a policy."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from types import MappingProxyType
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from vlaprobe.core.arrays import Bools, Floats, Ints, Pixels
from vlaprobe.core.edits import Edit
from vlaprobe.core.episode import EpisodeSpec

Faults = dict[int, str]  # for each environment whose state cannot be trusted, the reason
Size = tuple[int, int]  # height and width


@dataclass(frozen=True)
class EnvSpec:
    """What an environment offers a policy. It is known without starting the simulator."""

    robot: str
    joints: int  # of the arm, which come first in `Frame.joints`
    seconds: float  # an episode's default time limit
    cameras: tuple[str, ...] = ("main",)
    action_spaces: tuple[str, ...] = ("bridge",)
    control_hz: float | None = None  # its own rate, which a policy's must divide; None takes any
    state_keys: tuple[str, ...] = ()  # those of `Frame.state`
    edits: tuple[type, ...] = ()  # the kinds that `apply` takes
    aspect: float = 4 / 3  # the width of the cameras' view over its height
    settle_seconds: float = 0.0  # how long objects may take to come to rest after the last action
    max_envs: int | None = None  # the largest default batch; required where each environment is a process
    shared_scene: bool = False  # any environment can quickly render the state of any episode of the split


@dataclass(frozen=True)
class SceneInfo:
    """What stays the same through an episode. Lengths are in metres, and z is up from the table top."""

    objects: tuple[str, ...]
    object_sizes: Floats  # (objects, 3): full extents
    destinations: tuple[str, ...]  # an object that others can be put on is in both
    # (destinations, 6): the floor's centre x, y and z, half extents in x and y, and the walls' height
    regions: Floats
    articulations: tuple[str, ...] = ()  # the entities that open and close
    origin: tuple[float, float, float] = (0.0, 0.0, 0.0)  # of the frame that policies see
    low_walls: bool = False  # the gripper can reach the floor of every destination

    @cached_property
    def sizes(self) -> Mapping[str, tuple[float, ...]]:
        """Each object's full extents, and then each other destination's floor and wall height."""
        sizes = dict(zip(self.objects, map(tuple, self.object_sizes.tolist()), strict=True))
        for name, size in zip(self.destinations, (self.regions[:, 3:] * (2, 2, 1)).tolist(), strict=True):
            sizes.setdefault(name, tuple(size))
        return MappingProxyType(sizes)


@dataclass(frozen=True)
class Frame:
    """The ground truth at one control step.

    The shapes are those of one environment. A `VectorEnv` puts `n` in front of each. Where its scenes differ
    in size, a field is instead an array of `n` arrays, with dtype object, as `stack` makes it. A field that
    only some of them have is then empty in the others, and not None.
    """

    ee_pose: Floats  # (6,): between the fingertips; roll, pitch and yaw are zero when pointing down
    gripper: Floats | float  # 0 closed to 1 open
    object_poses: Floats  # (objects, 7): each centre, and a wxyz quaternion
    contacts: Bools  # (objects, 2): whether each finger touches it
    joints: Floats = field(default_factory=lambda: np.zeros(0))
    articulations: Floats | None = None  # (articulations,): 0 closed to 1 open
    predicates: Bools | None = None  # whether each of the task's predicates holds
    render_state: Floats | None = None  # what `render` needs, if the joints and object poses are not enough
    state: Mapping[str, Floats] = field(default_factory=dict)  # further proprioception, for `obs.state`

    def is_finite(self) -> Bools:
        """Return whether the poses and the gripper are finite, for one environment or for each of several."""
        poses = self.object_poses
        sums = [one.sum() for one in poses] if poses.dtype == object else poses.sum(axis=(-2, -1))
        return np.asarray(np.isfinite(self.ee_pose.sum(axis=-1) + self.gripper + sums))


class StepResult(NamedTuple):
    """The result of one control step, with a row for each environment that was stepped."""

    frame: Frame
    success: Bools
    at_rest: Bools  # no object moves
    clipped: Bools  # the action's target was out of reach
    faults: Faults
    commands: Floats | None = None  # the actions as Bridge's; without them, the measured motion is judged


class VectorEnv(ABC):
    """Several environments, each of which holds one episode at a time.

    Every method takes the sorted `ids` of those that it concerns. Several threads may call `render` at once,
    and its `ids` may repeat.
    """

    @abstractmethod
    def reset(self, ids: Ints, episodes: Sequence[EpisodeSpec]) -> Faults:
        """Start an episode in each environment, without its `edits`."""

    @abstractmethod
    def describe(self, ids: Ints) -> Sequence[SceneInfo]:
        """Return each environment's scene."""

    @abstractmethod
    def observe(self, ids: Ints) -> Frame:
        """Return the present frame."""

    @abstractmethod
    def step(self, ids: Ints, actions: Floats, hold: Bools) -> StepResult:
        """Run one action in each. Where `hold` is set, the robot keeps still while objects settle."""

    @abstractmethod
    def render(self, ids: Ints, camera: str, size: Size, states: Floats) -> Pixels:
        """Return `(n, height, width, 3)` RGB images of these render states, and change nothing."""

    @abstractmethod
    def get_state(self, ids: Ints) -> Sequence[Any]:
        """Return a picklable state for each, after which the same actions give the same frames exactly."""

    @abstractmethod
    def set_state(self, ids: Ints, states: Sequence[Any]) -> None:
        """Restore states from `get_state`, which may be of any episode in an environment made alike."""

    @abstractmethod
    def apply(self, ids: Ints, edit: Edit) -> Faults:
        """Make one of the edits that `EnvSpec.edits` lists."""

    def close(self) -> None:
        """Release the simulators."""


class Env(ABC):
    """One environment, for a simulator that does not batch. Its methods are as in `VectorEnv`.

    `SyncVectorEnv` and `SubprocessVectorEnv` construct it without arguments, and set `action_space` and
    `control_hz` before each `reset`. An exception makes the episode an error, and never a failure.
    """

    action_space = "bridge"
    control_hz = 5.0
    clipped = False  # whether the last action's target was out of reach

    @abstractmethod
    def reset(self, episode: EpisodeSpec) -> None:
        """Start the episode."""

    @abstractmethod
    def describe(self) -> SceneInfo:
        """Return the scene."""

    @abstractmethod
    def observe(self) -> Frame:
        """Return the present frame."""

    @abstractmethod
    def step(self, action: Floats) -> bool:
        """Run one action, and return whether the task is now done."""

    @abstractmethod
    def render(self, camera: str, size: Size, state: Floats) -> Pixels:
        """Return a `(height, width, 3)` RGB image of this render state, top row first."""

    @abstractmethod
    def get_state(self) -> Any:
        """Return a copy of all that decides what happens next."""

    @abstractmethod
    def set_state(self, state: Any) -> None:
        """Restore a state from `get_state`."""

    def hold(self) -> bool:
        """Keep the robot still for one step, and return as `step` does. `EnvSpec.settle_seconds` needs it."""
        raise NotImplementedError(f"{type(self).__name__} needs a `hold` method, or no settle_seconds")

    def apply(self, edit: Edit) -> None:
        """Make one of the edits that `EnvSpec.edits` lists."""
        raise NotImplementedError(f"{type(self).__name__} cannot apply {edit}")


def positions(joints: Floats, object_poses: Floats) -> Floats:
    """Return the default render state of each of `n` frames: its joints, and then its object poses."""
    return np.hstack([joints, object_poses.reshape(len(joints), -1)])


def stack(rows: Sequence[Any]) -> NDArray[Any]:
    """Return one array of these arrays, with dtype object if their shapes differ."""
    return np.array(rows) if len({row.shape for row in rows}) == 1 else np.fromiter(rows, object, len(rows))
