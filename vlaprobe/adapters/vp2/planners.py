"""The trained planners. They differ in what stands for an image, and in how a line is chosen."""

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Annotated, Literal

import numpy as np
import torch
from pydantic import Field

from vlaprobe.adapters.devices import choose_device
from vlaprobe.adapters.planner import Planner, PlanObservation
from vlaprobe.adapters.vp2 import sequences
from vlaprobe.adapters.vp2.checkpoint import ModelName, PlannerCheckpoint, Role
from vlaprobe.adapters.vp2.decoding import Beam, Prefix, beam_search, prefill, score
from vlaprobe.adapters.vp2.language import LanguageModel
from vlaprobe.adapters.vp2.network import PromptedModel
from vlaprobe.adapters.vp2.pretrained import Precision, choose_precision
from vlaprobe.adapters.vp2.sequences import AFFORDANCE_GOAL, CAPTION_GOAL, Parts, Turn, flatten, turns_to_drop
from vlaprobe.core.errors import InputError

Affordances = Literal["trained", "oracle"]
_BEAMS = 10


def worth_scoring(affordable: Sequence[str]) -> list[str]:
    """Leave out "done", which no demonstration says, and which would win for being short."""
    return [skill for skill in affordable if skill != "done"] or ["done"]


@dataclass
class _Context:
    """One episode's context, up to its latest observation."""

    observation: Parts = ()
    turns: list[Turn] = field(default_factory=list)
    dropped: int = 0
    prefix: Prefix | None = None


class Ignore(Planner):
    """Reads only the goal and its own past actions. The other planners add to it."""

    cameras = {}
    max_batch = 64  # each episode keeps its keys and values
    _models: tuple[ModelName, ...] = ("ignore", "saycan")  # whose checkpoints it takes
    _roles: tuple[Role, ...] = ("planner",)  # the networks that it always loads

    def __init__(self, source: str, *, device: str | None = None, dtype: Precision | None = None) -> None:
        self._stored, self._device = PlannerCheckpoint(source, *self._models), choose_device(device)
        self._precision = choose_precision(self._device, dtype)
        self.planner, *self._others = map(self._load, self._roles)

    @torch.inference_mode()
    def plan(self, obs: PlanObservation) -> Sequence[str]:
        with self.planner.autocast():
            return self._choose(obs, self._contexts(obs, self._observe(obs)))

    def provenance(self) -> dict[str, object]:
        return {"checkpoint": self._stored.checkpoint.identity(), "dtype": str(self._precision)}

    def _observe(self, obs: PlanObservation) -> Sequence[Parts]:
        """Return what the language model reads of each episode's image."""
        return [()] * len(obs)

    def _choose(self, obs: PlanObservation, contexts: Sequence[Prefix]) -> Sequence[str]:
        return _likeliest(self.planner, contexts)

    def _load(self, role: Role) -> PromptedModel:
        network = self._stored.network(role).requires_grad_(False).to(self._device)
        network.precision = self._precision
        network.language.pack(self._precision)
        if network.encoder:
            network.encoder.freeze(self._precision)
            self.cameras = {"main": (network.encoder.image_size,) * 2}
        return network

    def _contexts(self, obs: PlanObservation, observations: Sequence[Parts]) -> list[Prefix]:
        """Extend each context by the last action and the new observation, or read it afresh after a trim."""
        network, additions = self.planner, []
        contexts: list[_Context] = [memory.setdefault("context", _Context()) for memory in obs.memory]
        for context, goal, history, seen in zip(
            contexts, obs.instruction, obs.history, observations, strict=True
        ):
            if history:
                context.turns.append(Turn(context.observation, network.line(history[-1])))
            head = network.head(goal)
            dropped = turns_to_drop([*head, *seen], context.turns, network.room)
            if history and dropped == context.dropped:
                additions.append((context.prefix, network.embed([context.turns[-1].action, *seen])))
            else:
                additions.append((None, network.embed([*head, *flatten(context.turns[dropped:]), *seen])))
            context.observation, context.dropped = seen, dropped
        prefixes = prefill(network.language, additions)
        for context, prefix in zip(contexts, prefixes, strict=True):
            context.prefix = prefix
        return prefixes


