"""What an instruction asks for: goals, predicates and tasks."""

import enum
from collections.abc import Collection, Hashable
from dataclasses import dataclass
from functools import cached_property
from typing import Final, NamedTuple

from vlaprobe.core.errors import UnknownNameError

TRAINING_SPLIT = "train"
PLACEMENTS = ("in", "on")  # the relations that put one entity at another
# BDDL's names for relations, where ours differ. Older run folders hold them too.
BDDL_RELATIONS = {"close": "closed", "turnon": "turned_on", "turnoff": "turned_off"}


class Goal(NamedTuple):
    """An object, and the destination that it should be put in."""

    object: str
    destination: str

    def check(self, objects: Collection[str], destinations: Collection[str]) -> None:
        """Raise `UnknownNameError` unless both names are among these."""
        if self.object not in objects:
            raise UnknownNameError("object", self.object, objects)
        if self.destination not in destinations:
            raise UnknownNameError("destination", self.destination, destinations)


class NoParse(enum.Enum):
    """The type of `NO_PARSE`, with which a policy states that it found no goal in the instruction."""

    NO_PARSE = "no_parse"


NO_PARSE: Final = NoParse.NO_PARSE
NO_GOAL = Goal("-", "-")  # stands in tables for a task that needs more than picking and placing
Intent = Goal | NoParse | None


class Predicate(NamedTuple):
    """A condition on named entities, such as `Predicate("on", "bowl", "plate")`."""

    relation: str  # in, on, open, closed, turned_on or turned_off
    entity: str
    target: str | None = None  # for `in` and `on`


@dataclass(frozen=True)
class Task:
    """The predicates that must hold for an episode to succeed."""

    predicates: tuple[Predicate, ...]
    ordered: bool = False  # the placements count only in their order
    kind: str | None = None  # the name of its task template, where a suite has several

    @classmethod
    def placing(
        cls, *steps: Goal, ordered: bool = False, shut: Collection[str] = (), kind: str | None = None
    ) -> "Task":
        """Return the task of putting each object in its destination, and closing the entities in `shut`."""
        predicates = [Predicate("in", *step) for step in steps] + [Predicate("closed", name) for name in shut]
        return cls(tuple(predicates), ordered, kind)

    @cached_property
    def steps(self) -> tuple[Goal, ...]:
        """The placements among the predicates."""
        return tuple(Goal(one.entity, one.target) for one in self.predicates if one.target)

    @cached_property
    def shut(self) -> tuple[str, ...]:
        """The entities that must be closed at the end."""
        return tuple(one.entity for one in self.predicates if one.relation == "closed")

    @property
    def objects(self) -> set[str]:
        """The objects to place."""
        return {step.object for step in self.steps}

    @property
    def destinations(self) -> set[str]:
        """The destinations to place them in."""
        return {step.destination for step in self.steps}

    @property
    def final_steps(self) -> list[Goal]:
        """Each object's last placement, which must still hold at the end."""
        return list({step.object: step for step in self.steps}.values())


@dataclass(frozen=True)
class Instruction:
    """The text that a policy is given, and what it asks for."""

    text: str
    goal: Goal  # the first step, if there are several
    template: str
    object_words: str  # how the text names each half of the goal
    destination_words: str
    task: Task | None = None  # None if the goal is all of it

    @property
    def single_step(self) -> bool:
        """Whether it asks for one object to be put in one destination, and for nothing else."""
        return self.goal != NO_GOAL and (self.task is None or len(self.task.predicates) == 1)

    @property
    def meaning(self) -> Hashable:
        """A value that is equal for instructions that ask for the same."""
        if not (task := self.task):
            return self.goal
        return task.predicates if task.ordered else frozenset(task.predicates)


@dataclass(frozen=True)
class Training:
    """All that a policy may learn from a suite before it is tested. Nothing in here is held out."""

    instructions: tuple[Instruction, ...]
    object_keywords: dict[str, tuple[str, ...]]
    destination_keywords: dict[str, tuple[str, ...]]
