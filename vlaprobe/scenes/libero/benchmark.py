"""One of LIBERO's suites, with its three splits."""

import itertools
from dataclasses import dataclass
from typing import Self

from vlaprobe.core.errors import InputError
from vlaprobe.scenes.libero import variations
from vlaprobe.scenes.libero.problems import Problem
from vlaprobe.scenes.subprocess_env import Process, required
from vlaprobe.scenes.tabletop.suite import TRAINING_SPLIT
from vlaprobe.scenes.task_suite import TaskSuite


@dataclass(frozen=True)
class Catalogue:
    suite: TaskSuite
    problems: dict[str, Problem]
    states: dict[str, int]  # how many initial states each problem has
    mujoco: str
    world: str  # a hash of the problems, their initial states and robosuite's version

    @classmethod
    def read(cls, name: str) -> Self:
        with required():
            found = Process().call("catalogue", folder_of(name))
        if missing := found.get("missing"):
            raise InputError(
                f"this LIBERO lists the task {missing}, but has no file or initial states for it. It may "
                "be a variant such as LIBERO-Plus or LIBERO-PRO, which `run` does not play: use "
                "vp.record_libero in that benchmark's own script."
            )
        problems = {source: Problem(source, parsed) for source, parsed in found["problems"].items()}
        tasks = [problem.task() for problem in problems.values()]
        splits = {
            TRAINING_SPLIT: tasks,
            "paraphrase": variations.paraphrases(tasks),
            "retarget": variations.retargeted(list(problems.values())),
        }
        names = (name for task in tasks for name in task.objects + task.destinations)
        suite = TaskSuite(
            name=name,
            simulator="LIBERO",
            splits={split: tuple(listed) for split, listed in splits.items() if listed},
            words={name: variations.keywords(name) for name in names},
        )
        return cls(suite, problems, found["states"], found["mujoco"], found["world"])

    def trial(self, split: str, index: int) -> int:
        """Which initial state an episode takes: the next that its task has not had in this split."""
        sources = [task.source for task in self.suite.splits[split]]
        laps, place = divmod(index, len(sources))
        return laps * sources.count(sources[place]) + sources[:place].count(sources[place])

    def distinct_episodes(self, split: str) -> int:
        """How many come before the first that would take an initial state for the second time."""
        return next(
            index
            for index in itertools.count()
            if self.trial(split, index) >= self.states[str(self.suite.task(split, index).source)]
        )


def folder_of(name: str) -> str:
    return name.replace("-", "_")
