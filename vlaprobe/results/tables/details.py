"""The layout of a run's long tables: confusions, breakdowns and biases."""

from collections import defaultdict
from collections.abc import Mapping, Sequence

from vlaprobe.results.analysis.cells import ROLES
from vlaprobe.results.analysis.findings import FAILURES
from vlaprobe.results.tables.content import (
    RATE_HEADER,
    Row,
    Table,
    due_key,
    fraction,
    interval,
    is_incomplete,
    known_fraction,
    linked,
    percent,
    rate_cells,
)

_WORST_SHOWN = 4


def detail_tables(rows: Sequence[Row]) -> list[Table]:
    return [
        *(_confusion(rows, role) for role in ROLES),
        pair_table(rows, "By pair"),
        _breakdown(rows, "By word", "by_word", {"words": "words", "named": "for"}),
        # One template says nothing of others, so only Wilson's interval is shown.
        _breakdown(rows, "By template", "by_template", {"template": "template"}, rate_columns=2),
        _bias(rows),
    ]


def right_choices(counts: Row, row: Row, role: str, **where: object) -> str:
    """`counts` is the row, or the part of it that `where` picks out."""
    text = known_fraction(counts[f"{role}_right"], counts[f"{role}_shown"], counts)
    return linked(text, row, **where, **{f"{role}_choice": ("right", "wrong")})


def worst_tables(rows: Sequence[Row]) -> list[Table]:
    """Each policy's few worst words and pairs."""
    return [
        _worst(rows, "Worst words", "by_word", {"words": "words"}),
        _worst(rows, "Worst pairs", "by_pair", {role: role for role in ROLES}),
    ]


def _worst(rows: Sequence[Row], title: str, key: str, names: Mapping[str, str]) -> Table:
    failing: dict[str, list[tuple[Row, Row]]] = defaultdict(list)
    for row in rows:
        failing[row["policy"]] += [(row, one) for one in row[key] if any(one[kind] for kind in FAILURES)]
    return Table(
        title,
        ["policy", "split", *names.values(), "success", *RATE_HEADER[:2]],
        [
            [
                row["policy"],
                row["split"],
                *(entry[name] for name in names),
                _successes(entry, row),
                *rate_cells(entry, "success")[:2],
            ]
            for entries in failing.values()
            for row, entry in sorted(entries, key=lambda pair: pair[1]["success_high"])[:_WORST_SHOWN]
        ],
        ["Ranked by the top of the interval. The worst of many looks worse than it is."],
        text_columns=2 + len(names),
    )


def _where(entry: Row) -> Row:
    """The episodes of an entry of any breakdown."""
    if "words" in entry:
        return {entry["role"]: entry["named"], f"{entry['role']}_words": entry["words"]}
    return {key: entry[key] for key in ("template", *ROLES) if key in entry}


def _successes(entry: Row, row: Row) -> str:
    return linked(fraction(entry["success"], entry["n"]), row, **_where(entry))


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
            + [_successes(entry, row), *rate_cells(entry, "success")[:rate_columns]]
            + [right_choices(entry, row, role, **_where(entry)) for role in ROLES]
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
            [
                row["policy"],
                row["split"],
                entry["named"],
                *confusion_cells(entry, row, role, options)[: len(options) + len(others)],
            ]
            for row, entry in entries
        ],
        text_columns=3,
        group_columns=2,
    )


def confusion_cells(entry: Row, row: Row, role: str, options: Sequence[str]) -> list[str]:
    """The count for each option, then of those with no choice, then of errors and missing episodes."""
    counts = [(entry["chosen"].get(name, "-"), f"chosen_{role}", name) for name in options]
    counts += [
        (entry["no_choice"], f"{role}_choice", "none"),
        (entry["unresolved"], f"{role}_choice", "unresolved"),
    ]
    named = {due_key(row, role): entry["named"]}
    return [linked(count, row, **named, **{key: value}) for count, key, value in counts]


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
    return any(map(is_incomplete, rows))
