"""Tables for people and for programs, in every format, with users' text kept as text."""

import csv
import io
import json
import re
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace

from rich.cells import cell_len

from vlaprobe.core.errors import UnknownNameError
from vlaprobe.results.tables.content import Row, Table
from vlaprobe.results.tables.widths import Grid, Line, fit, wrap

FORMATS = ("table", "md", "csv", "latex", "json")
FIGURE_FORMATS = ("pdf", "svg", "png")
_LINES_ON_A_PAGE = 40
# With those that break lines or reverse the text after them.
_CONTROL_CHARACTERS = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069]")
_LATEX = str.maketrans(
    {char: "\\" + char for char in "&%$#_{}"}
    | {
        "\\": r"\textbackslash{}",
        "~": r"\textasciitilde{}",
        "^": r"\textasciicircum{}",
        "<": r"\textless{}",
        ">": r"\textgreater{}",
        "|": r"\textbar{}",
        "`": r"\textasciigrave{}",
        "[": "{[}",
        "*": "{*}",
        "\u2013": "--",
        "-": "{-}",
    }
)


class Tabular(ABC):
    """A result that has records for programs and tables for people. Printing it shows the tables."""

    @abstractmethod
    def table(self) -> Sequence[Row]:
        """Return the records, unrounded."""

    @abstractmethod
    def tables(self) -> Sequence[Table]:
        """Return the tables."""

    def report(self, format: str = "table") -> str:
        """Return the result as text, in the format `table`, `md`, `csv`, `latex` or `json`."""
        return render(self.tables(), self.table(), format)

    def __str__(self) -> str:
        return self.report()


def render(tables: Sequence[Table], records: Sequence[Row], format: str) -> str:
    """Return the `records`, unrounded, as `json` or `csv`, or the `tables` in any other format."""
    match format:
        case "json":
            return json.dumps(records, indent=1)
        case "csv":
            return _csv(records)
        case "table" | "md" | "latex":
            one = {"table": _terminal, "md": _markdown, "latex": _latex}[format]
            return "\n\n".join(map(one, tables))
    raise UnknownNameError("format", format, FORMATS)


def printable(text: str) -> str:
    """Return the text with a space in place of each control character."""
    return _CONTROL_CHARACTERS.sub(" ", text)


def one_line(heading: str) -> str:
    """Return a heading without its line breaks and their hyphens."""
    return heading.replace("-\n", "").replace("\n", " ")


def _grids(table: Table) -> Iterator[tuple[Grid, list[tuple[str, Sequence[Line]]]]]:
    """Yield grids that fit the width, with each row's group, whose name gets a line of its own."""
    skipped = table.group_columns
    groups = [printable(" / ".join(row[:skipped])) for row in table.rows]
    header = [list(map(printable, heading.split("\n"))) for heading in table.header[skipped:]]
    body = [list(map(printable, row[skipped:])) for row in table.rows]
    for grid in fit(header, body, max(table.text_columns - skipped, 0)):
        yield grid, list(zip(groups, grid.rows, strict=True))


def _terminal(table: Table) -> str:
    def line(cells: Line, grid: Grid) -> str:
        padded = []
        for column, (cell, width) in enumerate(zip(cells, grid.widths, strict=True), table.group_columns):
            padding = " " * (width - cell_len(cell))
            padded.append(cell + padding if column < table.text_columns else padding + cell)
        return (" " * grid.gap).join(["", *padded]).rstrip()

    lines = wrap(printable(table.title))
    for grid, rows in _grids(table):
        lines += [line(cells, grid) for cells in grid.header]
        lines.append("-" * sum(width + grid.gap for width in grid.widths))
        previous = None
        for group, row in rows:
            lines += wrap(group) if group != previous else []
            lines += [line(cells, grid) for cells in row]
            previous = group
    return "\n".join(lines + [part for note in table.notes for part in wrap(printable(note))])


