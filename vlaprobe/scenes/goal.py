"""What an instruction asks for."""

from collections.abc import Collection
from typing import NamedTuple

from vlaprobe.errors import UnknownNameError


class Goal(NamedTuple):
    """Put `object` in `destination`."""

    object: str
    destination: str

    def check(self, objects: Collection[str], destinations: Collection[str]) -> None:
        if self.object not in objects:
            raise UnknownNameError("object", self.object, objects)
        if self.destination not in destinations:
            raise UnknownNameError("destination", self.destination, destinations)
