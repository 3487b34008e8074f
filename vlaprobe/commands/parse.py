"""`parse` scores the language stage alone, and how its readings fare when carried out."""

import statistics
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from tempfile import TemporaryDirectory

from vlaprobe.adapters.loading import Named, load_all
from vlaprobe.adapters.scripted import ScriptedPolicy
from vlaprobe.core.benchmark import Benchmark
from vlaprobe.core.errors import InputError
from vlaprobe.core.policy import Policy
from vlaprobe.core.suite import Suite
from vlaprobe.core.task import Goal, Instruction
from vlaprobe.evaluate.config import ParseConfig
from vlaprobe.results.formatting import Row, Table, percent, rate_cell
from vlaprobe.results.statistics import wilson
from vlaprobe.results.tables.formats import render
from vlaprobe.scenes.registry import SuiteSource, load_benchmark


@dataclass(frozen=True)
class Parses:
    """How often each parser read the right goal."""

    rows: list[Row]

    def table(self) -> list[Row]:
        """Return one dict for each policy and split."""
        return self.rows

    def report(self, format: str = "table") -> str:
        tables = [self._accuracy(), self._executions(), self._mistakes(), self._spread()]
        return render([table for table in tables if table.rows], self.rows, format)

    def __str__(self) -> str:
        return self.report()

    def _accuracy(self) -> Table:
        return Table(
            "Parses",
            [
                "policy",
                "split",
                "n",
                "correct",
                "% (95%)",
                "right\nobject",
                "right\ndestination",
                "no\nparse",
            ],
            [
                [
                    row["policy"],
                    row["split"],
                    str(row["n"]),
                    str(row["correct"]),
                    rate_cell(row["correct"], row["n"]),
                ]
                + [str(row[key]) for key in ("object_correct", "destination_correct", "no_parse")]
                for row in self.rows
            ],
            ["Intervals are Wilson's at 95%, for these instructions."],
        )

    def _executions(self) -> Table:
        return Table(
            "Executed",
            ["policy", "split", "n", "success", "% (95%)"],
            [
                [row["policy"], row["split"], str(n), str(row["success"]), rate_cell(row["success"], n)]
                for row in self.rows
                if (n := row.get("executed"))
            ],
            ["The scripted controller carried out what was read, on each split's first instructions."],
        )

    def _mistakes(self) -> Table:
        return Table(
            "Misreadings",
            ["policy", "split", "named", "read as", "n"],
            [
                [row["policy"], row["split"], mistake["named"], mistake["read"], str(mistake["n"])]
                for row in self.rows
                for mistake in row["misreadings"]
            ],
            text_columns=4,
        )

    def _spread(self) -> Table:
        figures = ("min", "median", "mean", "max")
        return Table(
            "Percent correct over other wordings",
            ["policy", "split", "draws", "this one", *figures],
            [
                [row["policy"], row["split"], str(row["draws"]), percent(row["correct"] / row["n"])]
                + [percent(row[f"draws_{figure}"]) for figure in figures]
                for row in self.rows
                if "draws" in row
            ],
            ["Each draw picks the names in every instruction again, and the parsers learn again."],
        )


def parse(
    policies: Named | Sequence[Named],
    suite: SuiteSource = "cubes",
    *,
    split: str | Sequence[str] | None = None,
    draw: int = 0,
    draws: int = 1,
    execute: int | None = None,
) -> Parses:
    """Score parsers on wording `draw`. With `draws`, add the spread over that many wordings from it on.

    With `execute`, the scripted controller also carries out the first so many instructions of each split.
    """
    ParseConfig.check_as_given(draw=draw, draws=draws, execute=execute)
    benchmark = load_benchmark(suite)
    suite = benchmark.suite
    suite.require_single_step("parse scores the reading of one object and one destination")
    instructions = suite.instructions(draw)
    splits = [
        name for name in suite.choose_splits(split) if any(one.single_step for one in instructions[name])
    ]
    by_label = load_all(policies)
    first, *others = (_score(by_label, suite, splits, number) for number in range(draw, draw + draws))
    if others:
        for row, *again in zip(first, *others, strict=True):
            rates = [one["correct"] / one["n"] for one in (row, *again)]
            row.update(
                draws=draws,
                draws_min=min(rates),
                draws_median=statistics.median(rates),
                draws_mean=statistics.fmean(rates),
                draws_max=max(rates),
            )
    if execute:
        for row, played in zip(first, _execute(by_label, benchmark, splits, draw, execute), strict=True):
            row["executed"] = played["n"]
            row.update({key: played[key] for key in ("success", "success_low", "success_high")})
    return Parses(first)


def _execute(
    by_label: Mapping[str, Policy], benchmark: Benchmark, splits: Sequence[str], draw: int, episodes: int
) -> list[Row]:
    from vlaprobe.commands.run import run  # the simulator is slow to import

    with TemporaryDirectory() as out:
        played = run(list(by_label.values()), benchmark, out=out, split=splits, episodes=episodes, draw=draw)
        if error := next((one for one in played.episodes() if one["outcome"] == "error"), None):
            raise InputError(f"{error['policy']} broke in {error['episode']}: {error['cause']}")
        return played.table()


def _score(by_label: Mapping[str, Policy], suite: Suite, splits: Sequence[str], draw: int) -> list[Row]:
    instructions, training, rows = suite.instructions(draw), suite.training(draw), []
    for label, policy in by_label.items():
        if not isinstance(policy, ScriptedPolicy):
            raise InputError(
                f"{label} has no separate language stage; `run` attributes its failures from motion"
            )
        policy.study(training)
        for split in splits:
            info = suite.describe(split)
            present, asked = (
                [*info.objects, *info.destinations],
                [one for one in instructions[split] if one.single_step],
            )
            answers = [(one.goal, _understand(label, policy, one, present)) for one in asked]
            rows.append({"policy": label, "split": split} | _count(answers))
    return rows


def _understand(
    label: str, policy: ScriptedPolicy, instruction: Instruction, present: Sequence[str]
) -> Goal | None:
    try:
        return policy.read(instruction.text, instruction.goal, present)
    except Exception as error:
        raise InputError(f"{label} broke on {instruction.text!r}: {type(error).__name__}: {error}") from error


def _count(answers: Sequence[tuple[Goal, Goal | None]]) -> Row:
    parsed = [(named, read) for named, read in answers if read]
    correct = sum(named == read for named, read in parsed)
    low, high = wilson(correct, len(answers))
    halves = Counter(half for pair in parsed for half in zip(*pair, strict=True) if half[0] != half[1])
    return {
        "n": len(answers),
        "correct": correct,
        "correct_low": low,
        "correct_high": high,
        "object_correct": sum(named.object == read.object for named, read in parsed),
        "destination_correct": sum(named.destination == read.destination for named, read in parsed),
        "no_parse": len(answers) - len(parsed),
        "misreadings": [{"named": named, "read": read, "n": n} for (named, read), n in halves.most_common()],
    }
