"""Tables for people and for programs, in every format, with users' text kept as text."""

import csv
import io
import json
import re
import textwrap
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from rich.cells import cell_len

from vlaprobe.errors import UnknownNameError
from vlaprobe.evaluate.statistics import wilson

FORMATS = ("table", "md", "csv", "latex", "json")
Row = dict[str, Any]
_WIDTH = 80
_CONTROL_CHARACTERS = re.compile(r"[\x00-\x1f\x7f-\x9f]")
_LATEX = str.maketrans(
    {char: "\\" + char for char in "&%$#_{}"}
    | {
        "\\": r"\textbackslash{}",
        "~": r"\textasciitilde{}",
        "^": r"\textasciicircum{}",
        "<": r"\textless{}",
        ">": r"\textgreater{}",
        "|": r"\textbar{}",
        "[": "{[}",
        "*": "{*}",
        "\u2013": "--",
        "-": "{-}",
    }
)


@dataclass(frozen=True)
class Table:
    """Cells are finished text. The first cell of a row names its group, usually a policy."""

    title: str
    header: Sequence[str]  # a line break, with a hyphen inside a word, is used where space is short
    rows: Sequence[Sequence[str]]
    notes: Sequence[str] = ()
    text_columns: int = 2  # the leading columns that are not numbers


def percent(rate: float) -> str:
    """Whole percent, except that only all is 100 and only none is 0."""
    if 0 < rate < 0.005:
        return "<1"
    return ">99" if 0.995 <= rate < 1 else f"{100 * rate:.0f}"


def interval(low: float, high: float) -> str:
    return f"{100 * low:.0f}\u2013{100 * high:.0f}"


def rate_cell(hits: int, n: int) -> str:
    return f"{percent(hits / n)} ({interval(*wilson(hits, n))})" if n else "-"


def render(tables: Sequence[Table], records: Sequence[Row], format: str) -> str:
    """`json` and `csv` give the `records`, unrounded; the other formats give the `tables`."""
    match format:
        case "json":
            return json.dumps(records, indent=1)
        case "csv":
            return _csv(records)
        case "table" | "md" | "latex":
            one = {"table": _terminal, "md": _markdown, "latex": _latex}[format]
            return "\n\n".join(map(one, tables))
    raise UnknownNameError("format", format, FORMATS)


def _printable(text: str) -> str:
    return _CONTROL_CHARACTERS.sub(" ", text)


def _one_line(heading: str) -> str:
    return heading.replace("-\n", "").replace("\n", " ")


def _terminal(table: Table) -> str:
    """A group's name gets a line of its own, since a policy's can be as wide as the screen."""
    headings = [heading.split("\n") for heading in table.header[1:]]
    depth = max(map(len, headings))
    header = list(zip(*([""] * (depth - len(lines)) + lines for lines in headings), strict=True))
    body = [[_printable(cell) for cell in row[1:]] for row in table.rows]
    widths = [max(map(cell_len, column)) for column in zip(*header, *body, strict=True)]
    gutter = "  " if sum(widths) + 2 * len(widths) <= _WIDTH else " "

    def line(cells: Sequence[str]) -> str:
        padded = []
        for position, (cell, width) in enumerate(zip(cells, widths, strict=True), start=1):
            padding = " " * (width - cell_len(cell))
            padded.append(cell + padding if position < table.text_columns else padding + cell)
        return gutter.join(["", *padded]).rstrip()

    lines = [table.title, *map(line, header), "-" * (sum(widths) + len(gutter) * len(widths))]
    group = None
    for row, cells in zip(table.rows, body, strict=True):
        if row[0] != group:
            group = row[0]
            lines += textwrap.wrap(_printable(group), _WIDTH)
        lines.append(line(cells))
    return "\n".join(lines + [textwrap.fill(_printable(note), _WIDTH) for note in table.notes])


def _markdown(table: Table) -> str:
    def text(raw: str) -> str:
        # An underscore inside a word is already plain text.
        return re.sub(r"[\\`*\[\]<>|&~$]|(?<![^\W_])_|_(?![^\W_])", r"\\\g<0>", _printable(raw))

    def line(cells: Iterable[str]) -> str:
        return f"| {' | '.join(cells)} |"

    rule = ("---" if position < table.text_columns else "---:" for position in range(len(table.header)))
    header = (text(_one_line(heading)) for heading in table.header)
    grid = [line(header), line(rule), *(line(map(text, row)) for row in table.rows)]
    return "\n\n".join([f"**{text(table.title)}**", "\n".join(grid), *map(text, table.notes)])


def _latex(table: Table) -> str:
    def text(raw: str) -> str:
        return _printable(raw).translate(_LATEX)

    def line(cells: Iterable[str]) -> str:
        return " & ".join(cells) + r" \\"

    headings = (
        r"\shortstack{" + r"\\".join(map(text, heading.replace("-\n", "").split("\n"))) + "}"
        for heading in table.header
    )
    return "\n".join(
        [
            r"\begin{table}  % needs \usepackage{booktabs}",
            r"\centering\footnotesize\setlength{\tabcolsep}{3pt}",
            rf"\caption{{{text(' '.join([table.title + '.', *table.notes]))}}}",
            rf"\begin{{tabular}}{{{('l' * table.text_columns).ljust(len(table.header), 'r')}}}",
            r"\toprule",
            line(headings),
            r"\midrule",
            *(line(map(text, row)) for row in table.rows),
            r"\bottomrule",
            r"\end{tabular}",
            r"\end{table}",
        ]
    )


def _csv(records: Sequence[Row]) -> str:
    def cell(value: object) -> object:
        if isinstance(value, Mapping | list):
            return json.dumps(value)
        # A spreadsheet would run text that starts like a formula.
        return f"'{value}" if isinstance(value, str) and value.startswith(tuple("=+-@\t\r")) else value

    output = io.StringIO()
    writer = csv.DictWriter(
        output, list({key: None for record in records for key in record}), lineterminator="\n"
    )
    writer.writeheader()
    writer.writerows({key: cell(value) for key, value in record.items()} for record in records)
    return output.getvalue().removesuffix("\n")
