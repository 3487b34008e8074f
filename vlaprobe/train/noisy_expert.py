"""A benchmark's expert with noise added to its actions, so that demonstrations show how to recover."""

import numpy as np

from vlaprobe.core.actions import ACTION_SIZE
from vlaprobe.core.arrays import Floats
from vlaprobe.core.observation import Observation
from vlaprobe.core.policy import Policy, Reply
from vlaprobe.scenes.controller import HOLD_STILL, OPEN, ControllerState

LABELS, ORIGIN = "labels", "origin"  # keys of `obs.memory`: the expert's own actions, and `SceneInfo.origin`
# At a noise of 1, the standard deviations of a tremor in every step and of a shove in some.
_TREMOR = np.array([0.003] * 3 + [0.01, 0.01, 0.03])
_SHOVE = np.array([0.02, 0.02, 0.012, 0.04, 0.04, 0.2])
_SHOVES, _WRONG_GRIPS = 0.12, 0.025  # shares of the steps


class NoisyExpert(Policy):
    """Disturbs each episode by up to `noise` times the usual amount.

    An expert without a feedback law follows waypoints. It gets only the tremor, which it undoes a step later.
    """

    privileged = True

    def __init__(self, noise: float) -> None:
        self._noise = noise

    def act(self, obs: Observation) -> Reply:
        expert, ee_poses = obs.privileged("goal").expert, np.hstack([obs.ee_pos, obs.ee_rpy]).tolist()
        actions, done = np.empty((len(obs), ACTION_SIZE)), np.zeros(len(obs), bool)
        for i, (goal, rng, memory) in enumerate(zip(obs.goal, obs.rng, obs.memory, strict=True)):
            if expert.feedback:
                actions[i] = expert.feedback(goal, ee_poses[i], obs.gripper[i], obs.poses[i])
            else:
                actions[i], done[i] = self._follow_waypoints(obs, i)
            memory.setdefault(LABELS, []).append(actions[i].astype(np.float32))
            memory[ORIGIN] = obs.privileged("goal").scenes[i].origin
            level = memory.setdefault("level", self._noise * rng.uniform(0.2, 1.4))
            shove, wrong_grip = rng.random(2) if expert.feedback else (np.inf, np.inf)
            memory["disturbance"] = level * rng.normal(0, _SHOVE if shove < _SHOVES else _TREMOR)
            actions[i, :-1] += memory["disturbance"]
            if wrong_grip < _WRONG_GRIPS * level:
                actions[i, -1] = OPEN - actions[i, -1]
        return Reply(actions, done)

    def _follow_waypoints(self, obs: Observation, i: int) -> tuple[Floats, bool]:
        memory, senses = obs.memory[i], ControllerState(obs.poses[i], float(obs.gripper[i]))
        if not memory:
            start = obs.task[i].steps, obs.ee_pos[i], senses, obs.sizes[i], obs.rng[i]
            memory.update(
                controller=obs.privileged("goal").expert.controller(*start, 0.0, 1), disturbance=np.zeros(6)
            )
        memory["controller"].senses = senses
        action = next(memory["controller"].actions, None)
        return np.subtract(action or HOLD_STILL, [*memory["disturbance"], 0]), action is None
