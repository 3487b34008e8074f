"""Kinematics of the Franka Panda, for many arms at once, from Franka's Denavit-Hartenberg parameters."""

import math

import numpy as np

from vlaprobe.core.arrays import Floats
from vlaprobe.scenes.robots.end_effector import EE_START_POSE, WORKSPACE, ee_axes, ee_rpy

JOINTS = 7
JOINT_SPEED = 2.175  # rad/s, the rated limit of the slowest joints
FINGER_TRAVEL = 0.04
FINGER_SPEED = 0.2
PAD_OVERHANG = 0.006
GRIPPER_HALF_WIDTH = 0.1
# The arm cannot fold enough to reach what a WidowX does, so it is bolted this far back on its base plate.
SETBACK = 0.25

# Each joint's a, d and alpha, in Craig's convention.
_LINKS = [
    (-SETBACK, 0.333, 0),
    (0, 0, -90),
    (0, 0.316, 90),
    (0.0825, 0, 90),
    (-0.0825, 0.384, -90),
    (0, 0, 90),
    (0.088, 0, 90),
]
_TO_FINGERTIPS = 0.107 + 0.1034  # the flange, then the hand, which is turned by 45 degrees
_LIMITS = np.array(
    [
        [-2.8973, -1.7628, -2.8973, -3.0718, -2.8973, -0.0175, -2.8973],
        [2.8973, 1.7628, 2.8973, -0.0698, 2.8973, 3.7525, 2.8973],
    ]
)
JOINT_RANGE = _LIMITS + np.array([[0.03], [-0.03]])
_READY = np.array([0, 0, 0, -2.2, 0, 2.2, math.pi / 4])

_ITERATIONS = 30
_TOLERANCE = 1e-6
_LONGEST_STEP = 0.3  # rad, in one iteration
_ERROR_WEIGHTS = np.array([1, 1, 1, 0.04, 0.04, 0.04])  # position comes first
_DAMPING = 1e-6
_DAMPING_PER_ERROR = 0.02
_TO_READY = 2.0  # the share of the way back to the ready posture, for each metre that the fingertips move


def _link(a: float, d: float, alpha_degrees: float) -> Floats:
    sin, cos = math.sin(math.radians(alpha_degrees)), math.cos(math.radians(alpha_degrees))
    return np.array([[1, 0, 0, a], [0, cos, -sin, -d * sin], [0, sin, cos, d * cos], [0, 0, 0, 1]])


_FIXED = np.array([_link(*link) for link in _LINKS])
_HALF = math.sqrt(0.5)
_TOOL = np.array([[0, -_HALF, _HALF, 0], [0, -_HALF, -_HALF, 0], [1, 0, 0, _TO_FINGERTIPS], [0, 0, 0, 1]])


def _frames(joints: Floats) -> Floats:
    """Return each joint's frame and then the fingertips', `(n, 8, 4, 4)`."""
    frames = np.tile(np.vstack([_FIXED, _TOOL[None]]), (len(joints), 1, 1, 1))
    sin, cos = np.sin(joints)[..., None], np.cos(joints)[..., None]
    frames[:, :JOINTS, :, 0] = cos * _FIXED[..., 0] + sin * _FIXED[..., 1]
    frames[:, :JOINTS, :, 1] = cos * _FIXED[..., 1] - sin * _FIXED[..., 0]
    for link in range(1, JOINTS + 1):
        frames[:, link] = frames[:, link - 1] @ frames[:, link]
    return frames


def forward_kinematics(joints: Floats) -> Floats:
    """Return `(n, 6)` end-effector poses for `(n, 7)` joint angles."""
    tips = _frames(joints)[:, -1]
    return np.hstack([tips[:, :3, 3], ee_rpy(tips[:, :3, :3].reshape(-1, 9))])


def inverse_kinematics(pose: Floats, near: Floats) -> tuple[Floats, Floats]:
    """Return the nearest poses that the arm can hold, and joint angles for them close to `near`.

    Damped least squares. Each arm stops on its own error, so none depends on the others in the batch.
    """
    pose, joints = np.clip(pose, *WORKSPACE), near.copy()
    pointing, opening = ee_axes(pose[:, 3:])
    wanted = np.stack([pointing, opening, np.cross(pointing, opening), pose[:, :3]], axis=2)
    rows = np.arange(len(pose))
    for _ in range(_ITERATIONS):
        frames = _frames(joints[rows])[:, :, :3]
        error = _error(frames[:, -1], wanted[rows])
        unsolved = np.abs(error).max(axis=1) > _TOLERANCE
        if not (rows := rows[unsolved]).size:
            return pose, joints
        joints[rows] = _improved(joints[rows], frames[unsolved], error[unsolved])
    pose[rows] = forward_kinematics(joints[rows])
    return pose, joints


def _error(tips: Floats, wanted: Floats) -> Floats:
    """Return the weighted twist from the fingertips' frame to the wanted one."""
    turn = np.cross(tips[..., :3], wanted[..., :3], axis=1).sum(axis=2) / 2
    return np.asarray(np.hstack([wanted[..., 3] - tips[..., 3], turn]) * _ERROR_WEIGHTS)


def _improved(joints: Floats, frames: Floats, error: Floats) -> Floats:
    """Return the joint angles after one damped least-squares step."""
    axes, arms = frames[:, :-1, :, 2], frames[:, -1:, :, 3] - frames[:, :-1, :, 3]
    columns = np.concatenate([np.cross(axes, arms), axes], axis=2) * _ERROR_WEIGHTS
    size = np.sqrt((error**2).sum(axis=1, keepdims=True))
    # Without this pull on the spare joint, the elbow would drift as the gripper goes round in circles.
    pull = _TO_READY * size * (_READY - joints)
    damping = (_DAMPING + _DAMPING_PER_ERROR * size**2)[..., None] * np.eye(6)

    def solve(free: Floats) -> Floats:
        jacobian = (columns * free[..., None]).transpose(0, 2, 1)
        left = error - (jacobian * pull[:, None]).sum(axis=2)
        forces = np.linalg.solve(
            (jacobian[:, :, None] * jacobian[:, None]).sum(axis=3) + damping, left[..., None]
        )
        return np.asarray(free * pull + (jacobian * forces).sum(axis=1))

    step = solve(np.ones_like(joints))
    stuck = np.where(step < 0, joints <= JOINT_RANGE[0], joints >= JOINT_RANGE[1])
    if stuck.any():
        step = solve(1.0 - stuck)
    step /= np.maximum(np.abs(step).max(axis=1, keepdims=True) / _LONGEST_STEP, 1)
    return np.asarray(np.clip(joints + step, *JOINT_RANGE))


START_JOINTS = np.append(inverse_kinematics(EE_START_POSE[None], _READY[None])[1], [FINGER_TRAVEL] * 2)
