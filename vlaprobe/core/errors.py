"""Input that is refused before any result is written, and runs that had to stop."""

from collections.abc import Iterable
from typing import Self


class InputError(ValueError):
    """The input was refused. The command line prints the message alone and exits with 2."""


class UnknownNameError(InputError):
    """A name that is not among the valid ones, which the message lists."""

    def __init__(self, kind: str, name: object, valid: Iterable[str]) -> None:
        self._given = kind, name, list(valid)
        super().__init__(f"unknown {kind} {name!r}; valid: {', '.join(self._given[2]) or 'none'}")

    def __reduce__(self) -> tuple[type[Self], tuple[object, ...]]:
        # Without this it cannot be unpickled, and a process pool in which it is raised hangs.
        return type(self), self._given


class RunStoppedError(RuntimeError):
    """A run could not go on, as on a full disk. What it saved is whole. The command line exits with 1."""


class SimulatorError(RuntimeError):
    """A simulator broke. The first line says how, and further lines may hold a traceback."""
