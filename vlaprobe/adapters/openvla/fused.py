"""Greedy decoding for CUDA: the network's own weights, run on packed rows with fused kernels."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.nn.attention import SDPBackend, sdpa_kernel

from vlaprobe.adapters.openvla import kernels
from vlaprobe.adapters.openvla.graphs import Graphs
from vlaprobe.adapters.openvla.kernels import COUNT, LENGTH, PLACE, START
from vlaprobe.adapters.openvla.network import Network, Prompts
from vlaprobe.adapters.openvla.vision import PATCHES
from vlaprobe.core.arrays import Ints

_GRAPHED_PREFILL_ROWS = 4  # with more, Python keeps ahead of the GPU, and a graph would only take memory
_TOKEN_BUCKET = 32  # packed lengths are rounded up to this, so that few graphs are needed
_CACHE_SLACK = 1.05
# cuDNN's attention is left out: it plans anew for every batch size.
_TOWER_ATTENTION = [SDPBackend.FLASH_ATTENTION, SDPBackend.EFFICIENT_ATTENTION, SDPBackend.MATH]


@dataclass(frozen=True)
class _Layer:
    attention_norm: Tensor
    qkv: Tensor
    out: Tensor
    mlp_norm: Tensor
    gate_up: Tensor
    down: Tensor

    @classmethod
    def of(cls, layer: Any) -> "_Layer":
        attention, mlp = layer.self_attn, layer.mlp
        return cls(
            attention_norm=layer.input_layernorm.weight,
            qkv=_join(attention.q_proj, attention.k_proj, attention.v_proj),
            out=attention.o_proj.weight,
            mlp_norm=layer.post_attention_layernorm.weight,
            gate_up=_join(mlp.gate_proj, mlp.up_proj),
            down=mlp.down_proj.weight,
        )


class FusedDecoder:
    """Computes what `Network.greedy_logits` does. It reads Llama's weights, so it ignores unmerged LoRA."""

    def __init__(self, network: Network) -> None:
        self._network = network
        self._llama = network.language_model.model
        config = self._llama.config
        self._eps = config.rms_norm_eps
        self._layers = [_Layer.of(layer) for layer in self._llama.layers]
        positions = torch.arange(config.max_position_embeddings, device=self._llama.device)
        cos, sin = self._llama.rotary_emb(positions.float(), positions[None])
        self._rotations = torch.cat([cos[0].chunk(2, dim=1)[0], sin[0].chunk(2, dim=1)[0]], dim=1)
        self._caches: list[Tensor] = []
        self._graphs = Graphs()

    def greedy_logits(self, images: Tensor, prompts: Prompts, steps: int) -> Tensor:
        lengths = np.array([PATCHES + len(prompt) for prompt in prompts])
        room = lengths + steps - 1
        self._reserve(int(room.sum()))
        columns = np.stack([_starts(lengths), lengths, _starts(room), lengths], axis=1)
        spans = torch.tensor(columns, dtype=torch.int32, device=images.device)
        ids = torch.tensor(_pack(prompts, lengths), device=images.device)
        longest = _round_up(int(lengths.max()), kernels.QUERY_BLOCK)
        if len(prompts) <= _GRAPHED_PREFILL_ROWS:
            hidden = self._graphs.call(self._prefill, images, ids, spans, longest=longest)
        else:
            hidden = self._prefill(images, ids, spans, longest)
        newest = _last_tokens(spans)
        logits = [self._network.language_model.lm_head(hidden)]
        for _ in range(steps - 1):
            newest[:, LENGTH] += 1
            hidden = self._graphs.call(self._decode, logits[-1].argmax(dim=1), newest)
            logits.append(self._network.language_model.lm_head(hidden))
        return torch.stack(logits, dim=1)

    def _reserve(self, places: int) -> None:
        if self._caches and places <= self._caches[0].shape[2]:
            return
        self._caches, self._graphs = [], Graphs()  # the graphs point into the old cache
        torch.cuda.empty_cache()
        config = self._llama.config
        shape = (2, config.num_key_value_heads, int(places * _CACHE_SLACK), self._rotations.shape[1])
        self._caches = [layer.qkv.new_empty(shape) for layer in self._layers]

    def _prefill(self, images: Tensor, ids: Tensor, spans: Tensor, longest: int) -> Tensor:
        x = self._llama.embed_tokens(ids)
        with sdpa_kernel(_TOWER_ATTENTION):
            patches = self._network.patches(images)
        x[spans[:, START, None] + torch.arange(1, PATCHES + 1, device=x.device)] = patches
        return self._last_hidden(x, spans, longest)

    def _decode(self, ids: Tensor, spans: Tensor) -> Tensor:
        return self._last_hidden(self._llama.embed_tokens(ids), spans, longest=1)

    def _last_hidden(self, x: Tensor, spans: Tensor, longest: int) -> Tensor:
        for layer, cache in zip(self._layers, self._caches, strict=True):
            qkv = functional.linear(kernels.rms_norm(x, layer.attention_norm, self._eps), layer.qkv)
            kernels.rotate_and_store(qkv, cache, spans, self._rotations, longest)
            if layer is self._layers[-1] and longest > 1:
                # From here on, nothing reads the other tokens.
                last = spans[:, START] + spans[:, COUNT] - 1
                x, qkv, spans, longest = x[last], qkv[last], _last_tokens(spans), 1
            x.addmm_(kernels.attend(qkv, cache, spans, longest), layer.out.T)
            gated = kernels.gate(
                functional.linear(kernels.rms_norm(x, layer.mlp_norm, self._eps), layer.gate_up)
            )
            x.addmm_(gated, layer.down.T)
        return kernels.rms_norm(x, self._llama.norm.weight, self._eps)


def _join(*layers: nn.Linear) -> Tensor:
    """One matrix for all these layers. Their weights become views of it, so it takes no more memory."""
    joined = torch.cat([layer.weight.data for layer in layers])
    for layer, part in zip(
        layers, torch.split(joined, [layer.out_features for layer in layers]), strict=True
    ):
        layer.weight.data = part
    return joined


def _pack(prompts: Prompts, lengths: Ints) -> Ints:
    """The rows' ids end to end, with a gap for the patches after each BOS."""
    ids = np.zeros(_round_up(int(lengths.sum()), _TOKEN_BUCKET), np.int64)
    for prompt, start, length in zip(prompts, _starts(lengths), lengths, strict=True):
        ids[start] = prompt[0]
        ids[start + 1 + PATCHES : start + length] = prompt[1:]
    return ids


def _last_tokens(spans: Tensor) -> Tensor:
    """The spans of the same rows, when only each one's last token is packed."""
    starts = torch.arange(len(spans), dtype=spans.dtype, device=spans.device)
    return torch.stack([starts, torch.ones_like(starts), spans[:, PLACE], spans[:, LENGTH]], dim=1)


def _starts(lengths: Ints) -> Ints:
    return np.cumsum(lengths) - lengths


def _round_up(number: int, multiple: int) -> int:
    return -(-number // multiple) * multiple
