"""Lays out the probes' records as tables."""

from collections.abc import Mapping, Sequence
from itertools import product

from vlaprobe.evaluate.interventions import ON_FIRST_SPLIT
from vlaprobe.results.formatting import (
    Row,
    Table,
    filled,
    interval,
    is_incomplete,
    known_fraction,
    percent,
)
from vlaprobe.results.probes.findings import Finding
from vlaprobe.results.tables.columns import POLICY_AND_SPLIT, Column, make_table, value

_PAIR_NAMES: list[Column] = [
    "policy",
    value("word\nchanged", "word", lambda word: word.replace("destination", "dest.")),
    value("split", "split", lambda split: split or "(all)"),
]


def metric_tables(rows: Sequence[Row]) -> list[Table]:
    """Return a table for each kind of measure among the rows."""
    builders = {"minimal_pairs": _minimal_pairs, "reach": _reach, "swap": _swaps, "episodes": _episodes}
    return filled(*(build([r for r in rows if r["measure"] == name]) for name, build in builders.items()))


def findings_table(findings: Mapping[str, Sequence[Finding]], notes: Sequence[str]) -> Table:
    """Return the table of each policy's findings."""
    rows = []
    for policy, found in findings.items():
        rows += [[policy, "fault" if one.fault else "", one.text, _p(one.p)] for one in found]
        if not found:
            rows.append([policy, "", "These episodes support no finding.", ""])
    method = (
        "Exact sign tests over layouts, for these instructions, with Holm's correction over all the tests of "
        "a policy. No finding is no proof that a fault is absent."
    )
    return Table("Findings", ["policy", "", "finding", "p"], rows, [*notes, method], text_columns=3)


def _p(p: float | None) -> str:
    return "" if p is None else "<0.001" if p < 0.001 else f"{p:.3f}"


def _rate(heading: str, key: str) -> Column:
    def cell(row: Row) -> str:
        rate = "?" if row["unresolved"] else percent(row[key])
        return rate if rate == "-" else f"{rate} ({interval(row[f'{key}_low'], row[f'{key}_high'])})"

    return heading, cell


def _minimal_pairs(rows: Sequence[Row]) -> Table:
    numbers: list[Column] = [
        "pairs",
        ("choice\nfollows", lambda row: "?" if row["unresolved"] else f"{row['followed']}/{row['shown']}"),
        _rate("% (95%)", "follow_rate"),
        ("other\nstays", lambda row: "?" if row["unresolved"] else f"{row['stayed']}/{row['other_shown']}"),
        _rate("% (95%)", "stay_rate"),
    ]
    note = (
        "Follows: it chose what was named both times, which at most 25% do by chance. Other stays: its "
        "choice for the other half of the goal was the same. Both count the pairs that showed the "
        "choice twice."
    )
    return make_table("Minimal pairs", rows, _PAIR_NAMES, numbers, note)


def _reach(rows: Sequence[Row]) -> Table:
    numbers = ["pairs", "toward", "away", "same", _rate("score\n% (95%)", "score"), value("p", "p", _p)]
    note = (
        "Whether the hand's path moved toward what the new word names; the same counts half. Chance is "
        "50%, whatever way a policy drifts. p is corrected."
    )
    return make_table("Reach across minimal pairs", rows, _PAIR_NAMES, numbers, note)


def _swaps(rows: Sequence[Row]) -> Table:
    counts = ["pairs", "same object", "same place", "neither"]
    note = "Where it went after the object that it had chosen changed places with another."
    return make_table("Swapped positions", rows, POLICY_AND_SPLIT, counts, note)


def _episodes(rows: Sequence[Row]) -> Table:
    """Return the other experiments beside their baseline, and any others that are incomplete."""

    def right_objects(row: Row) -> str:
        return "-" if row["lifted"] is None else known_fraction(row["object_right"], row["object_shown"], row)

    def success(row: Row) -> str:
        rate = "?" if is_incomplete(row) else percent(row["success"] / row["n"])
        return f"{rate} ({interval(row['success_low'], row['success_high'])})"

    varied_splits = {row["split"] for row in rows if row["experiment"] in ON_FIRST_SPLIT}
    compared = set(product(("baseline", *ON_FIRST_SPLIT), varied_splits))
    rows = [row for row in rows if (row["experiment"], row["split"]) in compared or is_incomplete(row)]
    name = value("experiment", "experiment", lambda n: n.replace("destination_", "dest. ").replace("_", " "))
    lifted = value("lifted\ntarget", "lifted", lambda n: "-" if n is None else str(n))
    numbers = (
        "n",
        ("right\nobject", right_objects),
        lifted,
        ("success\n% (95%)", success),
        "error",
        "miss-\ning",
    )
    note = "Blank and nonsense are scored against the goal of the instruction that they replace."
    return make_table("Episodes", rows, ["policy", name, "split"], numbers, note)
