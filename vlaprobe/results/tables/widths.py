"""Fits a table into a width: by wrapping its text, then by closing up, then by cutting it into grids.

`rich.table` would fold or cut the numbers of a wide table, and `tabulate` has no limit on a table's width.
"""

import textwrap
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import zip_longest

from rich.cells import cell_len

WIDTH = 80
_NARROWEST_TEXT = 20
Line = Sequence[str]


@dataclass(frozen=True)
class Grid:
    """The text columns, and as many of the others as fit beside them."""

    header: Sequence[Line]
    rows: Sequence[Sequence[Line]]  # a row has several lines where its text wraps
    widths: Sequence[int]
    gap: int  # spaces before each column


def wrap(text: str, width: int = WIDTH) -> list[str]:
    """Return the lines of the text, each at most `width` terminal cells wide."""
    if cell_len(text) <= width:
        return [text]
    # textwrap counts characters, and some are two cells wide.
    tries = (textwrap.wrap(text, count, break_on_hyphens=False) or [""] for count in range(width, 0, -1))
    return next(lines for lines in tries if max(map(cell_len, lines)) <= width)


def fit(header: Sequence[Sequence[str]], rows: Sequence[Line], text_columns: int) -> list[Grid]:
    """Return the grids that together show the table. `header` has the lines of each column's heading."""
    header = [[part for line in heading for part in wrap(line, _NARROWEST_TEXT)] for heading in header]
    widths = [
        max(map(cell_len, [*heading, *(row[column] for row in rows)]))
        for column, heading in enumerate(header)
    ]
    texts, numbers = list(range(text_columns)), list(range(text_columns, len(header)))
    while texts and sum(widths) + 2 * len(widths) > WIDTH:
        widest = max(texts, key=widths.__getitem__)
        if widths[widest] <= _NARROWEST_TEXT:
            break
        widths[widest] -= 1
    if sum(widths) + len(widths) <= WIDTH:
        gap, groups = min((WIDTH - sum(widths)) // len(widths), 2), [texts + numbers]
    else:
        gap, groups = 2, [texts + numbers[:1]]
        for column in numbers[1:]:
            if sum(widths[one] + gap for one in [*groups[-1], column]) > WIDTH:
                groups.append(texts.copy())
            groups[-1].append(column)
    return [_grid(header, rows, {column: widths[column] for column in group}, gap) for group in groups]


def _grid(header: Sequence[Sequence[str]], rows: Sequence[Line], widths: dict[int, int], gap: int) -> Grid:
    # Headings sit on the rule, and cells hang from the top of their row.
    upside_down = zip_longest(*(reversed(header[column]) for column in widths), fillvalue="")
    wrapped = [[wrap(row[column], width) for column, width in widths.items()] for row in rows]
    lines = [list(zip_longest(*cells, fillvalue="")) for cells in wrapped]
    return Grid(list(upside_down)[::-1], lines, list(widths.values()), gap)
