"""The layout of `compare`'s figures."""

from collections.abc import Sequence

from vlaprobe.evaluate.analysis.contrasts import LEVEL
from vlaprobe.evaluate.tables.content import Row, Table, percent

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
            sides = [f"{row[side]} ({percent(row[f'{side}_rate'])}%)" for side in ("first", "second")]
            better, worse = sides if row["difference"] > 0 else sides[::-1]
            if row["kind"] == "policies":
                sentences.append(f"On {row['split']}, {better} does better than {worse}.")
            else:
                sentences.append(f"{row['policy']} does better on {better} than on {worse}.")
    return sentences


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
    verdicts = {"untested": "-", "none": "unclear", "these_instructions": "unclear*"}
    return [
        percent(row["first_rate"]),
        percent(row["second_rate"]),
        "-" if row["difference"] is None else f"{round(100 * row['difference']):+d}".replace("+0", "0"),
        f"{row['templates_won']}\u2013{row['templates_lost']}" if row["paired"] else "-",
        _p_value(row["episode_p_holm"]),
        _p_value(row["template_p_holm"]),
        verdicts.get(row["evidence"]) or ("first" if row["difference"] > 0 else "second"),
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
        notes.append(
            f"INCOMPLETE: errors and missing episodes, up to {unresolved} in a row, are left out, "
            "so the rows speak only of the rest. --split leaves out a whole split."
        )
    return notes
