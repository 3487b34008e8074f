"""Many copies of a scene in contact physics. Each slot holds one episode at a time."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import mujoco
import numpy as np

from vlaprobe.arrays import Bools, Floats, Ints
from vlaprobe.errors import InputError
from vlaprobe.scenes import widowx
from vlaprobe.scenes.goal import Goal
from vlaprobe.scenes.model import build_model, start_positions
from vlaprobe.scenes.scene import Scene

ACTION_SIZE = 7
GRIP_OPENS_ABOVE = 0.5
_RAMP_SHARE = 0.75  # of a control step; the servos settle in the rest, so a policy sees its action done
_REST_SPEED = np.array([0.01] * 3 + [0.5] * 3)  # m/s, then rad/s
_RESTING_HEIGHT = 1.2  # of an object's size: leaning on a wall counts, lying on another object does not
_ARM = len(widowx.START_JOINTS)


@dataclass(frozen=True)
class State:
    """The truth about `n` slots."""

    hand: Floats  # (n, 6): x, y, z, roll, pitch, yaw
    opening: Floats  # (n,): 0 closed to 1 open
    joints: Floats  # (n, joints): the arm's angles, then each finger's travel
    objects: Floats  # (n, objects, 7): position and wxyz quaternion
    contacts: Bools  # (n, objects, 2): whether each finger touches it
    still: Bools  # (n,): every object rests
    success: Bools  # (n,)


class World:
    """`slots` arguments are sorted indices. One thread at a time may use a world."""

    def __init__(
        self, scene: Scene, slots: int, control_hz: float, threads: int = 1, physics_step: float | None = None
    ) -> None:
        try:
            from mujoco.batch import Batch
        except ImportError as error:
            raise InputError(
                f"simulating needs MuJoCo 4.2 or later, not {mujoco.__version__}: pip install -U mujoco"
            ) from error

        model = build_model(scene, visuals=False)
        period = 1 / control_hz
        substeps = max(2, math.ceil(period / (physics_step or model.opt.timestep) - 1e-9))
        model.opt.timestep = period / substeps
        ramp_steps = int(substeps * _RAMP_SHARE)
        self._settle_steps = substeps - ramp_steps
        self._ramp = (1 - np.cos(np.linspace(0, np.pi, ramp_steps + 1)[1:, None])) / 2
        self._joint_stride = widowx.JOINT_SPEED * period
        self._finger_stride = widowx.FINGER_SPEED * period

        self.slots = slots
        self._scene = scene
        self._batch = Batch(model, slots, threads, persistent=True)
        self._qpos, self._qvel, self._ctrl, self._hand_pos, self._hand_mat, self._touching = (
            self._batch.bind(field)
            for field in ("qpos", "qvel", "ctrl", "site_xpos", "site_xmat", "sensordata")
        )
        self._sizes = np.array([cube.size for cube in scene.objects.values()])
        self._centres = np.array([place.centre for place in scene.destinations.values()])
        self._half_sizes = np.array([place.size for place in scene.destinations.values()]) / 2
        self._target = np.zeros((slots, 6))
        self._goal = np.zeros((slots, 2), int)
        self._carried = np.zeros((slots, len(scene.objects)), bool)

    def reset(self, slots: Ints, layouts: Floats, goals: Sequence[Goal]) -> State:
        objects, destinations = list(self._scene.objects), list(self._scene.destinations)
        self._batch.reset(slots, stage=mujoco.mjtStage.mjSTAGE_NONE)
        self._qpos[slots] = start_positions(self._scene, layouts)
        self._ctrl[slots] = widowx.START_JOINTS
        self._batch.forward(slots, mujoco.mjtStage.mjSTAGE_VEL)
        self._target[slots] = widowx.START_POSE
        self._goal[slots] = [(objects.index(g.object), destinations.index(g.destination)) for g in goals]
        self._carried[slots] = False
        return self._observe(slots)

    def step(self, slots: Ints, actions: Floats) -> State:
        """Run one control step of Bridge actions. The clamped target is the one kept: no wind-up."""
        self._target[slots], joints = widowx.inverse_kinematics(self._target[slots] + actions[:, :6])
        fingers = np.where(actions[:, 6:] > GRIP_OPENS_ABOVE, widowx.FINGER_TRAVEL, 0.0)
        before = self._ctrl[slots]
        swing = joints - before[:, : widowx.JOINTS]
        swing /= np.maximum(np.abs(swing).max(axis=1, keepdims=True) / self._joint_stride, 1)
        squeeze = np.clip(fingers - before[:, widowx.JOINTS :], -self._finger_stride, self._finger_stride)
        controls = before[:, None] + self._ramp * np.hstack([swing, squeeze])[:, None]
        self._batch.rollout(len(self._ramp), controls, record=(), ids=slots)
        self._batch.step(slots, self._settle_steps, mujoco.mjtStage.mjSTAGE_VEL)
        return self._observe(slots)

    def faults(self, slots: Ints) -> dict[int, str]:
        """The slots in which MuJoCo has raised a warning, so that their state cannot be trusted."""
        counts = self._batch.warning[slots, :, 1]
        return {
            int(slots[row]): f"unstable physics ({mujoco.mjtWarning(kind).name})"
            for row, kind in np.argwhere(counts)
        }

    def _observe(self, slots: Ints) -> State:
        n, qpos = len(slots), self._qpos[slots]
        objects = qpos[:, _ARM:].reshape(n, -1, 7)
        contacts = self._touching[slots].reshape(n, -1, 2) > 0
        resting = (np.abs(self._qvel[slots, _ARM:].reshape(n, -1, 6)) < _REST_SPEED).all(axis=2)
        return State(
            hand=np.hstack([self._hand_pos[slots, 0], widowx.hand_rpy(self._hand_mat[slots, 0])]),
            opening=np.clip(qpos[:, widowx.JOINTS : _ARM].mean(axis=1) / widowx.FINGER_TRAVEL, 0, 1),
            joints=qpos[:, :_ARM],
            objects=objects,
            contacts=contacts,
            still=resting.all(axis=1),
            success=self._succeeded(slots, objects, contacts, resting),
        )

    def _succeeded(self, slots: Ints, objects: Floats, contacts: Bools, resting: Bools) -> Bools:
        inside = (np.abs(objects[:, :, None, :2] - self._centres) <= self._half_sizes).all(axis=3)
        delivered, released = inside.any(axis=2), resting & ~contacts.any(axis=2)
        # An object counts as carried from its grasp until it is put down outside every destination.
        carried = (self._carried[slots] | contacts.all(axis=2)) & ~(released & ~delivered)
        self._carried[slots] = carried

        rows, (target, destination) = np.arange(len(slots)), self._goal[slots].T
        placed = released & (objects[..., 2] < _RESTING_HEIGHT * self._sizes)
        strays = carried & delivered
        strays[rows, target] = False
        success: Bools = placed[rows, target] & inside[rows, target, destination] & ~strays.any(axis=1)
        return success
