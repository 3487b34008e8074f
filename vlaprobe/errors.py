"""Input that is refused before any result is written, and runs that had to stop."""

from collections.abc import Iterable


class InputError(ValueError):
    """The input was refused. The command line prints the message alone and exits with 2."""


class UnknownNameError(InputError):
    """A name that is not among the valid ones, which the message lists."""

    def __init__(self, kind: str, name: object, valid: Iterable[str]) -> None:
        super().__init__(f"unknown {kind} {name!r}; valid: {', '.join(valid) or 'none'}")


class RunStoppedError(RuntimeError):
    """A run could not go on, as on a full disk. What it saved is whole. The command line exits with 1."""
