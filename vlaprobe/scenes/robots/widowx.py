"""Kinematics of the WidowX 250 S, in closed form and for many arms at once."""

import math

import numpy as np

from vlaprobe.core.arrays import Floats
from vlaprobe.scenes.robots.end_effector import EE_START_POSE, WORKSPACE, ee_axes

JOINTS = 6
JOINT_SPEED = math.pi  # rad/s, the servos' rated limit
FINGER_TRAVEL = 0.037
FINGER_SPEED = 0.2
PAD_OVERHANG = 0.006  # past the point between the fingertips
GRIPPER_HALF_WIDTH = 0.05

_SHOULDER = np.array([0.0, 0.0, 0.11065])
_UPPER_ARM = math.hypot(0.04975, 0.25)
_UPPER_ARM_LEAN = math.atan2(0.04975, 0.25)  # from the vertical, at zero
_FOREARM = 0.25
_WRIST_TO_TIPS = 0.173  # from the wrist's centre to the fingertips
_REACH = 0.99 * (_UPPER_ARM + _FOREARM)  # short of a straight elbow, which is singular
# Inside the joints' limits, and clear of a straight wrist, where the forearm would have to spin.
_JOINT_RANGE = np.array([[-3.1, -1.85, -2.1, -1.9, 0.1, -3.1], [3.1, 1.95, 1.6, 1.9, 2.14, 3.1]])
_TILT_STEPS = (0.9,) * 6 + (0.7,) * 4 + (0.0,)


def inverse_kinematics(pose: Floats) -> tuple[Floats, Floats]:
    """Return the nearest poses that the arm can hold, and the joint angles for them.

    Position comes first: a tilt that the joints cannot make there is reduced.
    """
    pose, joints = _solve(np.clip(pose, *WORKSPACE))
    for kept in _TILT_STEPS:
        strained = ((joints < _JOINT_RANGE[0]) | (joints > _JOINT_RANGE[1])).any(axis=1)
        if not strained.any():
            break
        pose[strained, 3:5] *= kept
        pose[strained], joints[strained] = _solve(pose[strained])
    return pose, joints


def _solve(pose: Floats) -> tuple[Floats, Floats]:
    pointing, opening = ee_axes(pose[:, 3:])
    x, y, z = (pose[:, :3] - _WRIST_TO_TIPS * pointing - _SHOULDER).T  # the wrist's centre
    beyond_reach = np.maximum(1 - np.sqrt((_REACH**2 - z**2) / (x**2 + y**2)), 0)
    pose[:, 0] -= x * beyond_reach
    pose[:, 1] -= y * beyond_reach
    radius = np.hypot(x, y) * (1 - beyond_reach)
    distance = np.hypot(radius, z)

    waist = np.arctan2(y, x)
    at_shoulder = np.arccos((distance**2 + _UPPER_ARM**2 - _FOREARM**2) / (2 * distance * _UPPER_ARM))
    at_elbow = np.arccos((_UPPER_ARM**2 + _FOREARM**2 - distance**2) / (2 * _UPPER_ARM * _FOREARM))
    shoulder = np.arctan2(radius, z) - at_shoulder - _UPPER_ARM_LEAN
    elbow = math.pi / 2 + _UPPER_ARM_LEAN - at_elbow

    # In the forearm's frame, the last three joints are x-y-x Euler angles of the end effector.
    px, py, pz = _in_forearm_frame(pointing, waist, shoulder + elbow)
    ox, oy, oz = _in_forearm_frame(opening, waist, shoulder + elbow)
    roll = np.arctan2(py, -pz)
    bend = np.arctan2(np.hypot(py, pz), px)
    sin_roll, cos_roll = np.sin(roll), np.cos(roll)
    turn = np.arctan2(
        ox * np.sin(bend) + (oz * cos_roll - oy * sin_roll) * np.cos(bend), oy * cos_roll + oz * sin_roll
    )
    return pose, np.array([waist, shoulder, elbow, roll, bend, turn]).T


def _in_forearm_frame(vectors: Floats, waist: Floats, dip: Floats) -> tuple[Floats, Floats, Floats]:
    x, y, z = vectors.T
    outward, sideways = x * np.cos(waist) + y * np.sin(waist), y * np.cos(waist) - x * np.sin(waist)
    return outward * np.cos(dip) - z * np.sin(dip), sideways, outward * np.sin(dip) + z * np.cos(dip)


START_JOINTS = np.append(inverse_kinematics(EE_START_POSE[None])[1], [FINGER_TRAVEL, FINGER_TRAVEL])
