"""One world and the episodes in its slots. A finished episode's slot is refilled at once."""

import logging
import math
import re
import traceback
from collections.abc import Callable
from dataclasses import dataclass, field, replace

import numpy as np

from vlaprobe.adapters.execution import Answer, Schedule, read_reply
from vlaprobe.adapters.policy import NO_PARSE, Intent, Observation, Policy
from vlaprobe.adapters.scrubbing import without_keys
from vlaprobe.arrays import Bools, Floats, Ints
from vlaprobe.evaluate.episodes import Episode
from vlaprobe.evaluate.observer import Observer, Painter, ParallelMap, Viewpoint
from vlaprobe.evaluate.recorder import Recorder
from vlaprobe.evaluate.trace import Ending, Trace
from vlaprobe.scenes.action_spaces import ACTION_SPACES, Command
from vlaprobe.scenes.actions import ACTION_SIZE
from vlaprobe.scenes.goal import Goal
from vlaprobe.scenes.scene import Scene
from vlaprobe.scenes.world import World

SETTLE_SECONDS = 1.0  # after the last action, how long a falling object may take to come to rest
_LARGEST_ACTION = 1e30  # sums and averages of such numbers are still finite
_OUT_OF_MEMORY = re.compile(
    "out ?of ?memory|MemoryError|RESOURCE_EXHAUSTED|ALLOC_FAILED|t allocate memory", re.IGNORECASE
)


@dataclass
class _Occupant:
    view: Viewpoint
    schedule: Schedule
    alone: bool  # it was in a call that raised, and is now asked in calls of its own
    queued: list[Floats] = field(default_factory=list)  # last action first
    steps: int = 0
    clipped: int = 0
    intent: Intent = None
    said_done: bool = False
    ending: Ending | None = None  # set while objects settle


