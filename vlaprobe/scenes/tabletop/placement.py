"""Where objects start in a scene with boxes: at most one in each box, and the rest on the table."""

import math
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from vlaprobe.core.arrays import Floats
from vlaprobe.core.task import Task

if TYPE_CHECKING:
    from vlaprobe.scenes.tabletop.scene import Scene

_KEPT_IN_VIEW = 0.25  # of the draws that leave a named object on the table, where there is nothing to find
_STARTS_OPEN = 0.25  # the share of episodes in which one box does, so that no one plan suits them all
_SHIFT = (0.006, 0.002)  # from a box's centre, in x and y; open fingers need the rest of its width
_TURN = math.radians(10)


class Stock(NamedTuple):
    layout: Floats  # (things, 3): x, y, yaw
    open_box: str | None


def stock(scene: "Scene", task: Task, rng: np.random.Generator) -> Stock:
    """A box that the task fills starts empty. Otherwise one place, in a box or on the table, stays free."""
    boxes, names = scene.boxes, list(scene.things)
    places: list[str | None] = [box for box in boxes if box not in task.destinations]
    places += [None] * max(scene.table_holds, len(names) - len(places))
    while True:
        homes = [places[index] for index in rng.permutation(len(places))[: len(names)]]
        in_view = sum(home is None and name in task.objects for name, home in zip(names, homes, strict=True))
        if rng.random() < _KEPT_IN_VIEW**in_view:
            break
    loose = iter(scene.layout.sample(homes.count(None), rng))
    spread = np.array([*_SHIFT, _TURN])
    layout = [
        np.append(boxes[home].centre, 0) + rng.uniform(-spread, spread) if home else next(loose)
        for home in homes
    ]
    opened = list(boxes)[rng.integers(len(boxes))]
    return Stock(np.array(layout), opened if rng.random() < _STARTS_OPEN else None)
