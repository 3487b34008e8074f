"""The probes' records as tables for people."""

from collections.abc import Mapping, Sequence

from vlaprobe.evaluate.interventions import ON_FIRST_SPLIT
from vlaprobe.results.probes.findings import Finding
from vlaprobe.results.tables.content import Row, Table, interval, known_fraction, percent


def figure_tables(rows: Sequence[Row]) -> list[Table]:
    builders = {"minimal_pairs": _minimal_pairs, "reach": _reach, "swap": _swaps, "episodes": _episodes}
    tables = (build([row for row in rows if row["measure"] == name]) for name, build in builders.items())
    return [table for table in tables if table.rows]


def findings_table(findings: Mapping[str, Sequence[Finding]], notes: Sequence[str]) -> Table:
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


def _p(value: float) -> str:
    return "<0.001" if value < 0.001 else f"{value:.3f}"


def _rate(row: Row, name: str) -> str:
    if row[name] is None and not row["unresolved"]:
        return "-"
    rate = "?" if row["unresolved"] else percent(row[name])
    return f"{rate} ({interval(row[f'{name}_low'], row[f'{name}_high'])})"


def _lead(row: Row) -> list[str]:
    word = "dest." if row["word"] == "destination" else row["word"]
    return [row["policy"], word, row["split"] or "(all)", str(row["pairs"])]


def _minimal_pairs(rows: Sequence[Row]) -> Table:
    return Table(
        "Minimal pairs",
        [
            "policy",
            "word\nchanged",
            "split",
            "pairs",
            "choice\nfollows",
            "% (95%)",
            "other\nstays",
            "% (95%)",
        ],
        [
            [
                *_lead(row),
                "?" if row["unresolved"] else f"{row['followed']}/{row['shown']}",
                _rate(row, "follow_rate"),
                "?" if row["unresolved"] else f"{row['stayed']}/{row['other_shown']}",
                _rate(row, "stay_rate"),
            ]
            for row in rows
        ],
        [
            "Follows: it chose what was named both times, which at most 25% do by chance. Other stays: its "
            "choice for the other half of the goal was the same. Both count the pairs that showed the "
            "choice twice."
        ],
        text_columns=3,
    )


def _reach(rows: Sequence[Row]) -> Table:
    counts = ("toward", "away", "same")
    return Table(
        "Reach across minimal pairs",
        ["policy", "word\nchanged", "split", "pairs", *counts, "score\n% (95%)", "p"],
        [
            [
                *_lead(row),
                *(str(row[name]) for name in counts),
                _rate(row, "score"),
                "" if row["p"] is None else _p(row["p"]),
            ]
            for row in rows
        ],
        [
            "Whether the hand's path moved toward what the new word names; the same counts half. Chance is "
            "50%, whatever way a policy drifts. p is corrected."
        ],
        text_columns=3,
    )


def _swaps(rows: Sequence[Row]) -> Table:
    counts = ("pairs", "same_object", "same_place", "neither")
    return Table(
        "Swapped positions",
        ["policy", "split", *(name.replace("_", " ") for name in counts)],
        [[row["policy"], row["split"], *(str(row[name]) for name in counts)] for row in rows],
        ["Where it went after the object that it had chosen changed places with another."],
    )


def _episodes(rows: Sequence[Row]) -> Table:
    """The other experiments beside their baseline, and any others that are incomplete."""
    varied_splits = {row["split"] for row in rows if row["experiment"] in ON_FIRST_SPLIT}
    lines = []
    for row in rows:
        unresolved = row["error"] + row["missing"]
        compared = row["experiment"] in ("baseline", *ON_FIRST_SPLIT) and row["split"] in varied_splits
        if compared or unresolved:
            rate = "?" if unresolved else percent(row["success"] / row["n"])
            picked = row["lifted"] is not None
            lines.append(
                [
                    row["policy"],
                    row["experiment"].replace("destination_", "dest. ").replace("_", " "),
                    row["split"],
                    str(row["n"]),
                    known_fraction(row["object_right"], row["object_shown"], row) if picked else "-",
                    str(row["lifted"]) if picked else "-",
                    f"{rate} ({interval(row['success_low'], row['success_high'])})",
                    str(row["error"]),
                    str(row["missing"]),
                ]
            )
    return Table(
        "Episodes",
        [
            "policy",
            "experiment",
            "split",
            "n",
            "right\nobject",
            "lifted\ntarget",
            "success\n% (95%)",
            "error",
            "miss-\ning",
        ],
        lines,
        ["Blank and nonsense are scored against the goal of the instruction that they replace."],
        text_columns=3,
    )
