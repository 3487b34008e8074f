"""One simulation and the episodes in its slots. A finished episode's slot is refilled at once."""

import logging
import re
import traceback
from collections.abc import Callable
from dataclasses import dataclass, field, replace

import numpy as np

from vlaprobe.adapters.execution import Schedule
from vlaprobe.adapters.replies import ParsedReply, read_reply
from vlaprobe.adapters.scrubbing import without_keys
from vlaprobe.core.arrays import Floats
from vlaprobe.core.episode import EpisodeSpec
from vlaprobe.core.policy import Intent, Observation, Policy
from vlaprobe.core.task import Goal
from vlaprobe.core.trace import Ending, Trace
from vlaprobe.evaluate.rollout.observations import EpisodeState
from vlaprobe.evaluate.rollout.simulation import Conduct, Simulation, storable
from vlaprobe.scenes.action_conversion import ACTION_SPACES
from vlaprobe.scenes.tabletop.scene import CAMERAS
from vlaprobe.scenes.tabletop.skills import Attempt

_LARGEST_ACTION = 1e30  # sums and averages of such numbers are still finite
_OUT_OF_MEMORY = re.compile(
    "out ?of ?memory|MemoryError|RESOURCE_EXHAUSTED|ALLOC_FAILED|t allocate memory", re.IGNORECASE
)


@dataclass
class _Occupant:
    view: EpisodeState
    schedule: Schedule
    alone: bool  # it was in a call that raised, and is now asked in calls of its own
    queued: list[Floats] = field(default_factory=list)  # last action first
    steps: int = 0
    clipped: int = 0
    intent: Intent = None
    said_done: bool = False
    attempts: tuple[Attempt, ...] = ()
    ending: Ending | None = None  # set while objects settle
    settled: int = 0  # steps since then


class BatchRollout:
    """`act` answers an observation; `next_episode` gives None when there is no more to start."""

    def __init__(
        self,
        policy: Policy,
        simulation: Simulation,
        *,
        max_steps: int,
        act: Callable[[Observation], object],
        next_episode: Callable[[], EpisodeSpec | None],
    ) -> None:
        self._policy, self._simulation = policy, simulation
        self._max_steps, self._act, self._next_episode = max_steps, act, next_episode
        self._space = ACTION_SPACES[policy.action_space]
        self._largest_call = simulation.slots
        self._occupants: dict[int, _Occupant] = {}
        self._finished: list[tuple[EpisodeSpec, Trace]] = []

    def advance(self) -> list[tuple[EpisodeSpec, Trace]] | None:
        """Run one control step, and return the episodes that it ended; None once all work is done."""
        self._refill()
        if not self._occupants and not self._finished:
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

    def begin(self, episodes: dict[int, EpisodeSpec]) -> dict[int, EpisodeState]:
        """With `observe` and `drive`, for a caller with a loop of its own in place of `advance`."""
        self._start(episodes, alone=False)
        return {slot: self._occupants[slot].view for slot in episodes}

    def observe(self, views: dict[int, EpisodeState]) -> Observation:
        """An ended episode shows its last frame until its slot begins another."""
        return self._simulation.observe(np.array(list(views)), list(views.values()))

    def drive(self, slots: list[int], actions: Floats) -> list[tuple[EpisodeSpec, Trace]]:
        """Run one action in each slot, let any that reach the limit settle, and return those that ended."""
        self._accept(slots, read_reply(actions, len(slots), self._space.size))
        self._step()
        while any(occupant.ending for occupant in self._occupants.values()):
            self._step()
        finished, self._finished = self._finished, []
        return finished

    def _refill(self) -> None:
        free = (slot for slot in range(self._simulation.slots) if slot not in self._occupants)
        self._start(dict(zip(free, iter(self._next_episode, None), strict=False)), alone=False)

    def _start(self, episodes: dict[int, EpisodeSpec], *, alone: bool) -> None:
        if not episodes:
            return
        faults = self._simulation.start(episodes)
        for slot, episode in episodes.items():
            view = EpisodeState(episode, episode.policy_rng())
            self._occupants[slot] = _Occupant(view, Schedule(self._policy), alone)
        for slot, fault in faults.items():
            self._finish(slot, "error", fault)

    def _ask(self, slots: list[int]) -> None:
        views = [self._occupants[slot].view for slot in slots]
        try:
            returned = self._act(self._simulation.observe(np.array(slots), views))
            answer = read_reply(returned, len(slots), self._space.size)
            answer = replace(answer, intents=list(map(self._checked, slots, answer.intents)))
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
        unseen = [repr(camera) for camera in CAMERAS if camera not in self._policy.cameras]
        if isinstance(error, KeyError) and str(error) in unseen:
            message += f" (to be shown that camera, declare cameras = {{{error}: (224, 224)}})"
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

    def _accept(self, slots: list[int], answer: ParsedReply) -> None:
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
        for slot, length in zip(slots, answer.lengths, strict=False):
            del self._occupants[slot].queued[:-length]
        for slot, attempt in zip(slots, answer.attempts, strict=False):
            self._occupants[slot].attempts += (attempt,)

    def _checked(self, slot: int, intent: Intent) -> Intent:
        return self._simulation.understood(slot, intent) if isinstance(intent, Goal) else intent

    def _step(self) -> None:
        moving = [(slot, one) for slot, one in sorted(self._occupants.items()) if one.queued or one.ending]
        if not moving:
            return
        idle = np.zeros(self._space.size)
        stepped = self._simulation.step(
            np.array([slot for slot, _ in moving]),
            np.array([idle if one.ending else one.queued.pop() for _, one in moving]),
            np.array([one.ending is not None for _, one in moving]),
        )
        flags = stepped.success.tolist(), stepped.still.tolist(), stepped.clipped.tolist()
        for (slot, occupant), success, still, cut in zip(moving, *flags, strict=True):
            if slot in stepped.faults:
                self._finish(slot, "error", stepped.faults[slot])
                continue
            if occupant.ending:
                occupant.settled += 1
            else:
                occupant.steps += 1
                occupant.clipped += cut
                if occupant.said_done and not occupant.queued:
                    occupant.ending = "done"
                elif occupant.steps in (self._max_steps, occupant.view.episode.max_steps):
                    occupant.ending, occupant.queued = "limit", []
            if success:
                self._finish(slot, "success")
            elif occupant.ending and (still or occupant.settled == self._simulation.settle_steps):
                self._finish(slot, occupant.ending)

    def _finish(self, slot: int, ending: Ending, error: str | None = None) -> None:
        occupant = self._occupants.pop(slot)
        episode = occupant.view.episode
        conduct = Conduct(
            steps=occupant.steps,
            success=ending == "success",
            ending=ending,
            intent=occupant.intent,
            error=error and storable(error),
            clipped=occupant.clipped,
            attempts=occupant.attempts,
        )
        self._finished.append((episode, self._simulation.trace(slot, episode, conduct)))
