"""Policies that cost next to nothing themselves, so that a benchmark times the evaluator."""

import time

import numpy as np

import vlaprobe as vp


class Wanderer(vp.Policy):
    """Is shown a picture in every step, and sweeps to and fro among the objects, opening and closing."""

    def __init__(self, height: int = 256, width: int = 256, space: str = "bridge", wait_ms: float = 0.0):
        self.cameras, self.action_space, self._wait = {"main": (height, width)}, space, wait_ms / 1000
        self.first = None  # for timing the policy alone

    def act(self, obs: vp.Observation) -> np.ndarray:
        self.first = self.first or obs
        if self._wait:
            time.sleep(self._wait * len(obs))
        seconds, actions = obs.step / self.control_hz, np.zeros((len(obs), 7))
        phases = np.array(
            [
                memory.setdefault("phase", rng.uniform(0, 7, 3))
                for memory, rng in zip(obs.memory, obs.rng, strict=True)
            ]
        )
        aim = (0.28, 0, 0.07) + (0.08, 0.12, 0.055) * np.sin(phases + seconds[:, None] * (0.5, 0.7, 1.1))
        closed = seconds % 4 > 2
        if self.action_space == "libero":
            actions[:, :3], actions[:, 6] = np.clip(10 * (aim - obs.ee_pos), -1, 1), 2 * closed - 1
        else:
            actions[:, :3], actions[:, 6] = np.clip(0.5 * (aim - obs.ee_pos), -0.03, 0.03), ~closed
        return actions
