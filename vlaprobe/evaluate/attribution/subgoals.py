"""Judges a goal of several subgoals from motion, by the first that failed."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace

from vlaprobe.core.actions import EMPTY_BELOW
from vlaprobe.core.task import Goal
from vlaprobe.core.trace import Trace, Verdict
from vlaprobe.evaluate.attribution.control import delivered
from vlaprobe.evaluate.attribution.motion import Motion, spans
from vlaprobe.evaluate.attribution.plan_steps import symbolic_state_at
from vlaprobe.evaluate.attribution.segments import Segment, find_segments, subtrace
from vlaprobe.evaluate.attribution.verdict import judge_one
from vlaprobe.scenes.symbolic_state import OPEN_ABOVE

_STEP = re.compile(r"(?<=\bstep )\d+(?=:)")


@dataclass(frozen=True)
class _SubgoalAttempt:
    """A segment that showed a choice, judged against the subgoal that it comes nearest to serving."""

    subgoal: Goal
    verdict: Verdict
    segment: Segment
    before: Goal | None = None  # an earlier subgoal of an ordered goal, which it passed over


def judge_subgoals(trace: Trace) -> Verdict:
    """Return the verdict on an episode that has several subgoals, or boxes with lids."""
    episode = Motion(trace)
    segments = list(find_segments(episode))
    attempts, unmet = _match_subgoals(trace, segments)
    if trace.success:
        # As with one subgoal, a success keeps a wrong choice.
        wrong = [one for one in attempts if one.verdict.outcome == "grounding"]
        decisive = next(iter(wrong or attempts), None)
        if decisive is None:
            return with_subgoal(Verdict("success", None, basis="motion"), trace.goal[0])
        right = decisive.verdict.outcome != "grounding"
        verdict = replace(
            decisive.verdict, outcome="success", cause=None, carried_out=right or decisive.verdict.carried_out
        )
        return with_subgoal(verdict, decisive.subgoal)
    if not attempts:
        return with_subgoal(_without_attempt(episode), trace.goal[0])

    unmet = [goal for goal in trace.goal if goal in unmet or _undone(episode, goal)]
    for one in attempts:
        if one.verdict.outcome != "control":
            return with_subgoal(one.verdict, one.subgoal, one.before)
        if one.subgoal in unmet:
            return _control_failure([other for other in attempts if other.subgoal == one.subgoal])
    lids = symbolic_state_at(trace, episode.last).lids
    if not unmet and (box := next((box for box in trace.to_shut if lids[box] != "shut"), None)):
        evidence = f"it left {box} {lids[box]}"
        verdict = replace(attempts[-1].verdict, cause="missed_lid", evidence=evidence, carried_out=True)
        if lids[box] == "open":
            verdict = replace(verdict, outcome="planning", cause="missing_step")
        return with_failed_lid(with_subgoal(verdict, attempts[-1].subgoal), box)
    if not unmet:
        # The simulator asks for more than a trace's regions do.
        return _control_failure([max(attempts, key=lambda one: _distance_to_edge(episode, one.subgoal))])
    return with_subgoal(_never_attempted(trace, attempts, unmet[0]), unmet[0])


def with_subgoal(verdict: Verdict, subgoal: Goal, failed: Goal | None = None) -> Verdict:
    """Return the verdict with the subgoal that its choices answer, which by default is the `failed` one."""
    return replace(
        verdict,
        failed_subgoal=None if verdict.outcome == "success" else " in ".join(failed or subgoal),
        due_object=subgoal.object,
        due_destination=subgoal.destination,
    )


def with_failed_lid(verdict: Verdict, box: str) -> Verdict:
    """Return the verdict with the shutting of a box as its failed subgoal."""
    return replace(verdict, failed_subgoal=f"{box} shut")


def _without_attempt(episode: Motion) -> Verdict:
    trace = episode.trace
    if _pulled_a_lid(episode):
        evidence = f"it opened a box, and never went on to {' in '.join(trace.goal[0])}"
        return Verdict("planning", "missing_step", basis="motion", evidence=evidence)
    if trace.boxes and not episode.idle:  # a gripper at a knob has chosen nothing that lies under it
        return Verdict("undetermined", "ambiguous", basis="motion", evidence="it went for no object in view")
    return judge_one(replace(trace, goal=trace.goal[:1]))


def _pulled_a_lid(episode: Motion) -> bool:
    """Return whether a lid opened fully between closed fingers, which hardly happens by chance."""
    if (lids := episode.trace.lids) is None:
        return False
    grips = spans(episode.closed & (episode.trace.opening > EMPTY_BELOW))
    return any((lids[grip[-1]] - lids[grip.start]).max() > OPEN_ABOVE for grip in grips)


def _match_subgoals(trace: Trace, segments: Sequence[Segment]) -> tuple[list[_SubgoalAttempt], list[Goal]]:
    """Return the segments that showed a choice, and the subgoals that none of them achieved."""
    attempts: list[_SubgoalAttempt] = []
    pending = list(trace.goal)
    for segment in segments:
        stated = trace.intent if segment.start == 0 else None
        if isinstance(stated, Goal) and stated.object not in segment.motion.trace.objects:
            stated = None  # it is under a lid, so this segment is about something else
        shown = segment.to_object, segment.events.destination
        obj, place = stated if isinstance(stated, Goal) else (None, None)
        obj, place = (one.name if one else said for one, said in zip(shown, (obj, place), strict=True))
        # An empty gripper that lingers where it has delivered chooses nothing new.
        if obj is None and (attempts or place is None or trace.boxes):
            continue
        tried = {one.subgoal for one in attempts}
        subgoal = _best_subgoal(trace, pending, tried, obj, place)
        part = replace(segment.motion.trace, goal=(subgoal,), intent=stated, success=False)
        verdict = judge_one(part)
        if trace.success:  # the evidence of its choices, without that of a failure
            verdict = replace(verdict, evidence=judge_one(replace(part, success=True)).evidence)
        verdict = _shift_steps(segment.start, verdict)
        blocked = subgoal.destination not in part.destinations
        if blocked and verdict.cause == "wrong_destination" and place not in trace.boxes:
            continue  # it put the object down to free its gripper for the lid
        early = trace.ordered and subgoal in pending[1:] and pending[0] not in tried
        if early and obj == subgoal.object:
            evidence = f"{verdict.evidence}; that is due only after {' in '.join(pending[0])}"
            skipped = Verdict("planning", "missing_step", evidence=evidence)
            attempts.append(_SubgoalAttempt(pending[0], skipped, segment))
            continue
        attempts.append(_SubgoalAttempt(subgoal, verdict, segment, pending[0] if early else None))
        for goal in pending[:1] if trace.ordered else pending.copy():
            in_view = goal.object in part.objects and goal.destination in part.destinations
            if in_view and delivered(segment.motion, *goal):
                pending.remove(goal)
    return attempts, pending


def _best_subgoal(
    trace: Trace, pending: Sequence[Goal], tried: set[Goal], obj: str | None, place: str | None
) -> Goal:
    """Return the subgoal that best fits a choice. A tie goes to the next that is due and not yet tried."""
    return min(
        trace.goal,
        key=lambda goal: (
            goal.object != obj,
            goal not in pending,
            goal.destination != place,
            goal in tried and goal.object != obj,
        ),
    )


def _shift_steps(start: int, verdict: Verdict) -> Verdict:
    """Return the verdict with the steps in its evidence counted from the episode's start."""
    return replace(verdict, evidence=_STEP.sub(lambda step: str(start + int(step[0])), verdict.evidence))