class VP2(Ignore):
    """Reads each image as prompt embeddings, between the goal and its own past actions."""

    _models: tuple[ModelName, ...] = ("vp2",)

    def __init__(
        self,
        source: str,
        *,
        device: str | None = None,
        dtype: Precision | None = None,
        other_images: bool = False,
    ) -> None:
        super().__init__(source, device=device, dtype=dtype)
        self.other_images = other_images

    def _observe(self, obs: PlanObservation) -> Sequence[Parts]:
        return [[image] for image in self.planner.visual_prompts(list(obs.images["main"]))]


class Captions(VP2):
    """Reads what a captioner writes about each image."""

    _models, _roles = ("captions",), ("planner", "captioner")

    def _observe(self, obs: PlanObservation) -> Sequence[Parts]:
        (captioner,) = self._others
        captions = _likeliest(captioner, _prefill_images(captioner, CAPTION_GOAL, obs))
        return [[self.planner.line(caption)] for caption in captions]


class SayCan(Ignore):
    """Takes the skill with the greatest product of a blind model's probability and its affordance.

    Trained affordances judge the model's `beams` likeliest lines. The oracle's are the scene's own.
    """

    _models = ("saycan", "ignore")

    def __init__(
        self,
        source: str,
        *,
        affordances: Affordances | None = None,
        beams: Annotated[int, Field(ge=1, le=100)] | None = None,
        device: str | None = None,
        dtype: Precision | None = None,
        other_images: bool = False,
    ) -> None:
        trained = "affordance" in PlannerCheckpoint(source, *self._models).config.networks
        if affordances == "trained" and not trained:
            raise InputError(f"{source} has no trained affordances; `vlaprobe train saycan` makes them")
        trained &= affordances != "oracle"
        if not trained and (beams or other_images):
            raise InputError("beams and other_images apply to trained affordances, not to the oracle's")
        super().__init__(source, device=device, dtype=dtype)
        self.affordance = self._load("affordance") if trained else None
        self.uses = () if trained else ("affordances",)
        self._beams, self.other_images = beams or _BEAMS, other_images

    def _choose(self, obs: PlanObservation, contexts: Sequence[Prefix]) -> Sequence[str]:
        language = self.planner.language
        if self.affordance:
            written = beam_search(language, contexts, self.planner.config.answer_tokens, self._beams)
            return _most_promising(self.affordance, obs, language, written)
        skills = [worth_scoring(affordable) for affordable in obs.affordances]
        pairs = zip(contexts, skills, strict=True)
        scores = iter(score(language, [(past, language.line(one)) for past, some in pairs for one in some]))
        return [some[np.argmax([next(scores) for _ in some])] for some in skills]


def _likeliest(network: PromptedModel, contexts: Sequence[Prefix]) -> list[str]:
    written = beam_search(network.language, contexts, network.config.answer_tokens)
    return [network.language.text(best.tokens) for best, *_ in written]


def _prefill_images(network: PromptedModel, goal: str, obs: PlanObservation) -> list[Prefix]:
    (head,) = prefill(network.language, [(None, network.embed(network.head(goal)))])
    images = network.visual_prompts(list(obs.images["main"]))
    return prefill(network.language, [(head, network.embed([image])) for image in images])


def _most_promising(
    network: PromptedModel, obs: PlanObservation, writer: LanguageModel, written: Sequence[Sequence[Beam]]
) -> list[str]:
    """Return the skills with the best product. Affordances are at most 1, so unlikely lines are skipped."""
    views = _prefill_images(network, AFFORDANCE_GOAL, obs)
    best = [(-math.inf, "")] * len(obs)
    for answers in itertools.zip_longest(*written):
        hopeful = [
            (i, answer.log_probability, writer.text(answer.tokens))
            for i, answer in enumerate(answers)
            if answer and answer.log_probability > best[i][0]
        ]
        if not hopeful:
            break
        affordances = _log_affordances(network, [(views[i], skill) for i, _, skill in hopeful])
        for (i, said, skill), affordance in zip(hopeful, affordances, strict=True):
            if said + affordance > best[i][0]:
                best[i] = said + affordance, skill
    return [skill for _, skill in best]


def _log_affordances(network: PromptedModel, questions: Sequence[tuple[Prefix, str]]) -> list[float]:
    """Return the log of the share of "valid" in the two answers, for each image and skill."""
    language = network.language
    asked = prefill(language, [(view, network.embed([network.line(skill)])) for view, skill in questions])
    answers = [language.line(word) for word in (sequences.VALID, sequences.INVALID)]
    valid, invalid = (score(language, [(one, answer) for one in asked]) for answer in answers)
    return list(valid - np.logaddexp(valid, invalid))
