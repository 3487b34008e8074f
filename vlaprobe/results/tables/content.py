"""A table before it has a format, and the text of its cells."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from vlaprobe.results.statistics import wilson

Row = dict[str, Any]
RATE_HEADER = ("%", "these\ninstr.", "new\ntemp-\nlates")


@dataclass(frozen=True)
class Table:
    """Cells are finished text. The first cell of a row names its group, usually a policy."""

    title: str
    header: Sequence[str]  # a line break, with a hyphen inside a word, is used where space is short
    rows: Sequence[Sequence[str]]
    notes: Sequence[str] = ()
    text_columns: int = 2  # the leading columns that are not numbers
    group_columns: int = 1  # those of them that name the group


class Linked(str):
    """A cell's text, with the episodes that it counts: each key of `where` has a value, or several."""

    where: Row


def linked(text: object, row: Row, /, **where: object) -> str:
    """`text` as a link to some episodes of the row's policy and split, in formats that have links."""
    cell = Linked(text)
    cell.where = {"policy": row["policy"], "split": row["split"]} | where
    return cell


def is_incomplete(counts: Row) -> bool:
    """Return whether any of the episodes in these counts is an error or missing."""
    return bool(counts["error"] or counts["missing"])


def due_key(row: Row, role: str) -> str:
    """The key by which a link picks out what was to be chosen."""
    return f"due_{role}" if row["several_steps"] else role


def shortened(message: str, width: int = 120) -> str:
    return message if len(message) <= width else message[: width - 3] + "..."


def warning_notes(warnings: Iterable[tuple[str, str]]) -> list[str]:
    """Return a note for each policy and warning, without repeats."""
    return [f"Warning for {policy}: {shortened(message, 400)}" for policy, message in dict.fromkeys(warnings)]


def percent(rate: float | None) -> str:
    """Whole percent, except that only all is 100 and only none is 0."""
    if rate is None:
        return "-"
    if 0 < rate < 0.005:
        return "<1"
    return ">99" if 0.995 <= rate < 1 else f"{100 * rate:.0f}"


def interval(low: float, high: float) -> str:
    """In whole percent, never rounded into certainty."""
    return f"{min(100 * low, 99):.0f}\u2013{max(100 * high, 1):.0f}"


def rate_cell(hits: int, n: int) -> str:
    return f"{percent(hits / n)} ({interval(*wilson(hits, n))})" if n else "-"


def rate_cells(figures: Row, name: str) -> list[str]:
    """The cells under `RATE_HEADER`: a rate, Wilson's interval and the template-level one."""
    bounds = [(figures[f"{name}{kind}_low"], figures[f"{name}{kind}_high"]) for kind in ("", "_template")]
    rate = figures[f"{name}_rate"]
    return [
        "?" if rate is None and is_incomplete(figures) else percent(rate),
        *("-" if pair == (0, 1) else interval(*pair) for pair in bounds),
    ]


def fraction(hits: int, n: int) -> str:
    return f"{hits}/{n}" if n else "-"


def known_fraction(hits: int, n: int, counts: Row) -> str:
    """Return the fraction, or "?" if it would leave out the errors or missing episodes in `counts`."""
    return "?" if is_incomplete(counts) else fraction(hits, n)
