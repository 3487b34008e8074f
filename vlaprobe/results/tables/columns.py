"""Builds a table from records and a list of columns, each of which pairs a heading with its cell."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any

from vlaprobe.results.tables.content import Row, Table, interval, is_incomplete, known_fraction, percent
from vlaprobe.results.tables.formats import one_line

# A heading alone shows the key that it spells: "wrong\noutcome" shows `wrong_outcome`.
Column = str | tuple[str, Callable[[Row], str]]
POLICY_AND_SPLIT = ("policy", "split")


class Link(str):
    """A cell's text, with the conditions that pick out the episodes that it counts."""

    where: Row  # each key has one value, or several


def make_table(
    title: str,
    rows: Iterable[Row],
    text: Sequence[Column],
    numbers: Sequence[Column],
    *notes: str,
    groups: int = 1,
) -> Table:
    """Return a table with a line for each row. The first `groups` of the `text` columns head its sections.

    Example:
        make_table("Success", rows, ["policy", "split"], ["n", value("%", "success_rate", percent)])
    """
    columns = [
        value(one, one_line(one).replace(" ", "_")) if isinstance(one, str) else one
        for one in (*text, *numbers)
    ]
    cells = [[cell(row) for _, cell in columns] for row in rows]
    return Table(title, [heading for heading, _ in columns], cells, notes, len(text), groups)


def value(heading: str, key: str, format: Callable[[Any], str] = str) -> tuple[str, Callable[[Row], str]]:
    """Return a column that shows one key of each row."""
    return heading, lambda row: format(row[key])


def count(heading: str, key: str, **where: object) -> Column:
    """Return a column of counts, which link to the row's episodes that meet `where`."""
    return heading, lambda row: link(row[key], row, **where)


def ratio(heading: str, hits: str, n: str, **where: object) -> Column:
    """Return a column of linked fractions of two keys, which are unknown for an incomplete row."""
    return heading, lambda row: link(known_fraction(row[hits], row[n], row), row, **where)


def right_choices(heading: str, role: str) -> Column:
    """Return a column of how many of the choices of an object or a destination were right."""
    return ratio(heading, f"{role}_right", f"{role}_shown", **{f"{role}_choice": ("right", "wrong")})


def rate_columns(name: str) -> list[Column]:
    """Return columns for a rate, its Wilson interval over episodes, and its interval over templates."""

    def rate(row: Row) -> str:
        return "?" if row[f"{name}_rate"] is None and is_incomplete(row) else percent(row[f"{name}_rate"])

    def bounds(row: Row, key: str) -> str:
        ends = row[f"{key}_low"], row[f"{key}_high"]
        return "-" if ends == (0, 1) else interval(*ends)

    return [
        ("%", rate),
        ("these\ninstr.", lambda row: bounds(row, name)),
        ("new\ntemp-\nlates", lambda row: bounds(row, f"{name}_template")),
    ]


def link(text: object, row: Row, /, **where: object) -> Link:
    """Return `text` as a link to those of the row's episodes that meet `where`, in formats with links."""
    cell = Link(text)
    cell.where = {"policy": row["policy"], "split": row["split"]} | row.get("where", {}) | where
    return cell
