"""Which rules judge a trace."""

from vlaprobe.evaluate.attribution.errands import has_errands
from vlaprobe.evaluate.attribution.plans import judge_plan
from vlaprobe.evaluate.attribution.subgoals import judge_subgoals
from vlaprobe.evaluate.attribution.verdict import Verdict, judge_one
from vlaprobe.evaluate.trace import Trace

_UNATTRIBUTABLE = Verdict(
    "undetermined", "unattributable", evidence="the task asks for more than putting objects in places"
)


def judge(trace: Trace) -> Verdict:
    if trace.error is not None:
        return judge_one(trace)
    if not trace.goal:
        return Verdict("success", None) if trace.success else _UNATTRIBUTABLE
    if trace.attempts:
        return judge_plan(trace)
    return judge_subgoals(trace) if has_errands(trace) else judge_one(trace)
