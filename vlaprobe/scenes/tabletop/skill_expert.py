"""The expert planner of the tabletop, and true captions.

Neither uses what a lid has always hidden, so both can be learnt from images.
"""

from collections.abc import Mapping

import numpy as np

from vlaprobe.core.task import Task
from vlaprobe.core.trace import Skill
from vlaprobe.scenes.controller import ControllerState
from vlaprobe.scenes.symbolic_state import DONE, HAND, TABLE, SymbolicState, TaskProgress
from vlaprobe.scenes.tabletop.scene import Scene
from vlaprobe.scenes.tabletop.skill_controller import SkillController
from vlaprobe.scenes.tabletop.skills import Skills, spoken

_SINGLE_STEP_LIMIT = 6  # this many skills can undo a mistake


class TabletopSkills(Skills):
    """The `SkillSet` of a scene. `limits` has the most skills that each kind of task allows."""

    def __init__(self, scene: Scene, limits: Mapping[str, int]) -> None:
        super().__init__(scene)
        self._limits = limits

    def limit(self, task: Task) -> int:
        return self._limits[task.kind] if task.kind else _SINGLE_STEP_LIMIT

    def runner(self, senses: ControllerState, rng: np.random.Generator, noise: float) -> SkillController:
        return SkillController(self.scene, senses, rng, noise)

    def advice(self, now: TaskProgress) -> Skill:
        """Search the boxes in the scene's order, and take whichever due object is seen first."""
        if now.held:
            return self._put(now, now.held)
        if strays := [name for name in now.strays if not now.covered(now.places[name])]:
            return self._clear(now, strays[0])
        for name, destination in now.due:
            if not now.covered(place := now.places[name]):
                # A full hand opens nothing, and opening the destination may mean shutting the object in.
                first_open = now.covered(destination) and place not in now.lids
                return self._open(now, destination) if first_open else Skill("take", name)
        if now.due:
            return self._open(now, _box_to_search(now))
        if strays := [name for name in now.strays if now.places[name] in now.searched]:
            return self._open(now, now.places[strays[0]])
        return Skill("close", now.unshut[0]) if now.unshut else DONE

    def caption(self, now: TaskProgress) -> str:
        """Describe the lids, the hand, and each object in view."""
        parts = [f"the {spoken(box)} is {state}" for box, state in now.lids.items() if state != "shut"]
        if now.lids and not parts:
            parts = ["the boxes are closed"]
        for place in [HAND, *self.scene.destinations, TABLE]:
            names = [f"the {spoken(name)}" for name in now.contents(place)]
            if names and not now.covered(place):
                parts.append(f"{' and '.join(names)} {'are' if names[1:] else 'is'} {self.where(place)}")
            elif place == HAND:
                parts.append("the hand is empty")
        return ", ".join(parts)

    def _clear(self, now: TaskProgress, stray: str) -> Skill:
        """Take an object out of a goal's destination, once there is a place where it does no harm."""
        holding = now.after(SymbolicState({**now.places, stray: HAND}, now.lids))
        # A box that has not been open may be empty. Of the others, only those that were seen to be count.
        spare = [box for box in now.lids if now.covered(box) and box not in now.task.destinations]
        spare = [box for box in spare if box not in now.searched or not now.contents(box)]
        if spare and self._put(holding, stray).target in now.task.destinations:
            return self._open(now, spare[0])
        return Skill("take", stray)

    def _put(self, now: TaskProgress, held: str) -> Skill:
        """Put the object where it is due, or else wherever it does no harm."""
        places = [step.destination for step in now.due if step.object == held]
        uncovered = [place for place in self.scene.destinations if place not in now.lids]
        if held in now.task.objects:
            places += [*uncovered, TABLE]
        else:
            places += [
                place for place in [*now.lids, TABLE, *uncovered] if place not in now.task.destinations
            ]
        puts = (Skill("put", place) for place in [*places, *now.lids, *uncovered])
        return next((skill for skill in puts if not self.obstacle(skill, now)), DONE)

    def _open(self, now: TaskProgress, box: str) -> Skill:
        other = self.in_the_way(box, now)
        return Skill("close", other) if other else Skill("open", box)


def _box_to_search(now: TaskProgress) -> str:
    """Return a box in which a due object was seen, or else the next. Destinations are searched last."""
    seen = [now.places[step.object] for step in now.due if now.places[step.object] in now.searched]
    unseen = [box for box in now.lids if box not in now.searched]
    return [*seen, *sorted(unseen, key=lambda box: box in now.task.destinations)][0]
