"""Motion with no goal behind it. It takes no notice of the objects, so it may reach one by chance."""

import numpy as np

from vlaprobe.evaluate.validation.actor import Actor, first_with_room
from vlaprobe.evaluate.validation.hand import Motion, direction
from vlaprobe.scenes.controller import CLOSED, OPEN
from vlaprobe.scenes.robots.end_effector import START_POSE, WORKSPACE

_LOW, _HIGH = WORKSPACE[0, :3], np.append(WORKSPACE[1, :2], 0.2)


def stand_still(actor: Actor) -> Motion:
    """Exactly still or trembling, with the fingers open or closed."""
    closes_at, trembles = actor.count(0, 20) if actor.chance(0.4) else None, actor.chance(0.6)
    for step in range(actor.count(5, 200)):
        grip = OPEN if closes_at is None or step < closes_at else CLOSED
        pose = next(actor.hand.wait(1))[:6] if trembles else START_POSE.tolist()
        yield (*pose, grip)


def creep(actor: Actor, step: complex) -> Motion:
    """On and on at one height, turning at the edge of the arm's reach."""
    hand = actor.hand
    while True:
        ahead = hand.xy + step
        if _LOW[0] < ahead.real < _HIGH[0] and _LOW[1] < ahead.imag < _HIGH[1]:
            hand.xy = ahead
        else:
            step *= 1j
        yield from hand.wait(1)


def bob_between(actor: Actor, steps: int) -> Motion:
    """Comes down among the objects but at none, as the mean of two reaches does, and goes up and down."""
    hand, middle = actor.hand, sum(map(actor.where, actor.scene.objects)) / len(actor.scene.objects)
    hand.leeway = 0.002
    xy = first_with_room(
        lambda: middle + 0.05 * actor.rng.random() * direction(actor.rng),
        lambda xy: min(actor.from_objects(xy) - 0.037, actor.from_destinations(xy) - 0.04),
    )
    yield from hand.go(xy, 0.05, over=actor.style.cruise)
    for step in range(steps):
        hand.z = 0.05 if step % 2 else 0.02
        yield from hand.wait(1)


def random_walk(actor: Actor) -> Motion:
    """Steps that are independent or smooth, and that may sink towards the table."""
    hand, rng = actor.hand, actor.rng
    memory, sinking = actor.pick([0.0, 0.5, 0.85]), actor.pick([0.0, 0.0, 0.002])
    position, heading = START_POSE[:3], np.zeros(3)
    while True:
        heading = memory * heading + np.sqrt(1 - memory**2) * rng.standard_normal(3)
        position = np.clip(position + heading * actor.style.speed / np.sqrt(3) - (0, 0, sinking), _LOW, _HIGH)
        hand.xy, hand.z = complex(*position[:2]), float(position[2])
        yield from hand.wait(1)


def random_waypoints(actor: Actor) -> Motion:
    while True:
        x, y, z = actor.rng.uniform(_LOW, _HIGH).tolist()
        actor.hand.wanted_yaw = actor.rng.uniform(-1, 1)
        yield from actor.hand.go(complex(x, y), z, stop=actor.chance(0.5))


def with_random_grip(actor: Actor, motion: Motion) -> Motion:
    rate, grip = actor.pick([0.03, 0.1, 0.5]), OPEN
    for command in motion:
        if actor.chance(rate):
            grip = OPEN if grip == CLOSED else CLOSED
        yield (*command[:6], grip)
