"""Kinematics of the WidowX 250 S, in closed form and for many arms at once.

A hand pose is `(x, y, z, roll, pitch, yaw)`: the point between the fingertips, and fixed-axis angles that
are zero when the hand points down with its fingers closing along y.
"""

import math

import numpy as np

from vlaprobe.arrays import Floats

JOINTS = 6
JOINT_SPEED = math.pi  # rad/s, the servos' rated limit
FINGER_TRAVEL = 0.037
FINGER_SPEED = 0.2
PAD_OVERHANG = 0.006  # past the point between the fingertips
HAND_HALF_WIDTH = 0.05
# Near Bridge's start, and high enough that the hand hides nothing from the main camera.
START_POSE = np.array([0.28, 0.0, 0.17, 0.0, 0.0, 0.0])
WORKSPACE = np.array([[0.14, -0.24, 0.008, -0.8, -0.8, -1.8], [0.48, 0.24, 0.26, 0.8, 0.8, 1.8]])

_SHOULDER = np.array([0.0, 0.0, 0.11065])
_UPPER_ARM = math.hypot(0.04975, 0.25)
_UPPER_ARM_LEAN = math.atan2(0.04975, 0.25)  # from the vertical, at zero
_FOREARM = 0.25
_HAND = 0.173  # from the wrist's centre to the fingertips
_REACH = 0.99 * (_UPPER_ARM + _FOREARM)  # short of a straight elbow, which is singular
# Inside the joints' limits, and clear of a straight wrist, where the forearm would have to spin.
_JOINT_RANGE = np.array([[-3.1, -1.85, -2.1, -1.9, 0.1, -3.1], [3.1, 1.95, 1.6, 1.9, 2.14, 3.1]])
_TILT_STEPS = (0.9,) * 6 + (0.7,) * 4 + (0.0,)


def _hand_axes(rpy: Floats) -> tuple[Floats, Floats]:
    """The directions in which the hand points and its left finger opens."""
    (sr, sp, sy), (cr, cp, cy) = np.sin(rpy.T), np.cos(rpy.T)
    pointing = -np.array([cy * sp * cr + sy * sr, sy * sp * cr - cy * sr, cp * cr])
    opening = np.array([cy * sp * sr - sy * cr, sy * sp * sr + cy * cr, cp * sr])
    return pointing.T, opening.T


def hand_rpy(hand_xmat: Floats) -> Floats:
    """Roll, pitch and yaw from `(n, 9)` rotations of the hand's body, whose x axis is along the fingers."""
    _, _, xz, _, _, yz, zx, zy, zz = hand_xmat.T
    return np.array([np.arctan2(zy, -zx), np.arctan2(-zz, np.hypot(xz, yz)), np.arctan2(yz, xz)]).T


def inverse_kinematics(pose: Floats) -> tuple[Floats, Floats]:
    """The nearest poses that the arm can hold, and the joint angles for them.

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
    pointing, opening = _hand_axes(pose[:, 3:])
    x, y, z = (pose[:, :3] - _HAND * pointing - _SHOULDER).T  # the wrist's centre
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

    # In the forearm's frame, the last three joints are x-y-x Euler angles of the hand.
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


START_JOINTS = np.append(inverse_kinematics(START_POSE[None])[1], [FINGER_TRAVEL, FINGER_TRAVEL])
