"""An episode between skills, in the terms of a plan: what is where, what is open, and what has been done."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

import numpy as np

from vlaprobe.core.arrays import Bools, Floats
from vlaprobe.core.task import Goal, Task
from vlaprobe.scenes.tabletop.objects import OPEN_ABOVE, SHUT_BELOW

HAND, TABLE = "hand", "table"  # places beside the destinations; the scene allows none of these names
LidState = Literal["open", "ajar", "shut"]
_ON_THE_FLOOR = 1.2  # of its height: any higher, and an object's centre is on a lid or on another object


class SymbolicState(NamedTuple):
    """One moment."""

    places: Mapping[str, str]  # object -> a destination, HAND or TABLE
    lids: Mapping[str, LidState]


def lid_state(opening: float) -> LidState:
    return "shut" if opening < SHUT_BELOW else "open" if opening > OPEN_ABOVE else "ajar"


def locate(positions: Floats, sizes: Floats, held: Bools, regions: Floats, names: Sequence[str]) -> list[str]:
    """Each object's place. `regions` are as in a trace, and `names` are theirs."""
    inside = np.all(np.abs(positions[:, None, :2] - regions[:, :2]) <= regions[:, 3:], axis=2)
    inside &= positions[:, None, 2] - regions[:, 2] < _ON_THE_FLOOR * sizes.max(axis=1, keepdims=True)
    return [
        HAND if in_hand else names[row.argmax()] if row.any() else TABLE
        for in_hand, row in zip(held, inside, strict=True)
    ]


@dataclass(frozen=True)
class TaskProgress:
    """A sighting, with what must be remembered of the earlier ones. Start from `TaskProgress(task)`."""

    task: Task
    places: Mapping[str, str] = field(default_factory=dict)
    lids: Mapping[str, LidState] = field(default_factory=dict)
    searched: frozenset[str] = frozenset()  # boxes that have been open
    passed: int = 0  # of an ordered task's steps

    def after(self, sighting: SymbolicState) -> "TaskProgress":
        (places, lids), passed = sighting, self.passed
        if self.task.ordered and any(places[thing] == place for thing, place in self.task.steps[passed:][:1]):
            passed += 1
        searched = self.searched | {box for box, state in lids.items() if state == "open"}
        return TaskProgress(self.task, places, lids, searched, passed)

    @property
    def held(self) -> str | None:
        return next(iter(self.contents(HAND)), None)

    def contents(self, place: str) -> list[str]:
        return [name for name, where in self.places.items() if where == place]

    def covered(self, place: str) -> bool:
        """Whether a lid keeps the hand and the camera out of it."""
        return self.lids.get(place, "open") != "open"

    @property
    def unmet(self) -> list[Goal]:
        """In the task's order."""
        ahead = self.task.steps[self.passed :] if self.task.ordered else ()
        undone = [step for step in self.task.lasting if self.places[step.object] != step.destination]
        return [step for step in self.task.steps if step in ahead or step in undone]

    @property
    def due(self) -> list[Goal]:
        """The unmet steps that may come next."""
        return self.unmet[:1] if self.task.ordered else self.unmet

    @property
    def unshut(self) -> list[str]:
        return [box for box in self.task.shut if self.lids[box] != "shut"]

    @property
    def strays(self) -> list[str]:
        """The objects that the task does not name, in destinations that it does."""
        named, wanted = self.task.objects, self.task.destinations
        return [name for name, place in self.places.items() if name not in named and place in wanted]
