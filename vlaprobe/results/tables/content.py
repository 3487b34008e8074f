"""A table before it has a format, and the text of its cells."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from vlaprobe.results.statistics import wilson

Row = dict[str, Any]


@dataclass(frozen=True)
class Table:
    """A table whose cells are finished text. The first cell of a row names its group, usually a policy."""

    title: str
    header: Sequence[str]  # a line break, with a hyphen inside a word, is used where space is short
    rows: Sequence[Sequence[str]]
    notes: Sequence[str] = ()
    text_columns: int = 2  # the leading columns that are not numbers
    group_columns: int = 1  # those of them that name the group


def filled(*tables: Table) -> list[Table]:
    """Return those of the tables that have rows."""
    return [table for table in tables if table.rows]


def is_incomplete(counts: Row) -> bool:
    """Return whether any of the episodes in these counts is an error or missing."""
    return bool(counts["error"] or counts["missing"])


def due_key(row: Row, role: str) -> str:
    """Return the key by which a link picks out the object or destination that was to be chosen."""
    return f"due_{role}" if row["several_steps"] else role


def shortened(message: str, width: int = 120) -> str:
    """Return the message, cut to `width` characters."""
    return message if len(message) <= width else message[: width - 3] + "..."


def warning_notes(warnings: Iterable[tuple[str, str]]) -> list[str]:
    """Return a note for each policy and warning, without repeats."""
    return [f"Warning for {policy}: {shortened(message, 400)}" for policy, message in dict.fromkeys(warnings)]


def percent(rate: float | None) -> str:
    """Return a rate in whole percent, except that only all is 100 and only none is 0."""
    if rate is None:
        return "-"
    if 0 < rate < 0.005:
        return "<1"
    return ">99" if 0.995 <= rate < 1 else f"{100 * rate:.0f}"


def interval(low: float, high: float) -> str:
    """Return an interval in whole percent, never rounded into certainty."""
    return f"{min(100 * low, 99):.0f}\u2013{max(100 * high, 1):.0f}"


def rate_cell(hits: int, n: int) -> str:
    """Return a rate with its Wilson interval, such as `50 (25\u201375)`."""
    return f"{percent(hits / n)} ({interval(*wilson(hits, n))})" if n else "-"


def fraction(hits: int, n: int) -> str:
    """Return `hits/n`, or a dash if `n` is zero."""
    return f"{hits}/{n}" if n else "-"


def known_fraction(hits: int, n: int, counts: Row) -> str:
    """Return the fraction, or "?" if it would leave out the errors or missing episodes in `counts`."""
    return "?" if is_incomplete(counts) else fraction(hits, n)
