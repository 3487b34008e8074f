"""One scripted episode: what it means to do, how it goes about it, and its notes of where it committed."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Literal, TypeVar

import numpy as np

from vlaprobe.core.task import Goal
from vlaprobe.evaluate.validation.hand import Hand, Motion, Style
from vlaprobe.scenes.controller import CLOSED, Senses
from vlaprobe.scenes.tabletop.scene import Scene

_EMPTY_BELOW = 0.1
_TRIES = 60
_Item = TypeVar("_Item")


@dataclass
class Commitment:
    """Frames of one approach. Those that the episode never reached stay None."""

    name: str
    began: int
    arrived: int | None = None
    complete: int | None = None


class Actor:
    def __init__(self, intent: Goal, scene: Scene, senses: Senses, rng: np.random.Generator) -> None:
        self.intent, self.scene, self.senses, self.rng = intent, scene, senses, rng
        self.style = Style.draw(rng)
        self.hand = Hand(self.style, rng)
        self.commitments: Mapping[str, list[Commitment]] = {"object": [], "destination": []}

    def begin(self, role: Literal["object", "destination"], name: str) -> Commitment:
        self.commitments[role].append(Commitment(name, self.hand.steps))
        return self.commitments[role][-1]

    @property
    def holding(self) -> bool:
        return self.hand.grip == CLOSED and self.senses.opening > _EMPTY_BELOW

    def where(self, name: str) -> complex:
        return complex(*self.senses.poses[name][:2])

    def chance(self, probability: float) -> bool:
        return self.rng.random() < probability

    def count(self, least: int, most: int) -> int:
        return int(self.rng.integers(least, most + 1))

    def pick(self, items: Iterable[_Item]) -> _Item:
        choices = list(items)
        return choices[self.rng.integers(len(choices))]

    def other_object(self) -> str:
        return self.pick(name for name in self.scene.objects if name != self.intent.object)

    def other_destination(self) -> str:
        return self.pick(name for name in self.scene.destinations if name != self.intent.destination)

    def from_objects(self, xy: complex, but: str | None = None) -> float:
        """The distance to the nearest object's centre."""
        return min(abs(xy - self.where(name)) for name in self.scene.objects if name != but)

    def from_destinations(self, xy: complex) -> float:
        """The distance to the nearest destination's edge; zero inside one."""
        return min(
            abs(complex(max(abs(xy.real - x) - depth / 2, 0), max(abs(xy.imag - y) - width / 2, 0)))
            for (x, y), (depth, width) in ((d.centre, d.size) for d in self.scene.destinations.values())
        )


Move = Callable[[Actor], Motion]


def first_with_room(draw: Callable[[], complex], room: Callable[[complex], float]) -> complex:
    """The first point drawn that has room to spare, or else the least cramped."""
    tried = []
    for _ in range(_TRIES):
        point = draw()
        if (spare := room(point)) >= 0:
            return point
        tried.append((spare, point))
    return max(tried, key=lambda pair: pair[0])[1]
