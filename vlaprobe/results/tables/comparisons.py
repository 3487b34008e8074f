"""The layout of `compare`'s figures."""

from collections.abc import Sequence

from vlaprobe.results.analysis.contrasts import LEVEL
from vlaprobe.results.tables.content import Row, Table, percent

_MEASURES = {
    "success": "success",
    "object": "object grounding",
    "destination": "destination grounding",
    "carried_out": "carrying out the chosen goal",
}
_HEADER = [
    "first\n%",
    "second\n%",
    "diff.",
    "templates\nwon\u2013lost",
    "p,\nthese\ninstr.",
    "p, new\ntemp-\nlates",
]


def comparison_tables(
    differences: Sequence[Row], gaps: Sequence[Row], privileged: Sequence[str]
) -> list[Table]:
    tables = [_differences(differences, privileged)] if differences else []
    return [*tables, _gaps(gaps)] if gaps else tables


def claims(rows: Sequence[Row]) -> list[str]:
    """The tests that name a better side, as sentences."""
    sentences = []
    for row in rows:
        if row["better"] is not None:
            sides = [_with_rate(row, side) for side in ("first", "second")]
            better, worse = sides if row["leader"] == "first" else sides[::-1]
            certain = ", however the episodes without a result would end" * bool(row["unresolved"])
            if row["kind"] == "policies":
                sentences.append(f"On {row['split']}, {better} does better than {worse}{certain}.")
            else:
                sentences.append(f"{row['policy']} does better on {better} than on {worse}{certain}.")
    return sentences


def _with_rate(row: Row, side: str) -> str:
    rate = row[f"{side}_rate"]
    return str(row[side]) if rate is None else f"{row[side]} ({percent(rate)}%)"


def _differences(rows: Sequence[Row], privileged: Sequence[str]) -> Table:
    notes = _notes(rows, "n counts the episodes that count for both policies.")
    if privileged:
        notes.append(f"Privileged, with access to the scene's truth: {'; '.join(privileged)}.")
    return Table(
        f"Differences in {_MEASURES[rows[0]['measure']]} between policies",
        ["policies", "split", "n", *_HEADER, "better"],
        [
            [f"{row['first']} vs {row['second']}", row["split"], str(row["first_n"]), *_figures(row)]
            for row in rows
        ],
        notes,
    )


def _gaps(rows: Sequence[Row]) -> Table:
    return Table(
        f"Gaps in {_MEASURES[rows[0]['measure']]} between splits",
        ["policy", "first", "second", *_HEADER, "better"],
        [[row["policy"], row["first"], row["second"], *_figures(row)] for row in rows],
        _notes(rows, "A gap weighs templates alike, and pairs them where the splits share them."),
        text_columns=3,
    )


def _figures(row: Row) -> list[str]:
    verdicts = {"untested": "-", "none": "unclear", "these_instructions": "unclear*", "incomplete": "unknown"}
    tallied = None not in (row["templates_won"], row["templates_lost"])
    return [
        *(
            "?" if row["unresolved"] and rate is None else percent(rate)
            for rate in (row["first_rate"], row["second_rate"])
        ),
        "-" if row["difference"] is None else f"{round(100 * row['difference']):+d}".replace("+0", "0"),
        f"{row['templates_won']}\u2013{row['templates_lost']}" if tallied else "-",
        _p_value(row["episode_p_holm"]),
        _p_value(row["template_p_holm"]),
        verdicts.get(row["evidence"]) or row["leader"],
    ]


def _p_value(p: float | None) -> str:
    if p is None:
        return "-"
    return "<.001" if p < 0.001 else f"{p:.3f}".removeprefix("0").replace("1.000", "1")


def _notes(rows: Sequence[Row], first: str) -> list[str]:
    tests = sum(row["evidence"] != "untested" for row in rows)
    notes = [
        f"{first} p has Holm's correction for {tests} test{'s' * (tests != 1)}. Better means on a "
        f"typical template, where p for new templates is at most {LEVEL}; unclear does not mean equal."
    ]
    if any(row["evidence"] == "these_instructions" for row in rows):
        notes.append("* They differ on these instructions, but on too few templates to say so of others.")
    if unresolved := max(row["unresolved"] for row in rows):
        notes.insert(
            0,
            f"INCOMPLETE: up to {unresolved} episodes in a row are errors or missing. Their rates are "
            "unknown, and a side is called better only if it would be however those episodes end. The "
            "command that made the run finishes it.",
        )
    return notes
