"""Attention over a tree of spans, which are packed into one row without padding.

A span attends to itself and to its ancestors. So one mechanism gives a batch of unequal sequences, a prefix
that several continuations share, and the cache of keys and values in decoding.
"""

from collections.abc import Iterator, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional
from transformers import AttentionInterface

ATTENTION = "vlaprobe_spans"


class Span:
    """Positions that follow those of `parent`. A forward pass fills its `cache`."""

    def __init__(self, length: int, parent: "Span | None" = None) -> None:
        self.length, self.parent = length, parent
        self.start: int = parent.end if parent else 0
        self.end: int = self.start + length
        self.cache: dict[int, Tensor] = {}  # layer -> keys and values, (2, heads, length, size)

    def lineage(self) -> Iterator["Span"]:
        """Yield this span, and then its ancestors."""
        span: Span | None = self
        while span:
            yield span
            span = span.parent


def _attend(
    module: Any,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    _mask: None,
    *,
    spans: Sequence[Span],
    scaling: float,
    **_: Any,
) -> tuple[Tensor, None]:
    """Tensors are `(1, heads, positions, size)`, and the result `(1, positions, heads, size)`."""
    lengths, layer, attended = [span.length for span in spans], module.layer_idx, []
    # On a CPU, bfloat16 attention compiles a kernel for every new length, and takes twice as long.
    dtype = torch.float32 if query.device.type == "cpu" else value.dtype
    query, keys_and_values = query.to(dtype), torch.cat([key, value]).to(dtype)
    for span, queries, own in zip(
        spans, torch.split(query, lengths, 2), torch.split(keys_and_values, lengths, 2), strict=True
    ):
        span.cache[layer] = own.contiguous()  # a view would keep the whole row alive
        keys, values = torch.cat([one.cache[layer] for one in span.lineage()][::-1], 2).chunk(2)
        visible = None
        if span.parent and span.length > 1:
            visible = queries.new_ones(span.length, span.end, dtype=torch.bool).tril(span.start)
        with torch.autocast("cpu", enabled=False):
            mixed = functional.scaled_dot_product_attention(
                queries, keys, values, visible, is_causal=not span.parent, scale=scaling, enable_gqa=True
            )
        attended.append(mixed.transpose(1, 2))
    return torch.cat(attended, 1), None


AttentionInterface.register(ATTENTION, _attend)
