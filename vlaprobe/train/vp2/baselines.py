"""The baselines. Where one has two networks, they share no weight and are trained side by side."""

from collections.abc import Sequence
from dataclasses import dataclass, fields
from pathlib import Path

import numpy as np

from vlaprobe.adapters.vp2 import few_shot
from vlaprobe.adapters.vp2.passages import AFFORDANCE_GOAL, CAPTION_GOAL, INVALID, VALID, Passage
from vlaprobe.adapters.vp2.planners import Affordances
from vlaprobe.adapters.vp2.storage import CONFIG
from vlaprobe.train.module import Preparation, TrainContext
from vlaprobe.train.vp2.module import PLAN, PlannerLesson, SeeingLesson, Terms, demonstrated


@dataclass(kw_only=True, eq=False, repr=False)
class IgnoreLesson(PlannerLesson):
    name = "ignore"
    epochs = 50

    def prepare(self, course: TrainContext) -> None:
        self._prepare_blind(course)

    def _terms(self, episodes: Sequence[int], rng: np.random.Generator) -> Terms:
        return self._planning(episodes)


@dataclass(kw_only=True, eq=False, repr=False)
class CaptionsLesson(SeeingLesson):
    """The planner learns from true captions. The captioner meets half of each batch, for half the epochs."""

    name = "captions"
    epochs = 20

    def prepare(self, course: TrainContext) -> None:
        planner, captioner = (
            self._add_network("planner", course),
            self._add_seeing_network("captioner", course),
        )
        self._watch(captioner, course)
        self._expect(captioner, (step.caption for one in self._shown for step in one.steps))
        self._write_plans([[[planner.line(step.caption)] for step in one.steps] for one in self._shown])

    def _terms(self, episodes: Sequence[int], rng: np.random.Generator) -> Terms:
        captioner = self._networks["captioner"]
        passage = Passage(captioner.head(CAPTION_GOAL), self._captions(captioner, episodes[::2]))
        return [*self._planning(episodes), ("captioner", 1.0, [passage])]


@dataclass(kw_only=True, eq=False, repr=False)
class SayCanLesson(SeeingLesson):
    """Affordances are learnt from one frame of each episode: its possible skills, and as many others."""

    affordances: Affordances = "trained"

    name = "saycan"
    epochs = 20

    def prepare(self, course: TrainContext) -> None:
        if self.affordances == "oracle":
            blind = {one.name for one in fields(PlannerLesson)}
            seeing = [one.name for one in fields(SeeingLesson) if one.name not in blind]
            self._refuse_unused(seeing, "with affordances=oracle")
            self._prepare_blind(course)
        else:
            self._add_network("planner", course)
            self._watch(self._add_seeing_network("affordance", course), course)
            self._write_plans(None)

    def _terms(self, episodes: Sequence[int], rng: np.random.Generator) -> Terms:
        if self.affordances == "oracle":
            return self._planning(episodes)
        head = self._networks["affordance"].head(AFFORDANCE_GOAL)
        passage = Passage(head, [self._questions(i, rng) for i in episodes])
        return [*self._planning(episodes), ("affordance", 1.0, [passage])]

    def _questions(self, episode: int, rng: np.random.Generator) -> Passage:
        line, shown = self._networks["affordance"].line, self._shown[episode]
        step = int(rng.integers(len(shown.steps)))
        possible = shown.steps[step].affordances
        others = [skill for skill in rng.permutation(shown.skills).tolist() if skill not in possible]
        answers = dict.fromkeys(possible, VALID) | dict.fromkeys(others[: len(possible)], INVALID)
        branches = [Passage([line(skill), line(answer, taught=True)]) for skill, answer in answers.items()]
        return Passage([self._pictures[episode][step]], branches)


class FewShotExamples(Preparation):
    """Only collects the demonstrations from which prompts are made."""

    plan = PLAN
    takes_demos = False

    def __init__(self, *, language_model: str = "google/flan-t5-xxl") -> None:
        self._source = language_model

    def prepare(self, course: TrainContext) -> None:
        checkpoint = few_shot.open_t5(self._source)[0].checkpoint
        examples = tuple(
            few_shot.Example(goal=one.instruction, plan=tuple(step.skill for step in one.steps))
            for one in demonstrated(course, {})
        )
        self._config = few_shot.Config(language_model=checkpoint.location, examples=examples)

    def save(self, folder: Path) -> None:
        (folder / CONFIG).write_text(self._config.model_dump_json() + "\n")
