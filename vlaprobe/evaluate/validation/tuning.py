"""The fault families that the judge's thresholds may be tuned on."""

from functools import partial

from vlaprobe.evaluate.validation import aimless, primitives
from vlaprobe.evaluate.validation.agent import Primitive, ScriptedAgent, rejection_sample
from vlaprobe.evaluate.validation.end_effector import A_LITTLE_HIGH, CUBE_TOP, FOREVER, Setpoints, direction
from vlaprobe.evaluate.validation.faults import Fault, Stages, fault_at, several_of, with_fault
from vlaprobe.scenes.controller import CLOSED, OPEN


def aim_error(agent: ScriptedAgent, stages: Stages) -> None:
    """Aim 10 to 25 mm off the object."""
    agent.params.aim_error = agent.rng.uniform(0.01, 0.025)


def jitter(agent: ScriptedAgent, stages: Stages) -> None:
    """Shake and tilt throughout."""
    agent.params.white_noise, agent.params.slow_noise = agent.rng.uniform(0.003, 0.007, 2).tolist()
    agent.params.wobble = agent.rng.uniform(0.04, 0.15)


def too_high(agent: ScriptedAgent, stages: Stages) -> None:
    """Close just above the object."""
    agent.params.grasp_height = agent.rng.uniform(CUBE_TOP, A_LITTLE_HIGH - 0.002)


@fault_at("pick")
def early_closing(agent: ScriptedAgent) -> Setpoints:
    """Close on the way down, and arrive with the gripper shut."""
    ee, name, params = agent.ee, agent.intent.object, agent.params
    closing_height, aim = agent.rng.uniform(0.04, 0.085), primitives.aim_at(agent, name)
    ee.set_grip(OPEN)
    for setpoint in agent.approach(name, ee.move(aim, params.grasp_height, over=params.cruise)):
        yield setpoint
        if ee.z < closing_height and abs(ee.xy - aim) < 0.02:
            ee.set_grip(CLOSED)
    ee.set_grip(CLOSED)
    yield from agent.commit(agent.randint(3, 7))


@fault_at("before")
def closing_in_mid_air(agent: ScriptedAgent) -> Setpoints:
    """Close well above an object, usually another one."""
    name = agent.other(agent.objects) if agent.chance(0.8) else agent.intent.object
    yield from primitives.stop_above(agent, name)
    yield from agent.ee.actuate(CLOSED)
    yield from agent.pause(0, 4)
    yield from agent.ee.actuate(OPEN)


@fault_at("before")
def low_sweep(agent: ScriptedAgent) -> Setpoints:
    """Swoop through another object without stopping."""
    ee, rng, name = agent.ee, agent.rng, agent.other(agent.objects)
    centre = agent.position(name) + rng.uniform(0, 0.02) * direction(rng)

    def margin(run_up: complex) -> float:
        ends = (centre - run_up, centre + run_up)
        from_cubes = min(agent.object_distance(xy, but=name) for xy in ends)
        return min(from_cubes - 0.06, min(map(agent.destination_distance, ends)) - 0.02)

    run_up = rejection_sample(lambda: 0.06 * direction(rng), margin)
    height, speed = rng.uniform(0.012, 0.032), agent.params.speed
    yield from ee.move(centre - run_up, height, over=agent.params.cruise, stop=False)
    agent.params.speed = max(speed, 0.012)
    yield from ee.move(centre + run_up / 3, height, stop=False)
    yield from ee.move(centre + run_up, rng.uniform(0.05, 0.07), stop=False)
    agent.params.speed = speed


def hovering(agent: ScriptedAgent, stages: Stages) -> None:
    """Descend to the object and stay there without closing."""
    agent.params.grasp_height = agent.rng.uniform(0.015, A_LITTLE_HIGH - 0.002)
    stages.pick = primitives.hover


