"""A run folder as Python sees it."""

import copy
import os
import shlex
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Literal

import pyarrow as pa
import pyarrow.compute as pc

from vlaprobe.core.benchmark import Benchmark, Renderer
from vlaprobe.core.errors import InputError, UnknownNameError
from vlaprobe.core.suite import chosen_splits
from vlaprobe.core.trace import Trace
from vlaprobe.evaluate.attribution import judge, rules_in_force
from vlaprobe.evaluate.settings import PolicyRecord, Settings
from vlaprobe.results.analysis.cells import Cell, make_cells
from vlaprobe.results.analysis.findings import with_findings
from vlaprobe.results.analysis.metrics import summarise
from vlaprobe.results.analysis.oracle_ratio import with_normalised
from vlaprobe.results.formatting import Row
from vlaprobe.results.storage import parts
from vlaprobe.results.storage.folder import RunFolder, revised
from vlaprobe.results.tables import outcomes
from vlaprobe.scenes.registry import load_benchmark
from vlaprobe.scenes.task_suite import TaskSuite

if TYPE_CHECKING:
    import pandas as pd


@dataclass(frozen=True)
class _Snapshot:
    """What was read from a folder. It never changes, so nothing that is worked out from it goes stale."""

    results: pa.Table
    settings: Settings
    policies: dict[str, PolicyRecord]
    plan: dict[str, int]

    @cached_property
    def cells(self) -> dict[tuple[str, str], Cell]:
        return make_cells(self.results, self.settings, self.policies, self.plan)

    @cached_property
    def errors(self) -> pa.Table:
        return self.results.filter(pc.field("outcome") == "error")

    @cached_property
    def episodes(self) -> list[Row]:
        policies, splits = (
            {name: rank for rank, name in enumerate(names)} for names in (self.policies, self.plan)
        )
        rows = sorted(
            self.results.to_pylist(),
            key=lambda row: (policies.get(row["policy"], -1), splits.get(row["split"], -1), row["index"]),
        )
        return [
            {"policy": row["policy"], "split": row["split"], "episode": f"{row['split']}/{row['index']}"}
            | row
            for row in rows
        ]


