"""Which rules judge a trace."""

from vlaprobe.evaluate.attribution.subgoals import judge_subgoals
from vlaprobe.evaluate.attribution.verdict import Verdict, judge_one
from vlaprobe.evaluate.trace import Trace


def judge(trace: Trace) -> Verdict:
    if trace.error is None and len(trace.goal) > 1:
        return judge_subgoals(trace)
    return judge_one(trace)
