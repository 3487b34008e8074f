"""What an instruction asks for."""

from collections.abc import Collection
from typing import NamedTuple

from vlaprobe.core.errors import UnknownNameError


class Goal(NamedTuple):
    """Put `object` in `destination`."""

    object: str
    destination: str

    def check(self, objects: Collection[str], destinations: Collection[str]) -> None:
        if self.object not in objects:
            raise UnknownNameError("object", self.object, objects)
        if self.destination not in destinations:
            raise UnknownNameError("destination", self.destination, destinations)


class Task(NamedTuple):
    """All that an instruction asks for. An object that it does not name must not end in its destinations."""

    steps: tuple[Goal, ...]
    ordered: bool = False
    shut: tuple[str, ...] = ()  # boxes that must be closed at the end
    skills: int = 6  # the most that a planner may use; this many can undo a mistake in a single step
    kind: str | None = None  # the name of its chore

    @property
    def objects(self) -> set[str]:
        return {step.object for step in self.steps}

    @property
    def destinations(self) -> set[str]:
        return {step.destination for step in self.steps}

    @property
    def lasting(self) -> list[Goal]:
        """The steps that must still hold at the end: each object's last."""
        return list({step.object: step for step in self.steps}.values())
