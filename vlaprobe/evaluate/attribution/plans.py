"""Judges a planner, whose skills show what it chose and whose trace shows what came of each."""

from collections.abc import Sequence
from dataclasses import replace

from vlaprobe.core.task import Goal
from vlaprobe.core.trace import Outcome, Skill, Trace, Verdict
from vlaprobe.evaluate.attribution.motion import Motion
from vlaprobe.evaluate.attribution.plan_steps import PlanStep, plan_steps
from vlaprobe.evaluate.attribution.subgoals import with_failed_lid, with_subgoal
from vlaprobe.scenes.symbolic_state import DONE


def judge_plan(trace: Trace) -> Verdict:
    """Return the verdict on an episode in which a planner asked for skills."""
    steps = list(plan_steps(trace))
    if wrong := next((step for step in steps if step.chooses_wrongly), None):
        return _wrong_choice(trace, wrong, steps)
    if trace.success:
        return _after_right_choices("success", None, "", trace.goal[0], steps)

    end, finished = steps[-1].after, steps[:-1] if _cut_short(trace, steps[-1]) else steps
    subgoal = next(iter(end.unmet), trace.goal[-1])
    failures = [step for step in finished if step.moved and (not step.worked or step.displaced)]
    lasting = [failure for failure in failures if not _recovered(failure, steps[failure.number :])]
    outcome: Outcome = "control"
    if lasting:
        cause, evidence = _failure_cause(trace, lasting[0])
        subgoal = lasting[0].subgoal if lasting[0].subgoal in end.unmet else subgoal
    elif not (end.unmet or end.unshut):
        cause, evidence = "misplaced", "every skill was carried out, and the goal was not met"
    elif fault := _wasted_skill(finished) or _skipped(steps):
        outcome, (cause, evidence) = "planning", fault
    elif trace.ending == "limit":
        cause, evidence = "timeout", f"{steps[-1].quoted} met the step limit"
    elif failures and steps[-1].attempt.skill != DONE:
        cause, evidence = _failure_cause(trace, failures[0])
        evidence += ", and trying again used up its skills"
    else:
        how = "came too soon" if steps[-1].attempt.skill == DONE else "was the last allowed"
        outcome, cause, evidence = "planning", "missing_step", f"{steps[-1].quoted}, {how}"
    verdict = _after_right_choices(outcome, cause, evidence, subgoal, steps)
    return with_failed_lid(verdict, end.unshut[0]) if end.unshut and not end.unmet else verdict


def _wrong_choice(trace: Trace, step: PlanStep, steps: Sequence[PlanStep]) -> Verdict:
    puts = [one for one in steps[step.number - 1 :] if one.skill.verb == "put" and one.object == step.object]
    place = puts[0].destination if puts else None
    served = step.subgoal
    if step.skill.verb == "put":
        cause = "wrong_destination"
    elif place in (None, *step.before.task.destinations):
        cause, served = "wrong_object", Goal(served.object, place or served.destination)
    else:
        cause = "wrong_both"
    delivered = bool(place and puts[0].moved and puts[0].worked)
    verdict = Verdict("grounding", cause, step.object, place, "stated", step.quoted)
    verdict = replace(verdict, carried_out=delivered if step.object and step.moved else None)
    verdict = replace(verdict, outcome="success", cause=None) if trace.success else verdict
    return with_subgoal(verdict, served, failed=step.subgoal)


def _after_right_choices(
    outcome: Outcome, cause: str | None, evidence: str, subgoal: Goal, steps: Sequence[PlanStep]
) -> Verdict:
    """Return a verdict with no wrong choice. A planning failure leaves `carried_out` unknown."""
    own = [step for step in steps if step.object == subgoal.object]
    obj = subgoal.object if own else None
    place = subgoal.destination if any(step.destination == subgoal.destination for step in own) else None
    carried_out = None if outcome == "planning" or not obj else outcome == "success"
    return with_subgoal(Verdict(outcome, cause, obj, place, "stated", evidence, carried_out), subgoal)


def _cut_short(trace: Trace, last: PlanStep) -> bool:
    return trace.ending == "limit" and last.moved


def _recovered(failure: PlanStep, later: Sequence[PlanStep]) -> bool:
    """Return whether a failed skill later succeeded, and what it displaced was put right."""
    end = [failure, *later][-1].after
    if {*failure.displaced} & {*end.strays, *(goal.object for goal in end.unmet)}:
        return False
    alike = (one for one in [failure, *later] if (one.skill, one.object) == (failure.skill, failure.object))
    return any(step.moved and step.worked for step in alike)


def _failure_cause(trace: Trace, step: PlanStep) -> tuple[str, str]:
    """Return the cause of a skill's failure, and the evidence."""
    if step.worked:
        other = step.displaced[0]
        return "misplaced", f"{step.quoted}, knocked {other} to {step.after.places[other]}"
    if step.object is None:
        return "missed_lid", f"{step.quoted}, left the lid {step.after.lids[step.skill.target]}"
    motion, frames = Motion(trace), slice(step.attempt.frame, step.end + 1)
    index, place = trace.objects.index(step.object), step.after.places[step.object]
    if step.skill.verb == "take" and not motion.carried[frames, index].any():
        return "missed_grasp", f"{step.quoted}, never lifted it"
    lowered = motion.low[frames] & motion.pinched[frames, index]
    if step.skill.verb == "take" or not lowered.any():
        return "dropped", f"{step.quoted}, lost {step.object} on the way"
    if step.after.held:
        return "not_released", f"{step.quoted}, left {step.object} in the hand"
    return "misplaced", f"{step.quoted}, left {step.object} at {place}"


def _wasted_skill(steps: Sequence[PlanStep]) -> tuple[str, str] | None:
    """Return the first wasted skill since the last new state. An earlier one counts if skills ran out."""
    seen = [step.before for step in steps[:1]]
    wasted: list[tuple[str, str]] = []
    overcome = 0  # of those
    for step in steps:
        if step.attempt.skill is None:
            wasted.append(("unparsable_step", f"{step.quoted}, is no skill"))
        elif step.attempt.obstacle:
            wasted.append(("impossible_step", f"{step.quoted}: {step.attempt.obstacle}"))
        elif step.moved and step.worked and step.after not in seen:
            overcome = len(wasted)
        elif step.moved and step.worked and _repeats(step, steps):
            wasted.append(("loop", f"{step.quoted}, led back to where it had been"))
        seen.append(step.after)
    if steps and steps[-1].attempt.skill == DONE:
        return next(iter(wasted[overcome:]), None)
    return next(iter(wasted[overcome:] or wasted), None)


def _repeats(step: PlanStep, steps: Sequence[PlanStep]) -> bool:
    """Return whether every executed skill so far worked, since going back after a failure is no loop."""
    return all(one.worked for one in steps[: step.number] if one.moved)


def _skipped(steps: Sequence[PlanStep]) -> tuple[str, str] | None:
    """Return a cause if a step of an ordered task was executed, and the one before it never was."""
    end = steps[-1].after
    for goal in end.unmet[1:] if end.task.ordered else ():
        for step in steps:
            if (step.object, step.skill) == (goal.object, Skill("put", goal.destination)) and step.moved:
                return "missing_step", f"{step.quoted}, came before {' in '.join(end.unmet[0])}"
    return None
