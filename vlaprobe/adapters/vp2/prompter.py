"""The prompt network: from an image's features to embeddings that the language model reads."""

import itertools
from typing import Annotated

import torch
from pydantic import Field
from torch import Tensor
from torch.nn import functional

from vlaprobe.adapters.vp2.encoder import Grid, ImageSize
from vlaprobe.records import Record

PromptSize = Annotated[int, Field(ge=1, le=256)]
_LEAST_SPREAD = 0.1  # of the mean spread, so that a feature which never varied cannot swamp the rest


class VisionConfig(Record):
    """The sizes of an image, its features and its prompt."""

    image_size: ImageSize
    grid: Grid
    features: Annotated[int, Field(ge=1, le=2**20)]
    hidden: Annotated[int, Field(ge=1, le=4096)] = 512
    prompt_size: PromptSize


class Prompter(torch.nn.Module):
    """An MLP whose weights have unit size and are scaled in use, so that a rate of 0.01 is stable."""

    mean: Tensor
    spread: Tensor
    scale: Tensor

    def __init__(self, sight: VisionConfig, width: int) -> None:
        super().__init__()
        sizes = [sight.features, sight.hidden, sight.hidden, sight.prompt_size * width]
        self.layers = torch.nn.ModuleList(torch.nn.Linear(*pair) for pair in itertools.pairwise(sizes))
        for weights in self.parameters():
            torch.nn.init.normal_(weights, std=1.0 if weights.ndim > 1 else 0.0)
        self.register_buffer("mean", torch.zeros(sight.features))
        self.register_buffer("spread", torch.ones(sight.features))
        self.register_buffer("scale", torch.ones(()))
        self._width = width

    def calibrate(self, features: Tensor, scale: float) -> None:
        """Standardise by these features, since the frames of one scene have nearly the same ones."""
        spread = features.std(dim=0, correction=0)
        self.mean.copy_(features.mean(dim=0))
        self.spread.copy_(spread.clamp(min=_LEAST_SPREAD * float(spread.mean()) or 1.0))
        self.scale.fill_(scale)

    def forward(self, features: Tensor) -> Tensor:
        """Map `(n, features)` to `(n, prompt size, width)`."""
        values = (features - self.mean) / self.spread
        for depth, layer in enumerate(self.layers):
            values = functional.gelu(values) if depth else values
            values = layer(functional.rms_norm(values.float(), values.shape[1:]) / values.shape[1] ** 0.5)
        return self.scale * values.float().reshape(len(values), -1, self._width)
