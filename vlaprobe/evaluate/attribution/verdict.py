"""One outcome for each episode: the first that applies."""

from dataclasses import dataclass
from typing import Literal, get_args

from vlaprobe.adapters.policy import NO_PARSE
from vlaprobe.evaluate.attribution.commitments import find_commitments
from vlaprobe.evaluate.trace import Trace
from vlaprobe.scenes.goal import Goal

Outcome = Literal["success", "grounding", "planning", "control", "undetermined", "error"]
OUTCOMES: tuple[Outcome, ...] = get_args(Outcome)


@dataclass(frozen=True)
class Verdict:
    outcome: Outcome
    cause: str | None
    chosen_object: str | None = None
    chosen_destination: str | None = None
    basis: Literal["stated", "motion"] | None = None
    evidence: str = ""
    carried_out: bool | None = None  # whether it achieved the goal it chose; None if it chose no object


def judge(trace: Trace) -> Verdict:
    if trace.error is not None:
        message, _, details = trace.error.partition("\n")
        return Verdict("error", message, evidence=details)
    (goal,) = trace.goal
    shown = find_commitments(trace)
    thing, place = (c and c.name for c in shown)
    basis = "motion"
    if isinstance(trace.intent, Goal):
        thing, place, basis = *trace.intent, "stated"
    evidence = "; ".join(c.evidence for c in shown if c)
    wrong = (thing not in (None, goal.object), place not in (None, goal.destination))
    if trace.success:
        outcome, cause = "success", None
    elif any(wrong):
        outcome, cause = (
            "grounding",
            "wrong_both" if all(wrong) else "wrong_object" if wrong[0] else "wrong_destination",
        )
    elif thing or place:
        outcome, cause = "control", "missed_grasp"
    elif trace.intent is NO_PARSE:
        outcome, cause, basis = "grounding", "no_parse", "stated"
    else:
        outcome, cause = "undetermined", "idle"
    return Verdict(outcome, cause, thing, place, basis, evidence, trace.success if thing else None)
