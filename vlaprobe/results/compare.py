"""`compare`: which differences between policies, and which gaps between splits, the episodes support."""

from collections.abc import Sequence
from dataclasses import dataclass

from vlaprobe.core.errors import InputError, UnknownNameError
from vlaprobe.results.analysis.cells import Cell, make_cells
from vlaprobe.results.analysis.contrasts import policy_differences, split_gaps
from vlaprobe.results.run import Run, Source, distinct_labels, open_all
from vlaprobe.results.storage.conflicts import refuse_if_different, refuse_other_backends
from vlaprobe.results.tables.comparisons import differences_table, gaps_table
from vlaprobe.results.tables.content import Row, Table, warning_notes
from vlaprobe.results.tables.formats import Tabular


@dataclass(frozen=True)
class Comparison(Tabular):
    """The result of `compare`."""

    differences: list[Row]  # one for each two policies and split
    gaps: list[Row]  # one for each policy and two splits
    privileged: Sequence[str] = ()  # those of the policies that are
    warnings: Sequence[tuple[str, str]] = ()  # a policy, and a warning that is stored with it

    def table(self) -> list[Row]:
        """Return one dict for each test."""
        return self.differences + self.gaps

    def tables(self) -> list[Table]:
        """Return the table of differences and the table of gaps, where each has rows."""
        notes = warning_notes(self.warnings)
        tables = [differences_table(self.differences, self.privileged, notes)] if self.differences else []
        return [*tables, gaps_table(self.gaps, notes)] if self.gaps else tables

    @property
    def complete(self) -> bool:
        """Whether no episode is an error or missing."""
        return not any(row["unresolved"] for row in self.table())


def compare(
    *runs: Source,
    policies: str | Sequence[str] = (),
    measure: str = "success",
    split: str | Sequence[str] | None = None,
) -> Comparison:
    """Test the policies in these run folders against each other, and each one's splits against each other.

    Args:
        runs: Folders, or opened runs, with equal settings.
        policies: The labels to compare; by default all.
        measure: `success`, `object`, `destination` or `carried_out`.
        split: The splits to compare; by default all.

    Example:
        print(vp.compare("runs/old", "runs/new", policies="mine"))
    """
    opened = open_all(runs, split=split)
    _check_comparable(opened)
    cells = _cells_by_policy(opened, [policies] if isinstance(policies, str) else policies)
    compared = [
        (name, run, label)
        for run, names in zip(opened, distinct_labels(opened), strict=True)
        for label, name in names.items()
        if name in cells
    ]
    comparison = Comparison(
        policy_differences(cells, measure),
        split_gaps(cells, opened[0].settings.suite, measure),
        privileged=[name for name, run, label in compared if run.policies[label].privileged],
        warnings=[(name, one) for name, run, label in compared for one in run.warnings.get(label, [])],
    )
    if not comparison.table():
        raise InputError("nothing to compare: it takes two policies, or one policy on two splits")
    return comparison


def _check_comparable(runs: Sequence[Run]) -> None:
    first, *others = runs
    for other in others:
        refuse_if_different(
            f"{other.path} was run with other settings than {first.path}, so their episodes differ",
            first.settings.model_dump(mode="json"),
            other.settings.model_dump(mode="json"),
            remedy=f"Run its policies again with the settings of {first.path}.",
        )
    records = (record for run in runs for record in run.policies.values())
    refuse_other_backends(records, "these folders hold pictures")


def _cells_by_policy(runs: Sequence[Run], wanted: Sequence[str]) -> dict[str, dict[str, Cell]]:
    """Return cells over every episode that any folder planned, so that those it lacks count as missing."""
    settings = runs[0].settings
    counts = {split: max(run.plan.get(split, 0) for run in runs) for split in settings.suite.splits}
    plan = {split: count for split, count in counts.items() if count}
    found: dict[str, tuple[str, dict[str, Cell]]] = {}
    for run, names in zip(runs, distinct_labels(runs), strict=True):
        cells = make_cells(run.results, settings, run.policies, plan)
        for label, name in names.items():
            found[name] = label, {split: cells[label, split] for split in plan}
    for name in wanted:
        if name not in found and not any(name in run.policies for run in runs):
            raise UnknownNameError("policy", name, found)
    return {
        name: splits
        for choice in wanted or found
        for name, (label, splits) in found.items()
        if choice in (name, label)
    }
