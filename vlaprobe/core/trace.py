"""The record of one episode, and the verdict that is given on it."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal, NamedTuple, get_args

import numpy as np

from vlaprobe.core.arrays import Bools, Floats
from vlaprobe.core.task import Goal, Intent, Predicate, Task

Ending = Literal["success", "done", "limit", "error"]
Outcome = Literal["success", "grounding", "planning", "control", "undetermined", "error"]
OUTCOMES: tuple[Outcome, ...] = get_args(Outcome)
Basis = Literal["stated", "motion"]


class Skill(NamedTuple):
    """A subtask that a hierarchical policy names, such as `Skill("take", "red_cube")`."""

    verb: str
    target: str = ""


class Attempt(NamedTuple):
    """One subtask that a policy announced."""

    text: str
    frame: int  # at which it began
    skill: Skill | None  # None if the text could not be parsed
    obstacle: str | None  # why nothing was done


@dataclass(frozen=True)
class Trace:
    """All that happened in an episode. Frame 0 is the start, and frame `t` follows action `t - 1`.

    After the policy's last step, a few frames may follow in which the robot holds still and objects settle.
    """

    goal: tuple[Goal, ...]  # the task's placements, often one; none if it needs more than those
    objects: tuple[str, ...]
    object_sizes: Floats  # (objects, 3): full extents
    destinations: tuple[str, ...]
    regions: Floats  # (destinations, 5): the floor's centre x, y and z, then half extents in x and y
    step_seconds: float
    steps: int  # the policy's own
    success: bool  # the simulator's own flag
    ending: Ending
    intent: Intent  # the first one stated
    error: str | None  # a message, then perhaps a traceback on further lines
    actions: Floats  # (frames - 1, 7): as Bridge's; the measured motion where the simulator takes no such
    hand: Floats  # (frames, 6): the end effector's x, y, z, roll, pitch and yaw
    opening: Floats  # (frames,): the gripper's, from 0 closed to 1 open
    object_poses: Floats  # (frames, objects, 7): position and wxyz quaternion
    contacts: Bools  # (frames, objects, 2): whether each finger touches it
    joints: Floats  # (frames, joints): the arm's, then any others that rendering needs
    clipped: int = 0  # steps whose action was cut to the arm's reach or the action space's range
    ordered: bool = False  # the placements count only in their order
    predicates: tuple[Predicate, ...] = ()  # the whole task
    satisfied: Bools | None = None  # (frames, predicates), where the simulator tells
    articulations: Mapping[str, Floats] = field(default_factory=dict)  # each (frames,), 0 closed to 1 open
    attempts: tuple[Attempt, ...] = ()
    walls: Floats | None = None  # (destinations,): their heights, where the gripper may have to stay above
    policy_actions: Floats | None = None  # (steps, size): exactly as they ran, in the policy's action space
    render_states: Floats | None = None  # (frames, size), where the joints and object poses are not enough

    @property
    def boxes(self) -> tuple[str, ...]:
        """The names of the `articulations`."""
        return tuple(self.articulations)

    @property
    def lids(self) -> Floats | None:
        """The `articulations` as one `(frames, boxes)` array, or None if there are none."""
        return np.column_stack(list(self.articulations.values())) if self.articulations else None

    @property
    def to_shut(self) -> tuple[str, ...]:
        """The `articulations` that the task wants closed."""
        return tuple(name for name in Task(self.predicates).shut if name in self.articulations)


@dataclass(frozen=True)
class Verdict:
    """An episode's outcome, with its cause and the choices that the policy showed."""

    outcome: Outcome
    cause: str | None
    chosen_object: str | None = None
    chosen_destination: str | None = None
    basis: Basis | None = None
    evidence: str = ""
    carried_out: bool | None = None  # whether it achieved the goal it chose; None if it chose no object
    # With several subgoals: the first that failed, and the one that the choices above answer.
    failed_subgoal: str | None = None
    due_object: str | None = None
    due_destination: str | None = None
