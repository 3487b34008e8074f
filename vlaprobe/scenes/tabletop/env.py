"""The tabletop's vector environment: many copies of one scene in MuJoCo's batched physics."""

from collections.abc import Callable, Sequence
from itertools import zip_longest
from typing import Any

import mujoco
import numpy as np

from vlaprobe.core.actions import ACTION_SIZE, GRIP_OPENS_ABOVE
from vlaprobe.core.arrays import Bools, Floats, Ints, Pixels
from vlaprobe.core.benchmark import Renderer
from vlaprobe.core.edits import FAR_AWAY, Edit, MoveObject, PlaceInGripper
from vlaprobe.core.env import Faults, Frame, SceneInfo, Size, StepResult, VectorEnv
from vlaprobe.core.episode import EpisodeSpec
from vlaprobe.core.geometry import pinched, turned
from vlaprobe.scenes.action_conversion import ArmState, to_bridge
from vlaprobe.scenes.robots.end_effector import EE_START_POSE, ee_rpy
from vlaprobe.scenes.robots.registry import ROBOTS
from vlaprobe.scenes.tabletop.model import build_model, lid_travels, start_positions
from vlaprobe.scenes.tabletop.physics import Physics
from vlaprobe.scenes.tabletop.scene import Scene
from vlaprobe.scenes.tabletop.success import SuccessChecker

_CLEARANCE = 0.005
_CLIPPED_BEYOND = 0.001  # metres or radians
_GENTLE = 0.75  # of the joints' top speed; a faster swing strays from the straight line
_REST_SPEED = np.array([0.01] * 3 + [0.5] * 3)  # m/s, then rad/s
_LEANING = 0.7  # of an object's least side, above its highest rest: on a wall counts, on an object does not
_FIRST_SQUEEZE = 1e-4  # how far each finger starts inside a held object, so that they touch at once


