"""The frames of one episode in another simulator, until they become a trace."""

from dataclasses import dataclass, field

import numpy as np

from vlaprobe.core.arrays import Floats
from vlaprobe.core.trace import Trace
from vlaprobe.evaluate.rollout.simulation import Conduct
from vlaprobe.scenes.sensors import Frame
from vlaprobe.scenes.task_suite import TaskSpec


@dataclass
class Take:
    task: TaskSpec
    sizes: Floats
    regions: Floats  # as `Sensors` has them
    frames: list[Frame]
    closed: list[bool] = field(default_factory=list)  # the command that led to each frame but the first
    attributable: bool = True

    def add(self, frame: Frame, closed: bool) -> None:
        self.frames.append(frame)
        self.closed.append(closed)

    def trace(self, step_seconds: float, conduct: Conduct) -> Trace:
        """Its actions are the motions that the hand made, since a simulator's own may mean anything."""
        _, places, axes, opening, objects, contacts = map(np.array, zip(*self.frames, strict=True))
        hand = np.hstack([places, roll_pitch_yaw(axes)])
        motions = np.diff(np.hstack([places, np.unwrap(hand[:, 3:], axis=0)]), axis=0)
        return Trace(
            goal=self.task.goal if self.attributable else (),
            objects=self.task.objects,
            object_sizes=self.sizes.astype(np.float32),
            destinations=self.task.destinations,
            regions=self.regions[:, :5].astype(np.float32),
            walls=self.regions[:, 5].astype(np.float32),
            step_seconds=step_seconds,
            actions=np.column_stack([motions, np.logical_not(self.closed)]).astype(np.float32),
            hand=hand.astype(np.float32),
            opening=opening.astype(np.float32),
            object_poses=objects.astype(np.float32),
            contacts=contacts.astype(bool),
            joints=np.zeros((len(hand), 0), np.float32),
            **conduct,
        )


def roll_pitch_yaw(axes: Floats) -> Floats:
    """Fixed-axis angles of `(..., 3, 3)` rotations."""
    roll, yaw = np.arctan2(axes[..., 2, 1], axes[..., 2, 2]), np.arctan2(axes[..., 1, 0], axes[..., 0, 0])
    return np.stack([roll, np.arcsin(np.clip(-axes[..., 2, 0], -1, 1)), yaw], axis=-1)
