"""A small network from pixels and words to actions, whose weights ship with the package."""

from vlaprobe.adapters.reference.policy import ReferencePolicy

__all__ = ["ReferencePolicy"]
