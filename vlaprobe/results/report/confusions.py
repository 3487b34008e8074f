"""Confusion matrices as grids, for the page and for the figures."""

from collections.abc import Sequence
from dataclasses import dataclass

from vlaprobe.results.analysis.cells import ROLES
from vlaprobe.results.tables.content import Row, is_incomplete
from vlaprobe.results.tables.details import choice_count, no_choice_count


@dataclass(frozen=True)
class ConfusionCell:
    """How often one option was chosen when one was named."""

    count: str  # linked
    kind: str  # the outcome whose colour it takes
    share: float  # of its row


@dataclass(frozen=True)
class ConfusionMatrix:
    """What a policy chose on a split, as objects or as destinations, against what was named."""

    policy: str
    split: str
    role: str
    header: list[str]
    rows: dict[str, list[ConfusionCell]]  # by what was named


def matrices(rows: Sequence[Row]) -> list[ConfusionMatrix]:
    """Return the confusion matrices that hold a wrong choice."""
    return [
        _matrix(row, role) for row in rows for role in ROLES if row[f"{role}_right"] < row[f"{role}_shown"]
    ]


def _matrix(row: Row, role: str) -> ConfusionMatrix:
    options, grid = list(row[f"{role}_confusion"][0]["chosen"]), {}
    for entry in (row | entry for entry in row[f"{role}_confusion"]):
        counts = [
            (choice_count(entry, role, name), "success" if name == entry["named"] else "grounding")
            for name in options
        ]
        counts.append((no_choice_count(entry, role, "no_choice"), "undetermined"))
        counts += [(no_choice_count(entry, role, "unresolved"), "error")] * is_incomplete(row)
        total = sum(int(count) for count, _ in counts)
        grid[entry["named"]] = [ConfusionCell(count, kind, int(count) / total) for count, kind in counts]
    header = [*options, "none"] + ["no result"] * is_incomplete(row)
    return ConfusionMatrix(row["policy"], row["split"], role, header, grid)
