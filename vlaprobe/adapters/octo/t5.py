"""The T5 encoder, whose weights are part of the checkpoint. Importing transformers' would take seconds."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from vlaprobe.adapters.octo.layers import EPSILON, Dense, parameter
from vlaprobe.adapters.octo.text import T5Sizes

_BUCKETS = 32


class T5Encoder(nn.Module):
    """Maps `(n, tokens)` ids to `(n, tokens, width)`."""

    def __init__(self, sizes: T5Sizes) -> None:
        super().__init__()
        self.shared = nn.ParameterDict({"embedding": parameter(sizes.vocab_size, sizes.d_model)})
        self.blocks = [_Block(sizes) for _ in range(sizes.num_layers)]
        positions = nn.ParameterDict({"embedding": parameter(_BUCKETS, sizes.num_heads)})
        self.blocks[0].set_submodule("layer.0.SelfAttention.relative_attention_bias", positions)
        norm = nn.RMSNorm(sizes.d_model, EPSILON)
        self.encoder = nn.ModuleDict({"block": nn.ModuleList(self.blocks), "final_layer_norm": norm})

    def forward(self, ids: Tensor, attention_mask: Tensor) -> Tensor:
        table = self.blocks[0].get_parameter("layer.0.SelfAttention.relative_attention_bias.embedding")
        positions = functional.embedding(_buckets(ids.shape[1]).to(ids.device), table)
        bias = torch.where(attention_mask.bool()[:, None, None], positions.permute(2, 0, 1), -torch.inf)
        x, bias = functional.embedding(ids, self.shared["embedding"]), bias.contiguous()
        for block in self.blocks:
            x = block(x, bias)
        return self.encoder["final_layer_norm"].forward(x)  # type: ignore[no-any-return]


def _buckets(length: int) -> Tensor:
    """Return the bucket of each `(query, key)` distance: exact below 8, then two buckets to each doubling."""
    offset = torch.arange(length) - torch.arange(length)[:, None]
    squares = offset**2  # in integers, so that no edge depends on a logarithm's rounding
    far = 8 + torch.bucketize(squares, 64 * 2 ** torch.arange(1, 8), right=True)
    return (offset > 0) * (_BUCKETS // 2) + torch.where(offset.abs() < 8, offset.abs(), far)


class _Block(nn.Module):
    def __init__(self, sizes: T5Sizes) -> None:
        super().__init__()
        width, inner = sizes.d_model, sizes.num_heads * sizes.d_kv
        sublayers = {
            "SelfAttention": {**dict.fromkeys("qkv", (width, inner)), "o": (inner, width)},
            "DenseReluDense": {"wi": (width, sizes.d_ff), "wo": (sizes.d_ff, width)},
        }
        self.heads, self.layer = sizes.num_heads, nn.ModuleList()
        for name, shapes in sublayers.items():
            matrices = nn.ModuleDict({key: Dense(*shape, bias=False) for key, shape in shapes.items()})
            self.layer.append(nn.ModuleDict({"layer_norm": nn.RMSNorm(width, EPSILON), name: matrices}))

    def forward(self, x: Tensor, bias: Tensor) -> Tensor:
        part = self.layer.get_submodule
        normed = part("0.layer_norm")(x)
        query, key, value = (
            part(f"0.SelfAttention.{name}")(normed).unflatten(-1, (self.heads, -1)).transpose(1, 2)
            for name in "qkv"
        )
        mixed = functional.scaled_dot_product_attention(query, key, value, bias, scale=1.0)
        x = x + part("0.SelfAttention.o")(mixed.transpose(1, 2).flatten(-2))
        hidden = part("1.DenseReluDense.wi")(part("1.layer_norm")(x)).relu()
        return x + part("1.DenseReluDense.wo")(hidden)  # type: ignore[no-any-return]
