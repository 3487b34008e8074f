"""The calibration's figures, and their tables."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from vlaprobe.evaluate.validation.generate import AIMLESS
from vlaprobe.evaluate.validation.rules import OURS, RULES
from vlaprobe.results.statistics import wilson
from vlaprobe.results.tables.content import Row, Table
from vlaprobe.results.tables.formats import render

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
KINDS = {
    "control": "control",
    "wrong_object": "wrong\nobject",
    "wrong_destination": "wrong\ndest.",
    "wrong_both": "wrong\nboth",
    "undetermined": "undeter-\nmined",
}


@dataclass(frozen=True)
class Calibration:
    """Each row has `set`, `family`, `rule`, the `COUNTS`, and `confusion[true][judged]`.

    A row's family is "all" for a set's total, and its set too for the total over both.
    """

    rows: Sequence[Row]

    @property
    def errors(self) -> int:
        """Episodes in which a script or the simulator broke."""
        return int(self._totals()[-1][0]["error"])

    def report(self, format: str = "table") -> str:
        tables = [self._families(), self._rules(), self._ratios(), self._confusion(), self._no_intent()]
        return render([table for table in tables if table.rows], self.rows, format)

    def __str__(self) -> str:
        return self.report()

    def _by_rule(self) -> list[Sequence[Row]]:
        """Each family's rows and each total's, with ours first."""
        return [self.rows[start : start + len(RULES)] for start in range(0, len(self.rows), len(RULES))]

    def _totals(self) -> list[Sequence[Row]]:
        return [rows for rows in self._by_rule() if rows[0]["family"] == ALL]

    def _families(self) -> Table:
        total = self._totals()[-1][0]
        return Table(
            "Our rule, on failed episodes that showed an intent",
            [
                "set",
                "family",
                "n",
                "decided\n%",
                "right\n%",
                "wrong\noutcome",
                "invented\ndest.",
                "missed\ndest.",
            ],
            [
                [row["set"], row["family"], str(row["shown"]), *_shares(row)]
                + [str(row[name]) for name in ("wrong_outcome", "invented_destination", "missed_destination")]
                for row in self.rows
                if row["rule"] == OURS and row["shown"]
            ],
            [
                "Right is a share of the decided: the outcome, the grounding cause and both chosen names all "
                "agree with what was shown.",
                f"Of {total['n']} episodes, {total['success']} succeeded, {total['no_intent']} showed no "
                f"intent, {total['error']} were errors, and {total['unclear']} are left out because their "
                "script could not vouch for its label.",
            ],
        )

    def _rules(self) -> Table:
        return Table(
            "Every rule, on the same episodes",
            [
                "set",
                "rule",
                "decided\n%",
                "right\n%",
                "95%\ninterval",
                "wrong",
                "unde-\ncided",
                "wrong\noutcome",
            ],
            [
                [
                    row["set"],
                    row["rule"],
                    *_shares(row),
                    "{:.1f}\u2013{:.1f}".format(*(100 * end for end in wilson(row["right"], row["decided"]))),
                    *map(str, (_wrong(row), row["shown"] - row["decided"], row["wrong_outcome"])),
                ]
                for rows in self._totals()
                for row in rows
                if row["shown"]
            ],
            [
                "The simple rules name an object. Their destination is the one at which it ended, or else "
                "the first at which the fingers opened."
            ],
        )

    def _ratios(self) -> Table:
        measures: dict[str, Callable[[Row], int]] = {
            "wrong or undecided": lambda row: row["shown"] - row["right"],
            "wrong": _wrong,
            "wrong outcome": lambda row: row["wrong_outcome"],
        }
        lines = []
        for our, *simple in self._totals():
            for name, errors in measures.items() if our["shown"] else ():
                best = min(simple, key=errors)
                ratio = f"{errors(our) / errors(best):.3f}" if errors(best) else "-"
                lines.append([our["set"], name, best["rule"], str(errors(best)), str(errors(our)), ratio])
        header = ["set", "an error is", "best simple rule", "its\nerrors", "ours", "ratio"]
        return Table("Our errors against the best simple rule's", header, lines, text_columns=3)

    def _confusion(self) -> Table:
        rows = self._totals()[-1]
        return Table(
            "True outcome (rows) against judged outcome (columns)",
            ["rule", "true", *KINDS.values()],
            [
                [row["rule"], true, *map(str, judged.values())]
                for row in rows
                for true, judged in row["confusion"].items()
                if any(judged.values())
            ],
        )

    def _no_intent(self) -> Table:
        return Table(
            "Percent undetermined, of episodes that showed no intent",
            ["set", "family", "n", *(rule.replace(" ", "\n", 1) for rule in RULES)],
            [
                [rows[0]["set"], rows[0]["family"], str(rows[0]["no_intent"])]
                + [_share(row["no_intent_undetermined"], row["no_intent"]) for row in rows]
                for rows in self._by_rule()
                if rows[0]["family"] in AIMLESS and rows[0]["no_intent"]
            ],
            ["A wandering hand can go down to an object or a destination by chance, and so commit to it."],
        )


def _wrong(row: Row) -> int:
    return int(row["decided"] - row["right"])


def _shares(row: Row) -> list[str]:
    return [_share(row["decided"], row["shown"]), _share(row["right"], row["decided"])]


def _share(hits: int, n: int) -> str:
    """Rounded down to a tenth of a percent, so that no target is met by rounding."""
    return f"{1000 * hits // n / 10:.1f}" if n else "-"
