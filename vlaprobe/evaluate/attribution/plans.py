"""The verdict on a planner: its skills show what it chose, and the trace shows what came of each."""

from collections.abc import Sequence
from dataclasses import replace

from vlaprobe.core.task import Goal
from vlaprobe.core.trace import Outcome, Skill, Trace, Verdict
from vlaprobe.evaluate.attribution.course import Step, follow
from vlaprobe.evaluate.attribution.motion import Motion
from vlaprobe.evaluate.attribution.subgoals import about, about_lid
from vlaprobe.scenes.symbolic_state import DONE


def judge_plan(trace: Trace) -> Verdict:
    steps = list(follow(trace))
    if wrong := next((step for step in steps if step.chooses_wrongly), None):
        return _wrong_choice(trace, wrong, steps)
    if trace.success:
        return _after_right_choices("success", None, "", trace.goal[0], steps)

    end, whole = steps[-1].after, steps[:-1] if _cut_short(trace, steps[-1]) else steps
    subgoal = next(iter(end.unmet), trace.goal[-1])
    slips = [step for step in whole if step.moved and (not step.worked or step.upset)]
    lasting = [slip for slip in slips if not _mended(slip, steps[slip.number :])]
    outcome: Outcome = "control"
    if lasting:
        cause, evidence = _slip(trace, lasting[0])
        subgoal = lasting[0].subgoal if lasting[0].subgoal in end.unmet else subgoal
    elif not (end.unmet or end.unshut):
        cause, evidence = "misplaced", "every skill was carried out, and the goal was not met"
    elif fault := _waste(whole) or _skipped(steps):
        outcome, (cause, evidence) = "planning", fault
    elif trace.ending == "limit":
        cause, evidence = "timeout", f"{steps[-1].quoted} met the step limit"
    elif slips and steps[-1].attempt.skill != DONE:
        cause, evidence = _slip(trace, slips[0])
        evidence += ", and trying again used up its skills"
    else:
        how = "came too soon" if steps[-1].attempt.skill == DONE else "was the last allowed"
        outcome, cause, evidence = "planning", "missing_step", f"{steps[-1].quoted}, {how}"
    verdict = _after_right_choices(outcome, cause, evidence, subgoal, steps)
    return about_lid(verdict, end.unshut[0]) if end.unshut and not end.unmet else verdict


def _wrong_choice(trace: Trace, step: Step, steps: Sequence[Step]) -> Verdict:
    puts = [
        one for one in steps[step.number - 1 :] if one.skill.verb == "put" and one.subject == step.subject
    ]
    place = puts[0].destination if puts else None
    served = step.subgoal
    if step.skill.verb == "put":
        cause = "wrong_destination"
    elif place in (None, *step.before.task.destinations):
        cause, served = "wrong_object", Goal(served.object, place or served.destination)
    else:
        cause = "wrong_both"
    delivered = bool(place and puts[0].moved and puts[0].worked)
    verdict = Verdict("grounding", cause, step.subject, place, "stated", step.quoted)
    verdict = replace(verdict, carried_out=delivered if step.subject and step.moved else None)
    verdict = replace(verdict, outcome="success", cause=None) if trace.success else verdict
    return about(verdict, served, failed=step.subgoal)


def _after_right_choices(
    outcome: Outcome, cause: str | None, evidence: str, subgoal: Goal, steps: Sequence[Step]
) -> Verdict:
    """A plan that fails says nothing of the hand, so `carried_out` stays open."""
    own = [step for step in steps if step.subject == subgoal.object]
    thing = subgoal.object if own else None
    place = subgoal.destination if any(step.destination == subgoal.destination for step in own) else None
    carried_out = None if outcome == "planning" or not thing else outcome == "success"
    return about(Verdict(outcome, cause, thing, place, "stated", evidence, carried_out), subgoal)


def _cut_short(trace: Trace, last: Step) -> bool:
    return trace.ending == "limit" and last.moved


def _mended(slip: Step, later: Sequence[Step]) -> bool:
    """Whether what it failed to do was done later, and what it upset was put right."""
    end = [slip, *later][-1].after
    if {*slip.upset} & {*end.strays, *(goal.object for goal in end.unmet)}:
        return False
    alike = (step for step in [slip, *later] if (step.skill, step.subject) == (slip.skill, slip.subject))
    return any(step.moved and step.worked for step in alike)


def _slip(trace: Trace, step: Step) -> tuple[str, str]:
    """The cause of a skill's failure, and the evidence."""
    if step.worked:
        return "misplaced", f"{step.quoted}, knocked {step.upset[0]} to {step.after.places[step.upset[0]]}"
    if step.subject is None:
        return "missed_lid", f"{step.quoted}, left the lid {step.after.lids[step.skill.target]}"
    motion, frames = Motion(trace), slice(step.attempt.frame, step.end + 1)
    index, place = trace.objects.index(step.subject), step.after.places[step.subject]
    if step.skill.verb == "take" and not motion.carried[frames, index].any():
        return "missed_grasp", f"{step.quoted}, never lifted it"
    lowered = motion.low[frames] & motion.pinched[frames, index]
    if step.skill.verb == "take" or not lowered.any():
        return "dropped", f"{step.quoted}, lost {step.subject} on the way"
    if step.after.held:
        return "not_released", f"{step.quoted}, left {step.subject} in the hand"
    return "misplaced", f"{step.quoted}, left {step.subject} at {place}"


def _waste(steps: Sequence[Step]) -> tuple[str, str] | None:
    """The first wasted skill since it last got somewhere new. An earlier one counts if skills ran out."""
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


def _repeats(step: Step, steps: Sequence[Step]) -> bool:
    """Going back after a slip is no loop."""
    return all(one.worked for one in steps[: step.number] if one.moved)


def _skipped(steps: Sequence[Step]) -> tuple[str, str] | None:
    """Whether it carried out a step of an ordered task, and never the one before."""
    end = steps[-1].after
    for goal in end.unmet[1:] if end.task.ordered else ():
        for step in steps:
            if (step.subject, step.skill) == (goal.object, Skill("put", goal.destination)) and step.moved:
                return "missing_step", f"{step.quoted}, came before {' in '.join(end.unmet[0])}"
    return None
