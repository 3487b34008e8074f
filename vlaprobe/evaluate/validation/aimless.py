"""Motion with no goal behind it. It takes no notice of the objects, so it may reach one by chance."""

import numpy as np

from vlaprobe.evaluate.validation.agent import ScriptedAgent, rejection_sample
from vlaprobe.evaluate.validation.end_effector import Setpoints, direction
from vlaprobe.scenes.controller import CLOSED, OPEN
from vlaprobe.scenes.robots.end_effector import EE_START_POSE, WORKSPACE

_LOW, _HIGH = WORKSPACE[0, :3], np.append(WORKSPACE[1, :2], 0.2)


def stand_still(agent: ScriptedAgent) -> Setpoints:
    """Stay exactly still or tremble, with the gripper open or closed."""
    closes_at, trembles = agent.randint(0, 20) if agent.chance(0.4) else None, agent.chance(0.6)
    for step in range(agent.randint(5, 200)):
        grip = OPEN if closes_at is None or step < closes_at else CLOSED
        pose = next(agent.ee.wait(1))[:6] if trembles else EE_START_POSE.tolist()
        yield (*pose, grip)


def creep(agent: ScriptedAgent) -> Setpoints:
    """Drift slowly at one height with the gripper open, turning at the edge of the workspace."""
    ee, step = agent.ee, agent.rng.uniform(0.0007, 0.002) * direction(agent.rng)
    ee.set_grip(OPEN)
    while True:
        ahead = ee.xy + step
        if _LOW[0] < ahead.real < _HIGH[0] and _LOW[1] < ahead.imag < _HIGH[1]:
            ee.xy = ahead
        else:
            step *= 1j
        yield from ee.wait(1)


def bob_between(agent: ScriptedAgent, steps: int) -> Setpoints:
    """Descend among the objects but at none, as the mean of two reaches does, and bob up and down."""
    ee, middle = agent.ee, sum(map(agent.position, agent.objects)) / len(agent.objects)
    ee.max_offset = 0.002
    xy = rejection_sample(
        lambda: middle + 0.05 * agent.rng.random() * direction(agent.rng),
        lambda xy: min(agent.object_distance(xy) - 0.037, agent.destination_distance(xy) - 0.04),
    )
    yield from ee.move(xy, 0.05, over=agent.params.cruise)
    for step in range(steps):
        ee.z = 0.05 if step % 2 else 0.02
        yield from ee.wait(1)


def random_walk(agent: ScriptedAgent) -> Setpoints:
    """Take random steps that are independent or smooth, and that may sink towards the table."""
    ee, rng = agent.ee, agent.rng
    memory, sinking = agent.choice([0.0, 0.5, 0.85]), agent.choice([0.0, 0.0, 0.002])
    position, heading = EE_START_POSE[:3], np.zeros(3)
    while True:
        heading = memory * heading + np.sqrt(1 - memory**2) * rng.standard_normal(3)
        position = np.clip(
            position + heading * agent.params.speed / np.sqrt(3) - (0, 0, sinking), _LOW, _HIGH
        )
        ee.xy, ee.z = complex(*position[:2]), float(position[2])
        yield from ee.wait(1)


def random_waypoints(agent: ScriptedAgent) -> Setpoints:
    """Move from one random point in the workspace to another."""
    while True:
        x, y, z = agent.rng.uniform(_LOW, _HIGH).tolist()
        agent.ee.target_yaw = agent.rng.uniform(-1, 1)
        yield from agent.ee.move(complex(x, y), z, stop=agent.chance(0.5))


def with_random_grip(agent: ScriptedAgent, motion: Setpoints) -> Setpoints:
    """Follow `motion` while opening and closing the gripper at random."""
    rate, grip = agent.choice([0.03, 0.1, 0.5]), OPEN
    for setpoint in motion:
        if agent.chance(rate):
            grip = OPEN if grip == CLOSED else CLOSED
        yield (*setpoint[:6], grip)
