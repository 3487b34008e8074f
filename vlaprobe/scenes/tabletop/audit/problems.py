"""What an audit finds."""

from typing import Literal, NamedTuple


class Problem(NamedTuple):
    kind: Literal["leak", "ambiguous", "collision", "hidden", "unreachable"]
    text: str
