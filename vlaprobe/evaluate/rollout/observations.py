"""Builds what a policy sees from stored frames. Images are rendered only when it is asked."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from vlaprobe.adapters.planner import Planner
from vlaprobe.core.arrays import Floats, Ints, Pixels
from vlaprobe.core.benchmark import Benchmark
from vlaprobe.core.env import SceneInfo, Size
from vlaprobe.core.episode import EpisodeSpec
from vlaprobe.core.observation import Observation, PrivilegedState, Window
from vlaprobe.core.policy import Policy
from vlaprobe.evaluate.rollout.buffer import TrajectoryBuffer
from vlaprobe.scenes.expert import expert_of

Render = Callable[[Ints, str, Size, Floats], Pixels]  # as `VectorEnv.render`
ParallelMap = Callable[[Callable[[Any], Any], Iterable[Any]], Iterable[Any]]
_GOAL_ROW = -1
_RENDER_JOBS = 16  # few calls spread each one's own cost, and these are still enough to share among threads


@dataclass
class EpisodeState:
    """The part of an observation that belongs to one episode and lasts through it."""

    episode: EpisodeSpec
    scene: SceneInfo
    rng: np.random.Generator
    memory: dict[Any, Any] = field(default_factory=dict)
    images: dict[tuple[str, int], Pixels] = field(default_factory=dict)  # by camera and row of the buffer


class ObservationBuilder:
    """Gives a policy its frame history, images, goal images and ground truth, on any benchmark."""

    def __init__(
        self,
        benchmark: Benchmark,
        split: str,
        policy: Policy,
        render: Render,
        parallel_map: ParallelMap = map,
    ) -> None:
        self._benchmark, self._policy, self._render, self._map = benchmark, policy, render, parallel_map
        self._joints = benchmark.spec(split).joints
        privileged = policy.privileged or isinstance(policy, Planner)
        self._expert = expert_of(benchmark, split) if privileged else None

    def build(self, buffer: TrajectoryBuffer, ids: Ints, states: Sequence[EpisodeState]) -> Observation:
        """Return the latest frames. Every array is a copy, so a policy may write into it."""
        first, last = buffer.first[ids], buffer.last[ids]
        wanted = last[:, None] + np.arange(1 - self._policy.frame_window, 1)
        rows = np.maximum(wanted, first[:, None])
        ee_pose = buffer.arrays["ee_pose"][rows].astype(float)
        window = Window(
            images=self._images(buffer, ids, states, rows),
            ee_pos=ee_pose[..., :3] - np.array([state.scene.origin for state in states])[:, None],
            ee_rpy=ee_pose[..., 3:],
            gripper=buffer.arrays["gripper"][rows].astype(float),
            joints=buffer.arm_joints(rows, self._joints).astype(float),
            state={key: array[rows] for key, array in buffer.state.items()},
            real=wanted >= first[:, None],
        )
        goal_rows = np.full((len(ids), 1), _GOAL_ROW)
        goals = self._images(buffer, ids, states, goal_rows) if self._policy.goal_image else {}
        for state, oldest in zip(states, wanted[:, 0].tolist(), strict=True) if window.images else ():
            state.images = {
                key: one for key, one in state.images.items() if key[1] > oldest or key[1] == _GOAL_ROW
            }
        episodes, privileged = [state.episode for state in states], None
        if self._expert:
            privileged = PrivilegedState(
                episodes, [one.scene for one in states], buffer.frames(last), self._expert
            )
        return Observation(
            instruction=[episode.instruction.text for episode in episodes],
            images={camera: np.ascontiguousarray(images[:, -1]) for camera, images in window.images.items()},
            ee_pos=window.ee_pos[:, -1].copy(),
            ee_rpy=window.ee_rpy[:, -1].copy(),
            gripper=window.gripper[:, -1].copy(),
            joints=window.joints[:, -1].copy(),
            state={key: array[:, -1].copy() for key, array in window.state.items()},
            step=last - first,
            memory=[state.memory for state in states],
            rng=[state.rng for state in states],
            window=window,
            goal_images={camera: images[:, 0] for camera, images in goals.items()},
            _privileged=privileged,
        )

    def _images(
        self, buffer: TrajectoryBuffer, ids: Ints, states: Sequence[EpisodeState], rows: Ints
    ) -> dict[str, Pixels]:
        if not (cameras := self._policy.cameras):
            return {}
        windows, jobs = list(zip(ids.tolist(), states, rows.tolist(), strict=True)), []
        for camera in cameras:
            missing = [
                (env, state, row)
                for env, state, window in windows
                for row in set(window)
                if (camera, row) not in state.images
            ]
            jobs += [(camera, missing[i::_RENDER_JOBS]) for i in range(min(len(missing), _RENDER_JOBS))]

        def render(job: tuple[str, list[tuple[int, EpisodeState, int]]]) -> None:
            camera, (envs, owners, some) = job[0], zip(*job[1], strict=True)
            if some[0] == _GOAL_ROW:
                shown = np.array([self._benchmark.goal_state(owner.episode) for owner in owners])
            else:
                shown = buffer.render_states(np.array(some))
            height, width = cameras[camera]
            images = self._render(np.array(envs), camera, (height, width), shown)
            for owner, row, image in zip(owners, some, images, strict=True):
                owner.images[camera, row] = self._policy.prepare_frame(camera, image)

        list(self._map(render, jobs))
        return {
            camera: np.array([[state.images[camera, row] for row in window] for _, state, window in windows])
            for camera in cameras
        }
