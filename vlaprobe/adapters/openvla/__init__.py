"""OpenVLA on PyTorch and transformers, batched, without the checkpoint's own code."""

from vlaprobe.adapters.openvla.model import OpenVLA
from vlaprobe.adapters.openvla.policy import OpenVLAPolicy

__all__ = ["OpenVLA", "OpenVLAPolicy"]
