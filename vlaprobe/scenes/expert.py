"""What a benchmark knows about solving its own tasks."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from vlaprobe.core.arrays import Floats
from vlaprobe.core.benchmark import Benchmark
from vlaprobe.core.task import Goal, Task
from vlaprobe.core.trace import Skill
from vlaprobe.scenes.controller import Action, ControllerState, PickAndPlace
from vlaprobe.scenes.symbolic_state import TaskProgress

# Takes the goal, the end effector's pose, the gripper's opening and the poses by name.
FeedbackLaw = Callable[[Goal, Sequence[float], float, Mapping[str, Floats]], Action]


class SkillRunner(Protocol):
    """Turns the skills of one episode into motions."""

    senses: ControllerState

    def execute(self, skill: Skill, now: TaskProgress, lids: Mapping[str, float]) -> list[Action]:
        """Return all the actions of a possible skill, from the poses as they are now."""


class SkillSet(Protocol):
    """The skills of a scene, among which a planner chooses."""

    texts: dict[Skill, str]

    def parse(self, text: str) -> Skill | None:
        """Return the skill that a text names, if any."""

    def obstacle(self, skill: Skill, now: TaskProgress) -> str | None:
        """Return why a skill is impossible now, if it is."""

    def limit(self, task: Task) -> int:
        """Return the most skills that a planner may use."""

    def advice(self, now: TaskProgress) -> Skill:
        """Return the expert's next skill."""

    def caption(self, now: TaskProgress) -> str:
        """Return a true description of what is in view."""

    def runner(self, senses: ControllerState, rng: np.random.Generator, noise: float) -> SkillRunner:
        """Return a controller for one episode."""


@dataclass(frozen=True)
class ExpertControllers:
    """The scripted controllers of a benchmark. They act in Bridge's action space, at 5 Hz."""

    controller: type[PickAndPlace] = PickAndPlace  # behind `oracle` and the parsers
    feedback: FeedbackLaw | None = None  # for demonstrations, where it can recover from any mistake
    skills: SkillSet | None = None  # for planners


def expert_of(benchmark: Benchmark, split: str) -> ExpertControllers:
    """Return the benchmark's own controllers for this split, or else the usual ones."""
    return benchmark.expert(split) or ExpertControllers()