def _markdown(table: Table) -> str:
    def text(raw: str) -> str:
        # An underscore inside a word is already plain text.
        return re.sub(r"[\\`*\[\]<>|&~$]|(?<![^\W_])_|_(?![^\W_])", r"\\\g<0>", printable(raw))

    def line(cells: Iterable[str]) -> str:
        return f"| {' | '.join(cells)} |"

    rule = ("---" if position < table.text_columns else "---:" for position in range(len(table.header)))
    header = (text(one_line(heading)) for heading in table.header)
    lines = [line(header), line(rule), *(line(map(text, row)) for row in table.rows)]
    return "\n\n".join([f"**{text(table.title)}**", "\n".join(lines), *map(text, table.notes)])


def _latex(table: Table) -> str:
    """Lay out as in the terminal, whose 80 columns fit an article's page. Hyphenate headings only to fit."""
    floats: list[tuple[Grid, list[str]]] = []
    caption = " ".join([f"{table.title}.", *table.notes])
    whole_words = replace(table, header=[heading.replace("-\n", "") for heading in table.header])
    for grid, rows in min((list(_grids(one)) for one in (whole_words, table)), key=len):
        pages: list[list[str]] = [[]]
        previous = None
        for group, row in rows:
            under_caption = not floats and len(pages) == 1  # notes and warnings can make the first one long
            if pages[-1] and len(pages[-1]) + under_caption * len(wrap(caption, 60)) >= _LINES_ON_A_PAGE:
                pages.append([])
            if group != previous or not pages[-1]:
                span = rf"\multicolumn{{{len(grid.widths)}}}{{@{{}}l}}"
                pages[-1] += [rf"{span}{{\itshape {_tex(part)}}} \\" for part in wrap(group, 60)]
            pages[-1] += map(_tex_line, row)
            previous = group
        floats += [(grid, page) for page in pages]
    captions = [caption] + [f"{table.title}, continued."] * len(floats)
    return "\n\n".join(
        _tex_float(grid, page, text, table.text_columns - table.group_columns)
        for (grid, page), text in zip(floats, captions, strict=False)
    )


def _tex_float(grid: Grid, body: Sequence[str], caption: str, text_columns: int) -> str:
    columns = ("l" * text_columns).ljust(len(grid.widths), "r")
    begin, end = rf"\begin{{tabular}}{{{columns}}}", r"\end{tabular}"
    if grid.gap < 2:  # tight in a terminal, but narrow letters leave room to share out
        begin, end = (
            rf"\begin{{tabular*}}{{\linewidth}}{{@{{\extracolsep{{\fill}}}}{columns}}}",
            r"\end{tabular*}",
        )
    return "\n".join(
        [
            r"\begin{table}[htbp]  % needs \usepackage{booktabs}",
            rf"\centering\footnotesize\setlength{{\tabcolsep}}{{{1.5 * grid.gap:g}pt}}",
            rf"\caption{{{_tex(caption)}}}\smallskip",
            begin,
            r"\toprule",
            *map(_tex_line, grid.header),
            r"\midrule",
            *body,
            r"\bottomrule",
            end,
            # LaTeX stops with an error if too many full pages wait for a place.
            r"\end{table}" + r"\clearpage" * (len(body) >= _LINES_ON_A_PAGE),
        ]
    )


def _tex_line(cells: Line) -> str:
    return " & ".join(map(_tex, cells)) + r" \\"


def _tex(text: str) -> str:
    return printable(text).translate(_LATEX)


def _csv(records: Sequence[Row]) -> str:
    def cell(value: object) -> object:
        if isinstance(value, Mapping | list):
            return json.dumps(value)
        # A spreadsheet would run text that starts like a formula.
        return f"'{value}" if isinstance(value, str) and value.startswith(tuple("=+-@\t\r\n")) else value

    output = io.StringIO()
    writer = csv.DictWriter(
        output, list({key: None for record in records for key in record}), lineterminator="\n"
    )
    writer.writeheader()
    writer.writerows({key: cell(value) for key, value in record.items()} for record in records)
    return output.getvalue().removesuffix("\n")
