"""Attributes an episode's failure to a cause, as a pure function of its trace."""

from vlaprobe.core.trace import OUTCOMES, Verdict
from vlaprobe.evaluate.attribution.dispatch import judge, rules_in_force

__all__ = ["OUTCOMES", "Verdict", "judge", "rules_in_force"]
