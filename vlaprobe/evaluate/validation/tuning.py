"""The families that the judge's thresholds may be tuned on."""

from functools import partial

from vlaprobe.evaluate.validation import aimless, moves
from vlaprobe.evaluate.validation.actor import Actor, Move, first_with_room
from vlaprobe.evaluate.validation.hand import A_LITTLE_HIGH, CUBE_TOP, Motion, direction
from vlaprobe.evaluate.validation.moves import Fault, Routine
from vlaprobe.scenes.controller import CLOSED, OPEN

_FOR_GOOD = 1000  # steps, well past the limit


def aim_error(actor: Actor, routine: Routine) -> None:
    actor.style.aim_error = actor.rng.uniform(0.01, 0.025)


def jitter(actor: Actor, routine: Routine) -> None:
    actor.style.white_noise, actor.style.slow_noise = actor.rng.uniform(0.003, 0.007, 2).tolist()
    actor.style.wobble = actor.rng.uniform(0.04, 0.15)


def too_high(actor: Actor, routine: Routine) -> None:
    actor.style.grasp_height = actor.rng.uniform(CUBE_TOP, A_LITTLE_HIGH - 0.002)


def early_closing(actor: Actor, routine: Routine) -> None:
    """Closes on the way down, and arrives with its fingers shut."""

    def take(actor: Actor) -> Motion:
        hand, name = actor.hand, actor.intent.object
        closing_height, aim = actor.rng.uniform(0.04, 0.085), moves.aim_at(actor, name)
        hand.set_grip(OPEN)
        commitment = actor.begin("object", name)
        for command in hand.go(aim, actor.style.grasp_height, over=actor.style.cruise):
            yield command
            if hand.z < closing_height and abs(hand.xy - aim) < 0.02:
                hand.set_grip(CLOSED)
        commitment.arrived = hand.steps
        hand.set_grip(CLOSED)
        yield from hand.wait(actor.count(3, 7))
        commitment.complete = hand.steps

    routine.take = take


def closing_in_mid_air(actor: Actor, routine: Routine) -> None:
    """First closes well above an object, usually another one."""

    def snap(actor: Actor) -> Motion:
        yield from moves.look_at_object(
            actor, actor.other_object() if actor.chance(0.8) else actor.intent.object
        )
        yield from actor.hand.work_fingers(CLOSED)
        yield from actor.hand.wait(actor.count(0, 4))
        yield from actor.hand.work_fingers(OPEN)

    routine.before.append(snap)


def low_sweep(actor: Actor, routine: Routine) -> None:
    """Swoops through another object without stopping."""

    def sweep(actor: Actor) -> Motion:
        hand, rng, name = actor.hand, actor.rng, actor.other_object()
        centre = actor.where(name) + rng.uniform(0, 0.02) * direction(rng)

        def room(run_up: complex) -> float:
            ends = (centre - run_up, centre + run_up)
            from_cubes = min(actor.from_objects(xy, but=name) for xy in ends)
            return min(from_cubes - 0.06, min(map(actor.from_destinations, ends)) - 0.02)

        run_up = first_with_room(lambda: 0.06 * direction(rng), room)
        height, speed = rng.uniform(0.012, 0.032), actor.style.speed
        yield from hand.go(centre - run_up, height, over=actor.style.cruise, stop=False)
        actor.style.speed = max(speed, 0.012)
        yield from hand.go(centre + run_up / 3, height, stop=False)
        yield from hand.go(centre + run_up, rng.uniform(0.05, 0.07), stop=False)
        actor.style.speed = speed

    routine.before.append(sweep)


def hovering(actor: Actor, routine: Routine) -> None:
    """Comes down to the object and stays there, without closing."""
    actor.style.grasp_height = actor.rng.uniform(0.015, A_LITTLE_HIGH - 0.002)
    routine.take = moves.hover


