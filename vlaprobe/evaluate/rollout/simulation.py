"""What a lane asks of a simulator: to start some slots, to step them and to observe them."""

from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple, Protocol, TypedDict

from vlaprobe.core.arrays import Bools, Floats, Ints
from vlaprobe.core.episode import EpisodeSpec
from vlaprobe.core.policy import Intent, Observation
from vlaprobe.core.task import Goal
from vlaprobe.core.trace import Ending, Trace
from vlaprobe.evaluate.rollout.observations import EpisodeState, ParallelMap
from vlaprobe.scenes.tabletop.skills import Attempt

Faults = dict[int, str]  # the slots whose state cannot be trusted, with the reason


class Stepped(NamedTuple):
    """One entry for each slot that was stepped."""

    success: Bools
    still: Bools  # every object rests
    clipped: Bools  # the action was out of reach or out of range
    faults: Faults


class Conduct(TypedDict):
    """The part of a trace that only the lane knows."""

    steps: int
    success: bool
    ending: Ending
    intent: Intent
    error: str | None
    clipped: int
    attempts: tuple[Attempt, ...]


def storable(error: str) -> str:
    """A message may hold lone surrogates, as from a file name that is not UTF-8. Parquet takes none."""
    return error.encode(errors="backslashreplace").decode()


class Simulation(Protocol):
    slots: int
    settle_steps: int  # after the last action, the most that objects get to come to rest

    def start(self, episodes: Mapping[int, EpisodeSpec]) -> Faults: ...

    def observe(self, slots: Ints, viewpoints: Sequence[EpisodeState]) -> Observation: ...

    def step(self, slots: Ints, actions: Floats, settling: Bools) -> Stepped:
        """`actions` are in the policy's own space. A `settling` slot holds still instead."""

    def understood(self, slot: int, stated: Goal) -> Intent:
        """What a stated goal amounts to in this slot's scene. Raises if its names are unknown."""

    def trace(self, slot: int, episode: EpisodeSpec, conduct: Conduct) -> Trace: ...


Opener = Callable[[int, int, ParallelMap], Simulation]  # takes the slots, the threads and a map over those
