"""The trained planners. They differ in what stands for a picture, and in how a line is chosen."""

import itertools
import math
from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Annotated, Literal

import numpy as np
import torch
from pydantic import Field

from vlaprobe.adapters.devices import choose_device
from vlaprobe.adapters.planner import Planner, PlanObservation
from vlaprobe.adapters.vp2.decoding import Answer, Reading, read, score, write
from vlaprobe.adapters.vp2.language import LanguageModel
from vlaprobe.adapters.vp2.network import Network
from vlaprobe.adapters.vp2.passages import (
    AFFORDANCE_GOAL,
    CAPTION_GOAL,
    INVALID,
    VALID,
    Parts,
    Turn,
    flatten,
    turns_to_drop,
)
from vlaprobe.adapters.vp2.pretrained import Precision, choose_precision
from vlaprobe.adapters.vp2.storage import Role, Stored
from vlaprobe.core.errors import InputError

Affordances = Literal["trained", "oracle"]
_BEAMS = 10


def worth_scoring(affordable: Sequence[str]) -> list[str]:
    """No demonstration says "done", which would win for being short where every skill is unlikely."""
    return [skill for skill in affordable if skill != "done"] or ["done"]


@dataclass
class _Context:
    """One episode's, up to its latest observation."""

    observation: Parts = ()
    turns: list[Turn] = field(default_factory=list)
    dropped: int = 0
    reading: Reading | None = None


class _LanguagePlanner(Planner):
    cameras = {}
    max_batch = 64  # each episode keeps its keys and values

    def __init__(self, stored: Stored, device: str | None, dtype: Precision | None) -> None:
        self._stored, self._device = stored, choose_device(device)
        self._precision = choose_precision(self._device, dtype)
        self.planner = self._load("planner")

    @torch.inference_mode()
    def plan(self, obs: PlanObservation) -> Sequence[str]:
        with self.planner.computing():
            return self._choose(obs, self._contexts(obs, self._observe(obs)))

    def provenance(self) -> dict[str, object]:
        return {"checkpoint": self._stored.checkpoint.identity(), "dtype": str(self._precision)}

    @abstractmethod
    def _observe(self, obs: PlanObservation) -> Sequence[Parts]:
        """What the language model is given of each episode's picture."""

    def _choose(self, obs: PlanObservation, contexts: Sequence[Reading]) -> Sequence[str]:
        return _likeliest(self.planner, contexts)

    def _load(self, role: Role) -> Network:
        network = self._stored.network(role).requires_grad_(False).to(self._device)
        network.precision = self._precision
        network.language.pack(self._precision)
        if network.encoder:
            network.encoder.freeze(self._precision)
            self.cameras = {"main": (network.encoder.image_size,) * 2}
        return network

    def _contexts(self, obs: PlanObservation, observations: Sequence[Parts]) -> list[Reading]:
        """Only the last action and the new observation are read, unless a trim has moved the positions."""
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
                additions.append((context.reading, network.embed([context.turns[-1].action, *seen])))
            else:
                additions.append((None, network.embed([*head, *flatten(context.turns[dropped:]), *seen])))
            context.observation, context.dropped = seen, dropped
        readings = read(network.language, additions)
        for context, reading in zip(contexts, readings, strict=True):
            context.reading = reading
        return readings


class VP2(_LanguagePlanner):
    """Reads each picture as prompt embeddings, between the goal and its own past actions."""

    def __init__(
        self,
        source: str,
        *,
        device: str | None = None,
        dtype: Precision | None = None,
        other_images: bool = False,
    ) -> None:
        super().__init__(Stored(source, "vp2"), device, dtype)
        self.other_images = other_images

    def _observe(self, obs: PlanObservation) -> Sequence[Parts]:
        return [[picture] for picture in self.planner.pictures(list(obs.images["main"]))]


class Ignore(_LanguagePlanner):
    """Reads only the goal and its own past actions."""

    def __init__(self, source: str, *, device: str | None = None, dtype: Precision | None = None) -> None:
        super().__init__(Stored(source, "ignore", "saycan"), device, dtype)

    def _observe(self, obs: PlanObservation) -> Sequence[Parts]:
        return [()] * len(obs)


class Captions(_LanguagePlanner):
    """Reads what a captioner writes about each picture."""

    def __init__(
        self,
        source: str,
        *,
        device: str | None = None,
        dtype: Precision | None = None,
        other_images: bool = False,
    ) -> None:
        super().__init__(Stored(source, "captions"), device, dtype)
        self.captioner, self.other_images = self._load("captioner"), other_images

    def _observe(self, obs: PlanObservation) -> Sequence[Parts]:
        captions = _likeliest(self.captioner, _looking(self.captioner, CAPTION_GOAL, obs))
        return [[self.planner.line(caption)] for caption in captions]


class SayCan(_LanguagePlanner):
    """Takes the skill with the greatest product of a blind model's probability and its affordance.

    Trained affordances judge the model's `beams` likeliest lines. The oracle's are the scene's own.
    """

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
        stored = Stored(source, "saycan", "ignore")
        trained = "affordance" in stored.config.networks
        if affordances == "trained" and not trained:
            raise InputError(f"{source} has no trained affordances; `vlaprobe train saycan` makes them")
        trained &= affordances != "oracle"
        if not trained and (beams or other_images):
            raise InputError("beams and other_images apply to trained affordances, not to the oracle's")
        super().__init__(stored, device, dtype)
        self.affordance = self._load("affordance") if trained else None
        self.uses = () if trained else ("affordances",)
        self._beams, self.other_images = beams or _BEAMS, other_images

    def _observe(self, obs: PlanObservation) -> Sequence[Parts]:
        return [()] * len(obs)

    def _choose(self, obs: PlanObservation, contexts: Sequence[Reading]) -> Sequence[str]:
        language = self.planner.language
        if self.affordance:
            written = write(language, contexts, self.planner.shape.answer_tokens, self._beams)
            return _most_promising(self.affordance, obs, language, written)
        skills = [worth_scoring(affordable) for affordable in obs.affordances]
        pairs = zip(contexts, skills, strict=True)
        scores = iter(score(language, [(past, language.line(one)) for past, some in pairs for one in some]))
        return [some[np.argmax([next(scores) for _ in some])] for some in skills]


def _likeliest(network: Network, contexts: Sequence[Reading]) -> list[str]:
    written = write(network.language, contexts, network.shape.answer_tokens)
    return [network.language.text(best.tokens) for best, *_ in written]


def _looking(network: Network, goal: str, obs: PlanObservation) -> list[Reading]:
    (head,) = read(network.language, [(None, network.embed(network.head(goal)))])
    pictures = network.pictures(list(obs.images["main"]))
    return read(network.language, [(head, network.embed([picture])) for picture in pictures])


def _most_promising(
    network: Network, obs: PlanObservation, writer: LanguageModel, written: Sequence[Sequence[Answer]]
) -> list[str]:
    """An affordance is at most 1, so a line is judged only if it is likelier than the best product so far."""
    views = _looking(network, AFFORDANCE_GOAL, obs)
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


def _log_affordances(network: Network, questions: Sequence[tuple[Reading, str]]) -> list[float]:
    """The share of "valid" in the two answers, for each picture and skill."""
    language = network.language
    asked = read(language, [(view, network.embed([network.line(skill)])) for view, skill in questions])
    valid, invalid = (
        score(language, [(one, language.line(word)) for one in asked]) for word in (VALID, INVALID)
    )
    return list(valid - np.logaddexp(valid, invalid))
