"""The input of a language model: text, visual prompts and task prompts, trimmed to fit its context."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

from torch import Tensor

from vlaprobe.adapters.vp2.language import Tokens
from vlaprobe.core.errors import InputError

TASK_PROMPT_SIZE = 10
TaskName = Literal["actions", "inverse_dynamics", "captions", "goal"]

# These two are part of the checkpoints' format. Their wording is the paper's.
CAPTION_GOAL = "Your task is to: caption the following observation"
AFFORDANCE_GOAL = "Your task is to: predict whether the following action is valid."
VALID, INVALID = "valid", "invalid"


@dataclass(frozen=True)
class Text:
    """A line of tokens."""

    tokens: Tokens
    is_target: bool = False  # the loss counts it

    def __len__(self) -> int:
        return len(self.tokens)


@dataclass(frozen=True, eq=False)
class VisualPrompt:
    """An image, which the model reads as `size` embeddings."""

    content: Tensor  # features, or a frame's bytes for an encoder that is being trained
    size: int

    def __len__(self) -> int:
        return self.size


@dataclass(frozen=True)
class TaskPrompt:
    """The tuned embeddings that say which task follows."""

    task: TaskName

    def __len__(self) -> int:
        return TASK_PROMPT_SIZE


Part = Text | VisualPrompt | TaskPrompt
Parts = Sequence[Part]


@dataclass(frozen=True)
class SequenceTree:
    """A sequence, from which each branch goes on without seeing the others. None starts with a target."""

    parts: Parts
    branches: Sequence["SequenceTree"] = ()


class Turn(NamedTuple):
    """One step of a plan."""

    observation: Parts  # an image, a caption or nothing
    action: Text


def length(parts: Parts) -> int:
    """Return how many positions the parts take."""
    return sum(map(len, parts))


def flatten(turns: Sequence[Turn]) -> list[Part]:
    """Return the turns' parts in order."""
    return [part for observation, action in turns for part in (*observation, action)]


def turns_to_drop(fixed: Parts, turns: Sequence[Turn], room: int) -> int:
    """Return how many of the oldest turns must go for the rest to fit in `room` beside `fixed`."""
    excess = length(fixed) + length(flatten(turns)) - room
    for dropped in range(len(turns) + 1):
        if excess <= 0:
            return dropped
        excess -= length(flatten(turns[dropped : dropped + 1]))
    raise InputError(f"context_tokens is {excess} too few for the goal, one observation and the answer")


def plan_sequences(head: Parts, turns: Sequence[Turn], room: int) -> Iterator[SequenceTree]:
    """Yield sequences in which every action is a target once, in the context that a planner would have."""
    firsts = [turns_to_drop([*head, *turn.observation], turns[:t], room) for t, turn in enumerate(turns)]
    for first in dict.fromkeys(firsts):
        targets = [t for t in range(len(turns)) if firsts[t] == first]
        window = [
            Turn(turns[t].observation, Text(turns[t].action.tokens, t in targets))
            for t in range(first, targets[-1] + 1)
        ]
        yield SequenceTree([*head, *flatten(window)])
