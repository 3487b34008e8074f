"""Many copies of a scene in contact physics. Each slot holds one episode at a time."""

from collections.abc import Sequence
from dataclasses import dataclass

import mujoco
import numpy as np

from vlaprobe.core.actions import GRIP_OPENS_ABOVE, pinched
from vlaprobe.core.arrays import Bools, Floats, Ints
from vlaprobe.core.task import Goal, Task
from vlaprobe.scenes.action_conversion import Arms
from vlaprobe.scenes.robots.end_effector import START_POSE, hand_rpy
from vlaprobe.scenes.robots.registry import ROBOTS
from vlaprobe.scenes.tabletop.checklist import Checklist
from vlaprobe.scenes.tabletop.model import build_model, lid_travels, start_positions
from vlaprobe.scenes.tabletop.physics import Physics
from vlaprobe.scenes.tabletop.scene import Scene

_CLEARANCE = 0.005
_CLIPPED_BEYOND = 0.001  # metres or radians
_GENTLE = 0.75  # of the joints' top speed; a faster swing strays from the straight line
_REST_SPEED = np.array([0.01] * 3 + [0.5] * 3)  # m/s, then rad/s
_LEANING = 0.7  # of an object's least side, above its highest rest: on a wall counts, on an object does not
_QUARTER_TURN = np.sqrt([0.5, 0, 0, 0.5])
_FIRST_SQUEEZE = 1e-4  # how far each finger starts inside a held object, so that they touch at once


@dataclass(frozen=True)
class State:
    """The truth about `n` slots."""

    hand: Floats  # (n, 6): x, y, z, roll, pitch, yaw
    opening: Floats  # (n,): 0 closed to 1 open
    joints: Floats  # (n, joints): the arm's angles, each finger's travel, then each lid's
    objects: Floats  # (n, objects, 7): position and wxyz quaternion
    contacts: Bools  # (n, objects, 2): whether each finger touches it
    still: Bools  # (n,): every object rests
    success: Bools  # (n,)


