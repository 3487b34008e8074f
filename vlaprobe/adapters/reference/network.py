"""Each camera's image is reduced to a few points, and a perceptron turns those into an action."""

from collections.abc import Mapping
from typing import NamedTuple

import torch
from torch import Tensor, nn

PROPRIOCEPTION = 7  # the end effector's pose and the gripper
_PATCH = 4
_CHANNELS, _POINTS = 32, 16
_WORDS = 64
WIDTH, _BLOCKS = 256, 3

# About the middle and the spread of the state, and the spread of the moves.
_STATE_MIDDLE = (0.3, 0.0, 0.06, 0.0, 0.0, 0.0, 0.6)
_STATE_SPREAD = (0.06, 0.08, 0.03, 0.1, 0.1, 0.3, 0.3)
MOVE_SPREAD = (0.015, 0.015, 0.02, 0.1, 0.1, 0.2)


class Inputs(NamedTuple):
    """One batch of the network's inputs."""

    images: Mapping[str, Tensor]  # (n, height, width, 3) uint8
    hand: Tensor  # (n, 7)
    sentence: Tensor  # (n, the text encoder's width), of length 1

    def take(self, rows: Tensor) -> "Inputs":
        """Return these rows of the batch."""
        images = {camera: pixels[rows] for camera, pixels in self.images.items()}
        return Inputs(images, self.hand[rows], self.sentence[rows])


class SpatialSoftmaxEncoder(nn.Module):
    """Applies convolutions that the words modulate, and finds where each map peaks, and how high."""

    def __init__(self) -> None:
        super().__init__()
        self.patches = nn.Conv2d(3, _CHANNELS, _PATCH, stride=_PATCH)
        self.mix = nn.Conv2d(_CHANNELS, _CHANNELS, 3, padding=1)
        self.maps = nn.Linear(_WORDS, _POINTS * _CHANNELS)

    def forward(self, pixels: Tensor, words: Tensor) -> Tensor:
        image = (pixels.permute(0, 3, 1, 2) - 127.5).div_(40)
        features = self.mix(self.patches(image).relu_()).relu_()
        filters = self.maps(words).view(-1, _POINTS, _CHANNELS)
        heat = (filters.to(features.dtype) @ features.flatten(2)).float()
        with torch.autocast(heat.device.type, enabled=False):  # bfloat16 would round a place by millimetres
            axes = (torch.linspace(-2, 2, side, device=heat.device) for side in features.shape[2:])
            places = heat.softmax(dim=2) @ torch.cartesian_prod(*axes)
            return torch.cat([places.flatten(1), (heat.amax(dim=2) - heat.mean(dim=2)) / 10], dim=1)


class Network(nn.Module):
    """Maps images, the state and a sentence embedding to an action."""

    def __init__(self, cameras: Mapping[str, tuple[int, int]], sentence_width: int) -> None:
        super().__init__()
        self.reader = nn.Sequential(nn.Linear(sentence_width, _WORDS), nn.LayerNorm(_WORDS))
        self.eyes = nn.ModuleDict({camera: SpatialSoftmaxEncoder() for camera in cameras})
        self.entry = nn.Linear(3 * _POINTS * len(cameras) + PROPRIOCEPTION + _WORDS, WIDTH)
        self.blocks = nn.ModuleList(
            nn.Sequential(nn.LayerNorm(WIDTH), nn.Linear(WIDTH, 2 * WIDTH), nn.GLU(), nn.Linear(WIDTH, WIDTH))
            for _ in range(_BLOCKS)
        )
        self.head = nn.Linear(WIDTH, len(MOVE_SPREAD) + 1)

    def forward(self, inputs: Inputs, *, bfloat16: bool = False) -> tuple[Tensor, Tensor]:
        """Return moves in units of `MOVE_SPREAD` with an open grip's logit, and the last hidden layer."""
        words = self.reader(inputs.sentence * inputs.sentence.shape[1] ** 0.5)
        with torch.autocast(words.device.type, torch.bfloat16, enabled=bfloat16):
            seen = [eye(inputs.images[camera], words) for camera, eye in self.eyes.items()]
        state = (inputs.hand - words.new_tensor(_STATE_MIDDLE)) / words.new_tensor(_STATE_SPREAD)
        hidden = self.entry(torch.cat([*seen, state, words], dim=1))
        for block in self.blocks:
            hidden = hidden + block(hidden)
        return self.head(hidden), hidden
