"""Llama for CUDA: the network's own weights, run on packed rows with fused kernels."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from vlaprobe.adapters.openvla import kernels
from vlaprobe.adapters.openvla.graphs import Graphs
from vlaprobe.adapters.openvla.kernels import COUNT, LENGTH, PLACE, START
from vlaprobe.adapters.openvla.network import Network, Prompts
from vlaprobe.core.arrays import Ints

_TOKEN_BUCKET = 32  # packed lengths are rounded up to this, so that few graphs are needed
_CACHE_SLACK = 1.05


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


class FusedLlama:
    """Decodes as `Network` does. It reads Llama's weights directly, so it ignores unmerged LoRA."""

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
        self._shared = False
        self._graphs = Graphs()

    def greedy_logits(self, prefix: Tensor, prompts: Prompts, steps: int) -> Tensor:
        """Return what `Network.greedy_logits` does."""
        hidden, spans = self._read(prefix, prompts, steps - 1, last=1, causal=True)
        newest = _last_tokens(spans, 1)
        logits = [self._network.language_model.lm_head(hidden)]
        for _ in range(steps - 1):
            newest[:, LENGTH] += 1
            hidden = self._graphs.call(self._decode, logits[-1].argmax(dim=1), newest)
            logits.append(self._network.language_model.lm_head(hidden))
        return torch.stack(logits, dim=1)

    def parallel_states(self, prefix: Tensor, prompts: Prompts, last: int) -> Tensor:
        """Return what `Network.parallel_states` does."""
        hidden, _ = self._read(prefix, prompts, 0, last, causal=False)
        return hidden.view(len(prompts), last, -1)

    def _read(
        self, prefix: Tensor, prompts: Prompts, spare: int, last: int, causal: bool
    ) -> tuple[Tensor, Tensor]:
        """Return the final states of each row's `last` tokens, and spans with room for `spare` more."""
        lengths = np.array([prefix.shape[1] + len(prompt) for prompt in prompts])
        self._reserve(int((lengths + spare).sum()), shared=not causal)
        columns = np.stack([_starts(lengths), lengths, _starts(lengths + spare), lengths], axis=1)
        spans = torch.tensor(columns, dtype=torch.int32).to(prefix.device, non_blocking=True)
        ids = torch.from_numpy(_pack(prompts, lengths)).to(prefix.device, non_blocking=True)
        longest = _round_up(int(lengths.max()), kernels.QUERY_BLOCK)
        hidden = self._graphs.call_if_small(
            self._prefill, prefix, ids, spans, longest=longest, last=last, causal=causal
        )
        return hidden, spans

    def _reserve(self, places: int, shared: bool) -> None:
        """Make room in the cache. Where no decoding step will read it, all layers have one `shared` cache."""
        if self._caches and places <= self._caches[0].shape[2] and shared == self._shared:
            return
        self._caches, self._shared, self._graphs = [], shared, Graphs()  # the graphs point into the old cache
        torch.cuda.empty_cache()
        heads, layers = self._llama.config.num_key_value_heads, len(self._layers)
        shape = (1 if shared else layers, 2, heads, int(places * _CACHE_SLACK), self._rotations.shape[1])
        self._caches = list(self._layers[0].qkv.new_empty(shape).expand(layers, -1, -1, -1, -1))

    def _prefill(
        self, prefix: Tensor, ids: Tensor, spans: Tensor, longest: int, last: int, causal: bool
    ) -> Tensor:
        x = self._network.embed(ids)
        x[spans[:, START, None] + torch.arange(1, prefix.shape[1] + 1, device=x.device)] = prefix
        return self._final_states(x, spans, longest, last, causal)

    def _decode(self, ids: Tensor, spans: Tensor) -> Tensor:
        return self._final_states(self._llama.embed_tokens(ids), spans, longest=1, last=1, causal=True)

    def _final_states(self, x: Tensor, spans: Tensor, longest: int, last: int, causal: bool) -> Tensor:
        for layer, cache in zip(self._layers, self._caches, strict=True):
            qkv = functional.linear(kernels.rms_norm(x, layer.attention_norm, self._eps), layer.qkv)
            kernels.rotate_and_store(qkv, cache, spans, self._rotations, longest)
            if layer is self._layers[-1] and longest > 1:
                # From here on, nothing reads the other tokens.
                ends = spans[:, START] + spans[:, COUNT]
                kept = (ends[:, None] + torch.arange(-last, 0, device=x.device)).flatten()
                x, qkv, spans, longest = x[kept], qkv[kept], _last_tokens(spans, last), last
            x.addmm_(kernels.attend(qkv, cache, spans, longest, causal), layer.out.T)
            gated = kernels.gate(
                functional.linear(kernels.rms_norm(x, layer.mlp_norm, self._eps), layer.gate_up)
            )
            x.addmm_(gated, layer.down.T)
        return kernels.rms_norm(x, self._llama.norm.weight, self._eps)


def _join(*layers: nn.Linear) -> Tensor:
    """Return one matrix for all these layers. Their weights become views of it, to take no more memory."""
    joined = torch.cat([layer.weight.data for layer in layers])
    for layer, part in zip(
        layers, torch.split(joined, [layer.out_features for layer in layers]), strict=True
    ):
        layer.weight.data = part
    return joined


def _pack(prompts: Prompts, lengths: Ints) -> Ints:
    """Return the rows' ids end to end, with a gap for the prefix after each BOS."""
    ids = np.zeros(_round_up(int(lengths.sum()), _TOKEN_BUCKET), np.int64)
    for prompt, start, length in zip(prompts, _starts(lengths), lengths, strict=True):
        ids[start] = prompt[0]
        ids[start + length - len(prompt) + 1 : start + length] = prompt[1:]
    return ids


def _last_tokens(spans: Tensor, count: int) -> Tensor:
    """Return the spans of the same rows, when only the last `count` tokens of each are packed."""
    starts = count * torch.arange(len(spans), dtype=spans.dtype, device=spans.device)
    return torch.stack([starts, torch.full_like(starts, count), spans[:, PLACE], spans[:, LENGTH]], dim=1)


def _starts(lengths: Ints) -> Ints:
    return np.cumsum(lengths) - lengths


def _round_up(number: int, multiple: int) -> int:
    return -(-number // multiple) * multiple
