"""Describes a split: its wording, its goals, and how its scene differs from training's."""

from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from vlaprobe.core.task import Goal
from vlaprobe.records import Record
from vlaprobe.scenes.robots.registry import ROBOTS
from vlaprobe.scenes.tabletop.layouts import LayoutRule
from vlaprobe.scenes.tabletop.objects import ObjectSpec
from vlaprobe.scenes.tabletop.relations import Relation
from vlaprobe.scenes.tabletop.scene import Camera, Destinations, Light, Objects, Scene, TableSurface


class SceneChange(Record):
    """A split's overrides of the scene. Each key that is given replaces the scene's."""

    layout: LayoutRule | None = None
    objects: Objects | None = None
    destinations: Destinations | None = None
    clutter: dict[str, ObjectSpec] | None = None
    clutter_layout: LayoutRule | None = None
    robot: str | None = None  # "other" is whichever the scene does not have
    table: TableSurface | None = None
    light: Light | None = None
    camera: Camera | None = None

    def apply(self, scene: Scene) -> Scene:
        """Return the scene with these overrides, and with the entities that they remove as `absent`."""
        changes = {key: value for key, value in self if value is not None}
        if self.robot == "other":
            changes["robot"] = next(name for name in ROBOTS if name != scene.robot)
        changed = Scene.model_validate(dict(scene) | changes)
        present = changed.movables | changed.destinations
        absent = tuple(name for name in [*scene.objects, *scene.destinations] if name not in present)
        return changed.model_copy(update={"absent": absent})


class ListedInstruction(Record):
    """An instruction written out in full. It reaches the policy as it stands."""

    text: Annotated[str, Field(min_length=1)]
    object: str
    destination: str

    @property
    def goal(self) -> Goal:
        """The goal with which the instruction is labelled."""
        return Goal(self.object, self.destination)


class SplitRule(Record):
    """The definition of one split, as a suite's file states it."""

    templates: str | None = None  # the name of a list, each of which is filled with each pair
    pairs: Literal["train", "held_out", "all"] = "train"
    targets: tuple[str, ...] = ()  # the only objects to name; by default, all
    relations: tuple[Relation, ...] = ()  # name objects by these, and not by their names
    instructions: tuple[ListedInstruction, ...] = ()  # in place of all the above
    scene: SceneChange = SceneChange()

    @model_validator(mode="after")
    def _check_wording(self) -> Self:
        if (self.templates is None) == (not self.instructions):
            raise ValueError("give either templates or instructions")
        if self.instructions and (self.pairs != "train" or self.targets or self.relations):
            raise ValueError("pairs, targets and relations go with templates, not with instructions")
        if self.relations and not any(relation.kind == "not" for relation in self.relations):
            raise ValueError('relations need one of kind "not", for an object whose place is not clear')
        return self