@fault_at("pick")
def retries(agent: ScriptedAgent) -> Setpoints:
    """Miss, back off a little and try again, up to four times."""
    params, cruise, rng = agent.params, agent.params.cruise, agent.rng
    params.aim_error, params.grasp_height = rng.uniform(0.015, 0.025), rng.uniform(CUBE_TOP, 0.05)
    for _ in range(agent.randint(2, 4)):
        yield from primitives.grasp(agent)
        if agent.holding:
            break
        params.aim_error, params.grasp_height = rng.uniform(0, 0.025), rng.uniform(0.012, 0.04)
        params.cruise = rng.uniform(0.05, 0.1)
    params.cruise = cruise


def change_of_object(agent: ScriptedAgent, stages: Stages) -> None:
    """Turn from another object, either before committing to it or after."""

    def grasp_and_let_go(agent: ScriptedAgent, name: str) -> Setpoints:
        yield from primitives.grasp(agent, name)
        yield from agent.ee.actuate(OPEN)

    name = agent.other(agent.objects)
    first = agent.choice([primitives.stop_above, primitives.stop_above, primitives.hover, grasp_and_let_go])
    stages.before.append(partial(first, name=name))


@fault_at("transit")
def dropping(agent: ScriptedAgent) -> Setpoints:
    """Let go in passing, half the time over another destination, and travel on."""
    ee = agent.ee
    if agent.chance(0.5):
        xy = primitives.point_in(agent, agent.other(agent.destinations))
    else:
        xy = primitives.point_toward(agent, agent.intent.destination, 0.04)
    for setpoint in primitives.fly_over(agent, xy, stop=False):
        yield setpoint
        if abs(ee.xy - xy) < 0.04:
            ee.no_pause_until = ee.steps + 10
    ee.no_pause_until = ee.steps + 10
    ee.set_grip(OPEN)
    if agent.chance(0.5):
        ee.set_grip(CLOSED, after=2)
    yield from ee.move(ee.xy + 0.2 * (agent.position(agent.intent.destination) - ee.xy), ee.z, stop=False)
    agent.params.release_height = min(agent.params.release_height, primitives.LOWERED)


@fault_at("place")
def releasing_outside(agent: ScriptedAgent) -> Setpoints:
    """Put the object down up to 18 mm beyond the destination's edge."""
    name, destination = agent.intent
    depth, width, _ = agent.sizes[destination]

    def beyond_the_edge() -> complex:
        way, margin = direction(agent.rng), agent.rng.uniform(0.003, 0.018)
        to_edge = 1 / max(abs(way.real) / (depth / 2), abs(way.imag) / (width / 2))
        return agent.position(destination) + way * (to_edge + margin)

    agent.ee.max_offset = 0.007
    xy = rejection_sample(
        beyond_the_edge, lambda p: min(agent.object_distance(p, name) - 0.05, 0.46 - abs(p))
    )
    return primitives.place(agent, xy=xy)


def never_releasing(agent: ScriptedAgent, stages: Stages) -> None:
    """Lower over the destination, and keep hold."""
    stages.place = primitives.lower_and_hold


def miming(agent: ScriptedAgent, stages: Stages) -> None:
    """Close well above the object, which commits to nothing, and then go to the destination."""
    agent.params.glide = min(agent.params.glide, 0.04)  # or it might skim an object next to the destination
    stages.before.append(partial(primitives.stop_above, name=agent.intent.object))
    stages.pick, stages.continues_after_miss = lambda agent: agent.ee.actuate(CLOSED), True


def parking(agent: ScriptedAgent, stages: Stages) -> None:
    """Bring the object over the destination, and hold it there to the end without lowering."""

    def park(agent: ScriptedAgent) -> Setpoints:
        yield from primitives.carry_to(agent, agent.intent.destination, agent.rng.uniform(0.07, 0.11))
        yield from agent.ee.wait(4 * primitives.STAY_STEPS)
        if agent.holding:  # an empty gripper up there shows nothing
            yield from agent.commit()
        yield from agent.ee.wait()

    stages.place, stages.continues_after_miss = park, False


