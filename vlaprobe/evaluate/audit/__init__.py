"""`suite`: what a suite holds, what it looks like, and what would spoil its results."""

from vlaprobe.evaluate.audit.auditing import Audit, suite

__all__ = ["Audit", "suite"]
