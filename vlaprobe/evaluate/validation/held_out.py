"""The fault families that are only reported on. Whoever tunes the judge should not read or plot them."""

import cmath
from functools import partial

from vlaprobe.evaluate.validation import aimless, primitives, tuning
from vlaprobe.evaluate.validation.agent import Primitive, ScriptedAgent, rejection_sample
from vlaprobe.evaluate.validation.end_effector import A_LITTLE_HIGH, WELL_ABOVE, Setpoints, direction
from vlaprobe.evaluate.validation.faults import Fault, Stages, fault_at, several_of, with_fault
from vlaprobe.scenes.controller import CLOSED, OPEN


def lag(agent: ScriptedAgent, stages: Stages) -> None:
    """Trail the plan and overshoot, with a gripper that answers late."""
    agent.params.inertia, agent.params.grip_delay = agent.rng.uniform(0.5, 0.72), agent.randint(1, 4)


@fault_at("pick")
def late_closing(agent: ScriptedAgent) -> Setpoints:
    """Close on the way back up: just over the object, or higher after having stayed at it."""
    ee = agent.ee
    ee.set_grip(OPEN)
    yield from primitives.descend_to_object(agent)
    if agent.chance(0.5):
        yield from agent.commit(agent.randint(primitives.STAY_STEPS, 9))
        yield from ee.move(ee.xy, ee.z + agent.rng.uniform(0.01, 0.05), stop=False)
        ee.set_grip(CLOSED)
    else:
        yield from agent.pause(1, 3)
        yield from ee.move(ee.xy, min(ee.z + agent.rng.uniform(0.005, 0.03), 0.045), stop=False)
        ee.set_grip(CLOSED)
        yield from ee.move(ee.xy, ee.z + 0.008, stop=False)
        yield from agent.commit()
    yield from primitives.rise(agent)
    yield from ee.wait(1)


def pushing(agent: ScriptedAgent, stages: Stages) -> None:
    """Descend beside the object with the gripper shut and shove it: a little, or into a flat zone."""
    name, destination = agent.intent
    all_the_way = not agent.sizes[destination][2] and agent.chance(0.6)

    def push(agent: ScriptedAgent) -> Setpoints:
        ee, centre, goal = agent.ee, agent.position(name), primitives.point_in(agent, destination)
        towards = (goal - centre) / abs(goal - centre)
        start = rejection_sample(
            lambda: centre - 0.028 * towards * cmath.rect(1, agent.rng.normal(0, 0.3)),
            lambda xy: min(agent.object_distance(xy, but=name) - 0.05, agent.destination_distance(xy) - 0.01),
        )
        yield from primitives.rise(agent)
        yield from ee.actuate(CLOSED)
        ee.max_offset, ee.target_yaw = 0.004, agent.params.yaw_error
        yield from agent.approach(
            name, ee.move(start, agent.rng.uniform(0.01, 0.02), over=agent.params.cruise)
        )
        yield from agent.commit(agent.randint(3, 6))
        agent.params.speed = min(agent.params.speed, 0.02)
        if all_the_way:
            yield from agent.approach(destination, ee.move(goal - 0.01 * towards, ee.z))
            yield from agent.commit(agent.randint(1, 3), OPEN)
        else:
            stop = rejection_sample(
                lambda: start + agent.rng.uniform(0.015, 0.09) * towards,
                lambda xy: agent.destination_distance(xy) - 0.045,
            )
            yield from ee.move(stop, ee.z)

    stages.pick = push
    if all_the_way or agent.chance(0.5):
        stages.place = None


def searching(agent: ScriptedAgent, stages: Stages) -> None:
    """Stop well above each object in turn before descending to one."""
    agent.params.cruise = agent.rng.uniform(WELL_ABOVE + 0.006, WELL_ABOVE + 0.03)
    order = agent.rng.permutation(len(agent.objects))
    stages.before += [partial(primitives.stop_above, name=agent.objects[i]) for i in order]


