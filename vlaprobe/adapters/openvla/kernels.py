"""Triton kernels for Llama on packed rows.

The rows' new tokens lie end to end with no padding. `spans` says where: it is `(rows, 4)` int32, with
each row's first packed token, its count of new tokens, its first place in the cache, and its length
including the new tokens. The cache of one layer is `(2, key heads, places, head size)`.
"""

import math

import torch
import triton
import triton.language as tl
from torch import Tensor

START, COUNT, PLACE, LENGTH = range(4)
QUERY_BLOCK = 64
_SMALLEST_DOT = 16
_GATE_BLOCK = 1024


def rms_norm(x: Tensor, weight: Tensor, eps: float) -> Tensor:
    out = torch.empty_like(x)
    _rms_norm[(len(x),)](x, weight, out, eps, len(weight), triton.next_power_of_2(len(weight)), num_warps=8)
    return out


def gate(both: Tensor) -> Tensor:
    """Return `silu(first half) * second half` of each row."""
    tokens, width = len(both), both.shape[1] // 2
    out = both.new_empty(tokens, width)
    blocks = triton.cdiv(width, _GATE_BLOCK)
    _gate[(tokens * blocks,)](both, out, width, blocks, _GATE_BLOCK)
    return out


def rotate_and_store(qkv: Tensor, cache: Tensor, spans: Tensor, rotations: Tensor, longest: int) -> None:
    """Apply RoPE to the queries in place, and put the rotated keys and the values in the cache.

    `rotations` is `(positions, head size)`: cosines, then sines. No row has over `longest` new tokens.
    """
    _, key_heads, places, size = cache.shape
    heads = qkv.shape[1] // size - 2 * key_heads
    _rotate_and_store[(longest, len(spans))](
        qkv, cache[0], cache[1], spans, rotations, places, heads, key_heads, size // 2,
        triton.next_power_of_2(heads), triton.next_power_of_2(size // 2), num_warps=8,
    )  # fmt: skip


def attend(qkv: Tensor, cache: Tensor, spans: Tensor, longest: int, causal: bool) -> Tensor:
    """Return the attention of each row's new queries over that row's part of the cache."""
    _, key_heads, places, size = cache.shape
    heads = qkv.shape[1] // size - 2 * key_heads
    out = qkv.new_empty(len(qkv), heads * size)
    query_block = _SMALLEST_DOT if longest == 1 else QUERY_BLOCK
    key_block = 128 // qkv.element_size()  # within every supported GPU's shared memory
    _attend[(triton.cdiv(longest, query_block), heads, len(spans))](
        qkv, cache[0], cache[1], spans, out, places, math.log2(math.e) / math.sqrt(size), heads, key_heads,
        size, max(triton.next_power_of_2(size), _SMALLEST_DOT), query_block, key_block, causal, num_stages=2,
    )  # fmt: skip
    return out


@triton.jit
def _rms_norm(x, weight, out, eps, width: tl.constexpr, block: tl.constexpr):
    columns = tl.arange(0, block)
    at, inside = tl.program_id(0).to(tl.int64) * width + columns, columns < width
    row = tl.load(x + at, inside, 0.0).to(tl.float32)
    scale = tl.rsqrt(tl.sum(row * row) / width + eps)
    tl.store(out + at, row * scale * tl.load(weight + columns, inside), inside)


@triton.jit
def _gate(both, out, width: tl.constexpr, blocks: tl.constexpr, block: tl.constexpr):
    token = (tl.program_id(0) // blocks).to(tl.int64)
    columns = tl.program_id(0) % blocks * block + tl.arange(0, block)
    inside = columns < width
    gates = tl.load(both + token * 2 * width + columns, inside).to(tl.float32)
    ups = tl.load(both + token * 2 * width + width + columns, inside).to(tl.float32)
    tl.store(out + token * width + columns, gates * tl.sigmoid(gates) * ups, inside)


@triton.jit
def _span(spans, row):
    at = spans + 4 * row
    return tl.load(at).to(tl.int64), tl.load(at + 1), tl.load(at + 2).to(tl.int64), tl.load(at + 3)


@triton.jit
def _rotate(source, target, inside, cos, sin, half: tl.constexpr):
    first = tl.load(source, inside).to(tl.float32)
    second = tl.load(source + half, inside).to(tl.float32)
    tl.store(target, first * cos - second * sin, inside)
    tl.store(target + half, second * cos + first * sin, inside)


@triton.jit(do_not_specialize=["places"])
def _rotate_and_store(
    qkv, keys, values, spans, rotations, places,
    heads: tl.constexpr, key_heads: tl.constexpr, half: tl.constexpr,
    head_block: tl.constexpr, half_block: tl.constexpr,
):  # fmt: skip
    token = tl.program_id(0)
    start, count, place, length = _span(spans, tl.program_id(1))
    if token >= count:
        return
    position = length - count + token
    size = 2 * half
    head, feature = tl.arange(0, head_block)[:, None], tl.arange(0, half_block)[None, :]
    cos = tl.load(rotations + position * size + feature, feature < half)
    sin = tl.load(rotations + position * size + half + feature, feature < half)

    query = qkv + ((start + token) * (heads + 2 * key_heads) + head) * size + feature
    _rotate(query, query, (head < heads) & (feature < half), cos, sin, half)

    inside = (head < key_heads) & (feature < half)
    cached = (head.to(tl.int64) * places + place + position) * size + feature
    _rotate(query + heads * size, keys + cached, inside, cos, sin, half)
    value = query + (heads + key_heads) * size
    tl.store(values + cached, tl.load(value, inside), inside)
    tl.store(values + cached + half, tl.load(value + half, inside), inside)


@triton.jit(do_not_specialize=["places"])
def _attend(
    qkv, keys, values, spans, out, places, scale,
    heads: tl.constexpr, key_heads: tl.constexpr, size: tl.constexpr,
    size_block: tl.constexpr, query_block: tl.constexpr, key_block: tl.constexpr, causal: tl.constexpr,
):  # fmt: skip
    first, head = tl.program_id(0) * query_block, tl.program_id(1)
    start, count, place, length = _span(spans, tl.program_id(2))
    if first >= count:
        return
    token, feature = first + tl.arange(0, query_block)[:, None], tl.arange(0, size_block)[None, :]
    asked = (token < count) & (feature < size)
    queries = tl.load(qkv + ((start + token) * (heads + 2 * key_heads) + head) * size + feature, asked, 0.0)
    row = ((head // (heads // key_heads)).to(tl.int64) * places + place) * size

    # The running softmax of FlashAttention, in powers of two.
    peak = tl.full([query_block], float("-inf"), tl.float32)
    total = tl.zeros([query_block], tl.float32)
    mixed = tl.zeros([query_block, size_block], tl.float32)
    newest = length - count + token if causal else length - 1
    end = tl.minimum(length, length - count + first + query_block) if causal else length
    for begin in range(0, end, key_block):
        position = begin + tl.arange(0, key_block)
        cached = position[:, None] * size + feature
        stored = (position[:, None] < length) & (feature < size)
        scores = tl.dot(queries, tl.trans(tl.load(keys + row + cached, stored, 0.0)), input_precision="ieee")
        scores = tl.where(position[None, :] <= newest, scores * scale, float("-inf"))
        new_peak = tl.maximum(peak, tl.max(scores, 1))
        weights, fade = tl.exp2(scores - new_peak[:, None]), tl.exp2(peak - new_peak)
        block = tl.load(values + row + cached, stored, 0.0)
        mixed = tl.dot(weights.to(block.dtype), block, mixed * fade[:, None], input_precision="ieee")
        total = total * fade + tl.sum(weights, 1)
        peak = new_peak
    tl.store(out + ((start + token) * heads + head) * size + feature, mixed / total[:, None], asked)