class Lane:
    """`act` answers an observation; `next_episode` gives None when there is no more to start."""

    def __init__(
        self,
        scene: Scene,
        policy: Policy,
        world: World,
        *,
        max_steps: int,
        act: Callable[[Observation], object],
        next_episode: Callable[[], Episode | None],
        paint: Painter | None,
        parallel_map: ParallelMap,
    ) -> None:
        self._scene, self._policy, self._world = scene, policy, world
        self._max_steps, self._act, self._next_episode = max_steps, act, next_episode
        self._space = ACTION_SPACES[policy.action_space]
        self._settle_steps = math.ceil(SETTLE_SECONDS * policy.control_hz)
        self._recorder = Recorder(scene, world.slots, 1 + max_steps + self._settle_steps)
        self._observer = Observer(scene, policy, self._recorder, paint, parallel_map)
        self._sizes = scene.sizes.astype(np.float32)
        self._regions = np.array(
            [[*place.centre, 0, *np.divide(place.size, 2)] for place in scene.destinations.values()],
            np.float32,
        )
        self._largest_call = world.slots
        self._occupants: dict[int, _Occupant] = {}
        self._finished: list[tuple[Episode, Trace]] = []

    def advance(self) -> list[tuple[Episode, Trace]] | None:
        """Run one control step, and return the episodes that it ended; None once all work is done."""
        self._refill()
        if not self._occupants:
            return None
        # Newcomers wait for the running chunks to end, which keeps every call full.
        if not any(occupant.queued for occupant in self._occupants.values()):
            waiting = [slot for slot, occupant in sorted(self._occupants.items()) if not occupant.ending]
            together = [slot for slot in waiting if not self._occupants[slot].alone]
            alone = [slot for slot in waiting if self._occupants[slot].alone]
            while together:
                slots, together = together[: self._largest_call], together[self._largest_call :]
                self._ask(slots)
            for slot in alone:
                self._ask([slot])
        self._step()
        finished, self._finished = self._finished, []
        return finished

    def under_way(self) -> float:
        """The unfinished episodes' progress, in episodes, if each were to run to the step limit."""
        return sum(occupant.steps for occupant in self._occupants.values()) / self._max_steps

    def begin(self, episodes: dict[int, Episode]) -> dict[int, Viewpoint]:
        """With `observe` and `drive`, for a caller with a loop of its own in place of `advance`."""
        self._start(episodes, alone=False)
        return {slot: self._occupants[slot].view for slot in episodes}

    def observe(self, views: dict[int, Viewpoint]) -> Observation:
        """An ended episode shows its last frame until its slot begins another."""
        return self._observer.observe(np.array(list(views)), list(views.values()))

    def drive(self, slots: list[int], actions: Floats) -> list[tuple[Episode, Trace]]:
        """Run one action in each slot, let any that reach the limit settle, and return those that ended."""
        self._accept(slots, read_reply(actions, len(slots), self._space.size))
        self._step()
        while any(occupant.ending for occupant in self._occupants.values()):
            self._step()
        finished, self._finished = self._finished, []
        return finished

    def _refill(self) -> None:
        free = (slot for slot in range(self._world.slots) if slot not in self._occupants)
        self._start(dict(zip(free, iter(self._next_episode, None), strict=False)), alone=False)

    def _start(self, episodes: dict[int, Episode], *, alone: bool) -> None:
        if not episodes:
            return
        slots, layouts = np.array(list(episodes)), np.array([episode.layout for episode in episodes.values()])
        goals = [episode.instruction.goal for episode in episodes.values()]
        self._recorder.start(slots, self._world.reset(slots, layouts, goals))
        if held := [slot for slot, episode in episodes.items() if episode.held]:
            self._recorder.start(np.array(held), self._world.hand_over(np.array(held)))
        for slot, episode in episodes.items():
            view = Viewpoint(episode, episode.policy_rng())
            self._occupants[slot] = _Occupant(view, Schedule(self._policy), alone)

    def _ask(self, slots: list[int]) -> None:
        views = [self._occupants[slot].view for slot in slots]
        try:
            returned = self._act(self._observer.observe(np.array(slots), views))
            answer = read_reply(returned, len(slots), self._space.size)
            answer = replace(answer, intents=[self._checked(intent) for intent in answer.intents])
        except Exception as error:
            self._recover(slots, error)
            # The error may outlive this, and must keep no episode's connection and no tensor on a device.
            for view in views:
                view.memory.clear()
            traceback.clear_frames(error.__traceback__)
            return
        self._accept(slots, answer)

    def _recover(self, slots: list[int], error: Exception) -> None:
        message = f"{type(error).__name__}: {error}"
        if len(slots) == 1:
            details = f"{message}\n{''.join(traceback.format_exception(error))}"
            self._finish(slots[0], "error", without_keys(details, self._policy))
            return
        if too_many := bool(_OUT_OF_MEMORY.search(message)):
            self._largest_call = len(slots) // 2
            logging.getLogger("vlaprobe").warning(
                "Out of memory with a batch of %d; trying %d.", len(slots), self._largest_call
            )
        # The call may have changed any episode's memory, so none of them can go on.
        self._start({slot: self._occupants[slot].view.episode for slot in slots}, alone=not too_many)

    def _accept(self, slots: list[int], answer: Answer) -> None:
        finite = np.all(np.isfinite(answer.chunks), axis=(1, 2)).tolist()
        chunks = np.clip(answer.chunks, -_LARGEST_ACTION, _LARGEST_ACTION)
        for slot, chunk, done, intent, usable in zip(
            slots, chunks, answer.done, answer.intents, finite, strict=True
        ):
            occupant = self._occupants[slot]
            if not usable:
                self._finish(slot, "error", f"non-finite action at step {occupant.steps}")
                continue
            occupant.queued, occupant.said_done = list(occupant.schedule.take(chunk)[::-1]), done
            if intent is not None and not isinstance(occupant.intent, Goal):
                occupant.intent = intent

    def _checked(self, intent: Intent) -> Intent:
        if not isinstance(intent, Goal):
            return intent
        scene = self._scene
        intent.check([*scene.things, *scene.absent], [*scene.destinations, *scene.absent])
        return NO_PARSE if any(name in scene.absent for name in intent) else intent

    def _step(self) -> None:
        moving = [(slot, one) for slot, one in sorted(self._occupants.items()) if one.queued or one.ending]
        if not moving:
            return
        slots = np.array([slot for slot, _ in moving])
        (actions, posture), out_of_range = self._command(slots, [one for _, one in moving])
        state = self._world.step(slots, actions, posture)
        self._recorder.append(slots, actions, state)
        faults = self._world.faults(slots)
        clipped = (out_of_range | self._world.clipped[slots]).tolist()
        for (slot, occupant), success, still, cut in zip(
            moving, state.success, state.still, clipped, strict=True
        ):
            if slot in faults:
                self._recorder.drop_last(slot)  # no camera or judge may see that state
                self._finish(slot, "error", faults[slot])
                continue
            if not occupant.ending:
                occupant.steps += 1
                occupant.clipped += cut
                if occupant.said_done and not occupant.queued:
                    occupant.ending = "done"
                elif occupant.steps == self._max_steps:
                    occupant.ending, occupant.queued = "limit", []
            if success:
                self._finish(slot, "success")
            elif occupant.ending and (
                still or self._recorder.last[slot] - occupant.steps == self._settle_steps
            ):
                self._finish(slot, occupant.ending)

    def _command(self, slots: Ints, occupants: list[_Occupant]) -> tuple[Command, Bools]:
        """Each one's next action, and whether that was outside the action space's range.

        While objects settle: no motion, and the grip as it was last set.
        """
        arms, idle = self._world.arms(slots), np.zeros(self._space.size)
        own = np.array([idle if one.ending else one.queued.pop() for one in occupants])
        actions, posture = self._space.convert(own, arms)
        if settling := [row for row, one in enumerate(occupants) if one.ending]:
            held = slots[settling]
            actions[settling], posture[settling] = np.zeros(ACTION_SIZE), arms.target_joints[settling]
            actions[settling, -1] = self._recorder.actions[held, self._recorder.last[held], -1]
        return Command(actions, posture), np.abs(own[:, :-1]).max(axis=1) > self._space.bound

    def _finish(self, slot: int, ending: Ending, error: str | None = None) -> None:
        occupant = self._occupants.pop(slot)
        episode = occupant.view.episode
        trace = Trace(
            goal=(episode.instruction.goal,),
            objects=tuple(self._scene.things),
            object_sizes=self._sizes,
            destinations=tuple(self._scene.destinations),
            regions=self._regions,
            step_seconds=1 / self._policy.control_hz,
            steps=occupant.steps,
            success=ending == "success",
            ending=ending,
            intent=occupant.intent,
            error=error,
            clipped=occupant.clipped,
            **self._recorder.frames(slot),
        )
        self._finished.append((episode, trace))
