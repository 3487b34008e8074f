"""Conversions between the ways in which rotations are written, and the test for a grasp."""

import numpy as np

from vlaprobe.core.actions import EMPTY_BELOW
from vlaprobe.core.arrays import Bools, Floats


def heading(quaternions: Floats) -> Floats:
    """Return the yaw of an object's x axis, or of its y axis once it has toppled so that x is vertical."""
    w, x, y, z = np.moveaxis(quaternions, -1, 0)
    of_x = np.arctan2(2 * (x * y + w * z), 1 - 2 * (y * y + z * z))
    of_y = np.arctan2(-2 * (x * y - w * z), 1 - 2 * (x * x + z * z))
    yaw: Floats = np.where(np.abs(2 * (x * z - w * y)) < np.sqrt(0.5), of_x, of_y)
    return yaw


def turned(quaternions: Floats, yaw: float) -> Floats:
    """Return these wxyz quaternions after a turn about the world's z axis."""
    return np.asarray(
        np.cos(yaw / 2) * quaternions + np.sin(yaw / 2) * quaternions[..., ::-1] * (-1, -1, 1, 1)
    )


def roll_pitch_yaw(axes: Floats) -> Floats:
    """Return the fixed-axis angles of `(..., 3, 3)` rotation matrices."""
    roll, yaw = np.arctan2(axes[..., 2, 1], axes[..., 2, 2]), np.arctan2(axes[..., 1, 0], axes[..., 0, 0])
    return np.stack([roll, np.arcsin(np.clip(-axes[..., 2, 0], -1, 1)), yaw], axis=-1)


def wrapped(angles: Floats) -> Floats:
    """Return the same angles, between -pi and pi."""
    return (angles + np.pi) % (2 * np.pi) - np.pi


def pinched(contacts: Bools, opening: Floats) -> Bools:
    """Return whether each object is between the fingers. Closed fingers that push one both touch it too."""
    return contacts[..., 0] & contacts[..., 1] & (opening[:, None] > EMPTY_BELOW)
