"""Defines the end effector's pose convention, start pose and workspace, which all robots share.

A pose is `(x, y, z, roll, pitch, yaw)`: the point between the fingertips, and fixed-axis angles that
are zero when the gripper points down with its fingers closing along y.
"""

import numpy as np

from vlaprobe.core.arrays import Floats

# Near Bridge's start, and high enough that the end effector hides nothing from the main camera.
EE_START_POSE = np.array([0.28, 0.0, 0.17, 0.0, 0.0, 0.0])
WORKSPACE = np.array([[0.14, -0.24, 0.008, -0.8, -0.8, -1.8], [0.48, 0.24, 0.26, 0.8, 0.8, 1.8]])


def ee_axes(rpy: Floats) -> tuple[Floats, Floats]:
    """Return the directions in which the gripper points and its fingers open."""
    (sr, sp, sy), (cr, cp, cy) = np.sin(rpy.T), np.cos(rpy.T)
    pointing = -np.array([cy * sp * cr + sy * sr, sy * sp * cr - cy * sr, cp * cr])
    opening = np.array([cy * sp * sr - sy * cr, sy * sp * sr + cy * cr, cp * sr])
    return pointing.T, opening.T


def ee_rpy(xmat: Floats) -> Floats:
    """Return roll, pitch and yaw for `(n, 9)` rotations of the fingertip frame, with x along the fingers."""
    _, _, xz, _, _, yz, zx, zy, zz = xmat.T
    return np.array([np.arctan2(zy, -zx), np.arctan2(-zz, np.hypot(xz, yz)), np.arctan2(yz, xz)]).T
