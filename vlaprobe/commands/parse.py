"""Implements `parse`, which scores the language stage alone and can execute what it parsed."""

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
from vlaprobe.results.formatting import Row, Table, filled, percent, rate_cell
from vlaprobe.results.statistics import wilson
from vlaprobe.results.tables.columns import POLICY_AND_SPLIT, Column, make_table, value
from vlaprobe.results.tables.formats import Tabular
from vlaprobe.scenes.registry import SuiteSource, load_benchmark


@dataclass(frozen=True)
class Parses(Tabular):
    """The result of `parse`, which says how often each parser found the right goal."""

    rows: list[Row]

    def table(self) -> list[Row]:
        """Return one dict for each policy and split."""
        return self.rows

    def tables(self) -> list[Table]:
        """Return the accuracy, and any tables of executions, misreadings and other wordings."""
        return filled(self._accuracy(), self._executions(), self._mistakes(), self._spread())

    def _accuracy(self) -> Table:
        halves = [value(f"right\n{role}", f"{role}_correct") for role in Goal._fields]
        numbers: list[Column] = ["n", "correct", _rate("correct", "n"), *halves, "no\nparse"]
        note = "Intervals are Wilson's at 95%, for these instructions."
        return make_table("Parses", self.rows, POLICY_AND_SPLIT, numbers, note)

    def _executions(self) -> Table:
        rows = [row for row in self.rows if row.get("executed")]
        numbers: list[Column] = [value("n", "executed"), "success", _rate("success", "executed")]
        note = "The scripted controller carried out what was read, on each split's first instructions."
        return make_table("Executed", rows, POLICY_AND_SPLIT, numbers, note)

    def _mistakes(self) -> Table:
        rows = [row | mistake for row in self.rows for mistake in row["misreadings"]]
        return make_table("Misreadings", rows, [*POLICY_AND_SPLIT, "named", value("read as", "read")], ["n"])

    def _spread(self) -> Table:
        rows = [row for row in self.rows if "draws" in row]
        spread = [value(name, f"draws_{name}", percent) for name in ("min", "median", "mean", "max")]
        numbers: list[Column] = ["draws", ("this one", lambda r: percent(r["correct"] / r["n"])), *spread]
        note = "Each draw picks the names in every instruction again, and the parsers learn again."
        return make_table("Percent correct over other wordings", rows, POLICY_AND_SPLIT, numbers, note)


def _rate(hits: str, n: str) -> Column:
    return "% (95%)", lambda row: rate_cell(row[hits], row[n])


def parse(
    policies: Named | Sequence[Named],
    suite: SuiteSource = "cubes",
    *,
    split: str | Sequence[str] | None = None,
    draw: int = 0,
    draws: int = 1,
    execute: int | None = None,
) -> Parses:
    """Score how often parsers find the right goal in a suite's instructions.

    Args:
        draw: The seed of the instructions' wording.
        draws: With more than 1, also report the spread over this many wordings, from `draw` on.
        execute: Also have the scripted controller carry out this many instructions of each split.
    """
    ParseConfig.check_as_given(draw=draw, draws=draws, execute=execute)
    benchmark = load_benchmark(suite)
    suite = benchmark.suite
    suite.require_single_step("parse scores the reading of one object and one destination")
    splits, by_label = suite.choose_splits(split), load_all(policies)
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
        splits = list(dict.fromkeys(row["split"] for row in first))
        for row, executed in zip(first, _execute(by_label, benchmark, splits, draw, execute), strict=True):
            row["executed"] = executed["n"]
            row.update({key: executed[key] for key in ("success", "success_low", "success_high")})
    return Parses(first)


def _execute(
    by_label: Mapping[str, Policy], benchmark: Benchmark, splits: Sequence[str], draw: int, episodes: int
) -> list[Row]:
    from vlaprobe.commands.run import run  # the simulator is slow to import

    with TemporaryDirectory() as out:
        executed = run(
            list(by_label.values()), benchmark, out=out, split=splits, episodes=episodes, draw=draw
        )
        if error := next((one for one in executed.episodes() if one["outcome"] == "error"), None):
            raise InputError(f"{error['policy']} broke in {error['episode']}: {error['cause']}")
        return executed.table()


def _score(by_label: Mapping[str, Policy], suite: Suite, splits: Sequence[str], draw: int) -> list[Row]:
    instructions, training, rows = suite.instructions(draw), suite.training(draw), []
    for label, policy in by_label.items():
        if not isinstance(policy, ScriptedPolicy):
            raise InputError(
                f"{label} has no separate language stage; `run` attributes its failures from motion"
            )
        policy.study(training)
        for split in splits:
            if not (asked := [one for one in instructions[split] if one.single_step]):
                continue
            info = suite.describe(split)
            present = [*info.objects, *info.destinations]
            answers = [(one.goal, _parse_one(label, policy, one, present)) for one in asked]
            rows.append({"policy": label, "split": split} | _count(answers))
    return rows


def _parse_one(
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