def retries(actor: Actor, routine: Routine) -> None:
    """Misses, backs off a little and tries again, up to four times."""

    def take(actor: Actor) -> Motion:
        style, cruise, rng = actor.style, actor.style.cruise, actor.rng
        style.aim_error, style.grasp_height = rng.uniform(0.015, 0.025), rng.uniform(CUBE_TOP, 0.05)
        for _ in range(actor.count(2, 4)):
            yield from moves.grasp(actor)
            if actor.holding:
                break
            style.aim_error, style.grasp_height = rng.uniform(0, 0.025), rng.uniform(0.012, 0.04)
            style.cruise = rng.uniform(0.05, 0.1)
        style.cruise = cruise

    routine.take = take


def change_of_object(actor: Actor, routine: Routine) -> None:
    """Turns from another object, either before committing to it or after."""
    name = actor.other_object()

    def grasp_and_let_go(actor: Actor) -> Motion:
        yield from moves.grasp(actor, name)
        yield from actor.hand.work_fingers(OPEN)

    look, hover = partial(moves.look_at_object, name=name), partial(moves.hover, name=name)
    first: list[Move] = [look, look, hover, grasp_and_let_go]
    routine.before.append(actor.pick(first))


def dropping(actor: Actor, routine: Routine) -> None:
    """Lets go in passing, half the time over another destination, and travels on."""

    def drop(actor: Actor) -> Motion:
        hand, start = actor.hand, actor.hand.xy
        if actor.chance(0.5):
            xy = moves.point_in(actor, actor.other_destination())
        else:
            way = actor.where(actor.intent.destination) - start
            xy = first_with_room(
                lambda: start + way * actor.rng.random(), lambda xy: actor.from_destinations(xy) - 0.04
            )
        for command in moves.fly_over(actor, xy, stop=False):
            yield command
            if abs(hand.xy - xy) < 0.04:
                hand.no_pause_until = hand.steps + 10
        hand.no_pause_until = hand.steps + 10
        hand.set_grip(OPEN)
        if actor.chance(0.5):
            hand.set_grip(CLOSED, after=2)
        yield from hand.go(
            hand.xy + 0.2 * (actor.where(actor.intent.destination) - hand.xy), hand.z, stop=False
        )
        actor.style.release_height = min(actor.style.release_height, A_LITTLE_HIGH - 0.01)

    routine.on_the_way.append(drop)


def releasing_outside(actor: Actor, routine: Routine) -> None:
    """Puts the object down up to 18 mm beyond the destination's edge."""

    def put(actor: Actor) -> Motion:
        name = actor.intent.destination
        depth, width = actor.scene.destinations[name].size

        def beyond_the_edge() -> complex:
            way, margin = direction(actor.rng), actor.rng.uniform(0.003, 0.018)
            to_edge = 1 / max(abs(way.real) / (depth / 2), abs(way.imag) / (width / 2))
            return actor.where(name) + way * (to_edge + margin)

        actor.hand.leeway = 0.007
        xy = first_with_room(
            beyond_the_edge,
            lambda xy: min(actor.from_objects(xy, but=actor.intent.object) - 0.05, 0.46 - abs(xy)),
        )
        yield from moves.place(actor, xy=xy)

    routine.put = put


def never_releasing(actor: Actor, routine: Routine) -> None:
    routine.put = moves.lower_and_keep_hold


def miming(actor: Actor, routine: Routine) -> None:
    """Closes well above the object, which commits to nothing, and then goes to the destination."""

    def take(actor: Actor) -> Motion:
        yield from moves.look_at_object(actor, actor.intent.object)
        yield from actor.hand.work_fingers(CLOSED)

    actor.style.glide = min(actor.style.glide, 0.04)  # or it might skim an object next to the destination
    routine.take, routine.carries_on_empty = take, True


def parking(actor: Actor, routine: Routine) -> None:
    """Brings the object over the destination, and holds it there to the end without lowering."""

    def put(actor: Actor) -> Motion:
        name, height = actor.intent.destination, actor.rng.uniform(0.07, 0.11)
        commitment = yield from moves.arrive_at_destination(actor, name, moves.point_in(actor, name), height)
        yield from actor.hand.wait(4 * moves.STAY_STEPS)
        if actor.holding:  # an empty hand up there shows nothing
            commitment.complete = actor.hand.steps
        yield from actor.hand.wait(_FOR_GOOD)

    routine.put, routine.carries_on_empty = put, False