class World:
    """`slots` arguments are sorted indices. One thread at a time may use a world."""

    def __init__(
        self, scene: Scene, slots: int, control_hz: float, threads: int = 1, physics_step: float | None = None
    ) -> None:
        self._period = period = 1 / control_hz
        self._robot = robot = ROBOTS[scene.robot]
        self._arm = len(robot.start_joints)
        self._lid_travels = lid_travels(scene)
        self._objects = self._arm + len(self._lid_travels)  # where theirs start, in positions and speeds
        self._physics = Physics(build_model(scene, visuals=False), slots, period, threads, physics_step)
        self._joint_stride = robot.joint_speed * period
        self._finger_stride = robot.finger_speed * period

        self.slots = slots
        self.clipped = np.zeros(slots, bool)  # whether each slot's last action was out of reach
        self._scene = scene
        self._batch = self._physics.batch
        self._qpos, self._qvel, self._ctrl, self._hand_pos, self._hand_mat, self._touching = (
            self._batch.bind(field)
            for field in ("qpos", "qvel", "ctrl", "site_xpos", "site_xmat", "sensordata")
        )
        self._sizes = sizes = scene.sizes
        self._radii = np.linalg.norm(sizes, axis=1) / 2
        self._resting_heights = sizes.max(axis=1) / 2 + _LEANING * sizes.min(axis=1)
        self._lopsided = np.array([thing.mesh is not None for thing in scene.things.values()])
        self._centres = np.array([place.centre for place in scene.destinations.values()])
        self._half_sizes = np.array([place.size for place in scene.destinations.values()]) / 2
        self._tallest_wall = max(place.height for place in scene.destinations.values())
        self._target = np.zeros((slots, 6))
        self._target_joints = np.zeros((slots, robot.joints))
        self._told_to_open = np.ones(slots, bool)
        self._goal = np.zeros((slots, 2), int)
        self._carried = np.zeros((slots, len(sizes)), bool)
        self._checklists: dict[int, Checklist] = {}  # by slot, for tasks of several steps

    def reset(self, slots: Ints, layouts: Floats, goals: Sequence[Goal]) -> State:
        objects, destinations = list(self._scene.objects), list(self._scene.destinations)
        self._physics.reset(slots)
        self._qpos[slots] = start_positions(self._scene, layouts)
        self._ctrl[slots] = self._robot.start_joints
        self._physics.forward(slots, mujoco.mjtStage.mjSTAGE_VEL)
        self._target[slots], self._told_to_open[slots] = START_POSE, True
        self._target_joints[slots] = self._robot.start_joints[: self._robot.joints]
        self._goal[slots] = [(objects.index(g.object), destinations.index(g.destination)) for g in goals]
        self._carried[slots] = False
        self._checklists = {slot: one for slot, one in self._checklists.items() if slot not in slots}
        return self._observe(slots)

    def assign(self, slots: Ints, tasks: Sequence[Task], open_boxes: Sequence[str | None]) -> State:
        """After `reset`, replace the goals by tasks of several steps, and start with these boxes open."""
        opened = [[box == one for box in self._scene.boxes] for one in open_boxes]
        self._qpos[slots, self._arm : self._objects] = self._lid_travels * opened
        self._physics.forward(slots, mujoco.mjtStage.mjSTAGE_VEL)
        for slot, task in zip(slots.tolist(), tasks, strict=True):
            self._checklists[slot] = Checklist(self._scene, task)
        return self._observe(slots)

    def hand_over(self, slots: Ints) -> State:
        """After `reset`, start with the goal's object between closed fingers. Only friction holds it."""
        targets = self._goal[slots, 0]
        columns = self._objects + 7 * targets[:, None] + np.arange(7)
        self._qpos[slots[:, None], columns] = (*START_POSE[:3], 1, 0, 0, 0)
        widths = self._sizes[targets, :2]
        crosswise = widths[:, 0] < widths[:, 1]
        self._qpos[slots[crosswise, None], columns[crosswise, 3:]] = _QUARTER_TURN
        self._qpos[slots, self._robot.joints : self._arm] = widths.min(axis=1)[:, None] / 2 - _FIRST_SQUEEZE
        self._ctrl[slots, self._robot.joints :] = 0
        self._told_to_open[slots] = False
        self._physics.forward(slots, mujoco.mjtStage.mjSTAGE_ACC)
        return self._observe(slots)

    def arms(self, slots: Ints) -> Arms:
        """What an action space needs to turn its actions into Bridge's."""
        return Arms(
            hand=self._hand(slots),
            joints=self._qpos[slots, : self._robot.joints],
            target=self._target[slots],
            target_joints=self._target_joints[slots],
            told_to_open=self._told_to_open[slots],
            period=self._period,
        )

    def step(self, slots: Ints, actions: Floats, posture: Floats | None = None) -> State:
        """Run one control step of Bridge actions. The clamped target is the one kept: no wind-up."""
        near = self._target_joints[slots] if posture is None else posture
        wanted = self._target[slots] + actions[:, :6]
        target, joints = self._robot.inverse_kinematics(wanted, near)
        self.clipped[slots] = np.abs(target - wanted).max(axis=1) > _CLIPPED_BEYOND
        opens = actions[:, 6] > GRIP_OPENS_ABOVE
        self._target[slots], self._target_joints[slots], self._told_to_open[slots] = target, joints, opens
        fingers = np.where(opens[:, None], self._robot.finger_travel, 0.0)
        before = self._ctrl[slots]
        swing = joints - before[:, : self._robot.joints]
        swing /= np.maximum(np.abs(swing).max(axis=1, keepdims=True) / self._joint_stride, 1)
        squeeze = np.clip(
            fingers - before[:, self._robot.joints :], -self._finger_stride, self._finger_stride
        )
        clear = self._stays_clear(slots, squeeze) & (np.abs(swing).max(axis=1) < _GENTLE * self._joint_stride)
        self._physics.advance(
            slots, np.hstack([swing, squeeze]), clear, np.asarray(self._contacts(slots).any(axis=(1, 2)))
        )
        return self._observe(slots)

    def faults(self, slots: Ints) -> dict[int, str]:
        """The slots whose state cannot be trusted, with the reason."""
        return self._physics.faults(slots)

    def _stays_clear(self, slots: Ints, squeeze: Floats) -> Bools:
        """Whether the hand, with anything it holds firmly, passes above all else on the way to its target."""
        heights, target = self._qpos[slots, self._objects + 2 :: 7], self._target[slots]
        held = self._contacts(slots).all(axis=2) & ~squeeze.any(axis=1, keepdims=True)
        now = self._hand_pos[slots, 0, 2]
        tilt = np.abs(target[:, 3:5]).sum(axis=1) + np.abs(self._hand_mat[slots, 0, 7:]).sum(axis=1)
        hanging = np.where(held, now[:, None] - heights + self._radii, self._robot.pad_overhang)
        lowest = np.minimum(now, target[:, 2]) - hanging.max(axis=1) - self._robot.hand_half_width * tilt
        # A primitive on the table is twice as tall as its centre is high, however it lies.
        tops = heights + np.where(self._lopsided, self._radii, heights)
        highest = np.maximum(np.where(held, 0, tops).max(axis=1), self._tallest_wall)
        clear: Bools = (lowest > highest + _CLEARANCE) & (held | self._resting(slots)).all(axis=1)
        return clear

    def _hand(self, slots: Ints) -> Floats:
        return np.hstack([self._hand_pos[slots, 0], hand_rpy(self._hand_mat[slots, 0])])

    def _contacts(self, slots: Ints) -> Bools:
        touching: Bools = self._touching[slots].reshape(len(slots), -1, 2) > 0
        return touching

    def _resting(self, slots: Ints) -> Bools:
        speeds = np.abs(self._qvel[slots, self._objects :].reshape(len(slots), -1, 6))
        return np.asarray((speeds < _REST_SPEED).all(axis=2))

    def _observe(self, slots: Ints) -> State:
        n, qpos = len(slots), self._qpos[slots]
        objects = qpos[:, self._objects :].reshape(n, -1, 7)
        contacts, resting = self._contacts(slots), self._resting(slots)
        opening = np.clip(
            qpos[:, self._robot.joints : self._arm].mean(axis=1) / self._robot.finger_travel, 0, 1
        )
        released = resting & ~contacts.any(axis=2)
        return State(
            hand=self._hand(slots),
            opening=opening,
            joints=qpos[:, : self._objects],
            objects=objects,
            contacts=contacts,
            still=np.asarray(resting.all(axis=1)),
            success=self._succeeded(slots, objects, pinched(contacts, opening), released),
        )

    def _succeeded(self, slots: Ints, objects: Floats, held: Bools, released: Bools) -> Bools:
        inside = (np.abs(objects[:, :, None, :2] - self._centres) <= self._half_sizes).all(axis=3)
        delivered = inside.any(axis=2)
        # An object counts as carried from its grasp until it is put down outside every destination.
        carried = (self._carried[slots] | held) & ~(released & ~delivered)
        self._carried[slots] = carried

        rows, (target, destination) = np.arange(len(slots)), self._goal[slots].T
        placed = released & (objects[..., 2] < self._resting_heights)
        strays = carried & delivered
        strays[rows, target] = False
        success: Bools = placed[rows, target] & inside[rows, target, destination] & ~strays.any(axis=1)
        if self._checklists:
            resting_in = inside & placed[..., None]
            lids = self._qpos[slots, self._arm : self._objects] / self._lid_travels
            for row, slot in enumerate(slots.tolist()):
                if checklist := self._checklists.get(slot):
                    success[row] = checklist.met(inside[row], resting_in[row], lids[row])
        return success
