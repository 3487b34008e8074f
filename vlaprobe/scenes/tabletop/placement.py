"""Places the objects at the start of an episode."""

import math

import numpy as np

from vlaprobe.core.arrays import Floats
from vlaprobe.core.task import Task
from vlaprobe.scenes.tabletop.scene import Scene

_KEPT_IN_VIEW = 0.25  # of the draws that leave a named object on the table, where there is nothing to find
_STARTS_OPEN = 0.25  # the share of episodes in which one box does, so that no one plan suits them all
_SHIFT = (0.006, 0.002)  # from a box's centre, in x and y; open fingers need the rest of its width
_TURN = math.radians(10)


def sample_start(
    scene: Scene, rng: np.random.Generator, task: Task | None = None
) -> tuple[Floats, str | None]:
    """Return `(objects, 3)` rows of x, y and yaw, and any box that starts open.

    Clutter leaves the objects where they would be without it. Only where there are boxes does `task` matter.
    """
    if scene.boxes:
        return _fill_boxes(scene, task or Task(()), rng)
    layout = scene.layout.sample(len(scene.objects), rng)
    if scene.clutter:
        layout = (scene.clutter_layout or scene.layout).sample_around(layout, len(scene.clutter), rng)
    return layout, None


def _fill_boxes(scene: Scene, task: Task, rng: np.random.Generator) -> tuple[Floats, str | None]:
    """Put at most one object in each box. One that the task fills stays empty, or else one other place."""
    boxes, names = scene.boxes, list(scene.movables)
    places: list[str | None] = [box for box in boxes if box not in task.destinations]
    places += [None] * max(scene.table_holds, len(names) - len(places))
    while True:
        start_boxes = [places[index] for index in rng.permutation(len(places))[: len(names)]]
        in_view = sum(
            start_box is None and name in task.objects
            for name, start_box in zip(names, start_boxes, strict=True)
        )
        if rng.random() < _KEPT_IN_VIEW**in_view:
            break
    loose = iter(scene.layout.sample(start_boxes.count(None), rng))
    spread = np.array([*_SHIFT, _TURN])
    layout = [
        np.append(boxes[start_box].centre, 0) + rng.uniform(-spread, spread) if start_box else next(loose)
        for start_box in start_boxes
    ]
    opened = list(boxes)[rng.integers(len(boxes))]
    return np.array(layout), opened if rng.random() < _STARTS_OPEN else None
