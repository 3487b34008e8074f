"""Presents the judge's accuracy on the scripted fault families, as records and tables."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from vlaprobe.evaluate.validation.generate import AIMLESS
from vlaprobe.evaluate.validation.rules import OURS, RULES
from vlaprobe.results.formatting import Row, Table, filled
from vlaprobe.results.statistics import wilson
from vlaprobe.results.tables.columns import Column, make_table, value
from vlaprobe.results.tables.formats import Tabular

ALL = "all"
COUNTS = (
    "n",  # the sum of the next five
    "success",
    "error",
    "unclear",
    "no_intent",
    "shown",
    "decided",
    "right",
    "wrong_outcome",
    "invented_destination",
    "missed_destination",
    "no_intent_undetermined",
)
KINDS = ("control", "wrong_object", "wrong_destination", "wrong_both", "undetermined")
_ERROR_COUNTS: dict[str, Callable[[Row], int]] = {
    "wrong or undecided": lambda row: row["shown"] - row["right"],
    "wrong": lambda row: row["decided"] - row["right"],
    "wrong outcome": lambda row: row["wrong_outcome"],
}
_SHARES: list[Column] = [
    ("decided\n%", lambda row: _share(row["decided"], row["shown"])),
    ("right\n%", lambda row: _share(row["right"], row["decided"])),
]


@dataclass(frozen=True)
class Calibration(Tabular):
    """The result of `calibrate`.

    Each row has `set`, `family`, `rule`, the `COUNTS` and `confusion[true][judged]`. Its family is "all" for
    a set's total, and its set too for the total over both.
    """

    rows: Sequence[Row]

    @property
    def errors(self) -> int:
        """The number of episodes in which a script or the simulator broke."""
        return int(self.rows[-1]["error"])

    def table(self) -> Sequence[Row]:
        """Return one dict for each family or total, and each rule."""
        return self.rows

    def tables(self) -> list[Table]:
        """Return the judge's accuracy by family, and the tables that set it beside the simple rules."""
        # Each family and each total has a run of rows, one for each rule, with ours first.
        groups = [self.rows[start : start + len(RULES)] for start in range(0, len(self.rows), len(RULES))]
        totals = [rows for rows in groups if rows[0]["family"] == ALL]
        tables = _families(self.rows), _rules(self.rows), _ratios(totals), _confusion(totals[-1])
        return filled(*tables, _no_intent(groups))


def _families(rows: Sequence[Row]) -> Table:
    mistakes = [value(f"{kind}\ndest.", f"{kind}_destination") for kind in ("invented", "missed")]
    return make_table(
        "Our rule, on failed episodes that showed an intent",
        [row for row in rows if row["rule"] == OURS and row["shown"]],
        ["set", "family"],
        [value("n", "shown"), *_SHARES, "wrong\noutcome", *mistakes],
        "Right is a share of the decided: the outcome, the grounding cause and both chosen names all agree "
        "with what was shown.",
        "Of {n} episodes, {success} succeeded, {no_intent} showed no intent, {error} were errors, and "
        "{unclear} are left out because their script could not vouch for its label.".format(**rows[-1]),
    )


def _rules(rows: Sequence[Row]) -> Table:
    numbers: list[Column] = [
        *_SHARES,
        (
            "95%\ninterval",
            lambda r: "\u2013".join(f"{100 * end:.1f}" for end in wilson(r["right"], r["decided"])),
        ),
        ("wrong", lambda row: str(row["decided"] - row["right"])),
        ("unde-\ncided", lambda row: str(row["shown"] - row["decided"])),
        "wrong\noutcome",
    ]
    note = (
        "The simple rules name an object. Their destination is the one at which it ended, or else the first "
        "at which the fingers opened."
    )
    totals = [row for row in rows if row["family"] == ALL and row["shown"]]
    return make_table("Every rule, on the same episodes", totals, ["set", "rule"], numbers, note)


def _ratios(totals: Sequence[Sequence[Row]]) -> Table:
    lines = []
    for our, *simple in totals:
        for name, errors in _ERROR_COUNTS.items() if our["shown"] else ():
            best = min(simple, key=errors)
            ratio = f"{errors(our) / errors(best):.3f}" if errors(best) else "-"
            lines.append([our["set"], name, best["rule"], str(errors(best)), str(errors(our)), ratio])
    header = ["set", "an error is", "best simple rule", "its\nerrors", "ours", "ratio"]
    return Table("Our errors against the best simple rule's", header, lines, text_columns=3)


def _confusion(rows: Sequence[Row]) -> Table:
    lines = [
        [row["rule"], true, *map(str, judged.values())]
        for row in rows
        for true, judged in row["confusion"].items()
        if any(judged.values())
    ]
    header = ["rule", "true", "control", "wrong\nobject", "wrong\ndest.", "wrong\nboth", "undeter-\nmined"]
    return Table("True outcome (rows) against judged outcome (columns)", header, lines)


def _no_intent(groups: Sequence[Sequence[Row]]) -> Table:
    lines = [
        [rows[0]["set"], rows[0]["family"], str(rows[0]["no_intent"])]
        + [_share(row["no_intent_undetermined"], row["no_intent"]) for row in rows]
        for rows in groups
        if rows[0]["family"] in AIMLESS and rows[0]["no_intent"]
    ]
    header = ["set", "family", "n", *(rule.replace(" ", "\n", 1) for rule in RULES)]
    note = "A wandering hand can go down to an object or a destination by chance, and so commit to it."
    return Table("Percent undetermined, of episodes that showed no intent", header, lines, [note])


def _share(hits: int, n: int) -> str:
    """Return a percentage rounded down to a tenth, so that no target is met by rounding."""
    return f"{1000 * hits // n / 10:.1f}" if n else "-"
