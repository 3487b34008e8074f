"""What a lane asks of a simulator: to start some slots, to step them and to observe them."""

from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple, Protocol, TypedDict

from vlaprobe.adapters.policy import Intent, Observation
from vlaprobe.arrays import Bools, Floats, Ints
from vlaprobe.evaluate.episodes import Episode
from vlaprobe.evaluate.playing.observer import ParallelMap, Viewpoint
from vlaprobe.evaluate.trace import Ending, Trace
from vlaprobe.scenes.goal import Goal
from vlaprobe.scenes.skills import Attempt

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

    def start(self, episodes: Mapping[int, Episode]) -> Faults: ...

    def observe(self, slots: Ints, viewpoints: Sequence[Viewpoint]) -> Observation: ...

    def step(self, slots: Ints, actions: Floats, settling: Bools) -> Stepped:
        """`actions` are in the policy's own space. A `settling` slot holds still instead."""

    def understood(self, slot: int, stated: Goal) -> Intent:
        """What a stated goal amounts to in this slot's scene. Raises if its names are unknown."""

    def trace(self, slot: int, episode: Episode, conduct: Conduct) -> Trace: ...


Opener = Callable[[int, int, ParallelMap], Simulation]  # takes the slots, the threads and a map over those
