"""The state of one scripted episode, with the record of its approaches from which it is labelled."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TypeVar

import numpy as np

from vlaprobe.core.actions import EMPTY_BELOW
from vlaprobe.core.arrays import Floats
from vlaprobe.core.task import Goal
from vlaprobe.evaluate.validation.end_effector import MotionParams, NoisyEndEffector, Setpoints
from vlaprobe.scenes.controller import CLOSED

_TRIES = 60
_Item = TypeVar("_Item")


@dataclass
class Approach:
    """The frames of one approach to an object or a destination. Those never reached stay None."""

    name: str
    began: int
    arrived: int | None = None
    committed: int | None = None

    @property
    def stay(self) -> slice:
        """The frames from the arrival to the commitment."""
        return slice(self.arrived, self.committed and self.committed + 1)


@dataclass
class ScriptedAgent:
    """What a script knows and controls in one episode. Its policy updates `poses` and `gripper` each step."""

    intent: Goal
    objects: Sequence[str]
    destinations: Sequence[str]
    sizes: Mapping[str, Sequence[float]]
    rng: np.random.Generator
    poses: Mapping[str, Floats] = field(default_factory=dict)
    gripper: float = 1.0
    approaches: list[Approach] = field(default_factory=list)

    def __post_init__(self) -> None:
        self.params = MotionParams.sample(self.rng)
        self.ee = NoisyEndEffector(self.params, self.rng)

    def approach(self, name: str, motion: Setpoints) -> Setpoints:
        """Follow `motion`, and record it as an approach to the named object or destination."""
        self.approaches.append(Approach(name, self.ee.steps))
        yield from motion
        self.approaches[-1].arrived = self.ee.steps

    def commit(self, wait: int = 0, grip: float | None = None) -> Setpoints:
        """Wait some steps, then set any `grip`, and record that the last approach showed a choice."""
        yield from self.ee.wait(wait)
        if grip is not None:
            yield from self.ee.actuate(grip)
        self.approaches[-1].committed = self.ee.steps

    def pause(self, least: int, most: int) -> Setpoints:
        """Hold still for a random number of steps."""
        return self.ee.wait(self.randint(least, most))

    @property
    def holding(self) -> bool:
        """Whether the gripper is closed on something."""
        return self.ee.grip == CLOSED and self.gripper > EMPTY_BELOW

    def position(self, name: str) -> complex:
        """Return the centre of an object or a destination on the table."""
        return complex(*self.poses[name][:2])

    def chance(self, probability: float) -> bool:
        """Return True with this probability."""
        return self.rng.random() < probability

    def randint(self, least: int, most: int) -> int:
        """Return a random integer, with both ends included."""
        return int(self.rng.integers(least, most + 1))

    def choice(self, items: Iterable[_Item]) -> _Item:
        """Return one of the items at random."""
        choices = list(items)
        return choices[self.rng.integers(len(choices))]

    def other(self, names: Iterable[str]) -> str:
        """Return a random one of the names that is no part of the intent."""
        return self.choice(name for name in names if name not in self.intent)

    def object_distance(self, xy: complex, but: str | None = None) -> float:
        """Return the distance to the nearest object's centre."""
        return min(abs(xy - self.position(name)) for name in self.objects if name != but)

    def destination_distance(self, xy: complex) -> float:
        """Return the distance to the nearest destination's edge, which is zero inside one."""
        return min(
            abs(complex(max(abs(gap.real) - depth / 2, 0), max(abs(gap.imag) - width / 2, 0)))
            for gap, (depth, width, _) in ((xy - self.position(n), self.sizes[n]) for n in self.destinations)
        )


Primitive = Callable[[ScriptedAgent], Setpoints]


def rejection_sample(sample: Callable[[], complex], margin: Callable[[complex], float]) -> complex:
    """Return the first sampled point whose margin is not negative, or else the one that came closest."""
    tried = []
    for _ in range(_TRIES):
        tried.append(point := sample())
        if margin(point) >= 0:
            return point
    return max(tried, key=margin)
