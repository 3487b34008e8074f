"""A run's long tables: confusions, breakdowns and biases."""

from collections.abc import Sequence
from functools import partial
from itertools import groupby

from vlaprobe.results.analysis.cells import ROLES
from vlaprobe.results.analysis.findings import FAILURES
from vlaprobe.results.tables.columns import (
    POLICY_AND_SPLIT,
    Column,
    link,
    make_table,
    rate_columns,
    right_choices,
    value,
)
from vlaprobe.results.tables.content import Row, Table, due_key, fraction, interval, is_incomplete, percent

_WORST_SHOWN = 4
_SUCCESS: list[Column] = [
    ("success", lambda entry: link(fraction(entry["success"], entry["n"]), entry)),
    *rate_columns("success"),
]


def detail_tables(rows: Sequence[Row]) -> list[Table]:
    """Return the tables that `report --details` adds."""
    return [
        *(_confusion(rows, role) for role in ROLES),
        breakdown(rows, "By pair", "by_pair", *ROLES),
        breakdown(rows, "By word", "by_word", "words", value("for", "named")),
        breakdown(rows, "By template", "by_template", "template"),
        _bias(rows),
    ]


def worst_tables(rows: Sequence[Row]) -> list[Table]:
    """Return tables of each policy's few worst words and pairs."""
    return [_worst(rows, "Worst words", "by_word", "words"), _worst(rows, "Worst pairs", "by_pair", *ROLES)]


def breakdown(rows: Sequence[Row], title: str, key: str, *names: Column) -> Table:
    """Return a table of success and grounding for each entry of the rows' breakdown `key`."""
    # One template says nothing of others, so it gets no interval for new ones.
    numbers = _SUCCESS[:-1] if key == "by_template" else _SUCCESS.copy()
    numbers += [right_choices("right\nobject", "object"), right_choices("right\ndest.", "destination")]
    if any(map(is_incomplete, rows)):
        numbers.append(("error or\nmissing", lambda entry: str(entry["error"] + entry["missing"])))
    return make_table(title, _entries(rows, key), [*POLICY_AND_SPLIT, *names], numbers, groups=2)


def choice_count(entry: Row, role: str, name: str) -> str:
    """Return how often `name` was chosen, as a link. `entry` is a row merged with one of its confusions."""
    where = {due_key(entry, role): entry["named"], f"chosen_{role}": name}
    return link(entry["chosen"].get(name, "-"), entry, **where)


def no_choice_count(entry: Row, role: str, key: str) -> str:
    """Return the count of `no_choice` or of `unresolved` episodes, as `choice_count` does for a choice."""
    where = {due_key(entry, role): entry["named"], f"{role}_choice": key.replace("no_choice", "none")}
    return link(entry[key], entry, **where)


def _entries(rows: Sequence[Row], key: str) -> list[Row]:
    """Return each entry of a breakdown, merged over its row, with the conditions that pick its episodes."""
    return [row | entry | {"where": _where(entry)} for row in rows for entry in row[key]]


def _where(entry: Row) -> Row:
    if "words" in entry:
        return {entry["role"]: entry["named"], f"{entry['role']}_words": entry["words"]}
    return {key: entry[key] for key in ("template", *ROLES) if key in entry}


def _worst(rows: Sequence[Row], title: str, key: str, *names: str) -> Table:
    failing = (entry for entry in _entries(rows, key) if any(entry[kind] for kind in FAILURES))
    worst = []
    for _, entries in groupby(failing, key=lambda entry: entry["policy"]):
        worst += sorted(entries, key=lambda entry: entry["success_high"])[:_WORST_SHOWN]
    note = "Ranked by the top of the interval. The worst of many looks worse than it is."
    return make_table(title, worst, [*POLICY_AND_SPLIT, *names], _SUCCESS[:-1], note)


def _confusion(rows: Sequence[Row], role: str) -> Table:
    entries = _entries(rows, f"{role}_confusion")
    options = dict.fromkeys(name for entry in entries for name in entry["chosen"])
    counts: list[Column] = [(name, partial(choice_count, role=role, name=name)) for name in options]
    counts.append(("no\nchoice", partial(no_choice_count, role=role, key="no_choice")))
    if any(map(is_incomplete, rows)):
        counts.append(("error or\nmissing", partial(no_choice_count, role=role, key="unresolved")))
    title = f"{role.capitalize()}s named and chosen"
    return make_table(title, entries, [*POLICY_AND_SPLIT, "named"], counts, groups=2)


def _bias(rows: Sequence[Row]) -> Table:
    toward: Column = (
        "toward",
        lambda bias: f"{bias['toward']} {bias['role'].replace('destination', 'dest.')}",
    )
    numbers: list[Column] = [
        ("taken/\nchosen", lambda bias: fraction(bias["taken"], bias["shown"])),
        ("%", lambda bias: percent(bias["taken"] / bias["shown"])),
        ("these\ninstr.", lambda bias: interval(bias["low"], bias["high"])),
        value("chance\n%", "chance", percent),
        ("named\n%", lambda bias: percent(bias["named"] / bias["shown"])),
        ("among\nwrong\nchoices", lambda bias: fraction(bias["taken_wrongly"], bias["wrong"])),
        value("their\nchance\n%", "wrong_chance", percent),
    ]
    biases = [bias for bias in _entries(rows, "bias") if bias["shown"]]
    note = "Nearest is to the hand's start. Named is how often that one was asked for."
    return make_table("Bias toward places", biases, [*POLICY_AND_SPLIT, toward], numbers, note, groups=2)
