"""`probe` rolls out and stores the experiments. Each experiment is a run folder of its own."""

import os
from collections.abc import Sequence
from contextlib import nullcontext
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np

from vlaprobe.adapters.loading import Named
from vlaprobe.commands.session import Session, open_session
from vlaprobe.core.arrays import Ints
from vlaprobe.core.errors import InputError
from vlaprobe.evaluate.attribution import judge, rules_in_force
from vlaprobe.evaluate.interventions import plan_experiments, trials_of
from vlaprobe.evaluate.job_queue import JobQueue
from vlaprobe.outputs import refuse_to_overwrite
from vlaprobe.results.probes.summary import RESULTS, Probes, write_results
from vlaprobe.results.run import Run
from vlaprobe.results.storage.conflicts import check_can_join, join, refuse_conflicts
from vlaprobe.results.storage.folder import RunFolder
from vlaprobe.results.storage.saver import Saver
from vlaprobe.scenes.registry import SuiteSource

DEFAULT_EPISODES = 54  # docs/probes.md has what this many can find

_WHY_SINGLE_STEP = "probes vary the one object and the one destination of an instruction"


def probe(
    policies: Named | Sequence[Named],
    suite: SuiteSource = "cubes",
    *,
    out: str | os.PathLike[str] | None = None,
    **options: Any,
) -> Probes:
    """Vary the first `episodes` of each split, one thing at a time, and say what that shows.

    With `out`, everything is kept in `out/probes`, and only what has no result there is rolled out.
    The `options` are those of `run`.
    """
    with (
        open_session(policies, suite, single_step=_WHY_SINGLE_STEP, **options) as session,
        TemporaryDirectory() if out is None else nullcontext(os.fspath(out)) as path,
    ):
        prober = _Prober(RunFolder(path), session)
        prober.join()
        errors = sum(map(prober.complete, session.evaluator.setup.policies))
        write_results(RunFolder(path), whole := Probes(path, errors))
        return whole if set(whole.splits) == set(prober.splits) else Probes(path, errors, prober.splits)


class _Prober:
    def __init__(self, run: RunFolder, session: Session) -> None:
        self._run, self._session, self._setup = run, session, session.evaluator.setup
        counts = session.episode_counts(
            dict.fromkeys(self._setup.splits, session.config.episodes or DEFAULT_EPISODES)
        )
        self._plans = plan_experiments(session.benchmark, counts)
        if not self._plans:
            raise InputError(f"{_WHY_SINGLE_STEP}, and all of these episodes ask for more: raise --episodes")
        self.splits = list(self._plans["baseline"])
        self._folders = {name: run.experiment(name) for name in self._plans}
        self._in_run = run.index()
        self._stored = {name: folder.index() for name, folder in self._folders.items()}

    def join(self) -> None:
        settings, policies = self._setup.settings, self._setup.policies
        if not self._folders["baseline"].exists():
            refuse_to_overwrite(self._run.path / RESULTS, "--out")
        # Probes are read beside the run, so they must be of its episodes and policies.
        shared = self._in_run.with_results() & policies.keys()
        refuse_conflicts(self._run, settings, {label: policies[label] for label in shared})
        with_results = {label for index in self._stored.values() for label in index.with_results()}
        for folder in self._folders.values():
            check_can_join(folder, settings, policies, with_results)
        for label in policies:
            self._check_reuse(label)
        for name, folder in self._folders.items():
            join(folder, settings, policies, with_results)
            folder.add_plan(self._plans[name])

    def _check_reuse(self, label: str) -> None:
        folders = {
            name: one for name, one in self._folders.items() if label in self._stored[name].with_results()
        }
        if label in self._in_run.with_results():
            folders["baseline"] = self._run  # which holds the same episodes
        self._session.check_reuse(label, folders, trials_of)

    def complete(self, label: str) -> int:
        """Give each of the policy's trials a result, and return the number of errors."""
        (first, stride), ordered = self._session.config.shard, self._session.benchmark.rollout_order
        todo = {
            (name, split): self._stored[name].unfinished(
                label, split, ordered(split, np.arange(first, count, stride))
            )
            for name, plan in self._plans.items()
            for split, count in plan.items()
        }
        known = {}
        for split in self._plans["baseline"]:
            indices = todo["baseline", split]
            in_run = np.isin(indices, self._in_run.indices(label, split))
            known[split], todo["baseline", split] = indices[in_run], indices[~in_run]
        self._copy_from_run(label, known)
        asked = sum(len(range(first, n, stride)) for plan in self._plans.values() for n in plan.values())
        queue = JobQueue(todo)
        return self._session.complete(label, queue, trials_of, self._folders, asked - len(queue))

    def _copy_from_run(self, label: str, indices: dict[str, Ints]) -> None:
        jobs = [("baseline", split, index) for split in indices for index in indices[split].tolist()]
        if not jobs:
            return
        trials = {(trial.split, trial.index): trial for trial in trials_of(self._setup.settings, jobs)}
        with Saver(self._folders, label, rules_in_force()) as saver:
            for row, trace in Run(self._run.path).traces():
                if row["policy"] == label and (trial := trials.get((row["split"], row["index"]))):
                    saver.add([(trial, trace, judge(trace))])
