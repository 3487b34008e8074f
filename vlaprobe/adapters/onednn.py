"""Matrix products through oneDNN, for inference on a CPU.

PyTorch multiplies float32 matrices with MKL, which on AMD processors has half the speed. And a weight that is
packed beforehand is not rearranged in every product, which with few rows takes a third of the time.
"""

import torch
from torch import Tensor, nn
from torch.nn import functional

# These operators are the ones that torch.compile emits, and every build with oneDNN has them.
_BUILT = torch.backends.mkldnn.is_available()  # type: ignore[no-untyped-call]
AVAILABLE = _BUILT and torch.backends.cpu.get_cpu_capability() == "AVX512"


def suits(x: Tensor) -> bool:
    """Return whether to use oneDNN, which has no gradient and costs more than it saves on a few rows."""
    supported = AVAILABLE and x.is_cpu and x.dtype != torch.float16
    return supported and not torch.is_grad_enabled() and x.numel() >= 4 * x.shape[-1]


def packed(weight: Tensor) -> Tensor:
    """Return the weight in oneDNN's layout, which only `linear` can read."""
    rearranged: Tensor = torch.ops.mkldnn._reorder_linear_weight(weight.contiguous(), None)
    return rearranged


def linear(x: Tensor, weight: Tensor, bias: Tensor | None = None, *, gelu: bool = False) -> Tensor:
    """Apply a linear layer, and then GELU's tanh form if asked, through oneDNN where that `suits`."""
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