class Run:
    """The results in a folder at the time it was opened."""

    def __init__(
        self,
        path: str | os.PathLike[str],
        new_errors: int = 0,
        revision: int | None = None,
        reused: int = 0,
        benchmark: Benchmark | None = None,
    ) -> None:
        self._benchmark = benchmark
        self.folder = RunFolder(path)
        self.path = self.folder.path
        self.settings = self.folder.settings  # refuses what is no run folder
        self.new_errors = new_errors  # among the episodes that the call which returned this has just played
        self.reused = reused  # episodes that the same call asked for, and found stored
        latest = len(self.folder.revision_files())
        if revision is not None and not 0 <= revision <= latest:
            raise UnknownNameError("revision", revision, map(str, range(latest + 1)))
        self.revision = latest if revision is None else revision  # 0 has the verdicts as first given
        # Results first: their policies and plans were written before them, also by a run that is still going.
        results = self.folder.results(self.revision)
        self.policies, self.plan = self.folder.policies(), self.folder.plan()
        self.chosen_splits: Collection[str] | None = None  # set by `only`
        self.warnings = self.folder.warnings()  # by label
        self.settings = self.folder.settings_with_tasks()
        self._snapshot = _Snapshot(results, self.settings, self.policies, self.plan)
        self.folder.warn_of_skipped_parts()
        # Several after an upgrade between episodes. A revision that was asked for stands as it is.
        self.rules = set(self.folder.rules.values()) if revision is None else set()
        if len(self.rules) > 1:
            self.judge_anew()

    @property
    def results(self) -> pa.Table:
        """One summary row for each episode, with the `part` and `row` that hold its trace."""
        return self._snapshot.results

    def only(self, splits: Collection[str]) -> "Run":
        """Return the same results without the other splits."""
        part = copy.copy(self)
        part.chosen_splits = splits
        part.plan = {split: count for split, count in self.plan.items() if split in splits}
        if not part.plan:
            raise InputError(f"{self.path} has no split {' or '.join(splits)}, only {', '.join(self.plan)}")
        results = self.results.filter(pc.field("split").isin(list(part.plan)))
        part._snapshot = replace(self._snapshot, results=results, plan=part.plan)
        return part

    def judge_anew(self) -> None:
        """Give what other rules have judged the verdicts of those in force, in memory alone."""
        stale = [part for part, rules in self.folder.rules.items() if rules != rules_in_force()]
        rows = self.results.filter(pc.field("part").isin(pa.array(stale, pa.string()))).to_pylist()
        verdicts = [row | vars(judge(trace)) for row, trace in self.traces(rows)]
        results = revised(self.results, pa.Table.from_pylist(verdicts, parts.REVISION))
        self._snapshot, self.rules = replace(self._snapshot, results=results), {rules_in_force()}

    def episodes(self) -> list[Row]:
        """Return one dict for each episode that was played, by policy, split and index."""
        return [
            {key: row[key] for key in row if key not in parts.LOCATION.names}
            for row in self._snapshot.episodes
        ]

    def table(self) -> list[Row]:
        """Return one dict for each policy and split."""
        clipping = self._clipping()
        rows = [
            {"policy": label, "split": split}
            | summarise(cell, self.settings.suite, split)
            | {"steps": 0, "clipped_steps": 0}
            | clipping.get((label, split), {})
            | {
                "privileged": self.policies[label].privileged,
                "planner_uses": self.policies[label].planner_uses,
                "warnings": self.warnings.get(label, []),
            }
            for (label, split), cell in self.cells.items()
        ]
        return with_findings(with_normalised(rows, self._oracle()))

    @property
    def cells(self) -> dict[tuple[str, str], Cell]:
        """The episodes of each policy and split, as the columns that every figure is counted from."""
        return self._snapshot.cells

    def to_pandas(self, what: Literal["episodes", "table"] = "episodes") -> "pd.DataFrame":
        """Return `episodes()` or `table()` as a data frame."""
        from vlaprobe.adapters.loading import needing

        sources = {"episodes": self.episodes, "table": self.table}
        if what not in sources:
            raise UnknownNameError("data frame", what, sources)
        with needing("pandas", "to_pandas"):
            import pandas as pd
        return pd.DataFrame(sources[what]())

    def summary(self) -> str:
        """Return what `run` prints: the main figures, and the findings last."""
        more = f"More: vlaprobe report {shlex.quote(str(self.path))} [--format html]"
        return outcomes.summary(self.table(), [more])

    def report(self, format: str = "table", details: bool = False) -> str:
        """Return the tables as `table`, `md`, `csv`, `latex` or `json`. `details` adds the long ones."""
        return outcomes.report(self.table(), format, details)

    @property
    def complete(self) -> bool:
        """Whether every policy has a result, not an error, for every episode."""
        judged = len(self.results) - len(self._snapshot.errors)
        return bool(0 < judged == len(self.policies) * sum(self.plan.values()))

    def first_error(self) -> Row | None:
        """Return one of the errors, with its message in `cause` and any traceback in `evidence`."""
        return next(iter(self._snapshot.errors[:1].to_pylist()), None)

    def trace(self, episode: str, policy: str | None = None) -> Trace:
        """Return the trace of `split/index`. The policy may be left out where there is one."""
        return next(self.traces([self.find(episode, policy)]))[1]

    def find(self, episode: str, policy: str | None = None) -> Row:
        """Return one episode's verdict, with where its trace is stored."""
        if policy is None and len(self.policies) > 1:
            raise InputError(
                f"{self.path} holds several policies; choose with --policy: {', '.join(self.policies)}"
            )
        if policy is None and len(self.policies) == 1:
            (policy,) = self.policies
        if policy not in self.policies:
            raise UnknownNameError("policy", policy, self.policies)
        for row in self._snapshot.episodes:
            if (row["policy"], row["episode"]) == (policy, episode):
                return row
        ranges = ", ".join(f"{split}/0 to {split}/{count - 1}" for split, count in self.plan.items())
        raise InputError(f"{policy} has no episode {episode!r}; the folder's are named {ranges}")

    def traces(self, among: Iterable[Row] | None = None) -> Iterator[tuple[Row, Trace]]:
        """Yield every episode with its trace, or those `among` these rows of `results`, part by part."""
        return self.folder.traces(self._snapshot.episodes if among is None else among)

    @property
    def benchmark(self) -> Benchmark:
        """The benchmark that it was run on. This is refused if that is not installed here, or has changed."""
        if self._benchmark is None:
            loaded = load_benchmark(self.settings.suite)
            if self.settings.robot not in (None, loaded.robot_name):
                loaded = loaded.with_robot(self.settings.robot)
            # A suite that holds its own scene is rebuilt from the folder, and cannot differ.
            if isinstance(loaded.suite, TaskSuite) and loaded.fingerprint().world != self.settings.world:
                raise InputError(f"the scenes of {loaded.suite.name} have changed since {self.path} was run")
            self._benchmark = loaded
        return self._benchmark

    def cameras(self, split: str, plain: bool = False, index: int = 0) -> Renderer:
        """Return a renderer that shows a split's traces as the run did.

        Args:
            plain: Takes the built-in renderer and arm instead, which every machine can run.
            index: The episode, on a benchmark whose episodes have scenes of their own.
        """
        self.settings.suite.choose_splits(split)
        (episode,) = self.benchmark.suite.episodes([(split, index)], self.settings.seed, self.settings.draw)
        return self.benchmark.renderer(episode, plain)

    def __str__(self) -> str:
        return self.summary()

    def _repr_html_(self) -> str:
        from vlaprobe.results.html import fill

        return fill("notebook.html", self.table(), ())

    def __repr__(self) -> str:
        return f"<Run {self.path}: {len(self.results)} episodes of {', '.join(self.policies)}>"

    def _oracle(self) -> str | None:
        return next((label for label, record in self.policies.items() if record.is_oracle), None)

    def _clipping(self) -> dict[tuple[str, str], Row]:
        sums = self.results.group_by(["policy", "split"]).aggregate([("steps", "sum"), ("clipped", "sum")])
        return {
            (row["policy"], row["split"]): {
                "steps": row["steps_sum"] or 0,
                "clipped_steps": row["clipped_sum"] or 0,
            }
            for row in sums.to_pylist()
        }


