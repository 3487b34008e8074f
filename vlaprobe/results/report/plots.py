"""Figures for papers, as wide as a page's text."""

import io
from collections.abc import Sequence
from contextlib import ExitStack
from itertools import groupby
from pathlib import Path

from matplotlib import style
from matplotlib.axes import Axes
from matplotlib.colors import to_rgba
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.patches import Patch

from vlaprobe.core.errors import UnknownNameError
from vlaprobe.outputs import SIGNATURE, is_signed, refuse_to_overwrite, replacing
from vlaprobe.records import writing
from vlaprobe.results.report.confusions import ConfusionMatrix, matrices
from vlaprobe.results.report.palette import LOOKS
from vlaprobe.results.tables.content import Row, is_incomplete
from vlaprobe.results.tables.formats import FIGURE_FORMATS, printable
from vlaprobe.results.tables.widths import wrap

_WIDTH, _ROW_HEIGHT, _MATRICES_ACROSS = 6.5, 0.27, 3  # inches
_INK = LOOKS["error"].fill
_STYLE = {
    "font.size": 8,
    "axes.facecolor": "none",  # a policy's name may run across panels
    "axes.titlesize": 8,
    **{f"axes.spines.{side}": False for side in ("top", "right", "left")},
    "ytick.left": False,
    "figure.constrained_layout.use": True,
    "legend.frameon": False,
    "text.parse_math": False,  # labels are users' text
    "pdf.fonttype": 42,  # publishers refuse Type 3
    "savefig.dpi": 300,
    "svg.fonttype": "none",
    "svg.hashsalt": "vlaprobe",
}
_CHANCE: Row = {
    "marker": "^",
    "markersize": 4.5,
    "color": "0.55",
    "mec": "white",
    "mew": 0.4,
    "linestyle": "",
}
_CENTRED: Row = {"ha": "center", "va": "center"}
_BARS: dict[str, Row] = {
    kind: {"facecolor": look.fill, "edgecolor": _INK if kind == "missing" else "white", "linewidth": 0.4}
    for kind, look in LOOKS.items()
}
_MARKS = [
    Line2D([], [], color=_INK, linewidth=2.2, label="95%, these instructions"),
    Line2D([], [], color=_INK, linewidth=0.7, label="95%, new templates"),
    Line2D([], [], label="chance", **_CHANCE),
]


def write_figures(rows: Sequence[Row], folder: Path, format: str) -> list[Path]:
    """Write the figures of outcomes, grounding and any confusions, and return their files."""
    if format not in FIGURE_FORMATS:
        raise UnknownNameError("format", format, FIGURE_FORMATS)
    metadata = {"Software" if format == "png" else "Creator": SIGNATURE}
    undated = {"CreationDate" if format == "pdf" else "Date": None}
    with style.context(["default", _STYLE]), ExitStack() as unfinished:
        plots = {"outcomes": _outcomes(rows), "grounding": _grounding(rows), "confusion": _confusion(rows)}
        files = {name: folder / f"{name}.{format}" for name in plots}
        figures = {files[name]: figure for name, figure in plots.items() if figure}
        for file in figures:
            refuse_to_overwrite(file, "--out")
        with writing(folder):
            folder.mkdir(parents=True, exist_ok=True)
        for file, figure in figures.items():  # all are written before any replaces an earlier one
            # Matplotlib's PDF writer turns a full disk into an AttributeError, so it writes to memory.
            figure.savefig(content := io.BytesIO(), format=format, metadata=metadata | undated)
            unfinished.enter_context(replacing(file)).write_bytes(content.getvalue())
    with writing(folder):
        for outdated in filter(is_signed, files.values() - figures.keys()):
            outdated.unlink()
    return list(figures)


def _rows_figure(rows: Sequence[Row], titles: Sequence[str]) -> tuple[Figure, list[Axes], list[float]]:
    """Return a figure, its panels of 0 to 100%, and each row's place in them, under its policy's name."""
    places, names, bottom = [], [], 0.0
    for policy, group in groupby(rows, key=lambda row: row["policy"] + " (privileged)" * row["privileged"]):
        lines = wrap(printable(policy), 72)
        bottom += 0.55 * len(lines)
        names.append((bottom, "\n".join(lines)))
        for _ in group:
            places.append(bottom + 0.5)
            bottom += 1
        bottom += 0.25
    figure = Figure(figsize=(_WIDTH, 1 + _ROW_HEIGHT * bottom))
    panels = list(figure.subplots(1, len(titles), sharey=True, squeeze=False)[0])
    for panel, title in zip(panels, titles, strict=True):
        panel.set(xlim=(0, 100), ylim=(bottom or 1, 0), xlabel=title)
    splits = [printable(row["split"]) + " (incomplete)" * is_incomplete(row) for row in rows]
    panels[0].set_yticks(places, splits)
    for place, name in names:
        panels[0].text(0, place, name, weight="bold", va="bottom", in_layout=False)
    return figure, panels, places


