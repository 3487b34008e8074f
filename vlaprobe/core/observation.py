"""What a policy is shown."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from vlaprobe.core.arrays import Bools, Floats, Ints, Pixels
from vlaprobe.core.env import Frame, SceneInfo
from vlaprobe.core.episode import EpisodeSpec
from vlaprobe.core.geometry import heading
from vlaprobe.core.task import Goal, Task


@dataclass(frozen=True, kw_only=True)
class RobotObservation:
    """What the robot senses, in metres and radians in its base frame: x forward, y left, z up."""

    images: Mapping[str, Pixels]  # camera -> (n, height, width, 3) RGB, top row first
    ee_pos: Floats  # (n, 3), the point between the fingertips
    ee_rpy: Floats  # (n, 3), zero when pointing down with the fingers closing along y
    gripper: Floats  # (n,), 0 closed to 1 open
    joints: Floats  # (n, joints)
    state: Mapping[str, Floats] = field(default_factory=dict)  # further proprioception of the benchmark's

    @property
    def libero_state(self) -> Floats | None:
        """The eight numbers of LIBERO's datasets, or None on another benchmark."""
        return self.state.get("libero")


@dataclass(frozen=True, kw_only=True)
class Window(RobotObservation):
    """The last `Policy.frame_window` control steps, oldest first. Every array starts with `(n, window)`.

    At an episode's start its first step fills the window, and `real` is False on the copies.
    """

    real: Bools


@dataclass(frozen=True)
class PrivilegedState:
    """The ground truth of `n` episodes. Each view of it is worked out when it is first read."""

    episodes: Sequence[EpisodeSpec]
    scenes: Sequence[SceneInfo]
    frame: Frame
    expert: Any  # as `Benchmark.expert` gives it

    @cached_property
    def poses(self) -> list[dict[str, Floats]]:
        objects, first = self.frame.object_poses, self.scenes[0]
        if objects.dtype != object and all(scene is first for scene in self.scenes):
            return _poses(first, objects)
        return [_poses(scene, own[None])[0] for scene, own in zip(self.scenes, objects, strict=True)]

    @cached_property
    def goal(self) -> list[Goal]:
        return [episode.instruction.goal for episode in self.episodes]

    @cached_property
    def sizes(self) -> list[Mapping[str, Sequence[float]]]:
        return [scene.sizes for scene in self.scenes]

    @cached_property
    def task(self) -> list[Task]:
        return [episode.task for episode in self.episodes]

    @cached_property
    def articulations(self) -> list[dict[str, float]]:
        if (rows := self.frame.articulations) is None:
            return [{} for _ in self.scenes]
        pairs = zip(self.scenes, rows, strict=True)
        return [dict(zip(scene.articulations, row.tolist(), strict=True)) for scene, row in pairs]


def _poses(scene: SceneInfo, objects: Floats) -> list[dict[str, Floats]]:
    count, objects = len(scene.objects), objects.astype(float)
    poses = np.zeros((len(objects), len(scene.sizes), 4))
    poses[:, :count, :3], poses[:, :count, 3] = objects[..., :3], heading(objects[..., 3:])
    poses[:, count:, :3] = scene.regions[[name not in scene.objects for name in scene.destinations], :3]
    poses[..., :3] -= scene.origin
    return [dict(zip(scene.sizes, row, strict=True)) for row in poses]


@dataclass(frozen=True, kw_only=True)
class Observation(RobotObservation):
    """What `n` episodes look like now. The properties need `Policy.privileged`."""

    instruction: Sequence[str]
    step: Ints  # (n,), control steps so far
    memory: Sequence[dict[Any, Any]]  # each episode's own, empty at its start
    rng: Sequence[np.random.Generator]  # each episode's own
    window: Window
    goal_images: Mapping[str, Pixels]  # like `images`, with the goal achieved; see `Policy.goal_image`
    _privileged: PrivilegedState | None = None

    def __len__(self) -> int:
        return len(self.instruction)

    @property
    def poses(self) -> Sequence[Mapping[str, Floats]]:
        """`poses[i][name]` is `(x, y, z, yaw)` of an object's centre or a destination's floor centre."""
        return self.privileged("poses").poses

    @property
    def goal(self) -> Sequence[Goal]:
        """The goal that each instruction names, or the first step of its `task`."""
        return self.privileged("goal").goal

    @property
    def sizes(self) -> Sequence[Mapping[str, Sequence[float]]]:
        """`sizes[i][name]` is an object's full extents, or a destination's floor and wall height."""
        return self.privileged("sizes").sizes

    @property
    def task(self) -> Sequence[Task]:
        """The predicates that each instruction asks for."""
        return self.privileged("task").task

    @property
    def lids(self) -> Sequence[Mapping[str, float]]:
        """`lids[i][name]` is how far an entity that opens is open, from 0 to 1."""
        return self.privileged("lids").articulations

    def privileged(self, wanted: str) -> PrivilegedState:
        """Return the ground truth, or raise an error that names the `wanted` property."""
        if self._privileged is None:
            raise AttributeError(f"obs.{wanted} is privileged: set `privileged = True` on the policy")
        return self._privileged
