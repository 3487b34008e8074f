"""Octo, in PyTorch or through upstream's JAX package. Either is imported only when a model is loaded."""

from vlaprobe.adapters.octo.model import Octo
from vlaprobe.adapters.octo.policy import OctoPolicy

__all__ = ["Octo", "OctoPolicy"]
