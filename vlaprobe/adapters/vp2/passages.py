"""What a network reads: text, pictures and task prompts in a row, trimmed to fit its context."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

from torch import Tensor

from vlaprobe.adapters.vp2.language import Tokens
from vlaprobe.core.errors import InputError

TASK_PROMPT_SIZE = 10
Task = Literal["actions", "inverse_dynamics", "captions", "goal"]

# These two are part of the checkpoints' format. Their wording is the paper's.
CAPTION_GOAL = "Your task is to: caption the following observation"
AFFORDANCE_GOAL = "Your task is to: predict whether the following action is valid."
VALID, INVALID = "valid", "invalid"


@dataclass(frozen=True)
class Text:
    tokens: Tokens
    taught: bool = False  # the loss counts it

    def __len__(self) -> int:
        return len(self.tokens)


@dataclass(frozen=True, eq=False)
class Picture:
    content: Tensor  # features, or a frame's bytes for an encoder that is being trained
    size: int  # of its prompt

    def __len__(self) -> int:
        return self.size


@dataclass(frozen=True)
class TaskPrompt:
    task: Task

    def __len__(self) -> int:
        return TASK_PROMPT_SIZE


Part = Text | Picture | TaskPrompt
Parts = Sequence[Part]


@dataclass(frozen=True)
class Passage:
    """Each of the `branches` goes on from `parts`, without seeing the others. None opens with taught text."""

    parts: Parts
    branches: Sequence["Passage"] = ()


class Turn(NamedTuple):
    observation: Parts  # a picture, a caption or nothing
    action: Text


def length(parts: Parts) -> int:
    return sum(map(len, parts))


def flatten(turns: Sequence[Turn]) -> list[Part]:
    return [part for observation, action in turns for part in (*observation, action)]


def turns_to_drop(fixed: Parts, turns: Sequence[Turn], room: int) -> int:
    """The fewest of the oldest, so that the rest fit in `room` beside what must stay."""
    excess = length(fixed) + length(flatten(turns)) - room
    for dropped in range(len(turns) + 1):
        if excess <= 0:
            return dropped
        excess -= length(flatten(turns[dropped : dropped + 1]))
    raise InputError(f"context_tokens is {excess} too few for the goal, one observation and the answer")


def plan_passages(head: Parts, turns: Sequence[Turn], room: int) -> Iterator[Passage]:
    """Every action is taught once, in the context that a planner would have: one passage, if all fits."""
    firsts = [turns_to_drop([*head, *turn.observation], turns[:t], room) for t, turn in enumerate(turns)]
    for first in dict.fromkeys(firsts):
        taught = [t for t in range(len(turns)) if firsts[t] == first]
        window = [
            Turn(turns[t].observation, Text(turns[t].action.tokens, t in taught))
            for t in range(first, taught[-1] + 1)
        ]
        yield Passage([*head, *flatten(window)])
