"""Replay a function's CUDA kernels as one graph, so that Python's speed stops mattering."""

from collections.abc import Callable, Hashable
from dataclasses import dataclass

import torch
from torch import Tensor

_SMALL_BATCH = 4  # with more rows, Python keeps ahead of the GPU, and a graph would only take memory


@dataclass(frozen=True)
class _Recording:
    graph: torch.cuda.CUDAGraph
    inputs: list[Tensor]
    output: Tensor


class Graphs:
    """A call runs normally the first time that its shapes are seen, and from a graph after that."""

    def __init__(self) -> None:
        self._seen: set[Hashable] = set()
        self._recordings: dict[Hashable, _Recording] = {}
        self._pool: torch.cuda._POOL_HANDLE | None = None

    def call_if_small(self, function: Callable[..., Tensor], *inputs: Tensor, **constants: int) -> Tensor:
        """Call `function` through a graph if its first input has few rows, and directly otherwise."""
        if len(inputs[0]) > _SMALL_BATCH:
            return function(*inputs, **constants)
        return self.call(function, *inputs, **constants)

    def call(self, function: Callable[..., Tensor], *inputs: Tensor, **constants: int) -> Tensor:
        """Call `function`, which may depend only on its arguments and on tensors that stay where they are."""
        key = (function.__name__, *(tensor.shape for tensor in inputs), *constants.items())
        if key not in self._seen or not inputs[0].is_cuda:
            self._seen.add(key)
            return function(*inputs, **constants)
        if key not in self._recordings:
            graph, held = torch.cuda.CUDAGraph(), [tensor.clone() for tensor in inputs]
            with torch.cuda.graph(graph, self._pool, capture_error_mode="thread_local"):
                output = function(*held, **constants)
            self._pool = graph.pool()
            self._recordings[key] = _Recording(graph, held, output)
        recording = self._recordings[key]
        for target, tensor in zip(recording.inputs, inputs, strict=True):
            target.copy_(tensor)
        recording.graph.replay()
        # The graphs share their memory, so the next replay may write over this.
        return recording.output.clone()
