"""What a policy sees, built from the recorded frames. Pictures are drawn only when it is asked."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from types import MappingProxyType
from typing import Any

import numpy as np

from vlaprobe.adapters.planner import Planner
from vlaprobe.core.actions import pinched
from vlaprobe.core.arrays import Floats, Ints, Pixels
from vlaprobe.core.episode import EpisodeSpec
from vlaprobe.core.policy import Observation, Policy, PrivilegedState, Window
from vlaprobe.core.trace import heading, positions
from vlaprobe.evaluate.rollout.buffer import TrajectoryBuffer
from vlaprobe.scenes.robots.registry import ROBOTS
from vlaprobe.scenes.symbolic_state import locate
from vlaprobe.scenes.tabletop.model import lid_travels, start_positions
from vlaprobe.scenes.tabletop.scene import Scene
from vlaprobe.scenes.tabletop.skills import Skills

Painter = Callable[[str, Floats], list[Pixels]]  # camera, rows of positions -> the prepared frames
ParallelMap = Callable[[Callable[[Any], Any], Iterable[Any]], Iterable[Any]]
_GOAL_FRAME = -1
_DRAWING_JOBS = 16  # few calls spread each one's own cost, and these are still enough to share among threads


@dataclass
class EpisodeState:
    """The part of an observation that belongs to one episode and lasts through it."""

    episode: EpisodeSpec
    rng: np.random.Generator
    memory: dict[Any, Any] = field(default_factory=dict)
    pictures: dict[tuple[str, int], Pixels] = field(default_factory=dict)  # by camera and frame


def make_painter(scene: Scene, policy: Policy) -> Painter:
    from vlaprobe.scenes.tabletop.cameras import (
        Cameras,  # Numba is slow to import, and most baselines need no picture
    )

    cameras = Cameras(scene)

    def paint(camera: str, where: Floats) -> list[Pixels]:
        height, width = policy.cameras[camera]
        return [policy.prepare_frame(camera, frame) for frame in cameras.draw(camera, (height, width), where)]

    return paint


class Observer:
    def __init__(
        self,
        scene: Scene,
        policy: Policy,
        log: TrajectoryBuffer,
        paint: Painter | None,
        parallel_map: ParallelMap,
    ) -> None:
        self._scene, self._policy, self._log = scene, policy, log
        self._paint, self._map = paint, parallel_map
        self._names = [*scene.things, *scene.destinations]
        everything = scene.things | scene.destinations
        self._sizes = MappingProxyType(
            {name: tuple(one.extents.tolist()) for name, one in everything.items()}
        )
        self._destination_poses = np.array([[*place.centre, 0, 0] for place in scene.destinations.values()])
        self._robot, self._boxes, self._skills = ROBOTS[scene.robot], list(scene.boxes), Skills(scene)
        self._plans = isinstance(policy, Planner)

    def observe(self, slots: Ints, viewpoints: Sequence[EpisodeState]) -> Observation:
        """Every array is a fresh copy, so a policy that writes into one changes nothing else."""
        log = self._log
        step = log.last[slots]
        wanted = step[:, None] + np.arange(1 - self._policy.frame_window, 1)
        frames = np.maximum(wanted, 0)
        hand, opening, joints = (
            array[slots[:, None], frames].astype(float)
            for array in (log.hand, log.opening, log.joints[..., : self._robot.joints])
        )
        images = self._images(slots, viewpoints, frames)
        goal_frames = np.full((len(slots), 1), _GOAL_FRAME)
        goal_images = self._images(slots, viewpoints, goal_frames) if self._policy.goal_image else {}
        if images:
            self._forget_old_pictures(viewpoints, wanted[:, 0])
        return Observation(
            instruction=[view.episode.instruction.text for view in viewpoints],
            images={camera: np.ascontiguousarray(window[:, -1]) for camera, window in images.items()},
            ee_pos=hand[:, -1, :3].copy(),
            ee_rpy=hand[:, -1, 3:].copy(),
            gripper=opening[:, -1].copy(),
            joints=joints[:, -1].copy(),
            step=step,
            memory=[view.memory for view in viewpoints],
            rng=[view.rng for view in viewpoints],
            window=Window(images, hand[..., :3], hand[..., 3:], opening, joints, real=wanted >= 0),
            goal_images={camera: window[:, 0] for camera, window in goal_images.items()},
            _truth=self._truth(slots, viewpoints) if self._policy.privileged or self._plans else None,
        )

    def _images(self, slots: Ints, viewpoints: Sequence[EpisodeState], frames: Ints) -> dict[str, Pixels]:
        if (paint := self._paint) is None:
            return {}
        cameras, rows = (
            self._policy.cameras,
            list(zip(slots.tolist(), viewpoints, frames.tolist(), strict=True)),
        )
        jobs = []
        for camera in cameras:
            missing = [
                (view, frame, self._positions(slot, view.episode, frame))
                for slot, view, window in rows
                for frame in set(window)
                if (camera, frame) not in view.pictures
            ]
            jobs += [(camera, missing[i::_DRAWING_JOBS]) for i in range(min(len(missing), _DRAWING_JOBS))]
        drawn = self._map(lambda job: paint(job[0], np.array([where for *_, where in job[1]])), jobs)
        for (camera, some), pictures in zip(jobs, drawn, strict=True):
            for (view, frame, _), picture in zip(some, pictures, strict=True):
                view.pictures[camera, frame] = picture
        return {
            camera: np.array([[view.pictures[camera, frame] for frame in window] for _, view, window in rows])
            for camera in cameras
        }

    @staticmethod
    def _forget_old_pictures(viewpoints: Sequence[EpisodeState], leaving: Ints) -> None:
        for view, oldest in zip(viewpoints, leaving.tolist(), strict=True):
            view.pictures = {
                key: picture
                for key, picture in view.pictures.items()
                if key[1] > oldest or key[1] == _GOAL_FRAME
            }

    def _positions(self, slot: int, episode: EpisodeSpec, frame: int) -> Floats:
        if frame != _GOAL_FRAME:
            log = self._log
            return positions(log.joints[slot, frame, None], log.object_poses[slot, frame]).ravel()
        goal, layout = episode.instruction.goal, episode.layout.copy()
        layout[self._names.index(goal.object)] = (*self._scene.destinations[goal.destination].centre, 0)
        return start_positions(self._scene, layout[None]).ravel()

    def _truth(self, slots: Ints, viewpoints: Sequence[EpisodeState]) -> PrivilegedState:
        objects = self._log.object_poses[slots, self._log.last[slots]].astype(float)
        count = objects.shape[1]
        poses = np.empty((len(slots), len(self._names), 4))
        poses[:, :count, :3], poses[:, :count, 3] = objects[..., :3], heading(objects[..., 3:])
        poses[:, count:] = self._destination_poses
        by_skills = self._plans or viewpoints[0].episode.instruction.task is not None
        return PrivilegedState(
            poses=[dict(zip(self._names, row, strict=True)) for row in poses],
            goal=[view.episode.instruction.goal for view in viewpoints],
            sizes=[self._sizes] * len(slots),
            task=[view.episode.task for view in viewpoints],
            lids=self._lids(slots),
            skills=self._skills if by_skills else None,
            places=self._places(slots) if by_skills else (),
        )

    def _lids(self, slots: Ints) -> Sequence[Mapping[str, float]]:
        if not self._boxes:
            return [MappingProxyType({})] * len(slots)
        slid = self._log.joints[slots, self._log.last[slots], -len(self._boxes) :]
        return [
            dict(zip(self._boxes, row, strict=True)) for row in (slid / lid_travels(self._scene)).tolist()
        ]

    def _places(self, slots: Ints) -> list[dict[str, str]]:
        scene, log, now = self._scene, self._log, (slots, self._log.last[slots])
        sizes, regions, names = scene.sizes, scene.regions, list(scene.destinations)
        held = pinched(log.contacts[now], log.opening[now])
        return [
            dict(zip(scene.things, locate(poses, sizes, in_hand, regions, names), strict=True))
            for poses, in_hand in zip(log.object_poses[now], held, strict=True)
        ]
