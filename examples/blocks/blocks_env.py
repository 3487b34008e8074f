"""A toy simulator in NumPy: a gripper that goes where it is told, three blocks and two mats."""

import copy

import numpy as np

from vlaprobe.core.edits import FAR_AWAY, MoveObject, PlaceInGripper
from vlaprobe.core.env import Env, Frame, SceneInfo

BLOCKS = {"red_block": (220, 40, 40), "green_block": (40, 170, 60), "blue_block": (50, 80, 220)}
MATS = {"left_mat": (0.4, 0.12), "right_mat": (0.4, -0.12)}
SIDE, MAT, REACH, STRIDE = 0.03, 0.05, 0.012, 0.06


class BlocksEnv(Env):
    def reset(self, episode):
        rng = episode.layout_rng()
        places = np.array([(0.24, y) for y in rng.permutation([-0.1, 0, 0.1])]) + rng.uniform(
            -0.015, 0.015, (3, 2)
        )
        self.blocks = np.column_stack([places, np.full(3, SIDE / 2)])
        self.tip, self.closed, self.held = np.array([0.3, 0, 0.17]), False, None
        self.goal = episode.task.steps[0]

    def describe(self):
        regions = np.array([(x, y, 0, MAT, MAT, 0) for x, y in MATS.values()])
        return SceneInfo(tuple(BLOCKS), np.full((3, 3), SIDE), tuple(MATS), regions)

    def observe(self):
        held = np.arange(3) == self.held
        return Frame(
            ee_pose=np.append(self.tip, np.zeros(3)),
            gripper=0.4 if held.any() else float(not self.closed),
            object_poses=np.hstack([self.blocks, np.tile([1, 0, 0, 0], (3, 1))]),
            contacts=np.column_stack([held, held]),
            joints=self.tip,  # a gantry's three slides
        )

    def step(self, action):
        self.tip = np.clip(
            self.tip + np.clip(action[:3], -STRIDE, STRIDE), (0.1, -0.25, 0.01), (0.5, 0.25, 0.3)
        )
        gaps, closes = np.linalg.norm(self.blocks - self.tip, axis=1), action[6] <= 0.5
        if closes and not self.closed and gaps.min() < REACH:
            self.held = int(gaps.argmin())
        self.closed = closes
        if self.held is not None:
            self.blocks[self.held] = self.tip if closes else (*self.tip[:2], SIDE / 2)
            self.held = self.held if closes else None
        row = list(BLOCKS).index(self.goal.object)
        return self.held != row and bool(
            (abs(self.blocks[row, :2] - MATS[self.goal.destination]) < MAT).all()
        )

    def render(self, camera, size, state):
        """Show the table from above. The state is the joints, and then each block's pose."""
        x, y = np.meshgrid(np.linspace(0.5, 0.14, size[0]), np.linspace(0.24, -0.24, size[1]), indexing="ij")
        image = np.full((*size, 3), 225, np.uint8)
        squares = [(centre, MAT, (170, 170, 170)) for centre in MATS.values()]
        squares += [
            (pose, SIDE / 2, rgb) for pose, rgb in zip(state[3:].reshape(3, 7), BLOCKS.values(), strict=True)
        ]
        for centre, half, colour in [*squares, (state, 0.004 + state[2] / 30, (0, 0, 0))]:
            image[(abs(x - centre[0]) < half) & (abs(y - centre[1]) < half)] = colour
        return image

    def get_state(self):
        return copy.deepcopy(vars(self))

    def set_state(self, state):
        vars(self).update(copy.deepcopy(state))

    def apply(self, edit):
        row = list(BLOCKS).index(edit.name)
        if isinstance(edit, PlaceInGripper):
            self.blocks[row], self.held, self.closed = self.tip, row, True
        else:
            self.blocks[row] = edit.position if isinstance(edit, MoveObject) else (FAR_AWAY, row, SIDE / 2)
