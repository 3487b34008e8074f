"""Converts actions to Bridge's, for simulators that move the end effector toward a target pose."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from vlaprobe.core.actions import ACTION_SPACES
from vlaprobe.core.arrays import Bools, Floats
from vlaprobe.core.geometry import wrapped
from vlaprobe.scenes.robots import panda

LIBERO_SCALE = np.array([0.05] * 3 + [0.5] * 3)  # the metres and radians that an action of 1 asks for
# LIBERO's soft controller covers only this share of a delta before the next one replaces it, and its
# checkpoints have learnt to ask for that much more. Stiff servos would cover all of it.
_LIBERO_SHARE = np.array([0.23] * 3 + [0.22] * 3)
_DROID_SPEED = 1.0  # rad/s for an action of 1


class ArmState(NamedTuple):
    """Where `n` arms are, and where they were last told to be."""

    ee_pose: Floats  # (n, 6)
    joints: Floats  # (n, joints)
    target: Floats
    target_joints: Floats
    told_to_open: Bools  # (n,)
    period: float  # seconds in a control step


def to_bridge(action_space: str, actions: Floats, arms: ArmState) -> tuple[Floats, Floats]:
    """Return `(n, 7)` Bridge actions, and the joint angles that a redundant arm should stay near."""
    if action_space == "bridge":
        return actions, arms.target_joints
    pose, posture = _TARGETS[action_space](actions[:, :-1], arms)
    grip, space = actions[:, -1], ACTION_SPACES[action_space]
    return np.column_stack(
        [pose - arms.target, space.opens(grip, arms.told_to_open) if space.normalised else grip]
    ), posture


def _absolute(motions: Floats, arms: ArmState) -> tuple[Floats, Floats]:
    return np.hstack([motions[:, :3], wrapped(motions[:, 3:])]), arms.target_joints


def _libero(motions: Floats, arms: ArmState) -> tuple[Floats, Floats]:
    from scipy.spatial.transform import Rotation  # slow to import

    stride = LIBERO_SCALE * _LIBERO_SHARE
    start, move = _within(arms.target, arms.ee_pose, stride), np.clip(motions, -1, 1) * stride
    turned = Rotation.from_rotvec(move[:, 3:]) * Rotation.from_euler("xyz", start[:, 3:])
    return np.hstack([start[:, :3] + move[:, :3], turned.as_euler("xyz")]), arms.target_joints


def _droid(motions: Floats, arms: ArmState) -> tuple[Floats, Floats]:
    stride = _DROID_SPEED * arms.period
    joints = _within(arms.target_joints, arms.joints, stride) + np.clip(motions, -1, 1) * stride
    joints = np.clip(joints, *panda.JOINT_RANGE)
    return panda.forward_kinematics(joints), joints


def _within(target: Floats, measured: Floats, stride: Floats | float) -> Floats:
    """Return where a delta from the measured state starts: lag loses no motion, and no error builds up."""
    return np.asarray(np.clip(target, measured - stride, measured + stride))


_TARGETS: dict[str, Callable[[Floats, ArmState], tuple[Floats, Floats]]] = {
    "libero": _libero,
    "droid": _droid,
    "absolute": _absolute,
}
CONVERTIBLE = ("bridge", *_TARGETS)
