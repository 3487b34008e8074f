"""A language model with its prompts. Every planner, captioner and affordance model here is one of these."""

from collections.abc import Iterator, Sequence
from typing import Self

import torch
from pydantic import PositiveInt
from torch import Tensor
from torch.nn import functional

from vlaprobe.adapters.vp2.encoder import ImageEncoder
from vlaprobe.adapters.vp2.language import LanguageModel
from vlaprobe.adapters.vp2.passages import (
    TASK_PROMPT_SIZE,
    Part,
    Parts,
    Passage,
    Picture,
    Task,
    TaskPrompt,
    Text,
    length,
)
from vlaprobe.adapters.vp2.prompter import Prompter, Sight
from vlaprobe.adapters.vp2.spans import Span
from vlaprobe.core.arrays import Pixels
from vlaprobe.core.errors import InputError
from vlaprobe.records import Record

_LOGIT_RANGE = 50.0


class Shape(Record):
    context_tokens: PositiveInt
    answer_tokens: PositiveInt  # the most that it writes at once
    tasks: tuple[Task, ...] = ()  # those with a tuned prompt
    sight: Sight | None = None


class _Prompts(torch.nn.Module):
    """All that is not pretrained. A task's prompt starts as the embeddings of random tokens."""

    def __init__(self, shape: Shape, language: LanguageModel) -> None:
        super().__init__()
        self.visual = Prompter(shape.sight, language.width) if shape.sight else None
        table = language.model.get_input_embeddings().weight.detach()
        self.tasks = torch.nn.ParameterDict(
            {task: table[torch.randint(len(table), (TASK_PROMPT_SIZE,))] for task in shape.tasks}
        )


class Network(torch.nn.Module):
    def __init__(self, shape: Shape, language: LanguageModel, encoder: ImageEncoder | None) -> None:
        super().__init__()
        if shape.context_tokens > language.positions:
            raise InputError(f"context_tokens must be at most {language.positions}, the language model's")
        self.shape, self.language, self.encoder = shape, language, encoder
        self.precision = torch.float32  # of the matrix products
        self.prompts = _Prompts(shape, language)
        self.eval()

    def train(self, mode: bool = True) -> Self:
        """Never any dropout, and an encoder's batch statistics stay those of its pretraining."""
        return super().train(False)

    @property
    def room(self) -> int:
        """For all that comes before an answer."""
        return self.shape.context_tokens - self.shape.answer_tokens

    def computing(self) -> torch.autocast:
        return torch.autocast(
            self.language.model.device.type, enabled=self.precision != torch.float32, dtype=torch.bfloat16
        )

    def line(self, text: str, *, taught: bool = False) -> Text:
        return Text(self.language.line(text), taught)

    def opening(self, task: Task) -> list[Part]:
        return [TaskPrompt(task)] if task in self.shape.tasks else []

    def head(self, goal: str) -> list[Part]:
        return [*self.opening("actions"), self.line(goal)]

    def pictures(self, frames: Sequence[Pixels]) -> list[Picture]:
        assert self.encoder and self.shape.sight
        learning = any(weights.requires_grad for weights in self.encoder.parameters())
        contents = map(torch.from_numpy, frames) if learning else self.encoder.features(frames)
        return [Picture(content, self.shape.sight.prompt_size) for content in contents]

    def embed(self, parts: Parts) -> Tensor:
        """Tokens are looked up together, since each look-up has a gradient as large as the table."""
        texts = [part for part in parts if isinstance(part, Text)]
        tokens = self.language.embed([token for text in texts for token in text.tokens])
        words = iter(torch.split(tokens, [len(text) for text in texts]))
        prompts = self._visual_prompts([part for part in parts if isinstance(part, Picture)])
        rows = []
        for part in parts:
            match part:
                case Text():
                    rows.append(next(words))
                case Picture():
                    rows.append(prompts[part])
                case TaskPrompt(task):
                    rows.append(self.prompts.tasks[task])
        return torch.cat(rows)

    def surprise(self, passages: Sequence[Passage]) -> Tensor:
        """The negative log-likelihood of all the taught text, in one pass."""
        spans, rows = zip(*_walk(passages, None), strict=True)
        parts = [part for row in rows for part in row]
        before: list[int] = []
        targets: list[int] = []
        position = 0
        for part in parts:
            if isinstance(part, Text) and part.taught:
                before += range(position - 1, position + len(part) - 1)
                targets += part.tokens
            position += len(part)
        with self.computing():
            logits = self.language.logits(self.language.read(spans, self.embed(parts))[before])
        with torch.no_grad():  # smaller probabilities are subnormal numbers, on which a CPU is slow
            logits.clamp_(min=logits.amax(dim=1, keepdim=True) - _LOGIT_RANGE)
        return functional.cross_entropy(logits, torch.tensor(targets, device=logits.device), reduction="sum")

    def _visual_prompts(self, pictures: Sequence[Picture]) -> dict[Picture, Tensor]:
        if not (distinct := list(dict.fromkeys(pictures))):
            return {}
        assert self.encoder and self.prompts.visual
        contents = torch.stack([picture.content for picture in distinct]).to(self.language.model.device)
        features = self.encoder(contents) if contents.dtype == torch.uint8 else contents
        return dict(zip(distinct, self.prompts.visual(features), strict=True))


def _walk(passages: Sequence[Passage], parent: Span | None) -> Iterator[tuple[Span, Parts]]:
    for passage in passages:
        yield (span := Span(length(passage.parts), parent)), passage.parts
        yield from _walk(passage.branches, span)
