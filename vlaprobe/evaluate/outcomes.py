"""The layout of a run's main tables: how episodes ended, what was chosen, and how well it was done."""

from collections.abc import Mapping, Sequence

from vlaprobe.evaluate.analysis.figures import DETAILS
from vlaprobe.evaluate.details import detail_tables, pair_table
from vlaprobe.evaluate.tables import RATE_HEADER, Row, Table, fraction, percent, rate_cells, render


def report(rows: Sequence[Row], format: str, details: bool = False) -> str:
    """JSON always has the details; the other formats only when asked."""
    tables = outcome_tables(rows)
    if details:
        tables += detail_tables(rows)
    else:
        tables.append(pair_table([row for row in rows if row["held_out_pairs"]], "Held-out pairs"))
    if format == "csv" and not details:
        rows = [{key: value for key, value in row.items() if key not in DETAILS} for row in rows]
    return render([tables[0], *(table for table in tables[1:] if table.rows)], rows, format)


def outcome_tables(rows: Sequence[Row]) -> list[Table]:
    return [
        _outcomes(rows),
        _grounding(rows, "object", "destination"),
        _grounding(rows, "destination", "object"),
        _control(rows),
        _causes(rows),
    ]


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
            "intervals allow for any result, no rate of success is given where there are some, and the "
            "choices below are those of the other episodes."
        )
    else:
        notes.append("No episode is an error or missing.")
    if seeing := dict.fromkeys(row["policy"] for row in rows if row["privileged"]):
        notes.append(f"Privileged, with access to true poses and goals: {'; '.join(seeing)}.")
    return Table(
        "Outcomes",
        ["policy", "split", "n", "success", *RATE_HEADER, *kinds.values()],
        [
            [row["policy"], row["split"], str(row["n"]), str(row["success"]), *rate_cells(row, "success")]
            + [str(row[kind]) for kind in kinds]
            for row in rows
        ],
        notes,
    )


def _grounding(rows: Sequence[Row], role: str, other: str) -> Table:
    return Table(
        f"{role.capitalize()} grounding",
        ["policy", "split", "right/\nchosen", *RATE_HEADER, "score", "chance\n%", "other\nhalf %"],
        [
            [
                row["policy"],
                row["split"],
                fraction(row[f"{role}_right"], row[f"{role}_shown"]),
                *rate_cells(row, role),
                _score(row[f"{role}_score"]),
                percent(row[f"{role}_chance"]),
                percent(row[f"{role}_other_half"]),
            ]
            for row in rows
        ],
        [
            f"Over the episodes that showed a choice. The score is 0 at chance and 1 if always right. Other "
            f"half is the best guess from the named {other} alone."
        ],
    )


def _score(score: float | None) -> str:
    """As with percentages, only always right is 1."""
    if score is None:
        return "-"
    return ">0.99" if 0.995 <= score < 1 else f"{score:z.2f}"


def _control(rows: Sequence[Row]) -> Table:
    counts = {
        "control_with_destination": "failed,\ndest.\nshown",
        "control_without_destination": "failed,\nnone\nshown",
        "success_after_wrong_choice": "success\nafter\nwrong",
    }
    return Table(
        "Control",
        ["policy", "split", "carried\nout/\nchosen", *RATE_HEADER, "wrong\ngoals\nalone", *counts.values()],
        [
            [
                row["policy"],
                row["split"],
                fraction(row["carried_out"], row["goals_chosen"]),
                *rate_cells(row, "carried_out"),
                fraction(row["wrong_goals_carried_out"], row["wrong_goals_chosen"]),
                *(str(row[key]) for key in counts),
            ]
            for row in rows
        ],
        [
            "How often it carried out the goal it chose, right or wrong. Then its control failures, by "
            "whether they showed a destination, and its successes after a wrong first choice."
        ],
    )


def _causes(rows: Sequence[Row]) -> Table:
    lines = [
        [row["policy"], row["split"], outcome, cause, str(count)]
        for row in rows
        for outcome, causes in row["causes"].items()
        for cause, count in (_commonest_error(causes) if outcome == "error" else causes).items()
    ]
    return Table("Causes", ["policy", "split", "outcome", "cause", "n"], lines, text_columns=4)


def _commonest_error(messages: Mapping[str, int], width: int = 120) -> dict[str, int]:
    (message, count), *others = messages.items()
    shown = {message if len(message) <= width else message[: width - 3] + "...": count}
    return shown | ({"other messages": sum(count for _, count in others)} if others else {})
