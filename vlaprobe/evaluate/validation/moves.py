"""The parts of a pick-and-place, and the routine that strings them together. Faults replace or add parts."""

import math
from collections.abc import Callable, Generator, Sequence
from dataclasses import dataclass, field

from vlaprobe.evaluate.validation.actor import Actor, Commitment, Move, first_with_room
from vlaprobe.evaluate.validation.hand import A_LITTLE_HIGH, HOME, LEEWAY, Command, Motion, direction
from vlaprobe.scenes.controller import CLOSED, OPEN

STAY_STEPS = 5  # a second, which is clearly staying
_WORST_AIM = 0.031  # aim error and noise together; cubes start at least 80 mm apart
Approach = Generator[Command, None, Commitment]


def aim_at(actor: Actor, name: str) -> complex:
    """A point off the object by the style's error, and still clearly nearer to it than to anything else."""
    error = actor.style.aim_error
    actor.hand.leeway = min(LEEWAY, _WORST_AIM - error)
    actor.hand.wanted_yaw = math.remainder(actor.senses.poses[name][3], math.pi / 2) + actor.style.yaw_error
    return first_with_room(
        lambda: actor.where(name) + error * direction(actor.rng),
        lambda xy: min(actor.from_objects(xy, but=name) - error - 0.025, actor.from_destinations(xy) - 0.02),
    )


def descend_to_object(actor: Actor, name: str | None = None) -> Approach:
    name = name or actor.intent.object
    commitment = actor.begin("object", name)
    yield from actor.hand.go(aim_at(actor, name), actor.style.grasp_height, over=actor.style.cruise)
    commitment.arrived = actor.hand.steps
    return commitment


def grasp(actor: Actor, name: str | None = None) -> Motion:
    actor.hand.set_grip(OPEN)
    commitment = yield from descend_to_object(actor, name)
    yield from actor.hand.wait(actor.count(0, 3))
    yield from actor.hand.work_fingers(CLOSED)
    commitment.complete = actor.hand.steps


def hover(actor: Actor, name: str | None = None) -> Motion:
    commitment = yield from descend_to_object(actor, name)
    yield from actor.hand.wait(STAY_STEPS)
    commitment.complete = actor.hand.steps
    yield from actor.hand.wait(actor.count(0, 15))


def rise(actor: Actor) -> Motion:
    yield from actor.hand.go(actor.hand.xy, max(actor.hand.z, actor.style.cruise), stop=False)


def look_at_object(actor: Actor, name: str) -> Motion:
    """Stop well above an object."""
    yield from actor.hand.go(aim_at(actor, name), actor.style.cruise, over=actor.style.cruise)
    yield from actor.hand.wait(actor.count(0, 8))


def point_in(actor: Actor, name: str) -> complex:
    depth, width = actor.scene.destinations[name].size
    return actor.where(name) + complex(*actor.rng.uniform(-0.3, 0.3, 2) * (depth, width))


def fly_over(actor: Actor, xy: complex, *, stop: bool) -> Motion:
    """Climb first and then keep level, so that nothing on the way is lowered over."""
    yield from rise(actor)
    yield from actor.hand.go(xy, actor.hand.z, over=actor.hand.z, stop=stop)


def arrive_at_destination(actor: Actor, name: str, xy: complex, z: float) -> Approach:
    commitment = actor.begin("destination", name)
    actor.hand.wanted_yaw *= actor.rng.random()
    yield from actor.hand.go(xy, z, over=max(actor.style.carry, actor.hand.z, z))
    commitment.arrived = actor.hand.steps
    return commitment


def place(actor: Actor, name: str | None = None, xy: complex | None = None) -> Motion:
    name, height = name or actor.intent.destination, actor.style.release_height
    if actor.hand.grip == OPEN:  # with nothing to let go, only lowering shows a choice
        height = min(height, A_LITTLE_HIGH - 0.01)
        actor.style.carry = max(actor.style.carry, actor.style.cruise)
    commitment = yield from arrive_at_destination(actor, name, xy or point_in(actor, name), height)
    yield from actor.hand.wait(actor.count(int(height > A_LITTLE_HIGH), 3))
    yield from actor.hand.work_fingers(OPEN)
    commitment.complete = actor.hand.steps


