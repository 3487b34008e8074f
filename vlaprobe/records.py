"""The base of everything that is read from a file, and one way to refuse a bad one."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from vlaprobe.core.errors import InputError

_LARGEST_FILE_MB = 32


class Record(BaseModel):
    """Immutable, and strict about unknown keys, so that a typo is never a silent default."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)


def added(default: Any) -> Any:
    """A field that is written only when it is used, so that earlier releases can read all other files."""
    return Field(default, exclude_if=lambda value: value == default)


def refuse_if_huge(file: Path) -> None:
    """A file picked by mistake is refused before it is read."""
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
    """Yields the path, with `~` expanded, and turns a failure to write there into a refusal."""
    with reading(f"cannot write {target}"):
        yield Path(os.path.expanduser(target))
