"""Lists the robots by name. Positions are an arm's joints, then the travel of its two fingers."""

from collections.abc import Callable
from dataclasses import dataclass

from vlaprobe.core.arrays import Floats
from vlaprobe.scenes.robots import panda, widowx


@dataclass(frozen=True)
class Robot:
    """An arm with a parallel gripper. Its MJCF is in the assets, under its name in `ROBOTS`."""

    joints: int
    joint_speed: float  # rad/s
    finger_travel: float  # of each finger, from shut to open
    finger_speed: float
    pad_overhang: float  # past the point between the fingertips
    gripper_half_width: float
    start_joints: Floats
    # From target poses, and joint angles to stay near, to the nearest reachable poses and their angles.
    inverse_kinematics: Callable[[Floats, Floats], tuple[Floats, Floats]]
    menagerie: str  # the maker's model in MuJoCo Menagerie


ROBOTS: dict[str, Robot] = {
    "widowx": Robot(
        joints=widowx.JOINTS,
        joint_speed=widowx.JOINT_SPEED,
        finger_travel=widowx.FINGER_TRAVEL,
        finger_speed=widowx.FINGER_SPEED,
        pad_overhang=widowx.PAD_OVERHANG,
        gripper_half_width=widowx.GRIPPER_HALF_WIDTH,
        start_joints=widowx.START_JOINTS,
        inverse_kinematics=lambda pose, _near: widowx.inverse_kinematics(pose),
        menagerie="trossen_wx250s",
    ),
    "panda": Robot(
        joints=panda.JOINTS,
        joint_speed=panda.JOINT_SPEED,
        finger_travel=panda.FINGER_TRAVEL,
        finger_speed=panda.FINGER_SPEED,
        pad_overhang=panda.PAD_OVERHANG,
        gripper_half_width=panda.GRIPPER_HALF_WIDTH,
        start_joints=panda.START_JOINTS,
        inverse_kinematics=panda.inverse_kinematics,
        menagerie="franka_emika_panda",
    ),
}