def _undone(episode: Motion, goal: Goal) -> bool:
    """Return whether an object ends away from where its last subgoal wants it."""
    trace = episode.trace
    if goal != [one for one in trace.goal if one.object == goal.object][-1]:
        return False
    index, region = trace.objects.index(goal.object), trace.destinations.index(goal.destination)
    return not delivered(Motion(subtrace(trace, episode.last, episode.last, [index], [region])), *goal)


def _distance_to_edge(episode: Motion, goal: Goal) -> float:
    trace = episode.trace
    distances = episode.to_destinations(episode.object_xy[-1, trace.objects.index(goal.object)])
    return float(distances[trace.destinations.index(goal.destination)])


def _control_failure(attempts: Sequence[_SubgoalAttempt]) -> Verdict:
    """Return the verdict on one subgoal, from the first destination shown and the last attempt's cause."""
    aimed = next((one for one in attempts if one.verdict.chosen_destination), attempts[0])
    if aimed.verdict.outcome != "control":
        return with_subgoal(aimed.verdict, aimed.subgoal)
    last = [one for one in attempts if one.verdict.outcome == "control"][-1]
    verdict = replace(last.verdict, chosen_destination=aimed.verdict.chosen_destination, carried_out=False)
    return with_subgoal(verdict, last.subgoal)


def _never_attempted(trace: Trace, attempts: Sequence[_SubgoalAttempt], subgoal: Goal) -> Verdict:
    """Return a timeout if less time was left than the shortest segment took, or else a missing step."""
    done = attempts[-1].segment.start + attempts[-1].segment.length
    if trace.ending == "limit" and trace.steps - done < min(one.segment.length for one in attempts):
        evidence = f"{subgoal.object} was not yet grasped at the step limit"
        return Verdict("control", "timeout", basis="motion", evidence=evidence)
    evidence = (
        f"step {done}: let go of {attempts[-1].subgoal.object}, and never went on to {' in '.join(subgoal)}"
    )
    return Verdict("planning", "missing_step", basis="motion", evidence=evidence)
