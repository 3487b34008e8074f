"""What the training loop needs to know of a model."""

import re
from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

import numpy as np
import torch
from pydantic import Field, NonNegativeFloat

from vlaprobe.adapters.checkpoints import Checkpoint
from vlaprobe.records import Record
from vlaprobe.scenes.tabletop.suite import Suite
from vlaprobe.train.demonstrations import Demonstrations, demonstrate

Batch = dict[str, Any]  # tensors in it, also inside lists and dicts, are moved to the device
_NO_DECAY = re.compile(r"bias|layernorm|rmsnorm|(^|[._])norm($|\.)", re.IGNORECASE)


class TrainConfig(Record):
    """The hyperparameters that every model has."""

    episodes: Annotated[int, Field(ge=1, le=200_000)]  # demonstrations
    steps: Annotated[int, Field(ge=1, le=100_000_000)]
    batch: Annotated[int, Field(ge=1, le=16_384)]
    learning_rate: Annotated[float, Field(gt=0, le=1)]
    weight_decay: NonNegativeFloat = 0.01


@dataclass(frozen=True)
class TrainContext:
    """What a model is to learn from, and where."""

    suite: Suite
    config: TrainConfig
    seed: int
    device: torch.device
    workers: int
    progress: bool
    stored: Demonstrations | None = None  # those of `--demos`

    def demonstrations(self) -> Demonstrations:
        """Return the dataset's demonstrations, or else roll out the expert for new ones."""
        return self.stored or demonstrate(
            self.suite, self.config.episodes, seed=self.seed, workers=self.workers, progress=self.progress
        )


class ModelBuilder(ABC):
    """Makes a checkpoint from demonstrations. Unless it is a `TrainModule`, no weights are trained.

    The constructor takes the source and the options of the model's name, and does no heavy work.
    """

    defaults: TrainConfig
    epochs: int | None = None  # if a batch holds whole episodes: passes over them, in place of `steps`
    takes_demos = True  # False if it never asks for the context's demonstrations
    steps_done = 0  # set before each `save`
    sources: Mapping[str, Checkpoint] = {}  # set by `prepare`: the checkpoints that it started from

    @abstractmethod
    def prepare(self, context: TrainContext) -> None:
        """Build the network and the data. Torch's generator has been seeded."""

    @abstractmethod
    def save(self, folder: Path) -> None:
        """Write a checkpoint that the model's adapter loads into this empty folder. Training may go on."""

    def provenance(self) -> Mapping[str, object]:
        """Return JSON values that must not change before a resume, with each source's identity."""
        return {name: checkpoint.identity() for name, checkpoint in self.sources.items()}


class TrainModule(torch.nn.Module, ModelBuilder):
    """A model with its data and its loss. Parameters that require a gradient are trained."""

    # True lets the loop take a batch in micro-batches that fit in memory. Every value of a batch must then
    # be a tensor with a row for each example, and their losses must add up to that of the whole.
    divisible = False
    clips_gradient = True  # to a norm of 1

    @abstractmethod
    def batch(self, rng: np.random.Generator, size: int) -> Batch:
        """Sample a batch. All of a step's randomness must come from `rng`, so that a resume repeats it."""

    @abstractmethod
    def forward(self, batch: Batch) -> torch.Tensor:
        """Return the loss of a batch."""

    def parameter_groups(self, config: TrainConfig) -> list[dict[str, Any]]:
        """Return AdamW's parameter groups. By default, biases and norms have no weight decay."""
        norms = {w for one in self.modules() if isinstance(one, torch.nn.LayerNorm) for w in one.parameters()}
        exempt = norms | {weights for name, weights in self.named_parameters() if _NO_DECAY.search(name)}
        trained = [weights for weights in self.parameters() if weights.requires_grad]
        return [
            {"params": [one for one in trained if one not in exempt], "weight_decay": config.weight_decay},
            {"params": [one for one in trained if one in exempt], "weight_decay": 0.0},
        ]
