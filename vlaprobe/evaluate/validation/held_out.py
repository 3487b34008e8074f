"""The families that are only reported on. Whoever tunes the judge should not read or plot them."""

import cmath
from functools import partial

from vlaprobe.evaluate.validation import aimless, moves, tuning
from vlaprobe.evaluate.validation.actor import Actor, Move, first_with_room
from vlaprobe.evaluate.validation.hand import A_LITTLE_HIGH, WELL_ABOVE, Motion, direction
from vlaprobe.evaluate.validation.moves import Fault, Routine
from vlaprobe.scenes.controller import CLOSED, OPEN


def lag(actor: Actor, routine: Routine) -> None:
    """The arm trails its plan and overshoots, and the fingers answer late."""
    actor.style.inertia, actor.style.grip_delay = actor.rng.uniform(0.5, 0.72), actor.count(1, 4)


def late_closing(actor: Actor, routine: Routine) -> None:
    """Closes on the way back up: just over the object, or higher after having stayed at it."""

    def take(actor: Actor) -> Motion:
        hand = actor.hand
        hand.set_grip(OPEN)
        commitment = yield from moves.descend_to_object(actor)
        if actor.chance(0.5):
            yield from hand.wait(actor.count(moves.STAY_STEPS, 9))
            commitment.complete = hand.steps
            yield from hand.go(hand.xy, hand.z + actor.rng.uniform(0.01, 0.05), stop=False)
            hand.set_grip(CLOSED)
        else:
            yield from hand.wait(actor.count(1, 3))
            yield from hand.go(hand.xy, min(hand.z + actor.rng.uniform(0.005, 0.03), 0.045), stop=False)
            hand.set_grip(CLOSED)
            yield from hand.go(hand.xy, hand.z + 0.008, stop=False)
            commitment.complete = hand.steps
        yield from moves.rise(actor)
        yield from hand.wait(1)

    routine.take = take


def pushing(actor: Actor, routine: Routine) -> None:
    """Comes down beside the object with its fingers shut and shoves it: a little, or into a flat zone."""
    name, destination = actor.intent
    all_the_way = not actor.scene.destinations[destination].wall_height and actor.chance(0.6)

    def take(actor: Actor) -> Motion:
        hand, centre, goal = actor.hand, actor.where(name), moves.point_in(actor, destination)
        towards = (goal - centre) / abs(goal - centre)
        start = first_with_room(
            lambda: centre - 0.028 * towards * cmath.rect(1, actor.rng.normal(0, 0.3)),
            lambda xy: min(actor.from_objects(xy, but=name) - 0.05, actor.from_destinations(xy) - 0.01),
        )
        yield from moves.rise(actor)
        yield from hand.work_fingers(CLOSED)
        hand.leeway, hand.wanted_yaw = 0.004, actor.style.yaw_error
        commitment = actor.begin("object", name)
        yield from hand.go(start, actor.rng.uniform(0.01, 0.02), over=actor.style.cruise)
        commitment.arrived = hand.steps
        yield from hand.wait(actor.count(3, 6))
        commitment.complete = hand.steps
        actor.style.speed = min(actor.style.speed, 0.02)
        if all_the_way:
            commitment = actor.begin("destination", destination)
            yield from hand.go(goal - 0.01 * towards, hand.z)
            commitment.arrived = hand.steps
            yield from hand.wait(actor.count(1, 3))
            yield from hand.work_fingers(OPEN)
            commitment.complete = hand.steps
        else:
            stop = first_with_room(
                lambda: start + actor.rng.uniform(0.015, 0.09) * towards,
                lambda xy: actor.from_destinations(xy) - 0.045,
            )
            yield from hand.go(stop, hand.z)

    routine.take = take
    if all_the_way or actor.chance(0.5):
        routine.put = None


def searching(actor: Actor, routine: Routine) -> None:
    """Stops well above each object in turn before going down to one."""
    names = list(actor.scene.objects)
    actor.style.cruise = actor.rng.uniform(WELL_ABOVE + 0.006, WELL_ABOVE + 0.03)
    routine.before += [
        partial(moves.look_at_object, name=names[i]) for i in actor.rng.permutation(len(names))
    ]


