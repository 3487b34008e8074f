"""The base of everything that is read from a file, and one way to refuse a bad one."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from vlaprobe.core.errors import InputError

_LARGEST_FILE_MB = 32
_DIFFERENCES_SHOWN = 6


class Record(BaseModel):
    """A model that is immutable, and strict about unknown keys, so that a typo is never a silent default."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)


def added(default: Any) -> Any:
    """Return a field that is written only when it is used, so that earlier releases read other files."""
    return Field(default, exclude_if=lambda value: value == default)


def refuse_if_huge(file: Path) -> None:
    """Refuse a file that was picked by mistake, before it is read."""
    if file.stat().st_size > _LARGEST_FILE_MB * 10**6:
        raise ValueError(f"{file.name} is larger than the limit of {_LARGEST_FILE_MB} MB")


@contextmanager
def reading(source: object) -> Iterator[None]:
    """Turn a failure to read or validate `source` into a refusal that names it."""
    try:
        yield
    except ValidationError as error:
        problems = (
            ": ".join(filter(None, [".".join(map(str, e["loc"])), e["msg"].removeprefix("Value error, ")]))
            for e in error.errors()
        )
        raise InputError(f"{source}: {'; '.join(problems)}") from error
    except OSError as error:
        raise InputError(f"{source}: {error.strerror or error}") from error
    except ValueError as error:
        raise InputError(f"{source}: {error}") from error


@contextmanager
def writing(target: str | os.PathLike[str]) -> Iterator[Path]:
    """Yield the path, with `~` expanded, and turn a failure to write there into a refusal."""
    with reading(f"cannot write {target}"):
        yield Path(os.path.expanduser(target))


def refuse_if_different(problem: str, stored: object, now: object, remedy: str) -> None:
    """Refuse unless two JSON values are equal, with the first differences between `problem` and `remedy`."""
    if differences := list(_differences(stored, now)):
        lines = differences[:_DIFFERENCES_SHOWN] + ["..."] * (len(differences) > _DIFFERENCES_SHOWN)
        raise InputError("\n  ".join([f"{problem}:", *lines]) + f"\n{remedy}")


def _differences(stored: object, now: object, path: str = "") -> Iterator[str]:
    if isinstance(stored, dict) and isinstance(now, dict):
        for key in stored | now:
            yield from _differences(stored.get(key), now.get(key), f"{path}.{key}" if path else key)
        # The order of a suite's objects and splits decides layouts and wording.
        if path.startswith("suite") and stored.keys() == now.keys() and list(stored) != list(now):
            yield f"{path}: the order was {list(stored)}, and is now {list(now)}"
    elif isinstance(stored, list) and isinstance(now, list) and len(stored) == len(now):
        for position, pair in enumerate(zip(stored, now, strict=True)):
            yield from _differences(*pair, f"{path}[{position}]")
    elif stored != now:
        yield f"{path}: was {stored!r:.200}, is now {now!r:.200}"
