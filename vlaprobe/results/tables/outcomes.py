"""The layout of a run's main tables: how episodes ended, what was chosen, and how well it was done."""

from collections.abc import Iterator, Sequence
from itertools import groupby

from vlaprobe.results.analysis.cells import ROLES
from vlaprobe.results.analysis.findings import METHOD
from vlaprobe.results.analysis.metrics import DETAILS
from vlaprobe.results.tables.content import (
    RATE_HEADER,
    Row,
    Table,
    fraction,
    is_incomplete,
    known_fraction,
    linked,
    percent,
    rate_cells,
    shortened,
    warning_notes,
)
from vlaprobe.results.tables.details import detail_tables, pair_table, right_choices
from vlaprobe.results.tables.formats import render

_CONTROL_HEADER = ("failed,\ndest.\nshown", "failed,\nnone\nshown", "success\nafter\nwrong")


def report(rows: Sequence[Row], format: str, details: bool = False, notes: Sequence[str] = ()) -> str:
    """JSON always has the details; the other formats only when asked."""
    tables = outcome_tables(rows)
    if details:
        tables += detail_tables(rows)
    else:
        tables.append(pair_table([row for row in rows if row["held_out_pairs"]], "Held-out pairs"))
    tables.append(_findings(rows, notes))
    if format == "csv" and not details:
        rows = [{key: row[key] for key in row if key not in (*DETAILS, "findings")} for row in rows]
    return render(
        [*_unresolved(rows), tables[0], *(table for table in tables[1:] if table.rows)], rows, format
    )


def summary(rows: Sequence[Row], notes: Sequence[str]) -> str:
    """The least that is safe to read, for a terminal, where what comes last stays in view."""
    chores = [table] if (table := _chores(rows)).rows else []
    return render(
        [*_unresolved(rows), _choices(rows), *chores, _outcomes(rows), _findings(rows, notes)], rows, "table"
    )


def outcome_tables(rows: Sequence[Row]) -> list[Table]:
    return [
        _outcomes(rows),
        *([chores] if (chores := _chores(rows)).rows else []),
        _grounding(rows, "object", "destination"),
        _grounding(rows, "destination", "object"),
        _control(rows),
        _causes(rows),
    ]


def _unresolved(rows: Sequence[Row]) -> list[Table]:
    """Return the table that comes before all others, if any episode is an error or missing."""
    lines = [
        [row["policy"], row["split"], *(str(row[key]) for key in ("n", "error", "missing"))]
        for row in rows
        if is_incomplete(row)
    ]
    note = (
        "The other episodes are no fair sample, since successes end sooner, and so these rows have no rates. "
        "The command that made the run plays what it lacks."
    )
    title = "INCOMPLETE: episodes without a result"
    return [Table(title, ["policy", "split", "n", "error", "missing"], lines, [note])] if lines else []


def _outcomes(rows: Sequence[Row]) -> Table:
    kinds = {"grounding": "ground-\ning", "planning": "plan-\nning", "control": "control"}
    kinds["undetermined"] = "undeter-\nmined"
    if not any(row["planning"] for row in rows):
        del kinds["planning"]
    notes = [
        "Intervals are at 95%: Wilson's for these instructions, and one for new templates like them, which "
        "more episodes of the same templates hardly narrow."
    ]
    if unresolved := sum(row["error"] + row["missing"] for row in rows):
        kinds |= {"error": "error", "missing": "miss-\ning"}
        notes.append(
            f"INCOMPLETE: {unresolved} episodes are errors or missing. They are no policy's failures: these "
            "intervals allow for any result, and no rate is given where there are some."
        )
    else:
        notes.append("No episode is an error or missing.")
    notes += warning_notes((row["policy"], message) for row in rows for message in row["warnings"])
    notes += _clipping(rows)
    notes += _privileges(rows)
    return Table(
        "Outcomes",
        ["policy", "split", "n", "success", *RATE_HEADER, *kinds.values()],
        [
            [row["policy"], row["split"], linked(row["n"], row)]
            + [linked(row["success"], row, outcome="success"), *rate_cells(row, "success")]
            + [linked(row[kind], row, outcome=kind) for kind in kinds]
            for row in rows
        ],
        notes,
    )


def _privileges(rows: Sequence[Row]) -> Iterator[str]:
    planners = {row["policy"]: row["planner_uses"] for row in rows if row["planner_uses"] is not None}
    if seeing := dict.fromkeys(
        r["policy"] for r in rows if r["privileged"] and not planners.get(r["policy"])
    ):
        yield f"Privileged, with access to true poses and goals: {'; '.join(seeing)}."
    if told := [f"{label} ({uses.replace(' ', ', ')})" for label, uses in planners.items() if uses]:
        yield f"Privileged planners, with what the scene tells them: {'; '.join(told)}."
    if planners:
        yield "Planners' skills are carried out by the scripted controller, which reads true poses."


def _chores(rows: Sequence[Row]) -> Table:
    """It has no rows for a suite of single steps."""
    rows = [row for row in rows if row["by_chore"]]
    kinds = list({entry["chore"]: None for row in rows for entry in row["by_chore"]})
    lines = []
    for row in rows:
        entries = {entry["chore"]: entry for entry in row["by_chore"]}
        counts = [
            linked(fraction(entries[kind]["success"], entries[kind]["n"]), row, chore=kind)
            if kind in entries
            else "-"
            for kind in kinds
        ]
        lines.append(
            [
                row["policy"],
                row["split"],
                *counts,
                *map(percent, (row["success_rate"], row["success_normalised"])),
            ]
        )
    note = (
        "The last column is success over the oracle's, if the folder has that policy, on the same episodes."
    )
    return Table("Success by chore", ["policy", "split", *kinds, "all\n%", "% of\noracle"], lines, [note])


