"""Judges an episode of one subgoal, by the first outcome that applies."""

from vlaprobe.core.task import NO_PARSE, Goal, Intent
from vlaprobe.core.trace import Basis, Outcome, Trace, Verdict
from vlaprobe.evaluate.attribution.commitment import Commitment
from vlaprobe.evaluate.attribution.control import control_cause, delivered
from vlaprobe.evaluate.attribution.events import detect_events
from vlaprobe.evaluate.attribution.motion import Motion

_WRONG = {(True, False): "wrong_object", (False, True): "wrong_destination", (True, True): "wrong_both"}


def judge_one(trace: Trace) -> Verdict:
    """Return the verdict on an episode that ended in an error or has one subgoal."""
    if trace.error is not None:
        message, _, details = trace.error.partition("\n")
        return Verdict("error", message, evidence=details)

    (goal,) = trace.goal
    motion = Motion(trace)
    _, objects, to_destination = detect_events(motion)
    to_object = next(iter(objects), None)
    obj, place, basis = _choices(trace.intent, to_object, to_destination)
    evidence = [
        *_statement(trace.intent),
        *(shown.evidence for shown in (to_object, to_destination) if shown),
    ]
    wrong = _WRONG.get((obj not in (None, goal.object), place not in (None, goal.destination)))

    outcome: Outcome
    if trace.success:
        outcome, cause = "success", None
    elif wrong:
        outcome, cause = "grounding", wrong
    elif obj or place:
        outcome = "control"
        cause, how = control_cause(motion, goal.object, to_object, to_destination)
        evidence.append(how)
    elif trace.intent is NO_PARSE:
        outcome, cause, basis = "grounding", "no_parse", "stated"
    else:
        outcome, cause = "undetermined", "idle" if motion.idle else "ambiguous"
        evidence.append(
            "the hand stayed where it began" if motion.idle else "the hand moved, but committed to nothing"
        )

    carried_out = None
    if obj:
        carried_out = (place is not None and delivered(motion, obj, place)) if wrong else trace.success
    return Verdict(outcome, cause, obj, place, basis, "; ".join(evidence), carried_out)


def _choices(
    intent: Intent, to_object: Commitment | None, to_destination: Commitment | None
) -> tuple[str | None, str | None, Basis]:
    """Return the chosen object, the destination and their basis. Clear motion overrules a stated intent."""
    shown = (to_object, to_destination)
    if not isinstance(intent, Goal):
        obj, place = (one.name if one else None for one in shown)
        return obj, place, "motion"
    obj, place = (
        one.name if one and one.clear else stated for one, stated in zip(shown, intent, strict=True)
    )
    return obj, place, "stated" if (obj, place) == intent else "motion"


def _statement(intent: Intent) -> list[str]:
    if isinstance(intent, Goal):
        return [f"stated {intent.object} to {intent.destination}"]
    return ["stated that it found no goal"] if intent is NO_PARSE else []
