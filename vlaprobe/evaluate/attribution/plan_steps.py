"""Splits a planner's episode into steps: each skill that it asked for, with the state before and after."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import accumulate

from vlaprobe.core.task import Goal, Task
from vlaprobe.core.trace import Attempt, Skill, Trace
from vlaprobe.scenes.symbolic_state import DONE, HAND, TABLE, SymbolicState, TaskProgress, symbolic_state


@dataclass(frozen=True)
class PlanStep:
    """One skill that a planner asked for, with the task's progress before and after it."""

    number: int  # from 1
    attempt: Attempt
    end: int  # the frame
    before: TaskProgress
    after: TaskProgress
    taken: str | None  # the object of the latest `take`, this one included, whether or not that worked
    origin: str | None  # where that object lay then

    @property
    def skill(self) -> Skill:
        """The skill that was asked for. An unparsable text counts as `done`, since it changes nothing."""
        return self.attempt.skill or DONE

    @property
    def quoted(self) -> str:
        """The step's number and text, as evidence cites them."""
        return f"skill {self.number}, {self.attempt.text[:80]!r}"

    @property
    def moved(self) -> bool:
        """Whether the robot executed the skill."""
        return self.attempt.obstacle is None and self.skill != DONE

    @property
    def object(self) -> str | None:
        """The object that the skill was meant to move."""
        return {"take": self.taken, "put": self.before.held or self.taken}.get(self.skill.verb)

    @property
    def subgoal(self) -> Goal:
        """The subgoal that the step best serves: its object's next, or else the first that is due."""
        now = self.before
        return min([*now.unmet, *reversed(now.task.steps)], key=lambda goal: goal.object != self.object)

    @property
    def worked(self) -> bool:
        """Whether the skill had its intended effect."""
        verb, target = self.skill
        if verb in ("open", "close"):
            return self.after.lids[target] == ("open" if verb == "open" else "shut")
        wanted = HAND if verb == "take" else target
        return self.object is None or self.after.places[self.object] == wanted

    @property
    def displaced(self) -> list[str]:
        """The other objects that the skill knocked out of a goal's destination or into one."""
        before, after, wanted = self.before.places, self.after.places, self.before.task.destinations
        return [
            name
            for name in before
            if name != self.object and before[name] != after[name] and {before[name], after[name]} & wanted
        ]

    @property
    def destination(self) -> str | None:
        """The destination that the step chooses. Putting an object back, or down to open a box, is none."""
        verb, place = self.skill
        if verb != "put" or place in self.before.task.destinations:
            return place if verb == "put" else None
        makes_room = self.before.covered(self.subgoal.destination) and place not in self.before.lids
        return None if place in (TABLE, self.origin) or makes_room else place

    @property
    def chooses_wrongly(self) -> bool:
        """Whether the step names a wrong object or destination, even in a skill that is impossible."""
        task = self.before.task
        if self.skill.verb == "take":
            return self.skill.target not in task.objects
        own = [goal.destination for goal in task.steps if goal.object == self.object] or task.destinations
        return self.destination not in (None, *own)


def plan_steps(trace: Trace) -> Iterator[PlanStep]:
    """Yield a step for each skill that the planner asked for."""
    frames = [*(attempt.frame for attempt in trace.attempts), len(trace.hand) - 1]
    start = TaskProgress(Task.placing(*trace.goal, ordered=trace.ordered, shut=trace.to_shut))
    _, *progress = accumulate(
        (symbolic_state_at(trace, frame) for frame in frames), TaskProgress.after, initial=start
    )
    taken, origin = progress[0].held, None
    for index, attempt in enumerate(trace.attempts):
        before, after = progress[index : index + 2]
        if attempt.skill and attempt.skill.verb == "take" and attempt.skill.target != before.held:
            taken, origin = attempt.skill.target, before.places[attempt.skill.target]
        yield PlanStep(index + 1, attempt, frames[index + 1], before, after, taken, origin)


def symbolic_state_at(trace: Trace, frame: int) -> SymbolicState:
    """Return the symbolic state at a frame."""
    lids = {name: float(openings[frame]) for name, openings in trace.articulations.items()}
    return symbolic_state(trace, trace.object_poses[frame], trace.contacts[frame], trace.opening[frame], lids)
