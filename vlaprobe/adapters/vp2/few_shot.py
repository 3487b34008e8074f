"""SayCan with a frozen T5, prompted with the demonstrations whose goals are most like the episode's."""

import operator
import re
from collections.abc import Sequence
from itertools import takewhile
from typing import Annotated, Any, Literal, cast

import numpy as np
import torch
from pydantic import Field
from transformers import AutoModelForSeq2SeqLM

from vlaprobe.adapters.checkpoints import Checkpoint
from vlaprobe.adapters.devices import choose_device
from vlaprobe.adapters.planner import Planner, PlanObservation
from vlaprobe.adapters.vp2.checkpoint import read_config
from vlaprobe.adapters.vp2.planners import worth_scoring
from vlaprobe.adapters.vp2.pretrained import Precision, Pretrained, choose_precision, pack_layers
from vlaprobe.records import Record

_PROMPT = (
    "Here are some step by step instructions for example tasks.\n{examples}"
    "Give step by step instructions for the following task.\n{goal}"
)


class Example(Record):
    """A demonstration, as a prompt shows it."""

    goal: str
    plan: tuple[str, ...]


class FewShotConfig(Record):
    """The `config.json` that is the whole checkpoint."""

    format: Literal["vlaprobe-few-shot-1"] = "vlaprobe-few-shot-1"
    language_model: str  # a hub id or a folder; its weights are not in the checkpoint
    examples: Annotated[tuple[Example, ...], Field(min_length=1)]


def open_t5(source: str) -> tuple[Pretrained, Any]:
    """Return a T5's files and its configuration."""
    files = Pretrained(Checkpoint.open(source))
    return files, files.config("few-shot model", ["t5"])


class FewShotSayCan(Planner):
    """Prompts a T5 with up to `shots` examples that fit in `context_tokens`. Affordances are the oracle's."""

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
        config = read_config(self._checkpoint, FewShotConfig, "saycan-few-shot")
        self._examples, self._shots, self._context_tokens = config.examples, shots, context_tokens
        self._words = [_words(example.goal) for example in config.examples]
        self._files, t5 = open_t5(config.language_model)
        self._tokenizer, place = self._files.tokenizer(), choose_device(device)
        self.model = self._files.model(AutoModelForSeq2SeqLM, t5, choose_precision(place, dtype)).to(place)
        pack_layers(self.model, self.model.dtype)

    @torch.inference_mode()
    def plan(self, obs: PlanObservation) -> Sequence[str]:
        """Choose the likeliest skills, one episode at a time, so that none depends on the batch."""
        chosen = []
        for i, affordable in enumerate(obs.affordances):
            if not obs.history[i]:
                tokens = self._tokenizer.encode(self.prompt(obs.instruction[i], obs.rng[i]), verbose=False)
                obs.memory[i]["decoder"] = _Decoder(self.model, tokens)
            skills = worth_scoring(affordable)
            chosen.append(skills[np.argmax(self.scores(obs.memory[i]["decoder"], obs.history[i], skills))])
        return chosen

    def prompt(self, goal: str, rng: np.random.Generator) -> str:
        """Build a prompt from the examples that share most words with the goal. Chance settles ties."""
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

    def scores(self, decoder: "_Decoder", history: Sequence[str], skills: Sequence[str]) -> list[float]:
        """Return the log-probability of each skill as the next step."""
        so_far, *each = self._tokenizer(
            [_numbered([*history, ""]).strip(), *skills], add_special_tokens=False
        ).input_ids
        return decoder.scores(so_far, each)

    def provenance(self) -> dict[str, object]:
        return {
            "checkpoint": self._checkpoint.identity(),
            "language_model": self._files.checkpoint.identity(),
            "dtype": str(self.model.dtype),
        }


class _Decoder:
    """One episode's decoder, with the keys and values of its prompt and of what it scored last."""

    def __init__(self, model: Any, prompt: Sequence[int]) -> None:
        self._model, self._cache = model, cast(Any, None)
        self._encoded = model.get_encoder()(torch.tensor([prompt], device=model.device)).last_hidden_state
        self._rows: list[list[int]] = [[]]  # what the cache holds, after the start token
        self._decode([[model.config.decoder_start_token_id]])

    def scores(self, so_far: list[int], continuations: Sequence[list[int]]) -> list[float]:
        """Score the continuations in one pass, which skips what a cached row shares with `so_far`."""
        shared = [sum(takewhile(bool, map(operator.eq, row, so_far[:-1]))) for row in self._rows]
        row, known, count = int(np.argmax(shared)), max(shared), len(continuations)
        self._keep(self._cache.self_attention_cache, row, 1 + known, count)
        self._keep(self._cache.cross_attention_cache, 0, None, count)
        longest = max(map(len, continuations))
        self._rows = [so_far + tokens + [0] * (longest - len(tokens)) for tokens in continuations]
        logits = self._decode([tokens[known:] for tokens in self._rows])[:, -longest - 1 : -1]
        likelihoods = logits.float().log_softmax(2)
        return [
            float(steps[range(len(tokens)), tokens].sum())
            for steps, tokens in zip(likelihoods, continuations, strict=True)
        ]

    @staticmethod
    def _keep(cache: Any, row: int, length: int | None, copies: int) -> None:
        for layer in cache.layers:
            layer.keys, layer.values = (
                kept[row, :, :length].expand(copies, -1, -1, -1) for kept in (layer.keys, layer.values)
            )

    def _decode(self, rows: Sequence[Sequence[int]]) -> torch.Tensor:
        tokens = torch.tensor(rows, device=self._model.device)
        encoded = self._encoded.expand(len(rows), -1, -1)
        # By position, since the cache's name differs between releases of transformers.
        output = self._model(None, None, tokens, None, (encoded,), self._cache, use_cache=True)
        self._cache = output[1]
        return cast(torch.Tensor, output[0])


def _numbered(plan: Sequence[str]) -> str:
    return " ".join(f"{number}. {skill}" for number, skill in enumerate(plan, 1))


def _words(text: str) -> set[str]:
    return set(re.findall(r"\w+", text.casefold()))
