"""Describes chores, which are templates for tasks of several steps."""

import itertools
import string
from collections.abc import Iterator, Mapping
from typing import Annotated, Literal

from pydantic import Field

from vlaprobe.core.errors import InputError, UnknownNameError
from vlaprobe.core.task import Goal, Task
from vlaprobe.records import Record
from vlaprobe.scenes.tabletop.scene import Scene

Binding = Mapping[str, str]  # role -> the entity that has it
_OBJECT_ROLES, _BOX_ROLE = ("object", "other"), "box"


class Chore(Record):
    """A task template. It names destinations, and the roles `object`, `other` and `box`."""

    steps: Annotated[tuple[Goal, ...], Field(min_length=1)]
    ordered: bool = False
    shut: tuple[str, ...] = ()  # boxes that must be closed at the end
    skills: Annotated[int, Field(ge=1, le=100)]  # the most that a planner may use
    held_out: tuple[tuple[str, ...], ...] = ()  # each has an entity for each role, in the order above
    templates: dict[str, Annotated[tuple[str, ...], Field(min_length=1)]]

    @property
    def names(self) -> list[str]:
        """Its roles, and the destinations that it names outright."""
        return list(dict.fromkeys([*itertools.chain(*self.steps), *self.shut]))

    def bindings(self, scene: Scene, which: Literal["train", "held_out", "all"]) -> list[Binding]:
        """Return the ways of giving each of `names` a different entity."""
        options = {role: list(scene.objects) for role in _OBJECT_ROLES} | {_BOX_ROLE: list(scene.boxes)}
        roles = [role for role in options if role in self.names]
        fixed = {name: name for name in self.names if name not in roles}
        return [
            dict(zip(roles, entities, strict=True)) | fixed
            for entities in itertools.product(*(options[role] for role in roles))
            if len({*entities, *fixed}) == len(self.names)
            and (which == "all" or (entities in self.held_out) == (which == "held_out"))
        ]

    def task(self, kind: str, binding: Binding) -> Task:
        """Return the task in which each role is filled as `binding` says."""
        steps = (Goal(binding[obj], binding[place]) for obj, place in self.steps)
        return Task.placing(*steps, ordered=self.ordered, shut=[binding[box] for box in self.shut], kind=kind)

    def check(self, scene: Scene) -> None:
        """Raise an error if a step, a box or a placeholder does not fit the scene."""
        for step in self.steps:
            step.check(_OBJECT_ROLES, [_BOX_ROLE, *scene.destinations])
        for box in self.shut:
            if box != _BOX_ROLE and box not in scene.boxes:
                raise UnknownNameError("box", box, [_BOX_ROLE, *scene.boxes])
        if not self.ordered and len({step.object for step in self.steps}) < len(self.steps):
            raise InputError("an object can go to two destinations only in turn: set ordered = true")
        valid = [placeholder for name in self.names for placeholder in (name, f"{name}_synonym")]
        for template in itertools.chain(*self.templates.values()):
            for placeholder in placeholders_in(template):
                if placeholder not in valid:
                    raise UnknownNameError("template slot", placeholder, valid)

    def check_held_out(self, scene: Scene) -> None:
        """Raise an error if an entry of `held_out` is no binding in the scene."""
        roles = [role for role in (*_OBJECT_ROLES, _BOX_ROLE) if role in self.names]
        every = [tuple(binding[role] for role in roles) for binding in self.bindings(scene, "all")]
        for entities in self.held_out:
            if entities not in every:
                raise InputError(f"held_out has {list(entities)}, which is no choice of {', '.join(roles)}")


def placeholders_in(template: str) -> Iterator[str]:
    """Yield the names of a template's placeholders, and refuse any that has a format."""
    for _, placeholder, style, conversion in string.Formatter().parse(template):
        if style or conversion:
            raise InputError(f"write the slot as {{{placeholder}}}, with nothing after its name")
        if placeholder is not None:
            yield placeholder
