"""Where a model runs, in what precision, and how many queries fit at once."""

import contextlib
from collections.abc import Iterator

import psutil
import torch

from vlaprobe.adapters.options import look_up
from vlaprobe.core.errors import InputError, UnknownNameError

DTYPES = {"float32": torch.float32, "bfloat16": torch.bfloat16, "float16": torch.float16}
_USABLE_SHARE = 0.8  # the rest covers fragmentation and the libraries' workspaces
_GIB = 1 << 30


def choose_device(name: str | None) -> torch.device:
    """Return the device of a name such as `cpu` or `cuda:1`; by default CUDA where there is one."""
    if name is None:
        return torch.device("cuda" if torch.cuda.is_available() else "cpu")
    valid = ["cpu"]
    if accelerator := torch.accelerator.current_accelerator(check_available=True):
        indexed = [f"{accelerator.type}:{i}" for i in range(torch.accelerator.device_count())]
        valid += [accelerator.type, *indexed]
    if name not in valid:
        raise UnknownNameError("device", name, valid)
    return torch.device(name)


def choose_dtype(name: str) -> torch.dtype:
    """Return the floating-point type of this name."""
    return look_up("dtype", name, DTYPES)


def has_fast_bfloat16(device: torch.device) -> bool:
    """Return whether the device multiplies bfloat16 in hardware."""
    if device.type == "cuda":
        return bool(torch.cuda.is_bf16_supported(including_emulation=False))
    return device.type == "cpu" and bool(torch.cpu.get_capabilities().get("avx512_bf16"))


def free_bytes(device: torch.device) -> int:
    """Return the memory that this process could still take: the host's, on any device but CUDA."""
    if device.type != "cuda":
        return int(psutil.virtual_memory().available)
    free, total = torch.cuda.mem_get_info(device)
    index = torch.cuda.current_device() if device.index is None else device.index
    allowed = int(total * torch.cuda.get_per_process_memory_fraction(index))
    return min(free + torch.cuda.memory_reserved(device), allowed) - torch.cuda.memory_allocated(device)


def require_memory(device: torch.device, needed: int, what: str) -> None:
    """Refuse to load `what` unless the device has `needed` bytes free."""
    if needed > (free := free_bytes(device)):
        raise InputError(
            f"not enough memory on {device} for {what}: {needed / _GIB:.1f} GiB needed, "
            f"{free / _GIB:.1f} GiB free; choose another device= or a smaller dtype="
        )


def fit_batch(device: torch.device, bytes_per_query: int, most: int) -> int:
    """Return the largest batch, from 1 to `most`, that fits in free memory once the weights are in."""
    return max(1, min(most, int(free_bytes(device) * _USABLE_SHARE) // bytes_per_query))


@contextlib.contextmanager
def exact_float32() -> Iterator[None]:
    """Turn off TF32, which CUDA's convolutions use by default and which keeps only 10 bits."""
    matmul, convolution = torch.backends.cuda.matmul, torch.backends.cudnn.conv  # type: ignore[attr-defined]
    before = matmul.fp32_precision, convolution.fp32_precision
    matmul.fp32_precision = convolution.fp32_precision = "ieee"
    try:
        yield
    finally:
        matmul.fp32_precision, convolution.fp32_precision = before