class TabletopEnv(VectorEnv):
    """Runs `num_envs` episodes in one scene. `renderer` is called when an image is first needed."""

    def __init__(
        self,
        scene: Scene,
        num_envs: int,
        action_space: str,
        control_hz: float,
        threads: int,
        renderer: Callable[[], Renderer],
        physics_step: float | None = None,
    ) -> None:
        self._scene, self._action_space, self._renderer = scene, action_space, renderer
        self._period = period = 1 / control_hz
        self._robot = robot = ROBOTS[scene.robot]
        self._arm = len(robot.start_joints)
        self._lid_travels = lid_travels(scene)
        self._objects = self._arm + len(self._lid_travels)  # where theirs start, in positions and speeds
        self._physics = Physics(build_model(scene, visuals=False), num_envs, period, threads, physics_step)
        self._joint_stride, self._finger_stride = robot.joint_speed * period, robot.finger_speed * period
        bind = self._physics.batch.bind
        self._qpos, self._qvel, self._ctrl = map(bind, ("qpos", "qvel", "ctrl"))
        self._hand_pos, self._hand_mat, self._touching = map(bind, ("site_xpos", "site_xmat", "sensordata"))

        self._sizes = sizes = scene.sizes
        self._radii = np.linalg.norm(sizes, axis=1) / 2
        self._resting_heights = sizes.max(axis=1) / 2 + _LEANING * sizes.min(axis=1)
        self._lopsided = np.array([one.mesh is not None for one in scene.movables.values()])
        places = scene.destinations
        regions = np.array(
            [[*one.centre, 0, *np.divide(one.size, 2), one.wall_height] for one in places.values()]
        )
        self._info = SceneInfo(
            tuple(scene.movables), sizes, tuple(places), regions, tuple(scene.boxes), low_walls=True
        )
        self._centres, self._half_sizes = regions[:, :2].copy(), regions[:, 3:5].copy()
        self._tallest_wall = max(place.height for place in places.values())

        self._target, self._target_joints = np.zeros((num_envs, 6)), np.zeros((num_envs, robot.joints))
        self._grip = np.ones(num_envs)  # the last command, as Bridge's
        self._goal = np.zeros((num_envs, 2), int)
        self._carried = np.zeros((num_envs, len(sizes)), bool)
        self._success_checkers = np.full(num_envs, None)  # for tasks of several steps
        self._histories: dict[int, list[Any]] = {}  # each one's episode, then its actions and edits

    def reset(self, ids: Ints, episodes: Sequence[EpisodeSpec]) -> Faults:
        scene, info, said = self._scene, self._info, [episode.instruction for episode in episodes]
        layouts, open_boxes = (
            np.array([one.layout for one in episodes]),
            [one.options.get("open") for one in episodes],
        )
        self._physics.reset(ids)
        self._qpos[ids] = start_positions(scene, layouts, open_boxes if info.articulations else ())
        self._ctrl[ids] = self._robot.start_joints
        self._physics.forward(ids, mujoco.mjtStage.mjSTAGE_VEL)
        self._target[ids], self._target_joints[ids] = (
            EE_START_POSE,
            self._robot.start_joints[: self._robot.joints],
        )
        self._grip[ids], self._carried[ids] = 1, False
        self._histories |= {env: [episode] for env, episode in zip(ids.tolist(), episodes, strict=True)}
        self._goal[ids] = [
            (info.objects.index(one.goal[0]), info.destinations.index(one.goal[1])) for one in said
        ]
        self._success_checkers[ids] = [one.task and SuccessChecker(scene, one.task) for one in said]
        return {}

    def describe(self, ids: Ints) -> list[SceneInfo]:
        return [self._info] * len(ids)

    def observe(self, ids: Ints) -> Frame:
        qpos = self._qpos[ids]
        fingers = qpos[:, self._robot.joints : self._arm]
        return Frame(
            ee_pose=self._ee_pose(ids),
            gripper=np.clip(fingers.mean(axis=1) / self._robot.finger_travel, 0, 1),
            joints=qpos[:, : self._objects],
            object_poses=qpos[:, self._objects :].reshape(len(ids), -1, 7),
            contacts=self._contacts(ids),
            articulations=qpos[:, self._arm : self._objects] / self._lid_travels
            if self._lid_travels.size
            else None,
        )

    def step(self, ids: Ints, actions: Floats, hold: Bools) -> StepResult:
        """Run one control step. The clamped target is the one that is kept, so that none winds up."""
        for env, event in zip(ids.tolist(), zip(actions.copy(), hold.tolist(), strict=True), strict=True):
            self._histories[env].append(event)
        robot, commands = self._robot, actions
        posture: Floats = self._target_joints[ids]
        if self._action_space != "bridge":
            opens = self._grip[ids] > GRIP_OPENS_ABOVE
            measured = self._ee_pose(ids), self._qpos[ids, : robot.joints]
            arms = ArmState(*measured, self._target[ids], posture, opens, self._period)
            commands, posture = to_bridge(self._action_space, actions, arms)
        if hold.any():
            still = np.column_stack([np.zeros((len(ids), ACTION_SIZE - 1)), self._grip[ids]])
            commands = np.where(hold[:, None], still, commands)
            posture = np.where(hold[:, None], self._target_joints[ids], posture)
        wanted = self._target[ids] + commands[:, :6]
        target, joints = robot.inverse_kinematics(wanted, posture)
        self._target[ids], self._target_joints[ids], self._grip[ids] = target, joints, commands[:, 6]

        fingers = np.where(commands[:, 6:] > GRIP_OPENS_ABOVE, robot.finger_travel, 0.0)
        before = self._ctrl[ids]
        swing = joints - before[:, : robot.joints]
        swing /= np.maximum(np.abs(swing).max(axis=1, keepdims=True) / self._joint_stride, 1)
        squeeze = np.clip(fingers - before[:, robot.joints :], -self._finger_stride, self._finger_stride)
        clear = self._stays_clear(ids, squeeze) & (np.abs(swing).max(axis=1) < _GENTLE * self._joint_stride)
        self._physics.advance(
            ids, np.hstack([swing, squeeze]), clear, np.asarray(self._contacts(ids).any(axis=(1, 2)))
        )

        frame, resting = self.observe(ids), self._resting(ids)
        success, clipped = (
            self._succeeded(ids, frame, resting),
            np.abs(target - wanted).max(axis=1) > _CLIPPED_BEYOND,
        )
        return StepResult(
            frame, success, np.asarray(resting.all(axis=1)), clipped, self._physics.faults(ids), commands
        )

    def render(self, ids: Ints, camera: str, size: Size, states: Floats) -> Pixels:
        return self._renderer().draw(camera, size, states)

    def get_state(self, ids: Ints) -> list[Any]:
        """Return all that was done in each episode, since MuJoCo's batch cannot restore sleeping bodies."""
        return [tuple(self._histories[env]) for env in ids.tolist()]

    def set_state(self, ids: Ints, states: Sequence[Any]) -> None:
        self.reset(ids, [state[0] for state in states])
        for events in zip_longest(*(state[1:] for state in states)):
            if steps := {env: one for env, one in zip(ids, events, strict=True) if isinstance(one, tuple)}:
                self.step(np.array(list(steps)), *map(np.array, zip(*steps.values(), strict=True)))
            for env, event in zip(ids, events, strict=True):
                if isinstance(event, Edit):
                    self.apply(np.array([env]), event)

    def apply(self, ids: Ints, edit: Edit) -> Faults:
        for env in ids.tolist():
            self._histories[env].append(edit)
        row, robot = self._info.objects.index(edit.name), self._robot
        pose = self._objects + 7 * row + np.arange(7)
        poses, widths = self._qpos[ids[:, None], pose], self._sizes[row, :2]
        if isinstance(edit, MoveObject):
            poses[:, :3], poses[:, 3:] = edit.position, turned(poses[:, 3:], edit.turn)
        elif isinstance(edit, PlaceInGripper):
            for own, ee_pose in zip(poses, self._ee_pose(ids), strict=True):
                own[:3] = ee_pose[:3]
                own[3:] = turned(np.array([1.0, 0, 0, 0]), ee_pose[5] + np.pi / 2 * (widths[0] < widths[1]))
            self._qpos[ids, robot.joints : self._arm] = widths.min() / 2 - _FIRST_SQUEEZE
            self._ctrl[ids, robot.joints :], self._grip[ids] = 0, 0
        else:
            poses[:, :3] = FAR_AWAY, row, self._sizes[row, 2] / 2
        self._qpos[ids[:, None], pose] = poses
        self._qvel[ids[:, None], self._objects + 6 * row + np.arange(6)] = 0
        self._physics.forward(ids, mujoco.mjtStage.mjSTAGE_ACC)
        return self._physics.faults(ids)

    def _stays_clear(self, ids: Ints, squeeze: Floats) -> Bools:
        """Return whether the gripper, with anything that it holds firmly, will stay above all else."""
        heights, target = self._qpos[ids, self._objects + 2 :: 7], self._target[ids]
        held = self._contacts(ids).all(axis=2) & ~squeeze.any(axis=1, keepdims=True)
        now = self._hand_pos[ids, 0, 2]
        tilt = np.abs(target[:, 3:5]).sum(axis=1) + np.abs(self._hand_mat[ids, 0, 7:]).sum(axis=1)
        hanging = np.where(held, now[:, None] - heights + self._radii, self._robot.pad_overhang)
        lowest = np.minimum(now, target[:, 2]) - hanging.max(axis=1) - self._robot.gripper_half_width * tilt
        # A primitive on the table is twice as tall as its centre is high, however it lies.
        tops = heights + np.where(self._lopsided, self._radii, heights)
        highest = np.maximum(np.where(held, 0, tops).max(axis=1), self._tallest_wall)
        clear: Bools = (lowest > highest + _CLEARANCE) & (held | self._resting(ids)).all(axis=1)
        return clear

    def _ee_pose(self, ids: Ints) -> Floats:
        return np.hstack([self._hand_pos[ids, 0], ee_rpy(self._hand_mat[ids, 0])])

    def _contacts(self, ids: Ints) -> Bools:
        return np.asarray(self._touching[ids].reshape(len(ids), -1, 2) > 0)

    def _resting(self, ids: Ints) -> Bools:
        speeds = np.abs(self._qvel[ids, self._objects :].reshape(len(ids), -1, 6))
        return np.asarray((speeds < _REST_SPEED).all(axis=2))

    def _succeeded(self, ids: Ints, frame: Frame, resting: Bools) -> Bools:
        objects, released = frame.object_poses, resting & ~frame.contacts.any(axis=2)
        inside = (np.abs(objects[:, :, None, :2] - self._centres) <= self._half_sizes).all(axis=3)
        delivered = inside.any(axis=2)
        # An object counts as carried from its grasp until it is put down outside every destination.
        carried = (self._carried[ids] | pinched(frame.contacts, np.asarray(frame.gripper))) & ~(
            released & ~delivered
        )
        self._carried[ids] = carried

        rows, (target, destination) = np.arange(len(ids)), self._goal[ids].T
        placed = released & (objects[..., 2] < self._resting_heights)
        strays = carried & delivered
        strays[rows, target] = False
        success: Bools = placed[rows, target] & inside[rows, target, destination] & ~strays.any(axis=1)
        for row in np.flatnonzero(self._success_checkers[ids]):
            lids = self._qpos[ids[row], self._arm : self._objects] / self._lid_travels
            success[row] = self._success_checkers[ids[row]].met(
                inside[row], inside[row] & placed[row, :, None], lids
            )
        return success