def lower_and_keep_hold(actor: Actor, name: str | None = None) -> Motion:
    name = name or actor.intent.destination
    actor.style.carry = max(actor.style.carry, actor.style.cruise)
    height = min(actor.style.release_height, A_LITTLE_HIGH - 0.01)
    commitment = yield from arrive_at_destination(actor, name, point_in(actor, name), height)
    yield from actor.hand.wait(actor.count(2, 6))
    commitment.complete = actor.hand.steps


def bare_table_near(actor: Actor, centre: complex, radius: float) -> complex:
    """A point well clear of every destination."""
    return first_with_room(
        lambda: centre + radius * actor.rng.random() * direction(actor.rng),
        lambda xy: actor.from_destinations(xy) - 0.045,
    )


def short_of(actor: Actor, name: str, gap: float) -> complex:
    """A point on the hand's way to a destination, about `gap` before its edge."""
    start, way = actor.hand.xy, actor.where(name) - actor.hand.xy
    return first_with_room(
        lambda: start + way * actor.rng.random(), lambda xy: 0.005 - abs(actor.from_destinations(xy) - gap)
    )


def _withdraw(actor: Actor) -> Motion:
    if actor.chance(0.7):
        yield from rise(actor)


def _idle(actor: Actor) -> Motion:
    yield from _withdraw(actor)
    while True:
        yield from actor.hand.wait(1)


def _go_home(actor: Actor) -> Motion:
    yield from actor.hand.go(HOME, actor.rng.uniform(0.12, 0.18), over=max(actor.hand.z, actor.style.cruise))
    yield from _idle(actor) if actor.chance(0.25) else actor.hand.wait(actor.count(0, 5))


def _fidget(actor: Actor) -> Motion:
    """Small moves and twitches of the fingers, kept away from whatever has not been committed to."""
    hand, centre = actor.hand, actor.hand.xy
    lowest = 0.02 if actor.commitments["object"] else actor.style.cruise
    for _ in range(actor.count(3, 15)):
        if actor.commitments["destination"]:
            xy = centre + actor.rng.uniform(0, 0.05) * direction(actor.rng)
        else:
            xy = bare_table_near(actor, centre, 0.05)
        yield from hand.go(xy, lowest + actor.rng.uniform(0, 0.07))
        if not actor.holding and actor.chance(0.3):
            yield from hand.work_fingers(OPEN if hand.grip == CLOSED else CLOSED)


def end(actor: Actor) -> Motion:
    """The policy says that it is done when the motion runs out."""
    return actor.pick([_withdraw, _withdraw, _idle, _go_home, _go_home, _fidget])(actor)


@dataclass
class Routine:
    carries_on_empty: bool  # after a miss
    before: list[Move] = field(default_factory=list)
    take: Move = grasp
    on_the_way: list[Move] = field(default_factory=list)
    put: Move | None = place
    afterwards: list[Move] = field(default_factory=list)

    def perform(self, actor: Actor) -> Motion:
        for move in [*self.before, self.take]:
            yield from move(actor)
        if self.put and (actor.holding or self.carries_on_empty):
            for move in [*self.on_the_way, self.put]:
                yield from move(actor)
        for move in [*self.afterwards, end]:
            yield from move(actor)


Fault = Callable[[Actor, Routine], None]


def with_fault(fault: Fault) -> Move:
    def perform(actor: Actor) -> Motion:
        routine = Routine(carries_on_empty=actor.chance(0.55))
        fault(actor, routine)
        return routine.perform(actor)

    return perform


def several_of(faults: Sequence[Fault]) -> Fault:
    """Two to four at once. Of two that replace the same part, the later wins."""

    def mixed(actor: Actor, routine: Routine) -> None:
        for index in sorted(actor.rng.choice(len(faults), actor.count(2, 4), replace=False)):
            faults[index](actor, routine)

    return mixed
