"""The record of one episode: all that attribution needs, with nothing of the simulator or the policy."""

from dataclasses import dataclass
from typing import Literal

import numpy as np

from vlaprobe.core.arrays import Bools, Floats
from vlaprobe.core.policy import Intent
from vlaprobe.core.task import Goal
from vlaprobe.scenes.tabletop.skills import Attempt

Ending = Literal["success", "done", "limit", "error"]


@dataclass(frozen=True)
class Trace:
    """Frame 0 is the start, and frame `t` follows action `t - 1`.

    After the policy's last step, a few frames may follow in which the hand holds still and objects settle.
    """

    goal: tuple[Goal, ...]  # subgoals, often one; none if the task is of another kind
    objects: tuple[str, ...]
    object_sizes: Floats  # (objects, 3): full extents
    destinations: tuple[str, ...]
    regions: Floats  # (destinations, 5): the floor's centre x, y and z, then half extents in x and y
    step_seconds: float
    steps: int  # the policy's own
    success: bool  # the world's own flag
    ending: Ending
    intent: Intent  # the first one stated
    error: str | None  # a message, then perhaps a traceback on further lines
    actions: Floats  # (frames - 1, 7)
    hand: Floats  # (frames, 6): x, y, z, roll, pitch, yaw
    opening: Floats  # (frames,): 0 closed to 1 open
    object_poses: Floats  # (frames, objects, 7): position and wxyz quaternion
    contacts: Bools  # (frames, objects, 2): whether each finger touches it
    joints: Floats  # (frames, joints), fingers and lids included; only for drawing the episode again
    clipped: int = 0  # steps whose action was cut to the arm's reach or the action space's range
    ordered: bool = False  # the subgoals count only in their order
    boxes: tuple[str, ...] = ()  # the destinations that have lids
    lids: Floats | None = None  # (frames, boxes): 0 shut to 1 open
    to_shut: tuple[str, ...] = ()  # the boxes that the goal wants closed
    attempts: tuple[Attempt, ...] = ()  # a planner's skills
    walls: Floats | None = None  # (destinations,): their heights, where a hand may have to stay above them


def positions(joints: Floats, object_poses: Floats) -> Floats:
    """The `(frames, nq)` positions from which cameras draw."""
    return np.hstack([joints, object_poses.reshape(len(joints), -1)])


def heading(quaternions: Floats) -> Floats:
    """The heading of an object's x axis, or of its y axis once it has toppled so that x points up or down."""
    w, x, y, z = np.moveaxis(quaternions, -1, 0)
    of_x = np.arctan2(2 * (x * y + w * z), 1 - 2 * (y * y + z * z))
    of_y = np.arctan2(-2 * (x * y - w * z), 1 - 2 * (x * x + z * z))
    yaw: Floats = np.where(np.abs(2 * (x * z - w * y)) < np.sqrt(0.5), of_x, of_y)
    return yaw
