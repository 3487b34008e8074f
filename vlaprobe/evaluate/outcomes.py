"""The attribution table: for each policy and split, how its episodes ended."""

from collections import Counter
from collections.abc import Mapping, Sequence

from vlaprobe.evaluate.attribution import OUTCOMES
from vlaprobe.evaluate.statistics import wilson
from vlaprobe.evaluate.tables import Row, Table, interval, percent, rate_cell


def count_outcomes(episodes: Sequence[Row], planned: int, objects: int) -> Row:
    """The figures of one policy on one split, from the episodes that were played."""
    counts = Counter(episode["outcome"] for episode in episodes)
    missing = planned - len(episodes)
    chose = [episode for episode in episodes if episode["chosen_object"]]
    control = [episode for episode in episodes if episode["outcome"] == "control"]
    causes = Counter((e["outcome"], e["cause"]) for e in episodes if e["cause"])
    return {
        "n": planned,
        **{outcome: counts[outcome] for outcome in OUTCOMES},
        "missing": missing,
        "success_low": wilson(counts["success"], planned)[0],
        "success_high": wilson(counts["success"] + counts["error"] + missing, planned)[1],
        "object_shown": len(chose),
        "object_right": sum(episode["chosen_object"] == episode["object"] for episode in chose),
        "object_chance": 1 / objects,
        "control_with_destination": sum(episode["chosen_destination"] is not None for episode in control),
        "control_without_destination": sum(episode["chosen_destination"] is None for episode in control),
        "success_after_wrong_choice": sum(e["outcome"] == "success" and _chose_wrongly(e) for e in episodes),
        "causes": {
            outcome: {cause: count for (kind, cause), count in causes.most_common() if kind == outcome}
            for outcome in OUTCOMES
            if counts[outcome] and outcome != "success"
        },
    }


def _chose_wrongly(episode: Row) -> bool:
    return any(episode[f"chosen_{role}"] not in (None, episode[role]) for role in ("object", "destination"))


def outcome_tables(rows: Sequence[Row], privileged: Mapping[str, bool]) -> list[Table]:
    return [_outcomes(rows, privileged), _choices(rows), *_causes(rows)]


def _outcomes(rows: Sequence[Row], privileged: Mapping[str, bool]) -> Table:
    kinds = ["grounding", "planning", "control", "undetermined", "error", "missing"]
    if not any(row["planning"] for row in rows):
        kinds.remove("planning")
    headings = {"grounding": "ground-\ning", "undetermined": "undeter-\nmined", "planning": "plan-\nning"}
    notes = ["Intervals are Wilson's at 95%, for these instructions."]
    if unresolved := sum(row["error"] + row["missing"] for row in rows):
        notes.append(
            f"INCOMPLETE: {unresolved} episodes are errors or missing. They are no policy's failures: "
            "intervals allow for any result, and no rate is given where there are some."
        )
    if seeing := [label for label, sees in privileged.items() if sees]:
        notes.append(f"Privileged, with access to true poses and goals: {'; '.join(seeing)}.")
    return Table(
        "Outcomes",
        ["policy", "split", "n", "success", "% (95%)", *(headings.get(kind, kind) for kind in kinds)],
        [
            [row["policy"], row["split"], str(row["n"]), str(row["success"]), _success_rate(row)]
            + [str(row[kind]) for kind in kinds]
            for row in rows
        ],
        notes,
    )


def _success_rate(row: Row) -> str:
    rate = "?" if row["error"] or row["missing"] else percent(row["success"] / row["n"])
    return f"{rate} ({interval(row['success_low'], row['success_high'])})"


def _choices(rows: Sequence[Row]) -> Table:
    return Table(
        "Choices",
        [
            "policy",
            "split",
            "right\nobject",
            "% (95%)",
            "chance\n%",
            "control,\ndest.\nshown",
            "control,\nno dest.\nshown",
            "success\nafter a\nwrong one",
        ],
        [
            [
                row["policy"],
                row["split"],
                f"{row['object_right']}/{row['object_shown']}",
                rate_cell(row["object_right"], row["object_shown"]),
                percent(row["object_chance"]),
                str(row["control_with_destination"]),
                str(row["control_without_destination"]),
                str(row["success_after_wrong_choice"]),
            ]
            for row in rows
        ],
        ["Objects are counted over the episodes that showed a choice of one."],
    )


def _causes(rows: Sequence[Row]) -> list[Table]:
    lines = [
        [row["policy"], row["split"], outcome, cause, str(count)]
        for row in rows
        for outcome, causes in row["causes"].items()
        for cause, count in (_commonest_error(causes) if outcome == "error" else causes).items()
    ]
    return (
        [Table("Causes", ["policy", "split", "outcome", "cause", "n"], lines, text_columns=4)]
        if lines
        else []
    )


def _commonest_error(messages: Mapping[str, int], width: int = 44) -> dict[str, int]:
    (message, count), *others = messages.items()
    shown = {message if len(message) <= width else message[: width - 3] + "...": count}
    return shown | ({"other messages": sum(count for _, count in others)} if others else {})