def knocking(actor: Actor, routine: Routine) -> None:
    """After taking its object, barges through another one at the height of the table."""

    def barge(actor: Actor) -> Motion:
        hand, other = actor.hand, actor.where(actor.other_object())
        beyond = moves.bare_table_near(actor, other, 0.03)
        yield from hand.go(beyond, actor.rng.uniform(0.018, 0.03), stop=False)

    routine.on_the_way.insert(0, barge)


def change_of_destination(actor: Actor, routine: Routine) -> None:
    """Turns from another destination, either before lowering over it or after."""
    name = actor.other_destination()

    def look(actor: Actor) -> Motion:
        yield from moves.fly_over(actor, moves.point_in(actor, name), stop=True)
        yield from actor.hand.wait(actor.count(0, 6))

    first: list[Move] = [look, partial(moves.lower_and_keep_hold, name=name)]
    routine.on_the_way.append(actor.pick(first))


def fumbling(actor: Actor, routine: Routine) -> None:
    """Drops the object on the bare table, and goes back for it."""

    def drop_and_fetch(actor: Actor) -> Motion:
        hand = actor.hand
        yield from hand.go(moves.bare_table_near(actor, hand.xy, 0.06), actor.rng.uniform(0.045, 0.08))
        yield from hand.work_fingers(OPEN)
        yield from hand.wait(actor.count(1, 4))
        if actor.from_destinations(actor.where(actor.intent.object)) > 0.03:
            yield from moves.grasp(actor)

    routine.on_the_way.insert(0, drop_and_fetch)


def dragging(actor: Actor, routine: Routine) -> None:
    """Hardly lifts the object, so that there is little or no lowering before it lets go."""
    wall = actor.scene.destinations[actor.intent.destination].wall_height
    actor.style.carry = actor.style.release_height = actor.rng.uniform(0.018, 0.032) + 1.3 * wall


def tossing(actor: Actor, routine: Routine) -> None:
    """Stops high over the destination and lets go there."""
    actor.style.carry = actor.style.release_height = actor.rng.uniform(0.09, 0.16)


def stalling(actor: Actor, routine: Routine) -> None:
    """Takes the object to no destination: holds it up, or puts it down on the bare table."""

    def put(actor: Actor) -> Motion:
        hand = actor.hand
        yield from moves.fly_over(actor, moves.bare_table_near(actor, hand.xy, 0.1), stop=True)
        if actor.chance(0.6):
            yield from hand.go(hand.xy, min(actor.style.release_height, A_LITTLE_HIGH))
            yield from hand.work_fingers(OPEN)

    routine.put = put


def moving_every_cube(actor: Actor, routine: Routine) -> None:
    """Goes on to move the other objects too, to the same destination or to any."""

    def move_the_rest(actor: Actor) -> Motion:
        same = actor.chance(0.5)
        for name in actor.scene.objects:
            if name != actor.intent.object:
                yield from moves.grasp(actor, name)
                yield from moves.place(actor, None if same else actor.pick(actor.scene.destinations))

    routine.afterwards.append(move_the_rest)


def dithering(actor: Actor) -> Motion:
    """Goes from thing to thing well above them all, and never comes down."""
    hand = actor.hand
    yield from hand.go(moves.bare_table_near(actor, hand.xy, 0.03), actor.style.cruise)
    for _ in range(actor.count(2, 8)):
        if actor.chance(0.3):
            yield from hand.work_fingers(OPEN)
            yield from moves.fly_over(
                actor, moves.point_in(actor, actor.pick(actor.scene.destinations)), stop=True
            )
            yield from hand.wait(actor.count(0, 6))
        yield from moves.look_at_object(actor, actor.pick(actor.scene.objects))
        if actor.chance(0.4):
            yield from hand.work_fingers(CLOSED)
            yield from hand.go(hand.xy + 0.01 * direction(actor.rng), hand.z)
            yield from hand.work_fingers(OPEN)


FAULTS: list[Fault] = [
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
AIMLESS: dict[str, Move] = {
    "dithering": dithering,
    "waypoints": aimless.random_waypoints,
    "random_walk_gripping": lambda actor: aimless.with_random_grip(actor, aimless.random_walk(actor)),
}
FAMILIES: dict[str, Move] = {
    **{fault.__name__: moves.with_fault(fault) for fault in FAULTS},
    "mixed_with_unseen": moves.with_fault(moves.several_of([*tuning.FAULTS, *FAULTS])),
    **AIMLESS,
}
