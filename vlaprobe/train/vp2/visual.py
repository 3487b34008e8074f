"""VP² itself, with the paper's ablations and auxiliary tasks."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated, Literal

import numpy as np
from pydantic import Field

from vlaprobe.adapters.vp2.network import Network
from vlaprobe.adapters.vp2.passages import Passage, Task, Text, flatten, turns_to_drop
from vlaprobe.adapters.vp2.storage import Stored
from vlaprobe.core.errors import InputError
from vlaprobe.train.module import TrainContext
from vlaprobe.train.vp2.module import SeeingLesson, Terms


@dataclass(kw_only=True, eq=False, repr=False)
class VP2Lesson(SeeingLesson):
    prompts_from: str | None = None  # a checkpoint of `captions`, whose captioner gives the first prompts
    auxiliary: Literal["inverse_dynamics", "captions", "goal"] | None = None
    alpha: Annotated[float, Field(gt=0, allow_inf_nan=False)] = 0.1  # the auxiliary loss's weight

    name = "vp2"
    epochs = 50

    def __post_init__(self) -> None:
        super().__post_init__()
        if not self.auxiliary:
            self._refuse_unused(["alpha"], "without auxiliary=")
        if self.prompts_from:
            self._refuse_unused(
                ["encoder", "image_size", "grid", "prompt_size"], "since prompts_from decides it"
            )

    def prepare(self, course: TrainContext) -> None:
        tasks: list[Task] = ["actions", self.auxiliary] if self.auxiliary else []
        if self.prompts_from:
            network = self._inherit(Stored(self.prompts_from, "captions"), course, tasks)
        else:
            network = self._add_seeing_network("planner", course, tasks)
        self._watch(network, course, calibrate=not self.prompts_from)
        self._write_plans([[[picture] for picture in pictures] for pictures in self._pictures])

    def _inherit(self, stored: Stored, course: TrainContext, tasks: Sequence[Task]) -> Network:
        self._sources["prompts_from"], captioner = stored.checkpoint, stored.network("captioner")
        network = self._add_network("planner", course, tasks, captioner.shape.sight, captioner.encoder)
        if (theirs := captioner.language.width) != (ours := network.language.width):
            raise InputError(
                f"{self.prompts_from} has prompts of width {theirs}, and {self.language_model} reads {ours}"
            )
        assert network.prompts.visual and captioner.prompts.visual
        network.prompts.visual.load_state_dict(captioner.prompts.visual.state_dict())
        return network

    def _terms(self, episodes: Sequence[int], rng: np.random.Generator) -> Terms:
        if not self.auxiliary:
            return self._planning(episodes)
        network = self._networks["planner"]
        match self.auxiliary:
            case "captions":
                branches = self._captions(network, episodes)
            case "inverse_dynamics":
                branches = [
                    Passage([*turn.observation, *after.observation, Text(turn.action.tokens, taught=True)])
                    for i in episodes
                    for turn, after in itertools.pairwise(self._turns[i])
                ]
            case "goal":
                branches = [self._goal_from_plan(network, i) for i in episodes]
        # A draw of one for each episode has the same expected loss as all of them, at a fraction of the cost.
        drawn = [branches[i] for i in rng.permutation(len(branches))[: len(episodes)]]
        passages = [Passage(network.opening(self.auxiliary), drawn)] if drawn else []
        weight = self.alpha * len(branches) / max(len(drawn), 1)
        return [*self._planning(episodes), ("planner", weight, passages)]

    def _goal_from_plan(self, network: Network, episode: int) -> Passage:
        goal, turns = network.line(self._shown[episode].instruction, taught=True), self._turns[episode]
        fixed = [*network.opening("goal"), *flatten(turns[-1:]), goal]
        dropped = turns_to_drop(fixed, turns[:-1], self.context_tokens)
        return Passage([*flatten(turns[dropped:]), goal])
