"""A run's main tables: how episodes ended, what was chosen, and how well it was done."""

from collections.abc import Iterator, Sequence
from functools import partial
from itertools import groupby

from vlaprobe.results.analysis.cells import ROLES
from vlaprobe.results.analysis.findings import METHOD
from vlaprobe.results.analysis.metrics import DETAILS
from vlaprobe.results.tables.columns import (
    POLICY_AND_SPLIT,
    Column,
    count,
    link,
    make_table,
    rate_columns,
    ratio,
    right_choices,
    value,
)
from vlaprobe.results.tables.content import (
    Row,
    Table,
    filled,
    fraction,
    is_incomplete,
    percent,
    shortened,
    warning_notes,
)
from vlaprobe.results.tables.details import breakdown, detail_tables
from vlaprobe.results.tables.formats import one_line, render

_control_failures = partial(count, outcome="control")
_CONTROL_COUNTS = [
    _control_failures(
        "failed,\ndest.\nshown", "control_with_destination", destination_choice=("right", "wrong")
    ),
    _control_failures("failed,\nnone\nshown", "control_without_destination", destination_choice="none"),
    count("success\nafter\nwrong", "success_after_wrong_choice", outcome="success", chose_wrongly=True),
]


def report(rows: Sequence[Row], format: str, details: bool = False, notes: Sequence[str] = ()) -> str:
    """Return a run's tables as text. JSON always has the details, and other formats only when asked."""
    held_out = [row for row in rows if row["held_out_pairs"]]
    more = detail_tables(rows) if details else [breakdown(held_out, "Held-out pairs", "by_pair", *ROLES)]
    outcomes, *others = [*outcome_tables(rows), *more, _findings(rows, notes)]
    if format == "csv" and not details:
        rows = [{key: row[key] for key in row if key not in (*DETAILS, "findings")} for row in rows]
    return render([*filled(_unresolved(rows)), outcomes, *filled(*others)], rows, format)


def summary(rows: Sequence[Row], notes: Sequence[str]) -> str:
    """Return the short report that `run` prints. What matters most comes last, where it stays in view."""
    first = [*filled(_unresolved(rows)), _choices(rows), *filled(_chores(rows))]
    return render([*first, _outcomes(rows), _findings(rows, notes)], rows, "table")


def outcome_tables(rows: Sequence[Row]) -> list[Table]:
    """Return the main tables, from outcomes to causes."""
    grounding = [_grounding(rows, *roles) for roles in (ROLES, ROLES[::-1])]
    return [_outcomes(rows), *filled(_chores(rows)), *grounding, _control(rows), _causes(rows)]


def _unresolved(rows: Sequence[Row]) -> Table:
    note = (
        "The other episodes are no fair sample, since successes end sooner, and so these rows have no rates. "
        "The command that made the run plays what it lacks."
    )
    title = "INCOMPLETE: episodes without a result"
    return make_table(title, filter(is_incomplete, rows), POLICY_AND_SPLIT, ["n", "error", "missing"], note)


def _outcomes(rows: Sequence[Row]) -> Table:
    kinds = ["ground-\ning", "plan-\nning", "control", "undeter-\nmined"]
    if not any(row["planning"] for row in rows):
        kinds.remove("plan-\nning")
    notes = [
        "Intervals are at 95%: Wilson's for these instructions, and one for new templates like them, which "
        "more episodes of the same templates hardly narrow."
    ]
    if unresolved := sum(row["error"] + row["missing"] for row in rows):
        kinds += ["error", "miss-\ning"]
        notes.append(
            f"INCOMPLETE: {unresolved} episodes are errors or missing. They are no policy's failures: these "
            "intervals allow for any result, and no rate is given where there are some."
        )
    else:
        notes.append("No episode is an error or missing.")
    notes += warning_notes((row["policy"], message) for row in rows for message in row["warnings"])
    notes += [*_clipping(rows), *_privileges(rows)]
    numbers = [count("n", "n"), count("success", "success", outcome="success"), *rate_columns("success")]
    numbers += [count(kind, one_line(kind), outcome=one_line(kind)) for kind in kinds]
    return make_table("Outcomes", rows, POLICY_AND_SPLIT, numbers, *notes)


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
    """Return success by chore, which has no rows for a suite of single steps."""

    def successes(chore: str, row: Row) -> str:
        entry = next((entry for entry in row["by_chore"] if entry["chore"] == chore), None)
        return link(fraction(entry["success"], entry["n"]), row, chore=chore) if entry else "-"

    rows = [row for row in rows if row["by_chore"]]
    chores = dict.fromkeys(entry["chore"] for row in rows for entry in row["by_chore"])
    numbers: list[Column] = [(chore, partial(successes, chore)) for chore in chores]
    numbers += [
        value("all\n%", "success_rate", percent),
        value("% of\noracle", "success_normalised", percent),
    ]
    note = (
        "The last column is success over the oracle's, if the folder has that policy, on the same episodes."
    )
    return make_table("Success by chore", rows, POLICY_AND_SPLIT, numbers, note)


