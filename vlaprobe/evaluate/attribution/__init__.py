"""Why an episode failed, as a pure function of its trace."""

from vlaprobe.evaluate.attribution.judging import judge, rules_in_force
from vlaprobe.evaluate.attribution.verdict import OUTCOMES, Verdict

__all__ = ["OUTCOMES", "Verdict", "judge", "rules_in_force"]
