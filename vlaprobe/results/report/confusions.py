"""Confusion matrices as grids, for the page and for the figures."""

from collections.abc import Sequence
from dataclasses import dataclass

from vlaprobe.results.analysis.cells import ROLES
from vlaprobe.results.tables.content import Row, is_incomplete
from vlaprobe.results.tables.details import confusion_cells


@dataclass(frozen=True)
class Square:
    count: str  # linked
    kind: str  # the outcome whose colour it takes
    share: float  # of its row


@dataclass(frozen=True)
class Matrix:
    policy: str
    split: str
    role: str
    header: list[str]
    rows: dict[str, list[Square]]  # by what was named


def matrices(rows: Sequence[Row]) -> list[Matrix]:
    """Those that hold a wrong choice."""
    return [
        _matrix(row, role) for row in rows for role in ROLES if row[f"{role}_right"] < row[f"{role}_shown"]
    ]


def _matrix(row: Row, role: str) -> Matrix:
    entries = row[f"{role}_confusion"]
    options = list(entries[0]["chosen"])
    others = {"none": "undetermined"} | ({"no result": "error"} if is_incomplete(row) else {})
    grid = {}
    for entry in entries:
        counts = confusion_cells(entry, row, role, options)
        kinds = ["success" if name == entry["named"] else "grounding" for name in options]
        total = sum(map(int, counts))
        grid[entry["named"]] = [
            Square(count, kind, int(count) / total)
            for count, kind in zip(counts, [*kinds, *others.values()], strict=False)
        ]
    return Matrix(row["policy"], row["split"], role, [*options, *others], grid)
