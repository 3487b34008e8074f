"""The baselines. Where one has two networks, they share no weight and are trained side by side."""

from collections.abc import Sequence
from dataclasses import dataclass, fields
from pathlib import Path

import numpy as np

from vlaprobe.adapters.vp2 import few_shot
from vlaprobe.adapters.vp2.checkpoint import CONFIG
from vlaprobe.adapters.vp2.planners import Affordances
from vlaprobe.adapters.vp2.sequences import AFFORDANCE_GOAL, CAPTION_GOAL, INVALID, VALID, SequenceTree
from vlaprobe.train.module import ModelBuilder, TrainContext
from vlaprobe.train.vp2.module import LossTerms, PlannerTrainModule, VisionTrainModule, plan_demonstrations


class CaptionsTrainModule(VisionTrainModule):
    """Trains a planner on true captions, and a captioner on half of each batch."""

    name = "captions"
    epochs = 20

    def prepare(self, context: TrainContext) -> None:
        planner = self._add_network("planner", context)
        captioner = self._add_vision_network("captioner", context)
        self._collect_images(captioner, context)
        self._set_answer_length(captioner, (step.caption for one in self._demos for step in one.steps))
        self._tokenize_plans([[[planner.line(step.caption)] for step in one.steps] for one in self._demos])

    def _loss_terms(self, episodes: Sequence[int], rng: np.random.Generator) -> LossTerms:
        captioner = self._networks["captioner"]
        tree = SequenceTree(captioner.head(CAPTION_GOAL), self._captions(captioner, episodes[::2]))
        return [*super()._loss_terms(episodes, rng), ("captioner", 1.0, [tree])]


@dataclass(kw_only=True, eq=False, repr=False)
class SayCanTrainModule(VisionTrainModule):
    """Trains a blind planner, and affordances on a frame of each episode: its skills, and as many others."""

    affordances: Affordances = "trained"

    name = "saycan"
    epochs = 20

    def prepare(self, context: TrainContext) -> None:
        if self.affordances == "oracle":
            blind = {one.name for one in fields(PlannerTrainModule)}
            seeing = [one.name for one in fields(VisionTrainModule) if one.name not in blind]
            self._refuse_unused(seeing, "with affordances=oracle")
            super().prepare(context)
        else:
            self._add_network("planner", context)
            self._collect_images(self._add_vision_network("affordance", context), context)
            self._tokenize_plans(None)

    def _loss_terms(self, episodes: Sequence[int], rng: np.random.Generator) -> LossTerms:
        if self.affordances == "oracle":
            return super()._loss_terms(episodes, rng)
        head = self._networks["affordance"].head(AFFORDANCE_GOAL)
        tree = SequenceTree(head, [self._questions(i, rng) for i in episodes])
        return [*super()._loss_terms(episodes, rng), ("affordance", 1.0, [tree])]

    def _questions(self, episode: int, rng: np.random.Generator) -> SequenceTree:
        line, demo = self._networks["affordance"].line, self._demos[episode]
        step = int(rng.integers(len(demo.steps)))
        possible = demo.steps[step].affordances
        others = [skill for skill in rng.permutation(demo.skills).tolist() if skill not in possible]
        answers = dict.fromkeys(possible, VALID) | dict.fromkeys(others[: len(possible)], INVALID)
        branches = [
            SequenceTree([line(skill), line(answer, is_target=True)]) for skill, answer in answers.items()
        ]
        return SequenceTree([self._images[episode][step]], branches)


class FewShotExamples(ModelBuilder):
    """Collects the demonstrations from which prompts are made."""

    defaults = PlannerTrainModule.defaults
    takes_demos = False

    def __init__(self, *, language_model: str = "google/flan-t5-xxl") -> None:
        self._source = language_model

    def prepare(self, context: TrainContext) -> None:
        checkpoint = few_shot.open_t5(self._source)[0].checkpoint
        examples = tuple(
            few_shot.Example(goal=one.instruction, plan=tuple(step.skill for step in one.steps))
            for one in plan_demonstrations(context, {})
        )
        self._config = few_shot.FewShotConfig(language_model=checkpoint.location, examples=examples)

    def save(self, folder: Path) -> None:
        (folder / CONFIG).write_text(self._config.model_dump_json() + "\n")
