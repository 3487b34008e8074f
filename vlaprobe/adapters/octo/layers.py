"""Flax's layers in PyTorch.

Parameters and submodules here and in the networks keep upstream's names and shapes, so that a `state_dict`
is a checkpoint with dots for slashes.
"""

import math
from collections.abc import Sequence
from typing import Self

import torch
from torch import Tensor, nn
from torch.nn import functional

from vlaprobe.adapters import onednn

EPSILON = 1e-6  # Flax's, in every norm; PyTorch's is 1e-5


def parameter(*shape: int) -> nn.Parameter:
    """Return an empty parameter for a checkpoint to fill."""
    return nn.Parameter(torch.empty(shape))


def numbered(parent: nn.Module, prefix: str, children: Sequence[nn.Module]) -> Sequence[nn.Module]:
    """Register `children` as `<prefix>_0`, `<prefix>_1` and so on."""
    for index, child in enumerate(children):
        parent.add_module(f"{prefix}_{index}", child)
    return children


class Prepared(nn.Module):
    """A layer that can do its kernel's share of the work once, for inference. `train()` undoes that."""

    prepared: Tensor | None = None

    def prepare(self) -> None:
        """Compute `prepared` from the kernel."""
        raise NotImplementedError

    def train(self, mode: bool = True) -> Self:
        if mode:
            self.prepared = None
        return super().train(mode)


class Dense(Prepared):
    """`x @ kernel + bias` in the kernel's precision. A side given as a tuple is flattened when used."""

    def __init__(self, inputs: int | tuple[int, ...], outputs: int | tuple[int, ...], *, bias: bool = True):
        super().__init__()
        inputs = (inputs,) if isinstance(inputs, int) else inputs
        outputs = (outputs,) if isinstance(outputs, int) else outputs
        self.inputs = math.prod(inputs)
        self.kernel = parameter(*inputs, *outputs)
        self.bias = parameter(*outputs) if bias else None

    def prepare(self) -> None:
        if onednn.suits(weight := self._weight()):
            self.prepared = onednn.packed(weight)

    def _weight(self) -> Tensor:
        return self.kernel.view(self.inputs, -1).T

    def forward(self, x: Tensor, *, gelu: bool = False) -> Tensor:
        x = x.to(self.kernel.dtype)
        weight = self.prepared if self.prepared is not None and onednn.suits(x) else self._weight()
        bias = None if self.bias is None else self.bias.view(-1)
        return onednn.linear(x, weight, bias, gelu=gelu)


class Norm(nn.Module):
    """LayerNorm, in float32."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.scale = parameter(width)
        self.bias = parameter(width)

    def forward(self, x: Tensor) -> Tensor:
        return functional.layer_norm(x.float(), self.scale.shape, self.scale, self.bias, EPSILON)


class Mlp(nn.Module):
    """Two dense layers with GELU between them."""

    def __init__(self, inputs: int, hidden: int, outputs: int | None = None) -> None:
        super().__init__()
        self.Dense_0 = Dense(inputs, hidden)
        self.Dense_1 = Dense(hidden, outputs or inputs)

    def forward(self, x: Tensor) -> Tensor:
        return self.Dense_1.forward(self.Dense_0(x, gelu=True))


# Queries `rows` attend to as many of the first keys as `bias`, `(n, rows, keys)`, has columns.
Span = tuple[slice, Tensor]


class Attention(nn.Module):
    """Multi-head attention."""

    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        self.split = (heads, width // heads)
        self.query = Dense(width, self.split)
        self.key = Dense(width, self.split)
        self.value = Dense(width, self.split)
        self.out = Dense(self.split, width)

    def forward(self, queries: Tensor, context: Tensor, spans: list[Span]) -> Tensor:
        """Attend from `(n, queries, width)` to `(n, keys, width)`. The spans cover the queries in order."""
        queries, context = queries.to(self.key.kernel.dtype), context.to(self.key.kernel.dtype)
        query, key, value = (
            x.unflatten(-1, self.split).transpose(1, 2)
            for x in (self.query(queries), self.key(context), self.value(context))
        )
        parts = []
        for rows, bias in spans:
            seen = bias.shape[-1]
            parts.append(_attend(query[:, :, rows], key[:, :, :seen], value[:, :, :seen], bias))
        return self.out.forward(torch.cat(parts, dim=1).flatten(-2))


def _attend(query: Tensor, key: Tensor, value: Tensor, bias: Tensor) -> Tensor:
    """Attend over `(n, heads, tokens, width)`, and return `(n, queries, heads, width)`."""
    if query.shape[2] < 64 or not onednn.suits(query):
        return functional.scaled_dot_product_attention(query, key, value, bias[:, None]).transpose(1, 2)
    # One head's scores stay in the cache, and its two products can go through oneDNN.
    query = query * query.shape[-1] ** -0.5
    mixed = torch.empty_like(query.transpose(1, 2), memory_format=torch.contiguous_format)
    for sample in range(len(query)):
        for head in range(query.shape[1]):
            scores = onednn.linear(query[sample, head], key[sample, head].contiguous()).add_(bias[sample])
            mixed[sample, :, head] = onednn.linear(scores.softmax(-1), value[sample, head].contiguous().T)
    return mixed
