"""What an instruction asks for."""

from typing import NamedTuple


class Goal(NamedTuple):
    """Put `object` in `destination`."""

    object: str
    destination: str
