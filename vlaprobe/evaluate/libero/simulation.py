"""LIBERO as a lane's simulation, with a process for each slot."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from vlaprobe.core.arrays import Bools, Floats, Ints
from vlaprobe.core.episode import EpisodeSpec
from vlaprobe.core.policy import NO_PARSE, Intent, Observation, Policy, PrivilegedState, Window
from vlaprobe.core.task import Goal, Task
from vlaprobe.core.trace import Trace, heading
from vlaprobe.evaluate.libero.slot import Slot
from vlaprobe.evaluate.rollout.observations import EpisodeState, ParallelMap
from vlaprobe.evaluate.rollout.simulation import Conduct, Faults, Stepped
from vlaprobe.scenes.libero.benchmark import Catalogue
from vlaprobe.scenes.subprocess_env import Process, WorkerError

_SENSES = ("ee_pos", "ee_rpy", "gripper", "joints", "libero_state")


class LiberoSimulation:
    settle_steps = 0  # a success after the last action is none by LIBERO's protocol

    def __init__(
        self, catalogue: Catalogue, policy: Policy, processes: Sequence[Process], parallel_map: ParallelMap
    ) -> None:
        self._policy, self._map, self._names = policy, parallel_map, catalogue.suite.words
        self._slots = [Slot(process, catalogue, policy) for process in processes]
        self.slots = len(processes)

    def start(self, episodes: Mapping[int, EpisodeSpec]) -> Faults:
        return self._each(list(episodes), lambda slot: self._slots[slot].start(episodes[slot]))[1]

    def observe(self, slots: Ints, viewpoints: Sequence[EpisodeState]) -> Observation:
        playing, length = [self._slots[slot] for slot in slots], self._policy.frame_window
        list(self._map(Slot.pictures, playing))
        windows = [[one.senses[0]] * (length - len(one.senses)) + list(one.senses) for one in playing]
        senses = {name: np.array([[then[name] for then in window] for window in windows]) for name in _SENSES}
        images = {
            camera: np.array([[then["images"][camera] for then in window] for window in windows])
            for camera in self._policy.cameras
        }
        step = np.array([len(one.take.closed) for one in playing])
        return Observation(
            instruction=[view.episode.instruction.text for view in viewpoints],
            images={camera: window[:, -1].copy() for camera, window in images.items()},
            step=step,
            memory=[view.memory for view in viewpoints],
            rng=[view.rng for view in viewpoints],
            window=Window(images, real=step[:, None] + np.arange(1 - length, 1) >= 0, **senses),
            goal_images={},
            _truth=_truth(playing) if self._policy.privileged else None,
            **{name: window[:, -1].copy() for name, window in senses.items()},
        )

    def step(self, slots: Ints, actions: Floats, settling: Bools) -> Stepped:
        by_slot = dict(zip(slots.tolist(), actions, strict=True))
        results, faults = self._each(list(by_slot), lambda slot: self._slots[slot].step(by_slot[slot]))
        success, clipped = np.array([result or (False, False) for result in results]).T
        return Stepped(success, np.zeros(len(slots), bool), clipped, faults)

    def understood(self, slot: int, stated: Goal) -> Intent:
        """To name a thing of another task's scene is a mistake of the policy's, not an error."""
        task = self._slots[slot].take.task
        stated.check({**self._names, **dict.fromkeys(task.objects)}, [*self._names, *task.destinations])
        return (
            stated if stated.object in task.objects and stated.destination in task.destinations else NO_PARSE
        )

    def trace(self, slot: int, episode: EpisodeSpec, conduct: Conduct) -> Trace:
        return self._slots[slot].take.trace(1 / self._policy.control_hz, conduct)

    def _each(self, slots: list[int], work: Callable[[int], Any]) -> tuple[list[Any], Faults]:
        faults: Faults = {}

        def guarded(slot: int) -> Any:
            try:
                return work(slot)
            except WorkerError as error:
                faults[slot] = f"LIBERO: {error}"
                return None

        return list(self._map(guarded, slots)), faults


def _truth(playing: Sequence[Slot]) -> PrivilegedState:
    """A name that is both an object and a destination has the object's pose and size."""
    poses, sizes = [], []
    for slot in playing:
        take, objects = slot.take, slot.take.frames[-1].objects
        names = take.task.destinations + take.task.objects
        centres = np.vstack([take.regions[:, :3], objects[:, :3]]) - slot.origin
        yaws = np.append(np.zeros(len(take.regions)), heading(objects[:, 3:]))
        extents = np.vstack([take.regions[:, 3:] * (2, 2, 1), take.sizes])
        poses.append(dict(zip(names, np.column_stack([centres, yaws]), strict=True)))
        sizes.append(dict(zip(names, extents.tolist(), strict=True)))
    tasks = [slot.take.task for slot in playing]
    return PrivilegedState(
        poses=poses,
        goal=[task.said.goal for task in tasks],
        sizes=sizes,
        task=[Task(task.goal) for task in tasks],
        lids=[{} for _ in tasks],
    )