def _intervals(panel: Axes, row: Row, measure: str, place: float) -> None:
    for kind, mark in zip(("", "_template"), _MARKS, strict=False):
        ends = [100 * row[f"{measure}{kind}_{end}"] for end in ("low", "high")]
        panel.hlines(place, *ends, color=_INK, linewidth=mark.get_linewidth())
    if chance := row.get(f"{measure}_chance"):
        panel.plot(100 * chance, place, **_CHANCE)


def _outcomes(rows: Sequence[Row]) -> Figure:
    figure, (panel,), places = _rows_figure(
        rows, ["% of episodes, with their counts and the intervals of success"]
    )
    for row, place in zip(rows, places, strict=True):
        left = 0.0
        for kind, look in LOOKS.items():
            if share := 100 * row[kind] / row["n"]:
                panel.barh(place - 0.1, share, 0.56, left, **_BARS[kind])
                if share > 1.4 * len(str(row[kind])) + 0.5:
                    panel.text(left + share / 2, place - 0.07, row[kind], color=look.ink, size=7, **_CENTRED)
                left += share
        _intervals(panel, row, "success", place + 0.32)
    keys = [Patch(label=kind, **_BARS[kind]) for kind in LOOKS if any(row[kind] for row in rows)]
    figure.legend(handles=[*keys, *_MARKS], loc="outside upper center", ncols=4)
    return figure


def _grounding(rows: Sequence[Row]) -> Figure:
    titles = {"object": "right object, %", "destination": "right destination, %"}
    titles["carried_out"] = "carried out its choice, %"
    figure, panels, places = _rows_figure(rows, list(titles.values()))
    for panel, measure in zip(panels, titles, strict=True):
        panel.set_xlim(-4, 104)
        for row, place in zip(rows, places, strict=True):
            panel.axhline(place, color="0.92", linewidth=0.5, zorder=0)
            if (rate := row[f"{measure}_rate"]) is not None or is_incomplete(row):
                _intervals(panel, row, measure, place)
            if rate is not None:
                panel.plot(100 * rate, place, "o", color=LOOKS["success"].fill, mec=_INK, markersize=5)
    figure.legend(handles=_MARKS, loc="outside upper center", ncols=3)
    return figure


def _confusion(rows: Sequence[Row]) -> Figure | None:
    if not (found := matrices(rows)):
        return None
    down, tallest = -(-len(found) // _MATRICES_ACROSS), max(len(matrix.rows) for matrix in found)
    figure = Figure(figsize=(_WIDTH, down * (1.1 + _ROW_HEIGHT * tallest)))
    for number, matrix in enumerate(found, start=1):
        _matrix(figure.add_subplot(down, _MATRICES_ACROSS, number), matrix)
    figure.supxlabel("chosen", size=8)
    figure.supylabel("named", size=8)
    return figure


def _matrix(panel: Axes, matrix: ConfusionMatrix) -> None:
    for y, cells in enumerate(matrix.rows.values()):
        for x, cell in enumerate(cells):
            look = LOOKS[cell.kind]
            panel.bar(x, 0.94, 0.96, y - 0.47, color=to_rgba(look.fill, cell.share) if cell.share else "0.97")
            panel.text(x, y, cell.count, color=look.ink if cell.share > 0.7 else _INK, **_CENTRED)
    panel.set_title(
        "\n".join([*wrap(printable(matrix.policy), 24), f"{printable(matrix.split)}, {matrix.role}"])
    )
    panel.set_xticks(
        range(len(matrix.header)), map(printable, matrix.header), rotation=35, ha="right", size=7
    )
    panel.set_yticks(range(len(matrix.rows)), map(printable, matrix.rows), size=7)
    panel.set_ylim(len(matrix.rows) - 0.5, -0.5)
    panel.tick_params(length=0)
    panel.spines["bottom"].set_visible(False)
