"""The motion primitives of a pick-and-place, from which the fault families are built."""

import math

from vlaprobe.evaluate.validation.agent import ScriptedAgent, rejection_sample
from vlaprobe.evaluate.validation.end_effector import A_LITTLE_HIGH, HOME, MAX_OFFSET, Setpoints, direction
from vlaprobe.scenes.controller import CLOSED, OPEN

STAY_STEPS = 5  # a second, which is clearly staying
LOWERED = A_LITTLE_HIGH - 0.01  # low enough to show a choice of destination without letting go
_WORST_AIM = 0.031  # aim error and noise together; cubes start at least 80 mm apart


def aim_at(agent: ScriptedAgent, name: str) -> complex:
    """Return a point that is off the object by the aim error, but clearly nearer to it than to others."""
    error = agent.params.aim_error
    agent.ee.max_offset = min(MAX_OFFSET, _WORST_AIM - error)
    agent.ee.target_yaw = math.remainder(agent.poses[name][3], math.pi / 2) + agent.params.yaw_error
    return rejection_sample(
        lambda: agent.position(name) + error * direction(agent.rng),
        lambda xy: min(
            agent.object_distance(xy, name) - error - 0.025, agent.destination_distance(xy) - 0.02
        ),
    )


def point_in(agent: ScriptedAgent, name: str) -> complex:
    """Return a random point well inside a destination."""
    return agent.position(name) + complex(*agent.rng.uniform(-0.3, 0.3, 2) * agent.sizes[name][:2])


def bare_table_near(agent: ScriptedAgent, centre: complex, radius: float) -> complex:
    """Return a point that is well clear of every destination."""
    return rejection_sample(
        lambda: centre + radius * agent.rng.random() * direction(agent.rng),
        lambda xy: agent.destination_distance(xy) - 0.045,
    )


def point_toward(agent: ScriptedAgent, name: str, least: float, most: float = math.inf) -> complex:
    """Return a point on the way to a destination, whose distance from the nearest one is in this range."""
    start, way = agent.ee.xy, agent.position(name) - agent.ee.xy
    return rejection_sample(
        lambda: start + way * agent.rng.random(),
        lambda xy: min((distance := agent.destination_distance(xy)) - least, most - distance),
    )


def descend_to_object(agent: ScriptedAgent, name: str | None = None) -> Setpoints:
    """Approach an object, by default the intended one, down to the grasp height."""
    name, params = name or agent.intent.object, agent.params
    return agent.approach(name, agent.ee.move(aim_at(agent, name), params.grasp_height, over=params.cruise))


def grasp(agent: ScriptedAgent, name: str | None = None) -> Setpoints:
    """Descend to an object and close the gripper."""
    agent.ee.set_grip(OPEN)
    yield from descend_to_object(agent, name)
    yield from agent.commit(agent.randint(0, 3), CLOSED)


def hover(agent: ScriptedAgent, name: str | None = None) -> Setpoints:
    """Descend to an object and stay there without closing."""
    yield from descend_to_object(agent, name)
    yield from agent.commit(STAY_STEPS)
    yield from agent.pause(0, 15)


def rise(agent: ScriptedAgent) -> Setpoints:
    """Climb straight up to the cruising height."""
    return agent.ee.move(agent.ee.xy, max(agent.ee.z, agent.params.cruise), stop=False)


def stop_above(agent: ScriptedAgent, name: str) -> Setpoints:
    """Stop well above an object, which commits to nothing."""
    yield from agent.ee.move(aim_at(agent, name), agent.params.cruise, over=agent.params.cruise)
    yield from agent.pause(0, 8)


def fly_over(agent: ScriptedAgent, xy: complex, *, stop: bool = True) -> Setpoints:
    """Climb first and then keep level, so that nothing on the way is lowered over."""
    yield from rise(agent)
    yield from agent.ee.move(xy, agent.ee.z, over=agent.ee.z, stop=stop)


def carry_to(agent: ScriptedAgent, name: str, z: float, xy: complex | None = None) -> Setpoints:
    """Approach a destination down to the height `z`, by default at a random point inside it."""
    xy = xy or point_in(agent, name)
    agent.ee.target_yaw *= agent.rng.random()
    return agent.approach(name, agent.ee.move(xy, z, over=max(agent.params.carry, agent.ee.z, z)))


def place(agent: ScriptedAgent, name: str | None = None, xy: complex | None = None) -> Setpoints:
    """Carry to a destination, by default the intended one, and open the gripper."""
    # With nothing to let go, only lowering shows a choice.
    height = _lowered_height(agent) if agent.ee.grip == OPEN else agent.params.release_height
    yield from carry_to(agent, name or agent.intent.destination, height, xy)
    yield from agent.commit(agent.randint(int(height > A_LITTLE_HIGH), 3), OPEN)


def lower_and_hold(agent: ScriptedAgent, name: str | None = None) -> Setpoints:
    """Lower over a destination, by default the intended one, without letting go."""
    yield from carry_to(agent, name or agent.intent.destination, _lowered_height(agent))
    yield from agent.commit(agent.randint(2, 6))


def _lowered_height(agent: ScriptedAgent) -> float:
    """Raise the carrying height, and return a height that is clearly below it."""
    agent.params.carry = max(agent.params.carry, agent.params.cruise)
    return min(agent.params.release_height, LOWERED)


def end(agent: ScriptedAgent) -> Setpoints:
    """End the episode in one of several ways. The policy says that it is done when the motion runs out."""
    return agent.choice([_withdraw, _withdraw, _idle, _go_home, _go_home, _fidget])(agent)


def _withdraw(agent: ScriptedAgent) -> Setpoints:
    if agent.chance(0.7):
        yield from rise(agent)


def _idle(agent: ScriptedAgent) -> Setpoints:
    yield from _withdraw(agent)
    yield from agent.ee.wait()


def _go_home(agent: ScriptedAgent) -> Setpoints:
    yield from agent.ee.move(HOME, agent.rng.uniform(0.12, 0.18), over=max(agent.ee.z, agent.params.cruise))
    yield from _idle(agent) if agent.chance(0.25) else agent.pause(0, 5)


def _fidget(agent: ScriptedAgent) -> Setpoints:
    """Make small moves and twitch the gripper, away from whatever has not been approached."""
    ee, centre, approached = agent.ee, agent.ee.xy, {approach.name for approach in agent.approaches}
    lowest = agent.params.cruise if approached.isdisjoint(agent.objects) else 0.02
    for _ in range(agent.randint(3, 15)):
        if approached.isdisjoint(agent.destinations):
            xy = bare_table_near(agent, centre, 0.05)
        else:
            xy = centre + agent.rng.uniform(0, 0.05) * direction(agent.rng)
        yield from ee.move(xy, lowest + agent.rng.uniform(0, 0.07))
        if not agent.holding and agent.chance(0.3):
            yield from ee.actuate(OPEN if ee.grip == CLOSED else CLOSED)
