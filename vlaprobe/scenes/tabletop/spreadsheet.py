"""Instructions from a CSV file, as spreadsheets save it."""

import csv
import io
import re
import unicodedata
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import NamedTuple

from vlaprobe.core.errors import InputError, UnknownNameError
from vlaprobe.scenes.tabletop.scene import Scene
from vlaprobe.scenes.tabletop.splits import ListedInstruction

SUFFIXES = (".csv", ".tsv", ".txt")
DEFAULT_SPLIT = "test"
_REQUIRED = ("instruction", "object", "destination")
_COLUMNS = (*_REQUIRED, "split")
_DELIMITERS = ",;\t|"


class _Header(NamedTuple):
    line: int
    delimiter: str
    names: list[str]


def name_key(name: str) -> str:
    """Normalise a name: no case or full stop, and spaces, hyphens and underscores alike."""
    return "_".join(
        re.findall(r"[^\s_-]+", unicodedata.normalize("NFKC", name).casefold().strip().rstrip("."))
    )


def read_splits(
    file: Path, scene: Scene, known_splits: Collection[str]
) -> dict[str, list[ListedInstruction]]:
    """Return each split's rows, in the file's order. A split keeps its first or its known spelling."""
    try:
        lines = io.StringIO(file.read_text(encoding="utf-8-sig")).readlines()
    except UnicodeDecodeError as error:
        line = len(error.object[: error.end].splitlines())
        raise InputError(f'line {line} is not UTF-8 text: save the file as "CSV UTF-8"') from error
    header = _find_header(lines)
    spellings = {name_key(name): name for name in known_splits}
    splits: dict[str, list[ListedInstruction]] = {}
    for line, cells in _rows(lines, header):
        try:
            row = _by_column(cells, header)
            split = row.get("split", DEFAULT_SPLIT).strip()
            splits.setdefault(spellings.setdefault(name_key(split), split), []).append(
                ListedInstruction(
                    text=row["instruction"],
                    object=_known_name("object", row["object"], scene.objects),
                    destination=_known_name("destination", row["destination"], scene.destinations),
                )
            )
        except InputError as error:
            raise InputError(f"line {line}: {error}{_hint(cells, header)}") from error
    if not splits:
        raise InputError(f"there are no instructions below the header on line {header.line}")
    return splits


def _find_header(lines: list[str]) -> _Header:
    """Return the first line that has the required columns, with whichever delimiter gives them."""
    candidates = [
        _Header(number, delimiter, [name_key(cell) for cell in cells])
        for number, line in enumerate(lines, start=1)
        if len(line) <= csv.field_size_limit() and any(name in line.casefold() for name in _REQUIRED)
        for delimiter in _DELIMITERS
        for cells in csv.reader([line], delimiter=delimiter, skipinitialspace=True)
    ]
    header = max(candidates, key=lambda one: len({*one.names} & {*_REQUIRED}), default=_Header(1, ",", []))
    if missing := [name for name in _REQUIRED if name not in header.names]:
        where = (
            f"line {header.line} has no column {missing[0]!r}" if len(missing) < 3 else "there is no header"
        )
        raise InputError(f"{where}; the columns are instruction, object, destination and, optionally, split")
    for name in _COLUMNS:
        if header.names.count(name) > 1:
            raise InputError(f"line {header.line}: there are two columns named {name!r}")
    return header


def _rows(lines: list[str], header: _Header) -> Iterator[tuple[int, list[str]]]:
    """Yield each row's first line and its cells, without empty rows and repeats of the header."""
    reader = csv.reader(lines[header.line :], delimiter=header.delimiter, strict=True)
    line = header.line + 1
    try:
        for cells in reader:
            if "".join(cells).strip() and [name_key(cell) for cell in cells] != header.names:
                yield line, cells
            line = header.line + reader.line_num + 1
    except csv.Error as error:
        raise InputError(
            f'line {line}: {error}; put a cell with quotation marks inside "…", and write each of them twice'
        ) from error


def _by_column(cells: list[str], header: _Header) -> dict[str, str]:
    if "".join(cells[len(header.names) :]).strip():
        raise InputError(f"there are {len(cells)} cells, and the header has {len(header.names)}")
    found = dict(zip(header.names, cells, strict=False))
    row = {name: found.get(name, "") for name in _COLUMNS if name in header.names}
    for name, cell in row.items():
        if not cell.strip():
            raise InputError(f"the {name} is empty")
    return row


def _known_name(role: str, cell: str, valid: Collection[str]) -> str:
    if name_key(cell) not in valid:
        raise UnknownNameError(role, cell, valid)
    return name_key(cell)


def _hint(cells: list[str], header: _Header) -> str:
    if len(cells) <= len(header.names):
        return ""
    return f". If the instruction holds {header.delimiter!r}, put it in double quotes"
