"""The verdict on a goal of several subgoals, from motion: the first that failed, and why."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace

from vlaprobe.core.actions import EMPTY_BELOW
from vlaprobe.core.task import Goal
from vlaprobe.core.trace import Trace, Verdict
from vlaprobe.evaluate.attribution.course import sight
from vlaprobe.evaluate.attribution.errands import Errand, excerpt, find_errands
from vlaprobe.evaluate.attribution.handling import delivered
from vlaprobe.evaluate.attribution.motion import Motion, spans
from vlaprobe.evaluate.attribution.verdict import judge_one
from vlaprobe.scenes.symbolic_state import OPEN_ABOVE

_STEP = re.compile(r"(?<=\bstep )\d+(?=:)")


@dataclass(frozen=True)
class _Try:
    """An errand that showed a choice, judged against the subgoal that it comes nearest to serving."""

    subgoal: Goal
    verdict: Verdict
    errand: Errand
    before: Goal | None = None  # an earlier subgoal of an ordered goal, which it passed over


def judge_subgoals(trace: Trace) -> Verdict:
    whole = Motion(trace)
    errands = list(find_errands(whole))
    tries, unmet = _follow(trace, errands)
    if trace.success:
        # As with one subgoal, a success keeps a wrong choice.
        telling = next((one for one in tries if one.verdict.outcome == "grounding"), next(iter(tries), None))
        if telling is None:
            return about(Verdict("success", None, basis="motion"), trace.goal[0])
        right = telling.verdict.outcome != "grounding"
        verdict = replace(
            telling.verdict, outcome="success", cause=None, carried_out=right or telling.verdict.carried_out
        )
        return about(verdict, telling.subgoal)
    if not tries:
        return about(_without_a_try(whole), trace.goal[0])

    unmet = [goal for goal in trace.goal if goal in unmet or _undone(whole, goal)]
    for one in tries:
        if one.verdict.outcome != "control":
            return about(one.verdict, one.subgoal, one.before)
        if one.subgoal in unmet:
            return _fumbled([other for other in tries if other.subgoal == one.subgoal])
    lids = sight(trace, whole.last).lids
    if not unmet and (box := next((box for box in trace.to_shut if lids[box] != "shut"), None)):
        evidence = f"it left {box} {lids[box]}"
        verdict = replace(tries[-1].verdict, cause="missed_lid", evidence=evidence, carried_out=True)
        if lids[box] == "open":
            verdict = replace(verdict, outcome="planning", cause="missing_step")
        return about_lid(about(verdict, tries[-1].subgoal), box)
    if not unmet:
        # The world asks for more than a trace's regions do.
        return _fumbled([max(tries, key=lambda one: _from_edge(whole, one.subgoal))])
    return about(_never_begun(trace, tries, unmet[0]), unmet[0])


def about(verdict: Verdict, subgoal: Goal, failed: Goal | None = None) -> Verdict:
    """`verdict`, with the subgoal that its choices answer. That is the one that `failed`, by default."""
    return replace(
        verdict,
        failed_subgoal=None if verdict.outcome == "success" else " in ".join(failed or subgoal),
        due_object=subgoal.object,
        due_destination=subgoal.destination,
    )


def about_lid(verdict: Verdict, box: str) -> Verdict:
    return replace(verdict, failed_subgoal=f"{box} shut")


def _without_a_try(whole: Motion) -> Verdict:
    trace = whole.trace
    if _pulled_a_lid(whole):
        evidence = f"it opened a box, and never went on to {' in '.join(trace.goal[0])}"
        return Verdict("planning", "missing_step", basis="motion", evidence=evidence)
    if trace.boxes and not whole.idle:  # a hand at a knob has chosen nothing that lies under it
        return Verdict("undetermined", "ambiguous", basis="motion", evidence="it went for no object in view")
    return judge_one(replace(trace, goal=trace.goal[:1]))


def _pulled_a_lid(whole: Motion) -> bool:
    """Whether one opened fully between closed fingers, which a wandering hand hardly does."""
    if (lids := whole.trace.lids) is None:
        return False
    grips = spans(whole.closed & (whole.trace.opening > EMPTY_BELOW))
    return any((lids[grip[-1]] - lids[grip.start]).max() > OPEN_ABOVE for grip in grips)


def _follow(trace: Trace, errands: Sequence[Errand]) -> tuple[list[_Try], list[Goal]]:
    """The errands that showed a choice, and the subgoals that none of them achieved."""
    tries: list[_Try] = []
    pending = list(trace.goal)
    for errand in errands:
        stated = trace.intent if errand.start == 0 else None
        if isinstance(stated, Goal) and stated.object not in errand.motion.trace.objects:
            stated = None  # it is under a lid, so this errand is about something else
        shown = errand.to_object, errand.reading.destination
        thing, place = stated if isinstance(stated, Goal) else (None, None)
        thing, place = (one.name if one else said for one, said in zip(shown, (thing, place), strict=True))
        # An empty hand that lingers where it has delivered chooses nothing new.
        if thing is None and (tries or place is None or trace.boxes):
            continue
        tried = {one.subgoal for one in tries}
        subgoal = _served(trace, pending, tried, thing, place)
        part = replace(errand.motion.trace, goal=(subgoal,), intent=stated, success=False)
        verdict = judge_one(part)
        if trace.success:  # the evidence of its choices, without that of a failure
            verdict = replace(verdict, evidence=judge_one(replace(part, success=True)).evidence)
        verdict = _counted_from(errand.start, verdict)
        blocked = subgoal.destination not in part.destinations
        if blocked and verdict.cause == "wrong_destination" and place not in trace.boxes:
            continue  # it put the object down to free its hand for the lid
        early = trace.ordered and subgoal in pending[1:] and pending[0] not in tried
        if early and thing == subgoal.object:
            evidence = f"{verdict.evidence}; that is due only after {' in '.join(pending[0])}"
            tries.append(_Try(pending[0], Verdict("planning", "missing_step", evidence=evidence), errand))
            continue
        tries.append(_Try(subgoal, verdict, errand, pending[0] if early else None))
        for goal in pending[:1] if trace.ordered else pending.copy():
            in_view = goal.object in part.objects and goal.destination in part.destinations
            if in_view and delivered(errand.motion, *goal):
                pending.remove(goal)
    return tries, pending


def _served(
    trace: Trace, pending: Sequence[Goal], tried: set[Goal], thing: str | None, place: str | None
) -> Goal:
    """The subgoal that best fits a choice. Among equals: the next that is due, and not yet tried."""
    return min(
        trace.goal,
        key=lambda goal: (
            goal.object != thing,
            goal not in pending,
            goal.destination != place,
            goal in tried and goal.object != thing,
        ),
    )


def _counted_from(start: int, verdict: Verdict) -> Verdict:
    """With the steps in its evidence counted from the episode's start, not the errand's."""
    return replace(verdict, evidence=_STEP.sub(lambda step: str(start + int(step[0])), verdict.evidence))


def _undone(whole: Motion, goal: Goal) -> bool:
    """Whether an object is not, at the end, where its last subgoal wants it."""
    trace = whole.trace
    if goal != [one for one in trace.goal if one.object == goal.object][-1]:
        return False
    thing, place = trace.objects.index(goal.object), trace.destinations.index(goal.destination)
    return not delivered(Motion(excerpt(trace, whole.last, whole.last, [thing], [place])), *goal)


def _from_edge(whole: Motion, goal: Goal) -> float:
    thing, place = whole.trace.objects.index(goal.object), whole.trace.destinations.index(goal.destination)
    return float(whole.to_destinations(whole.object_xy[-1, thing])[place])


def _fumbled(tries: Sequence[_Try]) -> Verdict:
    """Among the tries at one subgoal, the first destination shown stands and the last one gives the cause."""
    aimed = next((one for one in tries if one.verdict.chosen_destination), tries[0])
    if aimed.verdict.outcome != "control":
        return about(aimed.verdict, aimed.subgoal)
    last = [one for one in tries if one.verdict.outcome == "control"][-1]
    verdict = replace(last.verdict, chosen_destination=aimed.verdict.chosen_destination, carried_out=False)
    return about(verdict, last.subgoal)


def _never_begun(trace: Trace, tries: Sequence[_Try], subgoal: Goal) -> Verdict:
    """All that it tried went well. It had time for more if as much was left as its shortest errand took."""
    done = tries[-1].errand.start + tries[-1].errand.length
    if trace.ending == "limit" and trace.steps - done < min(one.errand.length for one in tries):
        evidence = f"{subgoal.object} was not yet grasped at the step limit"
        return Verdict("control", "timeout", basis="motion", evidence=evidence)
    evidence = (
        f"step {done}: let go of {tries[-1].subgoal.object}, and never went on to {' in '.join(subgoal)}"
    )
    return Verdict("planning", "missing_step", basis="motion", evidence=evidence)
