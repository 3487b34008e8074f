"""A suite that another simulator plays. Each task has a scene of its own, of which only names are known."""

from collections.abc import Iterable, Sequence
from typing import Self

from pydantic import model_validator

from vlaprobe.core.errors import InputError
from vlaprobe.core.task import Goal
from vlaprobe.records import Record
from vlaprobe.scenes.tabletop.suite import TRAINING_SPLIT, Instruction, Training, chosen_splits

NO_GOAL = Goal("-", "-")  # in tables, for a task that is not only to put objects in places


class TaskSpec(Record):
    instruction: str
    template: str  # episodes that share one are not independent evidence about new instructions
    goal: tuple[Goal, ...]  # in any order; empty if failures cannot be attributed
    objects: tuple[str, ...]
    destinations: tuple[str, ...]  # an object that others can be put on is in both
    source: str | None = None  # the simulator's own name for it
    conditions: tuple[tuple[str, ...], ...] = ()  # the goal in the simulator's own terms

    @property
    def said(self) -> Instruction:
        first = next(iter(self.goal), NO_GOAL)
        return Instruction(self.instruction, first, self.template, *first)

    @model_validator(mode="after")
    def _check_goal(self) -> Self:
        if not self.objects or (self.goal and not self.destinations):
            raise InputError("name at least one object and one destination")
        for goal in self.goal:
            goal.check(self.objects, self.destinations)
        return self


class TaskSuite(Record):
    name: str
    simulator: str
    splits: dict[str, tuple[TaskSpec, ...]] = {}  # episodes take a split's tasks in turn
    recorded: bool = False  # from a loop of the user's own, which adds tasks to the folder as it goes
    words: dict[str, tuple[str, ...]] = {}  # the keywords of each object and destination

    def task(self, split: str, index: int) -> TaskSpec:
        return self.splits[split][index % len(self.splits[split])]

    def instructions(self, draw: int = 0) -> dict[str, list[Instruction]]:
        return {split: [task.said for task in tasks] for split, tasks in self.splits.items()}

    def choose_splits(self, names: str | Sequence[str] | None) -> list[str]:
        return chosen_splits(self.splits, names)

    def training(self, draw: int = 0) -> Training:
        tasks = self.splits[TRAINING_SPLIT]

        def keywords(names: Iterable[str]) -> dict[str, tuple[str, ...]]:
            return {name: self.words[name] for name in names}

        return Training(
            instructions=tuple(task.said for task in tasks if task.goal),
            object_keywords=keywords(name for task in tasks for name in task.objects),
            destination_keywords=keywords(name for task in tasks for name in task.destinations),
        )