Source = str | os.PathLike[str] | Run


def open(path: str | os.PathLike[str], revision: int | None = None) -> Run:
    """Open a run folder, with the latest verdicts or those of an earlier `revision`."""
    return Run(path, revision=revision)


def open_all(
    sources: Sequence[Source], revision: int | None = None, split: str | Sequence[str] | None = None
) -> list[Run]:
    """Open several folders, with their verdicts given by the same rules."""
    runs = [_opened(source, revision) for source in sources]
    if not runs:
        raise InputError("name a run folder")
    for path, count in Counter(run.path.resolve() for run in runs).items():
        if count > 1:
            raise InputError(f"{path} is named twice")
    if split:
        splits = chosen_splits({name: None for run in runs for name in run.plan}, split)
        runs = [run.only(splits) for run in runs]
    return by_one_rule(runs)


def _opened(source: Source, revision: int | None) -> Run:
    if not isinstance(source, Run):
        return Run(source, revision=revision)
    return source if revision is None else Run(source.path, revision=revision)


def by_one_rule(runs: Sequence[Run]) -> list[Run]:
    """Return these runs, with the older verdicts judged again if they come from different releases."""
    alike = [copy.copy(run) for run in runs]
    if len({rules for run in runs for rules in run.rules}) > 1:
        for run in alike:
            if run.rules:
                run.judge_anew()
    return alike


def distinct_labels(runs: Sequence[Run], always: bool = False) -> list[dict[str, str]]:
    """Return what each run's policies are called beside the others'. `always` adds every one's folder."""
    uses = Counter(label for run in runs for label in run.policies)
    return [
        {label: f"{label} in {run.path}" if always or uses[label] > 1 else label for label in run.policies}
        for run in runs
    ]
