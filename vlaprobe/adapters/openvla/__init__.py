"""OpenVLA and OpenVLA-OFT on PyTorch and transformers, batched, without the checkpoint's own code."""

from vlaprobe.adapters.openvla.model import OpenVLA
from vlaprobe.adapters.openvla.oft_model import OpenVLAOFT
from vlaprobe.adapters.openvla.oft_policy import OpenVLAOFTPolicy
from vlaprobe.adapters.openvla.policy import OpenVLAPolicy

__all__ = ["OpenVLA", "OpenVLAOFT", "OpenVLAOFTPolicy", "OpenVLAPolicy"]
