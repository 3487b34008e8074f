"""Why an episode failed, as a pure function of its trace."""

from vlaprobe.evaluate.attribution.verdict import OUTCOMES, Verdict, judge

__all__ = ["OUTCOMES", "Verdict", "judge"]
