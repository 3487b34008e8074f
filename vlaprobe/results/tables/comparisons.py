"""The tables of `compare`."""

from collections.abc import Sequence

from vlaprobe.results.analysis.contrasts import LEVEL
from vlaprobe.results.tables.columns import Column, make_table, value
from vlaprobe.results.tables.content import Row, Table, percent

_MEASURES = {
    "success": "success",
    "object": "object grounding",
    "destination": "destination grounding",
    "carried_out": "carrying out the chosen goal",
}
_VERDICTS = {"untested": "-", "none": "unclear", "these_instructions": "unclear*", "incomplete": "unknown"}


def differences_table(rows: Sequence[Row], privileged: Sequence[str], notes: Sequence[str]) -> Table:
    """Return the table of tests between policies."""
    own_notes = _notes(rows, "n counts the episodes that count for both policies.")
    if privileged:
        own_notes.append(f"Privileged, with access to the scene's truth: {'; '.join(privileged)}.")
    title = f"Differences in {_MEASURES[rows[0]['measure']]} between policies"
    text: list[Column] = [("policies", lambda row: f"{row['first']} vs {row['second']}"), "split"]
    return make_table(title, rows, text, [value("n", "first_n"), *_test_columns()], *own_notes, *notes)


def gaps_table(rows: Sequence[Row], notes: Sequence[str]) -> Table:
    """Return the table of tests between splits."""
    title = f"Gaps in {_MEASURES[rows[0]['measure']]} between splits"
    own_notes = _notes(rows, "A gap weighs templates alike, and pairs them where the splits share them.")
    return make_table(title, rows, ["policy", "first", "second"], _test_columns(), *own_notes, *notes)


def claims(rows: Sequence[Row]) -> list[str]:
    """Return a sentence for each test that names a better side."""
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


def _test_columns() -> list[Column]:
    return [
        ("first\n%", lambda row: _rate(row, "first_rate")),
        ("second\n%", lambda row: _rate(row, "second_rate")),
        value(
            "diff.", "difference", lambda d: "-" if d is None else f"{round(100 * d):+d}".replace("+0", "0")
        ),
        ("templates\nwon\u2013lost", _won_and_lost),
        value("p,\nthese\ninstr.", "episode_p_holm", _p_value),
        value("p, new\ntemp-\nlates", "template_p_holm", _p_value),
        ("better", lambda row: _VERDICTS.get(row["evidence"]) or row["leader"]),
    ]


def _rate(row: Row, key: str) -> str:
    return "?" if row["unresolved"] and row[key] is None else percent(row[key])


def _won_and_lost(row: Row) -> str:
    won, lost = row["templates_won"], row["templates_lost"]
    return "-" if None in (won, lost) else f"{won}\u2013{lost}"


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
