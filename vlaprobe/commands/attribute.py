"""Implements `attribute`, which judges stored traces by today's rules and overwrites nothing."""

import os
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

import pyarrow as pa

from vlaprobe.evaluate.attribution import judge, rules_in_force
from vlaprobe.results.formatting import Row, Table
from vlaprobe.results.probes.summary import Probes, write_results
from vlaprobe.results.run import Run
from vlaprobe.results.storage import parts
from vlaprobe.results.storage.folder import RunFolder
from vlaprobe.results.tables.formats import render


@dataclass(frozen=True)
class Revision:
    """The result of `attribute`. `run` has the new verdicts, or is None if the folder holds only probes.

    `changes` has a dict for each episode whose verdict differs at all. Those of probes have an `experiment`.
    """

    run: Run | None
    changes: list[Row]
    experiments: list[Run]

    @property
    def complete(self) -> bool:
        """Whether the run, or without one the probes, have a result for every episode."""
        return self.run.complete if self.run else all(one.complete for one in self.experiments)

    def report(self, format: str = "table") -> str:
        """Return the changes as text, in the format `table`, `md`, `csv`, `latex` or `json`."""
        moves = Counter((c["policy"], _place(c), _name(c["before"]), _name(c["after"])) for c in self.changes)
        rows, note = [[*move, str(count)] for move, count in sorted(moves.items())], self._note()
        table = Table("Changed verdicts", ["policy", "split", "was", "is", "n"], rows, [note], text_columns=4)
        return note if format == "table" and not rows else render([table], self.changes, format)

    def __str__(self) -> str:
        return self.report()

    def _note(self) -> str:
        sentences, in_probes = [], sum("experiment" in change for change in self.changes)
        if self.run:
            in_run = len(self.changes) - in_probes
            sentences.append(f"{in_run} of {len(self.run.results)} verdicts changed.")
            if in_run:
                sentences.append(f"The earlier ones are kept, as revision {self.run.revision - 1}.")
        if self.experiments:
            total = sum(len(one.results) for one in self.experiments)
            sentences.append(f"In the probes, {in_probes} of {total} verdicts changed.")
        return " ".join(sentences)


def attribute(path: str | os.PathLike[str]) -> Revision:
    """Judge a run folder's episodes again, and its probes' too. Changed verdicts are added as a revision."""
    root = RunFolder(path)
    experiments = [folder.path for folder in root.with_experiments() if folder is not root]
    has_run = root.exists() or not experiments  # with neither, opening the run refuses the folder
    changes = _revise(root.path) if has_run else []
    in_probes = [{"experiment": one.name} | change for one in experiments for change in _revise(one)]
    if in_probes:
        write_results(root, Probes(root.path))
    return Revision(Run(path) if has_run else None, changes + in_probes, list(map(Run, experiments)))


def _revise(path: Path) -> list[Row]:
    run = Run(path, revision=len(RunFolder(path).revision_files()))  # as stored, whatever rules gave them
    changes, revised = [], []
    for episode, trace in run.traces():
        before, after = {name: episode[name] for name in parts.VERDICT.names}, vars(judge(trace))
        if before != after:
            name = {key: episode[key] for key in ("policy", "split", "episode")}
            changes.append(name | {"before": before, "after": after})
            revised.append(episode | after)
    if revised:
        run.folder.add_revision(pa.Table.from_pylist(revised, parts.REVISION), rules_in_force())
    return changes


def _name(verdict: Row) -> str:
    return str(verdict["cause"] or verdict["outcome"])


def _place(change: Row) -> str:
    return f"{change['split']}, {change['experiment']}" if "experiment" in change else str(change["split"])
