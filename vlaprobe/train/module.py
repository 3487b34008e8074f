"""What the training loop needs to know of a model."""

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
from vlaprobe.train.footprints import Footprint

Batch = dict[str, Any]  # tensors in it, also inside lists and dicts, are moved to the device


class Plan(Record):
    """How much to train. Each model has its own defaults."""

    episodes: Annotated[int, Field(ge=1, le=200_000)]  # demonstrations
    steps: Annotated[int, Field(ge=1, le=100_000_000)]
    batch: Annotated[int, Field(ge=1, le=16_384)]
    learning_rate: Annotated[float, Field(gt=0, le=1)]
    weight_decay: NonNegativeFloat = 0.01


@dataclass(frozen=True)
class TrainContext:
    """What a model is to learn from, and where."""

    suite: Suite
    plan: Plan
    seed: int
    device: torch.device
    workers: int
    progress: bool
    stored: Demonstrations | None = None  # those of `--demos`

    def demonstrations(self) -> Demonstrations:
        if self.stored is not None:
            return self.stored
        return demonstrate(
            self.suite, self.plan.episodes, seed=self.seed, workers=self.workers, progress=self.progress
        )


class Preparation(ABC):
    """A model made from demonstrations. Unless it is a `TrainModule`, no weights are trained.

    The constructor takes the source and the options of the model's name, and does no heavy work.
    """

    plan: Plan
    epochs: int | None = None  # if a batch holds whole episodes: passes over them, in place of `plan.steps`
    takes_demos = True  # False if it never asks for the course's demonstrations
    steps_done = 0  # set before each `save`
    _sources: Mapping[str, Checkpoint] = {}  # set by `prepare`: those that it started from

    @abstractmethod
    def prepare(self, course: TrainContext) -> None:
        """Build the network, on the course's device, and the data. Torch's generator has been seeded."""

    @abstractmethod
    def save(self, folder: Path) -> None:
        """Write a checkpoint that the model's adapter loads into this empty folder. Training may go on."""

    def provenance(self) -> Mapping[str, object]:
        """After `prepare`: JSON values that must not change before a resume, with each source's identity."""
        return {name: checkpoint.identity() for name, checkpoint in self._sources.items()}

    def footprints(self) -> dict[str, Footprint]:
        """After `prepare`: one for each source, under its name in `provenance`."""
        return {name: Footprint.of(checkpoint) for name, checkpoint in self._sources.items()}


class TrainModule(torch.nn.Module, Preparation):
    """A model with its data and its loss. Parameters that require a gradient are trained."""

    # True lets the loop take a batch in parts that fit in memory. Every value of a batch must then be a
    # tensor with a row for each example, and the losses of the parts must add up to that of the whole.
    divisible = False
    clips_gradient = True  # to a norm of 1

    @abstractmethod
    def batch(self, rng: np.random.Generator, size: int) -> Batch:
        """Examples that depend on `rng` alone, so that a resumed training meets the same."""

    @abstractmethod
    def forward(self, batch: Batch) -> torch.Tensor:
        """The loss."""

    def parameter_groups(self, plan: Plan) -> list[dict[str, Any]]:
        """AdamW's, if the plan's learning rate and weight decay are not for all."""
        return []
