"""SayCan with a frozen T5, prompted with the demonstrations whose goals are most like the episode's."""

import re
from collections.abc import Sequence
from typing import Annotated, Any, Literal

import numpy as np
import torch
from pydantic import Field
from torch.nn import functional
from transformers import AutoModelForSeq2SeqLM

from vlaprobe.adapters.checkpoints import Checkpoint
from vlaprobe.adapters.devices import choose_device
from vlaprobe.adapters.planner import Planner, PlanObservation
from vlaprobe.adapters.vp2.planners import worth_scoring
from vlaprobe.adapters.vp2.pretrained import Precision, Pretrained, choose_precision
from vlaprobe.adapters.vp2.storage import CONFIG, read_config
from vlaprobe.records import Record, reading

_PROMPT = (
    "Here are some step by step instructions for example tasks.\n{examples}"
    "Give step by step instructions for the following task.\n{goal}"
)


class Example(Record):
    goal: str
    plan: tuple[str, ...]


class Config(Record):
    format: Literal["vlaprobe-few-shot-1"] = "vlaprobe-few-shot-1"
    language_model: str  # a hub id or a folder; its weights are not in the checkpoint
    examples: Annotated[tuple[Example, ...], Field(min_length=1)]


def open_t5(source: str) -> tuple[Pretrained, Any]:
    """Its files, and its configuration."""
    files = Pretrained(Checkpoint.open(source))
    return files, files.config("few-shot model", ["t5"])


class FewShotSayCan(Planner):
    """At most `shots` examples, and as many as fit in `context_tokens`. Affordances are the oracle's."""

    cameras = {}
    uses = ("affordances",)
    max_batch = 32

    def __init__(
        self,
        source: str,
        *,
        shots: Annotated[int, Field(ge=1)] = 30,
        context_tokens: Annotated[int, Field(ge=1)] = 512,
        device: str | None = None,
        dtype: Precision | None = None,
    ) -> None:
        self._checkpoint = Checkpoint.open(source)
        content = read_config(self._checkpoint, "saycan-few-shot", Config.model_fields["format"].default)
        with reading(f"{source}/{CONFIG}"):
            config = Config.model_validate(content)
        self._examples, self._shots, self._context_tokens = config.examples, shots, context_tokens
        self._words = [_words(example.goal) for example in config.examples]
        self._files, t5 = open_t5(config.language_model)
        self._tokenizer, place = self._files.tokenizer(), choose_device(device)
        self.model = self._files.model(AutoModelForSeq2SeqLM, t5, choose_precision(place, dtype)).to(place)

    @torch.inference_mode()
    def plan(self, obs: PlanObservation) -> Sequence[str]:
        """One episode at a time, so that none depends on the batch."""
        chosen = []
        for i, affordable in enumerate(obs.affordances):
            if not obs.history[i]:
                tokens = self._tokenizer.encode(self.prompt(obs.instruction[i], obs.rng[i]), verbose=False)
                obs.memory[i]["prompt"] = self.model.get_encoder()(self._tensor([tokens])).last_hidden_state
            skills = worth_scoring(affordable)
            chosen.append(skills[np.argmax(self.scores(obs.memory[i]["prompt"], obs.history[i], skills))])
        return chosen

    def prompt(self, goal: str, rng: np.random.Generator) -> str:
        """Likeness is the share of words in common, and chance settles ties."""
        words, order = _words(goal), rng.permutation(len(self._examples)).tolist()
        order.sort(key=lambda i: -len(words & self._words[i]) / max(len(words | self._words[i]), 1))
        examples = ""
        for example in (self._examples[i] for i in order[: self._shots]):
            more = f"{examples}Example: {example.goal}. {_numbered(example.plan)}\n"
            tokens = self._tokenizer.encode(_PROMPT.format(examples=more, goal=goal), verbose=False)
            if len(tokens) > self._context_tokens:
                break
            examples = more
        return _PROMPT.format(examples=examples, goal=goal)

    def scores(self, encoded: torch.Tensor, history: Sequence[str], skills: Sequence[str]) -> list[float]:
        """The log-probability of each as the next step. The steps so far are read once."""
        so_far = self._tokenizer.encode(_numbered([*history, ""]).strip(), add_special_tokens=False)
        start = self._tensor([[self.model.config.decoder_start_token_id, *so_far]])
        first, cache = self._decode(start, encoded, None)
        each = [self._tokenizer.encode(skill, add_special_tokens=False) for skill in skills]
        padded = self._tensor([tokens + [0] * (max(map(len, each)) - len(tokens)) for tokens in each])
        cache.batch_repeat_interleave(len(skills))
        later, _ = self._decode(padded, encoded.expand(len(skills), -1, -1), cache)
        logits = torch.cat([first[:, -1:].expand(len(skills), -1, -1), later[:, :-1]], 1)
        surprises = functional.cross_entropy(logits.float().mT, padded, reduction="none")
        return [-float(row[: len(tokens)].sum()) for row, tokens in zip(surprises, each, strict=True)]

    def provenance(self) -> dict[str, object]:
        return {
            "checkpoint": self._checkpoint.identity(),
            "language_model": self._files.checkpoint.identity(),
            "dtype": str(self.model.dtype),
        }

    def _decode(self, tokens: torch.Tensor, encoded: torch.Tensor, cache: Any) -> tuple[torch.Tensor, Any]:
        """By position, since the cache's name differs between releases of transformers."""
        output = self.model(None, None, tokens, None, (encoded,), cache, use_cache=True)
        return output[0], output[1]

    def _tensor(self, rows: Sequence[Sequence[int]]) -> torch.Tensor:
        return torch.tensor(rows, device=self.model.device)


def _numbered(plan: Sequence[str]) -> str:
    return " ".join(f"{number}. {skill}" for number, skill in enumerate(plan, 1))


def _words(text: str) -> set[str]:
    return set(re.findall(r"\w+", text.casefold()))
