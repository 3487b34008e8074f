"""The action spaces in which a policy may answer. A benchmark may add its own to `ACTION_SPACES`."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from vlaprobe.core.arrays import Bools, Floats

# These describe Bridge's action, (dx, dy, dz, droll, dpitch, dyaw, grip), which is the default.
ACTION_SIZE = 7
GRIP_OPENS_ABOVE = 0.5
EMPTY_BELOW = 0.1  # a gripper that is open by less than this holds nothing


@dataclass(frozen=True)
class ActionSpace:
    """What the numbers of an action mean. The last one is always the gripper's."""

    low: tuple[float, ...]  # a sensible range to sample from
    high: tuple[float, ...]
    control_hz: float  # unless the policy declares its own
    # Takes gripper commands and whether the grippers were open, and returns whether they open now.
    opens: Callable[[Floats, Bools], Bools] = lambda grip, _: grip > GRIP_OPENS_ABOVE
    normalised: bool = False  # motions are shares of a top speed, clipped to 1, and not metres and radians
    robot: str | None = None  # the only one that it can drive

    @property
    def size(self) -> int:
        """The count of numbers in one action."""
        return len(self.low)


ACTION_SPACES = {
    "bridge": ActionSpace((-0.05,) * 3 + (-0.25,) * 3 + (0,), (0.05,) * 3 + (0.25,) * 3 + (1,), 5.0),
    "libero": ActionSpace(
        (-1,) * 7, (1,) * 7, 20.0, lambda grip, was_open: np.where(grip == 0, was_open, grip < 0), True
    ),
    "droid": ActionSpace((-1,) * 7 + (0,), (1,) * 8, 15.0, lambda grip, _: grip <= 0.5, True, "panda"),
    "absolute": ActionSpace(
        (0.1, -0.3, 0, *(-np.pi / 2,) * 3, 0), (0.5, 0.3, 0.3, *(np.pi / 2,) * 3, 1), 5.0
    ),
}