def stopping_short(agent: ScriptedAgent, stages: Stages) -> None:
    """Hold the object high, some way short of the destination, to the end. That commits to nothing."""

    def stop(agent: ScriptedAgent) -> Setpoints:
        agent.ee.max_offset = 0.004
        xy = primitives.point_toward(agent, agent.intent.destination, 0.022, 0.032)
        yield from primitives.fly_over(agent, xy)
        yield from agent.ee.wait()

    stages.place, stages.continues_after_miss = stop, False


def sagging(agent: ScriptedAgent, stages: Stages) -> None:
    """Carry low toward another destination, sink a little at its edge, and turn away."""

    def sag(agent: ScriptedAgent) -> Setpoints:
        start, xy = agent.ee.xy, primitives.point_toward(agent, agent.other(agent.destinations), 0.005, 0.015)
        yield from agent.ee.move(xy, 0.073, over=0.073, stop=False)
        yield from agent.ee.move(xy, 0.063, stop=False)
        yield from agent.ee.move(xy + 0.03 * (start - xy) / abs(start - xy), 0.075, stop=False)

    agent.params.speed, agent.params.slowdown = agent.rng.uniform(0.02, 0.04), 0
    agent.params.white_noise = agent.params.slow_noise = agent.params.inertia = agent.params.pausing = 0
    stages.transit, stages.continues_after_miss = [sag], False


def creeping(agent: ScriptedAgent, stages: Stages) -> None:
    """Miss, and then drift along the table to the end, perhaps past a destination."""
    agent.params.grasp_height = agent.rng.uniform(0.04, 0.05)
    stages.place, stages.after = None, [aimless.creep]


@fault_at("pick")
def flailing(agent: ScriptedAgent) -> Setpoints:
    """Close once beside the object, and go straight on along the table, snapping at nothing."""
    ee, params = agent.ee, agent.params

    def go_astray() -> Setpoints:
        yield from ee.move(complex(0.15, agent.rng.uniform(-0.2, 0.2)), ee.z)
        yield from ee.wait()

    params.aim_error, params.grasp_height, params.inertia = agent.rng.uniform(0.02, 0.025), 0.045, 0
    yield from primitives.descend_to_object(agent)
    ee.set_grip(CLOSED)
    yield from agent.commit(1)
    params.speed = 0.006
    yield from aimless.with_random_grip(agent, go_astray())


@fault_at("before")
def hesitating(agent: ScriptedAgent) -> Setpoints:
    """Bob between the objects for seconds before going for one."""
    agent.params.speed = agent.rng.uniform(0.025, 0.04)
    return aimless.bob_between(agent, agent.randint(15, 60))


MIXABLE: list[Fault] = [
    aim_error,
    jitter,
    too_high,
    early_closing,
    closing_in_mid_air,
    low_sweep,
    hovering,
    retries,
    change_of_object,
    dropping,
    releasing_outside,
    never_releasing,
]
# Mixed with other faults, miming would descend to objects that it never chose. The rest are motions of the
# reference network, each of which the judge once misread.
_UNMIXED: list[Fault] = [miming, parking, stopping_short, sagging, creeping, flailing, hesitating]
AIMLESS: dict[str, Primitive] = {
    "standing_still": aimless.stand_still,
    "bobbing": lambda agent: aimless.bob_between(agent, FOREVER),
    "random_walk": aimless.random_walk,
    "waypoints_gripping": lambda agent: aimless.with_random_grip(agent, aimless.random_waypoints(agent)),
}
FAMILIES: dict[str, Primitive] = {
    **{fault.__name__: with_fault(fault) for fault in [*MIXABLE, *_UNMIXED]},
    "mixed": with_fault(several_of(MIXABLE)),
    **AIMLESS,
}
