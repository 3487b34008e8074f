"""The T5 encoder, whose weights are part of the checkpoint."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from vlaprobe.adapters.octo.layers import EPSILON, Dense, parameter
from vlaprobe.adapters.octo.text import T5Sizes

_BUCKETS = 32


class T5Encoder(nn.Module):
    def __init__(self, sizes: T5Sizes) -> None:
        super().__init__()
        self.shared = _Table(sizes.vocab_size, sizes.d_model)
        self.blocks = [_Block(sizes, first=index == 0) for index in range(sizes.num_layers)]
        self.encoder = nn.ModuleDict(
            {"block": nn.ModuleList(self.blocks), "final_layer_norm": _RmsNorm(sizes.d_model)}
        )

    def forward(self, ids: Tensor, attention_mask: Tensor) -> Tensor:
        """`(n, tokens)` to `(n, tokens, width)`."""
        positions = self.blocks[0].attention["relative_attention_bias"](_buckets(ids.shape[1]).to(ids.device))
        bias = torch.where(attention_mask.bool()[:, None, None], positions.permute(2, 0, 1), -torch.inf)
        x, bias = self.shared(ids), bias.contiguous()
        for block in self.blocks:
            x = block(x, bias)
        return self.encoder["final_layer_norm"].forward(x)  # type: ignore[no-any-return]


def _buckets(length: int) -> Tensor:
    """The bucket of each `(query, key)` distance: exact below 8, then two buckets to each doubling."""
    offset = torch.arange(length) - torch.arange(length)[:, None]
    squares = offset**2  # in integers, so that no edge depends on a logarithm's rounding
    far = 8 + torch.bucketize(squares, 64 * 2 ** torch.arange(1, 8), right=True)
    return (offset > 0) * (_BUCKETS // 2) + torch.where(offset.abs() < 8, offset.abs(), far)


class _Table(nn.Module):
    def __init__(self, rows: int, width: int) -> None:
        super().__init__()
        self.embedding = parameter(rows, width)

    def forward(self, ids: Tensor) -> Tensor:
        return functional.embedding(ids, self.embedding)


class _RmsNorm(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.weight = parameter(width)

    def forward(self, x: Tensor) -> Tensor:
        return functional.rms_norm(x, self.weight.shape, self.weight, EPSILON)


class _Block(nn.Module):
    def __init__(self, sizes: T5Sizes, *, first: bool) -> None:
        super().__init__()
        width, inner = sizes.d_model, sizes.num_heads * sizes.d_kv
        self.heads = sizes.num_heads
        attention = nn.ModuleDict({name: Dense(width, inner, bias=False) for name in "qkv"})
        attention["o"] = Dense(inner, width, bias=False)
        if first:
            attention["relative_attention_bias"] = _Table(_BUCKETS, sizes.num_heads)
        feed_forward = nn.ModuleDict(
            {"wi": Dense(width, sizes.d_ff, bias=False), "wo": Dense(sizes.d_ff, width, bias=False)}
        )
        self.layer = nn.ModuleList(
            [
                nn.ModuleDict({"layer_norm": _RmsNorm(width), "SelfAttention": attention}),
                nn.ModuleDict({"layer_norm": _RmsNorm(width), "DenseReluDense": feed_forward}),
            ]
        )

    @property
    def attention(self) -> nn.ModuleDict:
        return self.get_submodule("layer.0.SelfAttention")  # type: ignore[return-value]

    def forward(self, x: Tensor, bias: Tensor) -> Tensor:
        part = self.layer.get_submodule
        normed = part("0.layer_norm")(x)
        query, key, value = (
            self.attention[name](normed).unflatten(-1, (self.heads, -1)).transpose(1, 2) for name in "qkv"
        )
        mixed = functional.scaled_dot_product_attention(query, key, value, bias, scale=1.0)
        x = x + self.attention["o"](mixed.transpose(1, 2).flatten(-2))
        hidden = part("1.DenseReluDense.wi")(part("1.layer_norm")(x)).relu()
        return x + part("1.DenseReluDense.wo")(hidden)  # type: ignore[no-any-return]
