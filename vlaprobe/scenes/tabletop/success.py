"""Tests success on the tabletop, for a task of several steps."""

from vlaprobe.core.arrays import Bools, Floats
from vlaprobe.core.task import Task
from vlaprobe.scenes.symbolic_state import SHUT_BELOW
from vlaprobe.scenes.tabletop.scene import Scene


class SuccessChecker:
    """Tracks one episode's progress through its task. It must see every control step."""

    def __init__(self, scene: Scene, task: Task) -> None:
        objects, places = list(scene.movables), list(scene.destinations)
        cells = {step: (objects.index(step.object), places.index(step.destination)) for step in task.steps}
        self._to_pass = [cells[step] for step in task.steps] if task.ordered else []
        self._final = [cells[step] for step in task.final_steps]
        self._barred = [
            (objects.index(name), places.index(place))
            for name in set(objects) - task.objects
            for place in task.destinations
        ]
        self._to_shut = [list(scene.boxes).index(box) for box in task.shut]

    def met(self, inside: Bools, resting_in: Bools, lids: Floats) -> bool:
        """Return whether the task is done. The first two arrays are `(objects, destinations)`."""
        if self._to_pass and resting_in[self._to_pass[0]]:
            del self._to_pass[0]
        return (
            not self._to_pass
            and all(resting_in[cell] for cell in self._final)
            and not any(inside[cell] for cell in self._barred)
            and all(lids[box] < SHUT_BELOW for box in self._to_shut)
        )
