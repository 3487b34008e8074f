"""A suite that lists its tasks one by one, with the names of what each one's scene holds."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from difflib import SequenceMatcher
from functools import cache
from itertools import chain
from statistics import harmonic_mean
from typing import Any, Self

from pydantic import field_validator, model_validator

from vlaprobe.core.episode import EpisodeSpec
from vlaprobe.core.errors import InputError
from vlaprobe.core.suite import LayoutRng, SplitInfo, Suite, check_split_name
from vlaprobe.core.task import (
    BDDL_RELATIONS,
    NO_GOAL,
    PLACEMENTS,
    TRAINING_SPLIT,
    Goal,
    Instruction,
    Predicate,
    Task,
    Training,
)
from vlaprobe.records import Record


class TaskSpec(Record):
    """One task: its instruction, its goal, and the names of what its scene holds."""

    instruction: str
    template: str = ""  # tasks that share one are not independent evidence; by default, the instruction
    goal: tuple[Goal, ...]  # in any order; empty if the task needs more than picking and placing
    objects: tuple[str, ...]
    destinations: tuple[str, ...]  # an object that others can be put on is in both
    source: str | None = None  # the simulator's own name for it
    conditions: tuple[tuple[str, ...], ...] = ()  # its predicates, unless they are just `goal` with "in"

    @property
    def said(self) -> Instruction:
        """The task as an instruction."""
        first = next(iter(self.goal), NO_GOAL)
        predicates = tuple(Predicate(*one) for one in self.conditions)
        task = Task(predicates) if predicates else Task.placing(*self.goal)
        return Instruction(self.instruction, first, self.template, *first, task)

    @model_validator(mode="before")
    @classmethod
    def _default_template(cls, given: Any) -> Any:
        return {"template": given.get("instruction")} | given if isinstance(given, dict) else given

    @field_validator("conditions")
    @classmethod
    def _check_conditions(cls, conditions: tuple[tuple[str, ...], ...]) -> tuple[tuple[str, ...], ...]:
        for one in conditions:
            if len(one) not in (2, 3) or (one[0] in PLACEMENTS and len(one) == 2):
                raise InputError(f"{one} is not a condition like ('open', 'drawer') or ('in', 'cup', 'bin')")
        return tuple(
            (BDDL_RELATIONS.get(relation, relation), *entities) for relation, *entities in conditions
        )

    @model_validator(mode="after")
    def _check_goal(self) -> Self:
        if not self.objects or (self.goal and not self.destinations):
            raise InputError("name at least one object and one destination")
        for goal in self.goal:
            goal.check(self.objects, self.destinations)
        placed = {one[1:] for one in self.conditions if one[0] in PLACEMENTS}
        if self.goal and self.conditions and placed != set(self.goal):
            raise InputError("the `in` and `on` among a task's conditions must be the pairs of its goal")
        return self


class TaskSuite(Record, Suite):
    """Splits of tasks, which episodes take in turn. Policies may study the split named `train`.

    An episode's `options` are the `suite`, its task's `source`, and as `trial` how often that came before.
    """

    name: str  # that of the benchmark's entry point
    simulator: str
    splits: dict[str, tuple[TaskSpec, ...]] = {}
    recorded: bool = False  # from a loop of the user's own, which adds tasks to the folder as it goes
    words: dict[str, tuple[str, ...]] = {}  # each name's keywords; by default, its parts between underscores

    def instructions(self, draw: int = 0) -> dict[str, list[Instruction]]:
        self.check_draw(draw)
        return {split: [task.said for task in tasks] for split, tasks in self.splits.items()}

    def training(self, draw: int = 0) -> Training:
        self.check_draw(draw)
        tasks = self.splits.get(TRAINING_SPLIT, ())
        scenes = tasks or list(chain(*self.splits.values()))
        return Training(
            instructions=tuple(task.said for task in tasks if task.goal),
            object_keywords={name: self._keywords(name) for task in scenes for name in task.objects},
            destination_keywords={
                name: self._keywords(name) for task in scenes for name in task.destinations
            },
        )

    def episodes(
        self, names: Iterable[tuple[str, int]], seed: int = 0, draw: int = 0, layouts: LayoutRng | None = None
    ) -> Iterator[EpisodeSpec]:
        sources = cache(lambda split: [task.source for task in self.splits[split]])
        for split, index in names:
            laps, place = divmod(index, len(self.splits[split]))
            task = self.splits[split][place]
            trial = laps * sources(split).count(task.source) + sources(split)[:place].count(task.source)
            yield EpisodeSpec(
                *(split, index, seed, task.said, task.objects, task.destinations),
                layout_seed=None if layouts is None else int(layouts(index).integers(2**63)),
                options={"suite": self.name, "source": task.source, "trial": trial},
            )

    def alternatives(self, episode: EpisodeSpec, role: str) -> list[EpisodeSpec]:
        said, found = episode.instruction, dict[Goal, Instruction]()
        others = [task.said for task in self._candidates(episode) if {*task.objects} == {*episode.objects}]
        others.sort(key=lambda other: SequenceMatcher(None, said.text, other.text).ratio())
        for other in others:  # for each goal, the wording that is most alike comes last
            differs = [name for name in Goal._fields if getattr(other.goal, name) != getattr(said.goal, name)]
            if other.single_step and differs == [role] and other.goal.destination in episode.destinations:
                found[other.goal] = other
        return [replace(episode, instruction=found[goal]) for goal in sorted(found) if said.single_step]

    def describe(self, split: str, episodes: int | None = None) -> SplitInfo:
        listed = self.splits[split]
        played = [listed[index % len(listed)] for index in range(episodes or len(listed))]
        tasks = [task for task in played if task.goal] or played
        objects = list(dict.fromkeys(chain(*(task.objects for task in tasks))))
        return SplitInfo(
            objects=objects,
            targets=objects,
            destinations=list(dict.fromkeys(chain(*(task.destinations for task in tasks)))),
            object_choices=harmonic_mean([len(task.objects) for task in tasks]),
            destination_choices=harmonic_mean([len(task.destinations) or 1 for task in tasks]),
            relational=any(self._has_twin(task) for task in listed if len(task.goal) == 1),
        )

    def check_draw(self, draw: int) -> None:
        if draw:
            raise InputError(f"{self.name} has one wording for each task, so it takes no --draw")

    def _candidates(self, episode: EpisodeSpec) -> Sequence[TaskSpec]:
        """Return the tasks among which the episode's alternatives are sought."""
        return self.splits[episode.split]

    def _has_twin(self, task: TaskSpec) -> bool:
        """Return whether another object goes by the target's words, so that only its place names it."""
        return Counter(map(self._keywords, task.objects))[self._keywords(task.goal[0].object)] > 1

    def _keywords(self, name: str) -> tuple[str, ...]:
        return self.words.get(name, tuple(name.split("_")))

    @model_validator(mode="after")
    def _check_splits(self) -> Self:
        for split, tasks in self.splits.items():
            check_split_name(split)
            if not tasks:
                raise InputError(f"the split {split} has no tasks")
        return self
