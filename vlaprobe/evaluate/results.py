"""A run folder as Python sees it."""

import os
from collections import defaultdict
from collections.abc import Iterator
from functools import cached_property

import pyarrow as pa

from vlaprobe.errors import InputError, UnknownNameError
from vlaprobe.evaluate import outcomes, parts
from vlaprobe.evaluate.analysis.cells import make_cells
from vlaprobe.evaluate.analysis.figures import summarise
from vlaprobe.evaluate.folder import RunFolder
from vlaprobe.evaluate.tables import Row
from vlaprobe.evaluate.trace import Trace


class Run:
    """The results in a folder at the time it was opened."""

    def __init__(self, path: str | os.PathLike[str], new_errors: int = 0) -> None:
        self.folder = RunFolder(path)
        self.path = self.folder.path
        self.settings = self.folder.settings
        self.new_errors = new_errors  # among the episodes that the call which returned this has just played
        # Results first: their policies and plans were written before them, also by a run that is still going.
        self._results = self.folder.results()
        self.policies, self.plan = self.folder.policies(), self.folder.plan()

    def episodes(self) -> list[Row]:
        """One dict for each episode that was played, by policy, split and index."""
        return [{key: row[key] for key in row if key not in ("part", "row")} for row in self._episodes]

    def table(self) -> list[Row]:
        """One dict for each policy and split."""
        cells = make_cells(self._results, self.settings, self.policies, self.plan)
        return [
            {"policy": label, "split": split}
            | summarise(cell, self.settings.suite, split)
            | {"privileged": self.policies[label].privileged}
            for (label, split), cell in cells.items()
        ]

    def report(self, format: str = "table", details: bool = False) -> str:
        """The tables as `table`, `md`, `csv`, `latex` or `json`. `details` adds the long ones."""
        return outcomes.report(self.table(), format, details)

    @property
    def complete(self) -> bool:
        """Every policy has a result, not an error, for every episode."""
        judged = sum(episode["outcome"] != "error" for episode in self._episodes)
        return judged == len(self.policies) * sum(self.plan.values())

    def trace(self, episode: str, policy: str | None = None) -> Trace:
        """The trace of `split/index`. The policy may be left out where there is one."""
        if policy is None and len(self.policies) == 1:
            (policy,) = self.policies
        if policy not in self.policies:
            raise UnknownNameError("policy", policy, self.policies)
        for row in self._episodes:
            if (row["policy"], row["episode"]) == (policy, episode):
                part = self.folder.read_part(self.path / "episodes" / row["part"])
                return next(parts.to_traces(part.slice(row["row"], 1)))
        raise InputError(
            f"{policy} has no episode {episode!r}; episodes are named split/index, as in train/0"
        )

    def traces(self) -> Iterator[tuple[Row, Trace]]:
        """Every episode with its trace, in the order they are stored."""
        by_part = defaultdict(list)
        for stored, episode in zip(self._episodes, self.episodes(), strict=True):
            by_part[stored["part"]].append((stored["row"], episode))
        for name, entries in sorted(by_part.items()):
            rows, episodes = zip(*entries, strict=True)
            part = self.folder.read_part(self.path / "episodes" / name).take(pa.array(rows))
            yield from zip(episodes, parts.to_traces(part), strict=True)

    def __str__(self) -> str:
        return self.report()

    def __repr__(self) -> str:
        return f"<Run {self.path}: {len(self._results)} episodes of {', '.join(self.policies)}>"

    @cached_property
    def cells(self) -> dict[tuple[str, str], list[Row]]:
        """The episodes of each policy and split."""
        cells: dict[tuple[str, str], list[Row]] = {(p, s): [] for p in self.policies for s in self.plan}
        for row in self._results.sort_by("index").to_pylist():
            if (cell := cells.get((row["policy"], row["split"]))) is None or row["index"] >= self.plan[
                row["split"]
            ]:
                raise InputError(
                    f"{self.path} holds {row['policy']}'s {row['split']}/{row['index']}, which its policies/ "
                    "and plans/ do not list; copy the whole folder"
                )
            name = {
                "policy": row["policy"],
                "split": row["split"],
                "episode": f"{row['split']}/{row['index']}",
            }
            cell.append(name | row)
        return cells

    @cached_property
    def _episodes(self) -> list[Row]:
        return [episode for cell in self.cells.values() for episode in cell]


def open(path: str | os.PathLike[str]) -> Run:
    """The results in a run folder."""
    return Run(path)
