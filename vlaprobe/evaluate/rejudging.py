"""`attribute`: stored traces judged again by today's rules, with no simulation and nothing overwritten."""

import os
from collections import Counter
from dataclasses import dataclass

import pyarrow as pa

from vlaprobe.evaluate import parts
from vlaprobe.evaluate.attribution import judge
from vlaprobe.evaluate.folder import RunFolder
from vlaprobe.evaluate.results import Run
from vlaprobe.evaluate.tables import Row, Table, render


@dataclass(frozen=True)
class Revision:
    """`run` has the new verdicts. `changes` has a dict for each episode whose verdict differs at all."""

    run: Run
    changes: list[Row]

    def report(self, format: str = "table") -> str:
        moves = Counter(
            (c["policy"], c["split"], _name(c["before"]), _name(c["after"])) for c in self.changes
        )
        note = f"{len(self.changes)} of {len(self.run.results)} verdicts changed."
        if self.changes:
            note += f" The earlier ones are kept, as revision {self.run.revision - 1}."
        rows = [[*move, str(count)] for move, count in sorted(moves.items())]
        table = Table("Changed verdicts", ["policy", "split", "was", "is", "n"], rows, [note], text_columns=4)
        return note if format == "table" and not rows else render([table], self.changes, format)

    def __str__(self) -> str:
        return self.report()


def attribute(path: str | os.PathLike[str]) -> Revision:
    """Judge a run folder's episodes again, and its probes' too. Changed verdicts are added as a revision."""
    run = _as_stored(path)
    for nested in sorted(run.path.glob("*/*/run.json")):
        _revise(_as_stored(nested.parent))
    changes = _revise(run)
    return Revision(Run(path), changes)


def _as_stored(path: str | os.PathLike[str]) -> Run:
    return Run(path, revision=len(RunFolder(path).revision_files()))


def _revise(run: Run) -> list[Row]:
    changes, revised = [], []
    for episode, trace in run.traces():
        before, after = {name: episode[name] for name in parts.VERDICT.names}, vars(judge(trace))
        if before != after:
            name = {key: episode[key] for key in ("policy", "split", "episode")}
            changes.append(name | {"before": before, "after": after})
            revised.append(episode | after)
    if revised:
        run.folder.add_revision(pa.Table.from_pylist(revised, parts.REVISION))
    return changes


def _name(verdict: Row) -> str:
    return str(verdict["cause"] or verdict["outcome"])