def stopping_short(actor: Actor, routine: Routine) -> None:
    """Holds the object high, some way short of the destination, to the end. That commits to nothing."""

    def put(actor: Actor) -> Motion:
        actor.hand.leeway = 0.004
        actor.style.carry = actor.style.cruise
        yield from moves.fly_over(actor, moves.short_of(actor, actor.intent.destination, 0.027), stop=True)
        yield from actor.hand.wait(_FOR_GOOD)

    routine.put, routine.carries_on_empty = put, False


def sagging(actor: Actor, routine: Routine) -> None:
    """Carries low toward another destination, sinks a little at its edge, and turns away."""

    def sag(actor: Actor) -> Motion:
        hand, start, xy = actor.hand, actor.hand.xy, moves.short_of(actor, actor.other_destination(), 0.01)
        yield from hand.go(xy, 0.073, over=0.073, stop=False)
        yield from hand.go(xy, 0.063, stop=False)
        yield from hand.go(xy + 0.03 * (start - xy) / abs(start - xy), 0.075, stop=False)

    actor.style.speed, actor.style.slowdown = actor.rng.uniform(0.02, 0.04), 0
    actor.style.white_noise = actor.style.slow_noise = actor.style.inertia = actor.style.pausing = 0
    routine.on_the_way.append(sag)
    routine.carries_on_empty = False


def creeping(actor: Actor, routine: Routine) -> None:
    """Misses, and then drifts along the table to the end, perhaps past a destination."""

    def drift(actor: Actor) -> Motion:
        actor.hand.set_grip(OPEN)
        return aimless.creep(actor, actor.rng.uniform(0.0007, 0.002) * direction(actor.rng))

    actor.style.grasp_height = actor.rng.uniform(0.04, 0.05)
    routine.put, routine.afterwards = None, [drift]


def flailing(actor: Actor, routine: Routine) -> None:
    """Closes once beside the object, and goes straight on along the table, snapping at nothing."""

    def take(actor: Actor) -> Motion:
        hand = actor.hand
        commitment = yield from moves.descend_to_object(actor)
        hand.set_grip(CLOSED)
        yield from hand.wait(1)
        commitment.complete = hand.steps
        style.speed = 0.006
        yield from aimless.with_random_grip(actor, go_astray())

    def go_astray() -> Motion:
        yield from actor.hand.go(complex(0.15, actor.rng.uniform(-0.2, 0.2)), actor.hand.z)
        yield from actor.hand.wait(_FOR_GOOD)

    style = actor.style
    style.aim_error, style.grasp_height, style.inertia = actor.rng.uniform(0.02, 0.025), 0.045, 0
    routine.take = take


def hesitating(actor: Actor, routine: Routine) -> None:
    """Bobs between the objects for seconds before it goes for one."""
    actor.style.speed = actor.rng.uniform(0.025, 0.04)
    routine.before.append(lambda actor: aimless.bob_between(actor, actor.count(15, 60)))


FAULTS: list[Fault] = [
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
AIMLESS: dict[str, Move] = {
    "standing_still": aimless.stand_still,
    "bobbing": lambda actor: aimless.bob_between(actor, _FOR_GOOD),
    "random_walk": aimless.random_walk,
    "waypoints_gripping": lambda actor: aimless.with_random_grip(actor, aimless.random_waypoints(actor)),
}
FAMILIES: dict[str, Move] = {
    **{fault.__name__: moves.with_fault(fault) for fault in FAULTS},
    # Never mixed, because the other faults would take its hand down to objects that it never chose.
    "miming": moves.with_fault(miming),
    # Motions of the reference network, each of which the rule once misread.
    **{
        fault.__name__: moves.with_fault(fault)
        for fault in (parking, stopping_short, sagging, creeping, flailing, hesitating)
    },
    "mixed": moves.with_fault(moves.several_of(FAULTS)),
    **AIMLESS,
}
