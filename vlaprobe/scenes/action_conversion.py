"""The ways in which a policy may write its actions, and their conversion to Bridge's."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np

from vlaprobe.core.actions import ACTION_SIZE
from vlaprobe.core.arrays import Bools, Floats
from vlaprobe.scenes.robots import panda
from vlaprobe.scenes.robots.registry import RobotName

ActionSpaceName = Literal["bridge", "libero", "droid", "absolute"]

_LIBERO_SCALE = np.array([0.05] * 3 + [0.5] * 3)
# LIBERO's soft controller covers only this share of a delta before the next one replaces it, and its
# checkpoints have learnt to ask for that much more. Our servos would cover all of it.
_LIBERO_SHARE = np.array([0.23] * 3 + [0.22] * 3)
_DROID_SPEED = 1.0  # rad/s for an action of 1
_DROID_CLOSES_ABOVE = 0.5
_LEAD_STEPS = 1.0  # how far a target may be ahead of a blocked arm, in steps at full speed


class Arms(NamedTuple):
    """Where `n` arms are, and where they were last told to be."""

    hand: Floats  # (n, 6)
    joints: Floats  # (n, joints)
    target: Floats
    target_joints: Floats
    told_to_open: Bools  # (n,)
    period: float  # seconds in a control step


class Command(NamedTuple):
    """What a world takes."""

    actions: Floats  # (n, 7), Bridge's
    posture: Floats  # (n, joints): the angles that an arm with a joint to spare stays near


@dataclass(frozen=True)
class ActionSpace:
    size: int
    control_hz: float  # unless the policy declares its own
    convert: Callable[[Floats, Arms], Command]
    robot: RobotName | None = None  # the only one that it can drive
    bound: float = np.inf  # its motions are clipped to this size


def _bridge(actions: Floats, arms: Arms) -> Command:
    return Command(actions, arms.target_joints)


def _absolute(actions: Floats, arms: Arms) -> Command:
    angles = (actions[:, 3:6] + np.pi) % (2 * np.pi) - np.pi
    return _toward(np.hstack([actions[:, :3], angles]), actions[:, 6], arms.target_joints, arms)


def _libero(actions: Floats, arms: Arms) -> Command:
    from scipy.spatial.transform import Rotation  # slow to import

    stride = _LIBERO_SCALE * _LIBERO_SHARE
    start, move = _leashed(arms.target, arms.hand, stride), np.clip(actions[:, :6], -1, 1) * stride
    turned = Rotation.from_rotvec(move[:, 3:]) * Rotation.from_euler("xyz", start[:, 3:])
    pose = np.hstack([start[:, :3] + move[:, :3], turned.as_euler("xyz")])
    opens = np.where(actions[:, 6] == 0, arms.told_to_open, actions[:, 6] < 0)
    return _toward(pose, opens.astype(float), arms.target_joints, arms)


def _droid(actions: Floats, arms: Arms) -> Command:
    stride = _DROID_SPEED * arms.period
    joints = _leashed(arms.target_joints, arms.joints, stride) + np.clip(actions[:, :-1], -1, 1) * stride
    joints = np.clip(joints, *panda.JOINT_RANGE)
    opens = actions[:, -1] <= _DROID_CLOSES_ABOVE
    return _toward(panda.forward_kinematics(joints), opens.astype(float), joints, arms)


def _leashed(target: Floats, measured: Floats, stride: Floats | float) -> Floats:
    """Where a delta "from the measured state" starts: servo lag loses no motion, and no error builds up."""
    return np.asarray(np.clip(target, measured - _LEAD_STEPS * stride, measured + _LEAD_STEPS * stride))


def _toward(pose: Floats, grip: Floats, posture: Floats, arms: Arms) -> Command:
    return Command(np.column_stack([pose - arms.target, grip]), posture)


ACTION_SPACES: dict[ActionSpaceName, ActionSpace] = {
    "bridge": ActionSpace(ACTION_SIZE, 5.0, _bridge),
    "libero": ActionSpace(ACTION_SIZE, 20.0, _libero, bound=1),
    "droid": ActionSpace(panda.JOINTS + 1, 15.0, _droid, robot="panda", bound=1),
    "absolute": ActionSpace(ACTION_SIZE, 5.0, _absolute),
}
