"""SmallStem16: images to a grid of tokens."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from vlaprobe.adapters.octo import config
from vlaprobe.adapters.octo.layers import EPSILON, Dense, Norm, Prepared, numbered, parameter


class Stem(nn.Module):
    """The convolutional image encoder."""

    def __init__(self, sizes: config.StemConfig, channels: int) -> None:
        super().__init__()
        convolutions = []
        for features, size, stride, padding in sizes.layers:
            convolutions.append(_StandardisedConv(channels, features, size, stride, padding))
            channels = features
        self.convolutions = numbered(self, "StdConv", convolutions)
        self.norms = numbered(self, "GroupNorm", [_GroupNorm(layer[0]) for layer in sizes.layers])
        self.embedding = Dense((1, 1, channels), sizes.num_features)

    def forward(self, pixels: Tensor) -> Tensor:
        """Encode `(n, height, width, channels)` uint8 as `(n, tokens, features)`."""
        x = pixels.float().div_(127.5).sub_(1).permute(0, 3, 1, 2)
        for convolution, norm in zip(self.convolutions, self.norms, strict=True):
            x = norm(convolution(x)).relu_()
        return self.embedding.forward(x.permute(0, 2, 3, 1).flatten(1, 2))


class _StandardisedConv(Prepared):
    """A convolution whose kernel is brought to zero mean and unit deviation for each output."""

    def __init__(self, inputs: int, outputs: int, size: int, stride: int, padding: int) -> None:
        super().__init__()
        self.kernel = parameter(size, size, inputs, outputs)
        self.bias = parameter(outputs)
        self.stride, self.padding = stride, padding

    def prepare(self) -> None:
        self.prepared = self._standardised()

    def forward(self, x: Tensor) -> Tensor:
        weight = self._standardised() if self.prepared is None else self.prepared
        return functional.conv2d(x, weight, self.bias, self.stride, self.padding)

    def _standardised(self) -> Tensor:
        std, mean = torch.std_mean(self.kernel, dim=(0, 1, 2), correction=0)
        weight = ((self.kernel - mean) / (std + 1e-5)).permute(3, 2, 0, 1)
        return weight.contiguous(memory_format=torch.channels_last)


class _GroupNorm(Norm):
    """Group norm in two passes. PyTorch's takes one with channels last, and loses two digits."""

    def forward(self, x: Tensor) -> Tensor:
        centred = x - _group_means(x)
        gain = self.scale[:, None, None] * torch.rsqrt(_group_means(centred * centred) + EPSILON)
        return torch.addcmul(self.bias[:, None, None], centred, gain)


def _group_means(x: Tensor) -> Tensor:
    """Return the mean over its group for each channel of `(n, channels, height, width)`."""
    groups = x.mean(dim=(2, 3)).view(len(x), config.STEM_GROUPS, -1)
    return groups.mean(dim=2, keepdim=True).expand_as(groups).reshape(len(x), -1, 1, 1)
