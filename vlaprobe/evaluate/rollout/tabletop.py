"""The built-in world as a lane's simulation: its physics, its frames so far, and its cameras."""

import math
from collections.abc import Mapping, Sequence

import numpy as np

from vlaprobe.core.actions import ACTION_SIZE
from vlaprobe.core.arrays import Bools, Floats, Ints
from vlaprobe.core.episode import EpisodeSpec
from vlaprobe.core.policy import NO_PARSE, Intent, Observation, Policy
from vlaprobe.core.task import Goal
from vlaprobe.core.trace import Trace
from vlaprobe.evaluate.rollout.buffer import TrajectoryBuffer
from vlaprobe.evaluate.rollout.observations import EpisodeState, Observer, Painter, ParallelMap
from vlaprobe.evaluate.rollout.simulation import Conduct, Faults, Stepped
from vlaprobe.scenes.action_conversion import ACTION_SPACES
from vlaprobe.scenes.tabletop.env import World
from vlaprobe.scenes.tabletop.model import lid_travels
from vlaprobe.scenes.tabletop.scene import Scene

SETTLE_SECONDS = 1.0  # after the last action, how long a falling object may take to come to rest


class Tabletop:
    def __init__(
        self,
        scene: Scene,
        policy: Policy,
        world: World,
        *,
        max_steps: int,
        paint: Painter | None,
        parallel_map: ParallelMap,
    ) -> None:
        self._scene, self._policy, self._world = scene, policy, world
        self._space = ACTION_SPACES[policy.action_space]
        self.slots = world.slots
        self.settle_steps = math.ceil(SETTLE_SECONDS * policy.control_hz)
        self._log = TrajectoryBuffer(scene, world.slots, 1 + max_steps + self.settle_steps)
        self._observer = Observer(scene, policy, self._log, paint, parallel_map)
        self._sizes = scene.sizes.astype(np.float32)
        self._regions = scene.regions
        self._boxes, self._lid_travels = tuple(scene.boxes), lid_travels(scene).astype(np.float32)

    def start(self, episodes: Mapping[int, EpisodeSpec]) -> Faults:
        slots, layouts = np.array(list(episodes)), np.array([episode.layout for episode in episodes.values()])
        goals = [episode.instruction.goal for episode in episodes.values()]
        self._log.start(slots, self._world.reset(slots, layouts, goals))
        if chores := {slot: episode for slot, episode in episodes.items() if episode.instruction.task}:
            tasks, opened = zip(*((one.task, one.open_box) for one in chores.values()), strict=True)
            self._log.start(np.array([*chores]), self._world.assign(np.array([*chores]), tasks, opened))
        if held := [slot for slot, episode in episodes.items() if episode.held]:
            self._log.start(np.array(held), self._world.hand_over(np.array(held)))
        return {}

    def observe(self, slots: Ints, viewpoints: Sequence[EpisodeState]) -> Observation:
        return self._observer.observe(slots, viewpoints)

    def step(self, slots: Ints, actions: Floats, settling: Bools) -> Stepped:
        """While objects settle: no motion, and the grip as it was last set."""
        arms, log = self._world.arms(slots), self._log
        out_of_range = np.abs(actions[:, :-1]).max(axis=1) > self._space.bound
        actions, posture = self._space.convert(actions, arms)
        if settling.any():
            held = slots[settling]
            actions[settling], posture[settling] = np.zeros(ACTION_SIZE), arms.target_joints[settling]
            actions[settling, -1] = log.actions[held, log.last[held], -1]
        state = self._world.step(slots, actions, posture)
        log.append(slots, actions, state)
        faults = self._world.faults(slots)
        for slot in faults:
            log.drop_last(slot)  # no camera or judge may see that state
        return Stepped(state.success, state.still, out_of_range | self._world.clipped[slots], faults)

    def understood(self, slot: int, stated: Goal) -> Intent:
        scene = self._scene
        stated.check([*scene.things, *scene.absent], [*scene.destinations, *scene.absent])
        return NO_PARSE if any(name in scene.absent for name in stated) else stated

    def trace(self, slot: int, episode: EpisodeSpec, conduct: Conduct) -> Trace:
        task, frames = episode.task, self._log.frames(slot)
        return Trace(
            goal=task.steps,
            objects=tuple(self._scene.things),
            object_sizes=self._sizes,
            destinations=tuple(self._scene.destinations),
            regions=self._regions,
            step_seconds=1 / self._policy.control_hz,
            ordered=task.ordered,
            boxes=self._boxes,
            lids=frames["joints"][:, -len(self._boxes) :] / self._lid_travels if self._boxes else None,
            to_shut=task.shut,
            **conduct,
            **frames,
        )
