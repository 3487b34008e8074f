"""The one architecture of every planner, captioner and affordance model."""

from collections.abc import Iterator, Sequence
from typing import Self

import torch
from pydantic import PositiveInt
from torch import Tensor
from torch.nn import functional

from vlaprobe.adapters.vp2 import sequences
from vlaprobe.adapters.vp2.encoder import ImageEncoder
from vlaprobe.adapters.vp2.language import LanguageModel
from vlaprobe.adapters.vp2.prompter import Prompter, VisionConfig
from vlaprobe.adapters.vp2.sequences import (
    Part,
    Parts,
    SequenceTree,
    TaskName,
    TaskPrompt,
    Text,
    VisualPrompt,
)
from vlaprobe.adapters.vp2.spans import Span
from vlaprobe.core.arrays import Pixels
from vlaprobe.core.errors import InputError
from vlaprobe.records import Record

_LOGIT_RANGE = 50.0


class NetworkConfig(Record):
    """What a checkpoint's `config.json` says of one network."""

    context_tokens: PositiveInt
    answer_tokens: PositiveInt  # the most that it writes at once
    tasks: tuple[TaskName, ...] = ()  # those with a tuned prompt
    sight: VisionConfig | None = None


class _Prompts(torch.nn.Module):
    """All that is not pretrained. A task's prompt starts as the embeddings of random tokens."""

    def __init__(self, config: NetworkConfig, language: LanguageModel) -> None:
        super().__init__()
        self.visual = Prompter(config.sight, language.width) if config.sight else None
        table = language.model.get_input_embeddings().weight.detach()
        self.tasks = torch.nn.ParameterDict(
            {task: table[torch.randint(len(table), (sequences.TASK_PROMPT_SIZE,))] for task in config.tasks}
        )


class PromptedModel(torch.nn.Module):
    """A language model with its tuned prompts and, if it reads images, their encoder."""

    def __init__(self, config: NetworkConfig, language: LanguageModel, encoder: ImageEncoder | None) -> None:
        super().__init__()
        if config.context_tokens > language.positions:
            raise InputError(f"context_tokens must be at most {language.positions}, the language model's")
        self.config, self.language, self.encoder = config, language, encoder
        self.precision = torch.float32  # of the matrix products
        self.prompts = _Prompts(config, language)
        self.eval()

    def train(self, mode: bool = True) -> Self:
        """Stay in eval mode, so that there is no dropout and an encoder keeps its batch statistics."""
        return super().train(False)

    @property
    def room(self) -> int:
        """The positions that all before an answer may take."""
        return self.config.context_tokens - self.config.answer_tokens

    def autocast(self) -> torch.autocast:
        """Return the context in which matrix products have `precision`."""
        return torch.autocast(
            self.language.model.device.type, torch.bfloat16, self.precision != torch.float32
        )

    def line(self, text: str, *, is_target: bool = False) -> Text:
        """Tokenize a line."""
        return Text(self.language.line(text), is_target)

    def task_prompt(self, task: TaskName) -> list[Part]:
        """Return the task's prompt, or nothing if it has none."""
        return [TaskPrompt(task)] if task in self.config.tasks else []

    def head(self, goal: str) -> list[Part]:
        """Return the start of a plan, which is never trimmed."""
        return [*self.task_prompt("actions"), self.line(goal)]

    def visual_prompts(self, frames: Sequence[Pixels]) -> list[VisualPrompt]:
        """Return a part for each frame, which a frozen encoder encodes at once."""
        assert self.encoder and self.config.sight
        learning = any(weights.requires_grad for weights in self.encoder.parameters())
        contents = map(torch.from_numpy, frames) if learning else self.encoder.features(frames)
        return [VisualPrompt(content, self.config.sight.prompt_size) for content in contents]

    def embed(self, parts: Parts) -> Tensor:
        """Embed the parts. Tokens are looked up together, as each look-up's gradient is the table's size."""
        texts = [part for part in parts if isinstance(part, Text)]
        tokens = self.language.embed([token for text in texts for token in text.tokens])
        words = iter(torch.split(tokens, [len(text) for text in texts]))
        prompts = self._embed_images([part for part in parts if isinstance(part, VisualPrompt)])
        rows = []
        for part in parts:
            match part:
                case Text():
                    rows.append(next(words))
                case VisualPrompt():
                    rows.append(prompts[part])
                case TaskPrompt(task):
                    rows.append(self.prompts.tasks[task])
        return torch.cat(rows)

    def loss(self, trees: Sequence[SequenceTree]) -> Tensor:
        """Return the negative log-likelihood of all the target text, in one pass."""
        spans, rows = zip(*_walk(trees, None), strict=True)
        parts = [part for row in rows for part in row]
        before: list[int] = []
        targets: list[int] = []
        position = 0
        for part in parts:
            if isinstance(part, Text) and part.is_target:
                before += range(position - 1, position + len(part) - 1)
                targets += part.tokens
            position += len(part)
        with self.autocast():
            logits = self.language.logits(self.language(spans, self.embed(parts))[before])
        with torch.no_grad():  # smaller probabilities are subnormal numbers, on which a CPU is slow
            logits.clamp_(min=logits.amax(dim=1, keepdim=True) - _LOGIT_RANGE)
        return functional.cross_entropy(logits, torch.tensor(targets, device=logits.device), reduction="sum")

    def _embed_images(self, images: Sequence[VisualPrompt]) -> dict[VisualPrompt, Tensor]:
        if not (distinct := list(dict.fromkeys(images))):
            return {}
        assert self.encoder and self.prompts.visual
        contents = torch.stack([image.content for image in distinct]).to(self.language.model.device)
        features = self.encoder(contents) if contents.dtype == torch.uint8 else contents
        return dict(zip(distinct, self.prompts.visual(features), strict=True))


def _walk(trees: Sequence[SequenceTree], parent: Span | None) -> Iterator[tuple[Span, Parts]]:
    for tree in trees:
        yield (span := Span(sequences.length(tree.parts), parent)), tree.parts
        yield from _walk(tree.branches, span)
