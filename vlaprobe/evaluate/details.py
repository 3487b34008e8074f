"""The layout of a run's long tables: confusions, breakdowns and biases."""

from collections.abc import Mapping, Sequence

from vlaprobe.evaluate.analysis.cells import ROLES
from vlaprobe.evaluate.tables import RATE_HEADER, Row, Table, fraction, interval, percent, rate_cells


def detail_tables(rows: Sequence[Row]) -> list[Table]:
    return [
        *(_confusion(rows, role) for role in ROLES),
        pair_table(rows, "By pair"),
        _breakdown(rows, "By word", "by_word", {"words": "words", "named": "for"}),
        # One template says nothing of others, so only Wilson's interval is shown.
        _breakdown(rows, "By template", "by_template", {"template": "template"}, rate_columns=2),
        _bias(rows),
    ]


def pair_table(rows: Sequence[Row], title: str) -> Table:
    return _breakdown(rows, title, "by_pair", {role: role for role in ROLES})


def _breakdown(
    rows: Sequence[Row], title: str, key: str, names: Mapping[str, str], rate_columns: int = 3
) -> Table:
    incomplete = _incomplete(rows)
    return Table(
        title,
        ["policy", "split", *names.values(), "success", *RATE_HEADER[:rate_columns]]
        + ["right\nobject", "right\ndest."]
        + ["error or\nmissing"] * incomplete,
        [
            [row["policy"], row["split"], *(entry[name] for name in names)]
            + [fraction(entry["success"], entry["n"]), *rate_cells(entry, "success")[:rate_columns]]
            + [fraction(entry[f"{role}_right"], entry[f"{role}_shown"]) for role in ROLES]
            + [str(entry["error"] + entry["missing"])] * incomplete
            for row in rows
            for entry in row[key]
        ],
        text_columns=2 + len(names),
        group_columns=2,
    )


def _confusion(rows: Sequence[Row], role: str) -> Table:
    entries = [(row, entry) for row in rows for entry in row[f"{role}_confusion"]]
    options = list({name: None for _, entry in entries for name in entry["chosen"]})
    others = {"no_choice": "no\nchoice"} | ({"unresolved": "error or\nmissing"} if _incomplete(rows) else {})
    return Table(
        f"{role.capitalize()}s named and chosen",
        ["policy", "split", "named", *options, *others.values()],
        [
            [row["policy"], row["split"], entry["named"]]
            + [str(entry["chosen"].get(name, "-")) for name in options]
            + [str(entry[key]) for key in others]
            for row, entry in entries
        ],
        text_columns=3,
        group_columns=2,
    )


def _bias(rows: Sequence[Row]) -> Table:
    header = [
        "taken/\nchosen",
        *RATE_HEADER[:2],
        "chance\n%",
        "named\n%",
        "among\nwrong\nchoices",
        "their\nchance\n%",
    ]
    return Table(
        "Bias toward places",
        ["policy", "split", "toward", *header],
        [
            [
                row["policy"],
                row["split"],
                f"{entry['toward']} {entry['role'].replace('destination', 'dest.')}",
                fraction(entry["taken"], entry["shown"]),
                percent(entry["taken"] / entry["shown"]),
                interval(entry["low"], entry["high"]),
                percent(entry["chance"]),
                percent(entry["named"] / entry["shown"]),
                fraction(entry["taken_wrongly"], entry["wrong"]),
                percent(entry["wrong_chance"]),
            ]
            for row in rows
            for entry in row["bias"]
            if entry["shown"]
        ],
        ["Nearest is to the hand's start. Named is how often that one was asked for."],
        text_columns=3,
        group_columns=2,
    )


def _incomplete(rows: Sequence[Row]) -> bool:
    return any(row["error"] or row["missing"] for row in rows)
