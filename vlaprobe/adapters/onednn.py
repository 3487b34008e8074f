"""Matrix products through oneDNN, for inference on a CPU.

PyTorch multiplies float32 matrices with MKL, which on AMD processors has half the speed. And a weight that is
packed beforehand is not rearranged in every product, which with few rows takes a third of the time.
"""

import torch
from torch import Tensor, nn
from torch.nn import functional

AVAILABLE = (
    hasattr(torch.ops.mkldnn, "_linear_pointwise") and torch.backends.cpu.get_cpu_capability() == "AVX512"
)


def suits(x: Tensor) -> bool:
    # Its operator has no gradient, and costs more to call than it saves on a few rows.
    return (
        AVAILABLE
        and x.is_cpu
        and x.dtype != torch.float16
        and not torch.is_grad_enabled()
        and x.numel() >= 4 * x.shape[-1]
    )


def packed(weight: Tensor) -> Tensor:
    """Only `linear` can read it, and only where oneDNN `suits` it."""
    rearranged: Tensor = torch.ops.mkldnn._reorder_linear_weight(weight.contiguous(), None)
    return rearranged


def linear(x: Tensor, weight: Tensor, bias: Tensor | None = None, *, gelu: bool = False) -> Tensor:
    if weight.is_mkldnn or suits(x):
        activation, form = ("gelu", "tanh") if gelu else ("none", "")
        y: Tensor = torch.ops.mkldnn._linear_pointwise(x, weight, bias, activation, [], form)
        return y
    y = functional.linear(x, weight, bias)
    return functional.gelu(y, approximate="tanh") if gelu else y


class PackedLinear(nn.Module):
    """A linear layer that can no longer be trained, moved or saved. It computes in its weight's precision."""

    @torch.no_grad()
    def __init__(self, weight: Tensor, bias: Tensor | None = None) -> None:
        super().__init__()
        self.weight = packed(weight) if suits(weight) else weight.detach()
        self.bias = None if bias is None else bias.detach().to(weight.dtype)

    def forward(self, x: Tensor) -> Tensor:
        return linear(x.to(self.weight.dtype), self.weight, self.bias)
