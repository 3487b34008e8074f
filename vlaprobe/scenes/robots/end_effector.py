"""What every robot's hand shares: how its pose is written, where it starts and where it may go.

A hand pose is `(x, y, z, roll, pitch, yaw)`: the point between the fingertips, and fixed-axis angles that
are zero when the hand points down with its fingers closing along y.
"""

import numpy as np

from vlaprobe.core.arrays import Floats

# Near Bridge's start, and high enough that the hand hides nothing from the main camera.
START_POSE = np.array([0.28, 0.0, 0.17, 0.0, 0.0, 0.0])
WORKSPACE = np.array([[0.14, -0.24, 0.008, -0.8, -0.8, -1.8], [0.48, 0.24, 0.26, 0.8, 0.8, 1.8]])


def hand_axes(rpy: Floats) -> tuple[Floats, Floats]:
    """The directions in which the hand points and its fingers open."""
    (sr, sp, sy), (cr, cp, cy) = np.sin(rpy.T), np.cos(rpy.T)
    pointing = -np.array([cy * sp * cr + sy * sr, sy * sp * cr - cy * sr, cp * cr])
    opening = np.array([cy * sp * sr - sy * cr, sy * sp * sr + cy * cr, cp * sr])
    return pointing.T, opening.T


def hand_rpy(hand_xmat: Floats) -> Floats:
    """Roll, pitch and yaw from `(n, 9)` rotations of the fingertips' frame, whose x is along the fingers."""
    _, _, xz, _, _, yz, zx, zy, zz = hand_xmat.T
    return np.array([np.arctan2(zy, -zx), np.arctan2(-zz, np.hypot(xz, yz)), np.arctan2(yz, xz)]).T
