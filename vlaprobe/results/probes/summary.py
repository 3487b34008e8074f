"""Opens a folder's probes, and computes their metrics and findings."""

import os
from collections import Counter, defaultdict
from collections.abc import Collection
from dataclasses import asdict

from vlaprobe.core.errors import InputError
from vlaprobe.evaluate.interventions import EXPERIMENTS
from vlaprobe.results.analysis.error_kinds import error_kinds
from vlaprobe.results.formatting import Row, Table, warning_notes
from vlaprobe.results.probes.display import findings_table, metric_tables
from vlaprobe.results.probes.findings import Finding, evaluate_claims, supported_findings
from vlaprobe.results.probes.metrics import probe_metrics
from vlaprobe.results.probes.pairs import Experiment, ProbeEpisode
from vlaprobe.results.run import Run, by_one_rule
from vlaprobe.results.storage.folder import PROBES, RunFolder
from vlaprobe.results.tables.formats import Tabular

RESULTS = f"{PROBES}/results.json"


class Probes(Tabular):
    """The probes kept under a folder, worked out from their episodes when it was opened."""

    def __init__(
        self, path: str | os.PathLike[str], new_errors: int = 0, splits: Collection[str] | None = None
    ) -> None:
        folders = {name: RunFolder(path).experiment(name) for name in EXPERIMENTS}
        if not folders["baseline"].exists():
            raise InputError(f"{path} holds no probes: run `vlaprobe probe POLICY --out {path}`")
        runs = {name: Run(folder.path) for name, folder in folders.items() if folder.exists()}
        if splits is not None:
            runs = {name: run.only(splits) for name, run in runs.items() if run.plan.keys() & set(splits)}
        runs = dict(zip(runs, by_one_rule(list(runs.values())), strict=True))
        self.new_errors = new_errors  # among the episodes that the call which returned this has just run
        self.settings, self.policies = runs["baseline"].settings, runs["baseline"].policies
        self.splits, self.warnings = list(runs["baseline"].plan), runs["baseline"].warnings
        self.findings: list[Finding] = []
        self._metrics: list[Row] = []
        self._episodes = [{"experiment": name} | row for name, run in runs.items() for row in run.episodes()]

        by_name = {name: _read(run) for name, run in runs.items()}
        for label in self.policies:
            experiments = {
                name: by_name[name][label] if name in runs else Experiment() for name in EXPERIMENTS
            }
            claims = evaluate_claims(experiments, self.settings.suite)
            self.findings += supported_findings(label, claims)
            self._metrics += [{"policy": label} | row for row in probe_metrics(experiments, claims)]
        broken = [row["cause"] for row in self._episodes if row["outcome"] == "error"]
        kinds = error_kinds(broken, (row["instruction"] for row in self._episodes))
        # Each kind is counted under its commonest message.
        self.errors = Counter({kind["messages"][0]: kind["n"] for kind in kinds})
        self.missing: int = sum(row.get("missing", 0) for row in self._metrics)

    @property
    def complete(self) -> bool:
        """Whether every policy has a result, not an error, for every episode."""
        return not self.errors and not self.missing

    def episodes(self) -> list[Row]:
        """Return one dict for each episode that was run, with its `experiment`."""
        return self._episodes

    def table(self) -> list[Row]:
        """Return the metrics and then the findings, one dict each. `measure` says which kind."""
        findings = [
            {"policy": one.policy, "measure": "finding"}
            | asdict(one)
            | {"about": list(one.about), "splits": list(one.splits)}
            for one in self.findings
        ]
        return self._metrics + findings

    def tables(self) -> list[Table]:
        """Return the tables, with the findings last."""
        by_policy = {label: [one for one in self.findings if one.policy == label] for label in self.policies}
        return [*metric_tables(self._metrics), findings_table(by_policy, self._notes())]

    def __repr__(self) -> str:
        return f"<Probes: {len(self.findings)} findings on {', '.join(self.policies)}>"

    def cautions(self) -> list[str]:
        """Return what a reader must know before the findings: errors, missing episodes and warnings."""
        notes = []
        if not self.complete:
            notes.append(
                f"INCOMPLETE: {self.errors.total()} episodes are errors and {self.missing} are missing. "
                "They are no policy's failures, and every finding allows for any way in which they might end."
            )
        notes += [f"Commonest error: {message}" for message, _ in self.errors.most_common(1)]
        return notes + warning_notes((label, one) for label, some in self.warnings.items() for one in some)

    def _notes(self) -> list[str]:
        notes = self.cautions()
        if seeing := [label for label, record in self.policies.items() if record.privileged]:
            notes.append(f"Privileged, with access to true poses and goals: {'; '.join(seeing)}.")
        return notes


def write_results(folder: RunFolder, probes: Probes) -> None:
    """Write the probes' records into the folder as JSON."""
    folder.write(RESULTS, probes.report("json").encode())


def open_probes(path: str | os.PathLike[str]) -> Probes:
    """Open the probes that were run with `out=path`."""
    return Probes(path)


def _read(run: Run) -> dict[str, Experiment]:
    """Return one experiment's episodes, by policy."""
    experiments: dict[str, Experiment] = defaultdict(lambda: Experiment(run.plan))
    for row, trace in run.traces():
        experiment, name = experiments[row["policy"]], (row["split"], row["index"])
        if row["outcome"] == "error":
            experiment.errors.add(name)
        elif len(trace.goal) != 1 or len(trace.predicates) != 1:
            experiment.unchanged.add(name)
        else:
            experiment.results[name] = ProbeEpisode.of(row, trace)
    return experiments
