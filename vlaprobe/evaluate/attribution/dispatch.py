"""Picks the rules that apply to a trace, and returns their verdict."""

from functools import cache
from pathlib import Path

from vlaprobe.adapters.identity import digest
from vlaprobe.core.trace import Trace, Verdict
from vlaprobe.evaluate.attribution.plans import judge_plan
from vlaprobe.evaluate.attribution.segments import is_multi_step
from vlaprobe.evaluate.attribution.subgoals import judge_subgoals
from vlaprobe.evaluate.attribution.verdict import judge_one

_UNATTRIBUTABLE = Verdict(
    "undetermined", "unattributable", evidence="the task asks for more than putting objects in places"
)


@cache
def rules_in_force() -> str:
    """Return a hash of the rules' source, which stored verdicts carry."""
    return digest("".join(file.read_text("utf-8") for file in sorted(Path(__file__).parent.glob("*.py"))))


def judge(trace: Trace) -> Verdict:
    """Return the verdict on an episode."""
    if trace.error is not None:
        return judge_one(trace)
    if not trace.goal or _other_predicate_failed(trace):
        return Verdict("success", None) if trace.success else _UNATTRIBUTABLE
    if trace.attempts:
        return judge_plan(trace)
    return judge_subgoals(trace) if is_multi_step(trace) else judge_one(trace)


def _other_predicate_failed(trace: Trace) -> bool:
    """Return whether a predicate that is no placement fails at the end, as when a stove was turned off."""
    holds = () if trace.satisfied is None else trace.satisfied[-1]
    return any(not met and not one.target for one, met in zip(trace.predicates, holds, strict=False))