@fault_at("lift")
def knocking(agent: ScriptedAgent) -> Setpoints:
    """Barge through another object at the height of the table."""
    beyond = primitives.bare_table_near(agent, agent.position(agent.other(agent.objects)), 0.03)
    return agent.ee.move(beyond, agent.rng.uniform(0.018, 0.03), stop=False)


def change_of_destination(agent: ScriptedAgent, stages: Stages) -> None:
    """Turn from another destination, either before lowering over it or after."""
    name = agent.other(agent.destinations)
    stages.transit.append(partial(agent.choice([_stop_over, primitives.lower_and_hold]), name=name))


def _stop_over(agent: ScriptedAgent, name: str) -> Setpoints:
    yield from primitives.fly_over(agent, primitives.point_in(agent, name))
    yield from agent.pause(0, 6)


@fault_at("lift")
def fumbling(agent: ScriptedAgent) -> Setpoints:
    """Drop the object on the bare table, and go back for it."""
    ee = agent.ee
    yield from ee.move(primitives.bare_table_near(agent, ee.xy, 0.06), agent.rng.uniform(0.045, 0.08))
    yield from ee.actuate(OPEN)
    yield from agent.pause(1, 4)
    if agent.destination_distance(agent.position(agent.intent.object)) > 0.03:
        yield from primitives.grasp(agent)


def dragging(agent: ScriptedAgent, stages: Stages) -> None:
    """Hardly lift the object, so that there is little or no lowering before the release."""
    wall = agent.sizes[agent.intent.destination][2]
    agent.params.carry = agent.params.release_height = agent.rng.uniform(0.018, 0.032) + 1.3 * wall


def tossing(agent: ScriptedAgent, stages: Stages) -> None:
    """Stop high over the destination and let go there."""
    agent.params.carry = agent.params.release_height = agent.rng.uniform(0.09, 0.16)


@fault_at("place")
def stalling(agent: ScriptedAgent) -> Setpoints:
    """Take the object to no destination: hold it up, or put it down on the bare table."""
    yield from primitives.fly_over(agent, primitives.bare_table_near(agent, agent.ee.xy, 0.1))
    if agent.chance(0.6):
        yield from agent.ee.move(agent.ee.xy, min(agent.params.release_height, A_LITTLE_HIGH))
        yield from agent.ee.actuate(OPEN)


@fault_at("after")
def moving_every_cube(agent: ScriptedAgent) -> Setpoints:
    """Move the other objects too, to the same destination or to any."""
    same = agent.chance(0.5)
    for name in agent.objects:
        if name != agent.intent.object:
            yield from primitives.grasp(agent, name)
            yield from primitives.place(agent, None if same else agent.choice(agent.destinations))


def dithering(agent: ScriptedAgent) -> Setpoints:
    """Go from one object or destination to another well above them all, and never descend."""
    ee = agent.ee
    yield from ee.move(primitives.bare_table_near(agent, ee.xy, 0.03), agent.params.cruise)
    for _ in range(agent.randint(2, 8)):
        if agent.chance(0.3):
            yield from ee.actuate(OPEN)
            yield from _stop_over(agent, agent.choice(agent.destinations))
        yield from primitives.stop_above(agent, agent.choice(agent.objects))
        if agent.chance(0.4):
            yield from ee.actuate(CLOSED)
            yield from ee.move(ee.xy + 0.01 * direction(agent.rng), ee.z)
            yield from ee.actuate(OPEN)


MIXABLE: list[Fault] = [
    lag,
    late_closing,
    pushing,
    searching,
    knocking,
    change_of_destination,
    fumbling,
    dragging,
    tossing,
    stalling,
    moving_every_cube,
]
AIMLESS: dict[str, Primitive] = {
    "dithering": dithering,
    "waypoints": aimless.random_waypoints,
    "random_walk_gripping": lambda agent: aimless.with_random_grip(agent, aimless.random_walk(agent)),
}
FAMILIES: dict[str, Primitive] = {
    **{fault.__name__: with_fault(fault) for fault in MIXABLE},
    "mixed_with_unseen": with_fault(several_of([*tuning.MIXABLE, *MIXABLE])),
    **AIMLESS,
}