def _clipping(rows: Sequence[Row]) -> list[str]:
    shares = []
    for policy, group in groupby(rows, key=lambda row: row["policy"]):
        clipped, steps = map(sum, zip(*((row["clipped_steps"], row["steps"]) for row in group), strict=True))
        if clipped:
            shares.append(f"{policy}, {clipped} of {steps} ({percent(clipped / steps)}%)")
    return [f"Actions clipped to the arm's reach or range: {'; '.join(shares)}."] if shares else []


def _grounding(rows: Sequence[Row], role: str, other: str) -> Table:
    return Table(
        f"{role.capitalize()} grounding",
        ["policy", "split", "right/\nchosen", *RATE_HEADER, "score", "chance\n%", "other\nhalf %"],
        [
            [
                row["policy"],
                row["split"],
                right_choices(row, row, role),
                *rate_cells(row, role),
                _score(row[f"{role}_score"]),
                percent(row[f"{role}_chance"]),
                percent(row[f"{role}_other_half"]),
            ]
            for row in rows
        ],
        [
            f"Over the episodes that showed a choice. The score is 0 at chance and 1 if always right. Other "
            f"half is the best guess from the named {other} alone. Intervals are at 95%."
        ],
    )


def _score(score: float | None) -> str:
    """As with percentages, only always right is 1."""
    if score is None:
        return "-"
    return ">0.99" if 0.995 <= score < 1 else f"{score:z.2f}"


def _control(rows: Sequence[Row]) -> Table:
    return Table(
        "Control",
        ["policy", "split", "carried\nout/\nchosen", *RATE_HEADER, "wrong\ngoals\nalone", *_CONTROL_HEADER],
        [
            [
                row["policy"],
                row["split"],
                linked(_carried_out(row), row, carried_out=(True, False)),
                *rate_cells(row, "carried_out"),
                linked(
                    known_fraction(row["wrong_goals_carried_out"], row["wrong_goals_chosen"], row),
                    row,
                    carried_out=(True, False),
                    chose_wrongly=True,
                ),
                *_control_counts(row),
            ]
            for row in rows
        ],
        [
            "How often it carried out the goal it chose, right or wrong. Then its control failures, by "
            "whether they showed a destination, and its successes after a wrong first choice. Intervals "
            "are at 95%.",
            *_privileges(rows),
        ],
    )


def _carried_out(row: Row) -> str:
    return known_fraction(row["carried_out"], row["goals_chosen"], row)


def _control_counts(row: Row) -> list[str]:
    return [
        linked(
            row["control_with_destination"], row, outcome="control", destination_choice=("right", "wrong")
        ),
        linked(row["control_without_destination"], row, outcome="control", destination_choice="none"),
        linked(row["success_after_wrong_choice"], row, outcome="success", chose_wrongly=True),
    ]


def _choices(rows: Sequence[Row]) -> Table:
    return Table(
        "Choices and control",
        [
            "policy",
            "split",
            "right\nobject",
            "chance\n%",
            "right\ndest.",
            "chance\n%",
            "carried\nout",
            *_CONTROL_HEADER,
        ],
        [
            [row["policy"], row["split"]]
            + [
                cell
                for role in ROLES
                for cell in (right_choices(row, row, role), percent(row[f"{role}_chance"]))
            ]
            + [_carried_out(row), *_control_counts(row)]
            for row in rows
        ],
        [
            "Fractions are of the episodes that showed a choice. Then come control failures, by whether they "
            "showed a destination, and successes after a wrong first choice."
        ],
    )


def _causes(rows: Sequence[Row]) -> Table:
    lines = [
        [row["policy"], row["split"], outcome, name, linked(count, row, outcome=outcome, cause=causes)]
        for row in rows
        for outcome in row["causes"]
        for name, count, causes in _named_causes(row, outcome)
    ]
    return Table("Causes", ["policy", "split", "outcome", "cause", "n"], lines, text_columns=4)


def _named_causes(row: Row, outcome: str) -> Iterator[tuple[str, int, list[str]]]:
    """Yield a name, a count and the causes in it. Of errors, only the commonest kind is named."""
    if outcome != "error":
        yield from ((cause, count, [cause]) for cause, count in row["causes"][outcome].items())
        return
    commonest, *others = row["error_kinds"]
    example, *alike = commonest["messages"]
    yield shortened(example) + " (and the like)" * bool(alike), commonest["n"], commonest["messages"]
    if others:
        messages = [message for kind in others for message in kind["messages"]]
        yield "other messages", row["error"] - commonest["n"], messages


def _findings(rows: Sequence[Row], notes: Sequence[str]) -> Table:
    lines = []
    for policy, group in groupby(rows, key=lambda row: row["policy"]):
        flawless = []
        for row in group:
            if row["success"] == row["n"]:
                flawless.append(f"{row['split']} ({row['n']})")
            else:
                lines.append([policy, " ".join(finding["text"] for finding in row["findings"])])
        if flawless:
            lines.append([policy, f"Every episode succeeds on {', '.join(flawless)}."])
    return Table("Findings", ["policy", "finding"], lines, [METHOD, *notes])
