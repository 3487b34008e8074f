"""VP² itself, with the paper's ablations and auxiliary tasks."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated, Literal

import numpy as np
from pydantic import Field

from vlaprobe.adapters.vp2.checkpoint import PlannerCheckpoint
from vlaprobe.adapters.vp2.network import PromptedModel
from vlaprobe.adapters.vp2.sequences import SequenceTree, TaskName, Text, flatten, turns_to_drop
from vlaprobe.core.errors import InputError
from vlaprobe.train.module import TrainContext
from vlaprobe.train.vp2.module import LossTerms, VisionTrainModule


@dataclass(kw_only=True, eq=False, repr=False)
class VP2TrainModule(VisionTrainModule):
    """Trains a planner that reads each step's image as a visual prompt."""

    prompts_from: str | None = None  # a checkpoint of `captions`, whose captioner gives the first prompts
    auxiliary: Literal["inverse_dynamics", "captions", "goal"] | None = None
    alpha: Annotated[float, Field(gt=0, allow_inf_nan=False)] = 0.1  # the auxiliary loss's weight

    name = "vp2"

    def __post_init__(self) -> None:
        super().__post_init__()
        if not self.auxiliary:
            self._refuse_unused(["alpha"], "without auxiliary=")
        if self.prompts_from:
            inherited = ["encoder", "image_size", "grid", "prompt_size"]
            self._refuse_unused(inherited, "since prompts_from decides it")

    def prepare(self, context: TrainContext) -> None:
        tasks: list[TaskName] = ["actions", self.auxiliary] if self.auxiliary else []
        if self.prompts_from:
            network = self._inherit(PlannerCheckpoint(self.prompts_from, "captions"), context, tasks)
        else:
            network = self._add_vision_network("planner", context, tasks)
        self._collect_images(network, context, calibrate=not self.prompts_from)
        self._tokenize_plans([[[image] for image in images] for images in self._images])

    def _inherit(
        self, stored: PlannerCheckpoint, context: TrainContext, tasks: Sequence[TaskName]
    ) -> PromptedModel:
        self.sources["prompts_from"], captioner = stored.checkpoint, stored.network("captioner")
        network = self._add_network("planner", context, tasks, captioner.config.sight, captioner.encoder)
        if (theirs := captioner.language.width) != (ours := network.language.width):
            raise InputError(
                f"{self.prompts_from} has prompts of width {theirs}, and {self.language_model} reads {ours}"
            )
        assert network.prompts.visual and captioner.prompts.visual
        network.prompts.visual.load_state_dict(captioner.prompts.visual.state_dict())
        return network

    def _loss_terms(self, episodes: Sequence[int], rng: np.random.Generator) -> LossTerms:
        if not self.auxiliary:
            return super()._loss_terms(episodes, rng)
        network = self._networks["planner"]
        match self.auxiliary:
            case "captions":
                branches = self._captions(network, episodes)
            case "inverse_dynamics":
                branches = [
                    SequenceTree(
                        [*turn.observation, *after.observation, Text(turn.action.tokens, is_target=True)]
                    )
                    for i in episodes
                    for turn, after in itertools.pairwise(self._turns[i])
                ]
            case "goal":
                branches = [self._goal_from_plan(network, i) for i in episodes]
        # A draw of one for each episode has the same expected loss as all of them, at a fraction of the cost.
        drawn = [branches[i] for i in rng.permutation(len(branches))[: len(episodes)]]
        trees = [SequenceTree(network.task_prompt(self.auxiliary), drawn)] if drawn else []
        weight = self.alpha * len(branches) / max(len(drawn), 1)
        return [*super()._loss_terms(episodes, rng), ("planner", weight, trees)]

    def _goal_from_plan(self, network: PromptedModel, episode: int) -> SequenceTree:
        goal, turns = network.line(self._demos[episode].instruction, is_target=True), self._turns[episode]
        fixed = [*network.task_prompt("goal"), *flatten(turns[-1:]), goal]
        dropped = turns_to_drop(fixed, turns[:-1], self.context_tokens)
        return SequenceTree([*flatten(turns[dropped:]), goal])
