"""Picks the rules that apply to a trace, and returns their verdict."""

from functools import cache
from pathlib import Path

from vlaprobe.adapters.identity import digest
from vlaprobe.core.trace import Trace, Verdict
from vlaprobe.evaluate.attribution.plans import judge_plan
from vlaprobe.evaluate.attribution.segments import is_multi_step
from vlaprobe.evaluate.attribution.subgoals import judge_subgoals
from vlaprobe.evaluate.attribution.verdict import judge_one
from vlaprobe.scenes.symbolic_state import OPEN_ABOVE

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
    others = _other_predicates(trace)
    if not trace.goal or False in others or (None in others and not trace.success):
        return Verdict("success", None) if trace.success else _UNATTRIBUTABLE
    if trace.attempts:
        return judge_plan(trace)
    return judge_subgoals(trace) if is_multi_step(trace) else judge_one(trace)


def _other_predicates(trace: Trace) -> list[bool | None]:
    """Return whether each predicate that no rule judges holds at the end, or None where that is unknown."""
    states: list[bool | None] = []
    for index, one in enumerate(trace.predicates):
        openings = trace.articulations.get(one.entity)
        if one.target or (one.relation == "closed" and openings is not None):
            continue
        if trace.satisfied is not None:
            states.append(bool(trace.satisfied[-1, index]))
        elif one.relation == "open" and openings is not None:
            states.append(bool(openings[-1] > OPEN_ABOVE))
        else:
            states.append(None)
    return states