def _clipping(rows: Sequence[Row]) -> list[str]:
    shares = []
    for policy, group in groupby(rows, key=lambda row: row["policy"]):
        clipped, steps = map(sum, zip(*((row["clipped_steps"], row["steps"]) for row in group), strict=True))
        if clipped:
            shares.append(f"{policy}, {clipped} of {steps} ({percent(clipped / steps)}%)")
    return [f"Actions clipped to the arm's reach or range: {'; '.join(shares)}."] if shares else []


def _grounding(rows: Sequence[Row], role: str, other: str) -> Table:
    numbers = [
        right_choices("right/\nchosen", role),
        *rate_columns(role),
        value("score", f"{role}_score", _score),
        value("chance\n%", f"{role}_chance", percent),
        value("other\nhalf %", f"{role}_other_half", percent),
    ]
    note = (
        "Over the episodes that showed a choice. The score is 0 at chance and 1 if always right. Other "
        f"half is the best guess from the named {other} alone. Intervals are at 95%."
    )
    return make_table(f"{role.capitalize()} grounding", rows, POLICY_AND_SPLIT, numbers, note)


def _score(score: float | None) -> str:
    """Format a score so that, as with percentages, only always right is 1."""
    if score is None:
        return "-"
    return ">0.99" if 0.995 <= score < 1 else f"{score:z.2f}"


def _control(rows: Sequence[Row]) -> Table:
    chose = partial(ratio, carried_out=(True, False))
    numbers = [
        chose("carried\nout/\nchosen", "carried_out", "goals_chosen"),
        *rate_columns("carried_out"),
        chose("wrong\ngoals\nalone", "wrong_goals_carried_out", "wrong_goals_chosen", chose_wrongly=True),
        *_CONTROL_COUNTS,
    ]
    note = (
        "How often it carried out the goal it chose, right or wrong. Then its control failures, by whether "
        "they showed a destination, and its successes after a wrong first choice. Intervals are at 95%."
    )
    return make_table("Control", rows, POLICY_AND_SPLIT, numbers, note, *_privileges(rows))


def _choices(rows: Sequence[Row]) -> Table:
    numbers = [
        right_choices("right\nobject", "object"),
        value("chance\n%", "object_chance", percent),
        right_choices("right\ndest.", "destination"),
        value("chance\n%", "destination_chance", percent),
        ratio("carried\nout", "carried_out", "goals_chosen"),
        *_CONTROL_COUNTS,
    ]
    note = (
        "Fractions are of the episodes that showed a choice. Then come control failures, by whether they "
        "showed a destination, and successes after a wrong first choice."
    )
    return make_table("Choices and control", rows, POLICY_AND_SPLIT, numbers, note)


def _causes(rows: Sequence[Row]) -> Table:
    lines = [
        [row["policy"], row["split"], outcome, name, link(n, row, outcome=outcome, cause=causes)]
        for row in rows
        for outcome in row["causes"]
        for name, n, causes in _named_causes(row, outcome)
    ]
    return Table("Causes", ["policy", "split", "outcome", "cause", "n"], lines, text_columns=4)


def _named_causes(row: Row, outcome: str) -> Iterator[tuple[str, int, list[str]]]:
    """Yield a name, a count and the causes in it. Of errors, only the commonest kind is named."""
    if outcome != "error":
        yield from ((cause, n, [cause]) for cause, n in row["causes"][outcome].items())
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
