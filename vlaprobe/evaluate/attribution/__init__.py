"""Why an episode failed, as a pure function of its trace."""

from vlaprobe.evaluate.attribution.judging import judge
from vlaprobe.evaluate.attribution.verdict import OUTCOMES, Verdict

__all__ = ["OUTCOMES", "Verdict", "judge"]
