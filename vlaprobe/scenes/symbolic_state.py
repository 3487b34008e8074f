"""An episode between skills, in the terms of a plan: what is where, what is open, and what has been done."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

import numpy as np

from vlaprobe.core.arrays import Bools, Floats
from vlaprobe.core.env import SceneInfo
from vlaprobe.core.geometry import pinched
from vlaprobe.core.task import Goal, Task
from vlaprobe.core.trace import Skill, Trace

DONE = Skill("done")
SHUT_BELOW, OPEN_ABOVE = 0.015, 0.85  # shares of a lid's way; a shut lid must be out of the others' way
HAND, TABLE = "hand", "table"  # places beside the destinations; the scene allows none of these names
LidState = Literal["open", "ajar", "shut"]
_ON_THE_FLOOR = 1.2  # of its height: any higher, and an object's centre is on a lid or on another object


class SymbolicState(NamedTuple):
    """Where each object is and what is open, at one moment."""

    places: Mapping[str, str]  # object -> a destination, HAND or TABLE
    lids: Mapping[str, LidState]


def symbolic_state(
    scene: SceneInfo | Trace, poses: Floats, contacts: Bools, opening: float, lids: Mapping[str, float]
) -> SymbolicState:
    """Return the symbolic state of one frame."""
    regions, heights = scene.regions, scene.object_sizes.max(axis=1, keepdims=True)
    inside = np.all(np.abs(poses[:, None, :2] - regions[:, :2]) <= regions[:, 3:5], axis=2)
    inside &= poses[:, None, 2] - regions[:, 2] < _ON_THE_FLOOR * heights
    (held,) = pinched(contacts[None], np.array([opening]))
    places = {
        name: HAND if in_hand else scene.destinations[row.argmax()] if row.any() else TABLE
        for name, in_hand, row in zip(scene.objects, held, inside, strict=True)
    }
    return SymbolicState(places, {name: _lid_state(share) for name, share in lids.items()})


def _lid_state(opening: float) -> LidState:
    return "shut" if opening < SHUT_BELOW else "open" if opening > OPEN_ABOVE else "ajar"


@dataclass(frozen=True)
class TaskProgress:
    """A symbolic state, with what must be remembered of the earlier ones. Start from `TaskProgress(task)`."""

    task: Task
    places: Mapping[str, str] = field(default_factory=dict)
    lids: Mapping[str, LidState] = field(default_factory=dict)
    searched: frozenset[str] = frozenset()  # boxes that have been open
    passed: int = 0  # of an ordered task's steps

    def after(self, state: SymbolicState) -> "TaskProgress":
        """Return the progress once this state has been reached."""
        (places, lids), passed = state, self.passed
        if self.task.ordered and any(places[thing] == place for thing, place in self.task.steps[passed:][:1]):
            passed += 1
        searched = self.searched | {box for box, lid in lids.items() if lid == "open"}
        return TaskProgress(self.task, places, lids, searched, passed)

    @property
    def held(self) -> str | None:
        """The object in the gripper."""
        return next(iter(self.contents(HAND)), None)

    def contents(self, place: str) -> list[str]:
        """Return the objects that are in a place."""
        return [name for name, where in self.places.items() if where == place]

    def covered(self, place: str) -> bool:
        """Return whether a lid keeps the gripper and the camera out of a place."""
        return self.lids.get(place, "open") != "open"

    @property
    def unmet(self) -> list[Goal]:
        """The steps that are still to do, in the task's order."""
        ahead = self.task.steps[self.passed :] if self.task.ordered else ()
        undone = [step for step in self.task.final_steps if self.places[step.object] != step.destination]
        return [step for step in self.task.steps if step in ahead or step in undone]

    @property
    def due(self) -> list[Goal]:
        """The unmet steps that may come next."""
        return self.unmet[:1] if self.task.ordered else self.unmet

    @property
    def unshut(self) -> list[str]:
        """The boxes that the task wants closed, and that are not."""
        return [box for box in self.task.shut if self.lids[box] != "shut"]

    @property
    def strays(self) -> list[str]:
        """The objects that the task does not name, in destinations that it does."""
        named, wanted = self.task.objects, self.task.destinations
        return [name for name, place in self.places.items() if name not in named and place in wanted]
