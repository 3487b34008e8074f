"""`probe`: the experiments, played and stored. Each experiment is a run folder of its own."""

import os
from collections.abc import Iterable, Iterator, Sequence
from contextlib import nullcontext
from itertools import tee
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np

from vlaprobe.adapters.loading import Named
from vlaprobe.commands.run import episodes_of
from vlaprobe.commands.session import Session, open_session
from vlaprobe.core.arrays import Ints
from vlaprobe.evaluate.attribution import judge
from vlaprobe.evaluate.interventions import Designer, Trial, plan_experiments
from vlaprobe.evaluate.job_queue import Job, JobQueue, still_to_play
from vlaprobe.evaluate.settings import Settings
from vlaprobe.outputs import refuse_to_overwrite
from vlaprobe.results.probes.summary import RESULTS, Probes, write_results
from vlaprobe.results.run import Run
from vlaprobe.results.storage.conflicts import admit, check_admission, refuse_conflicts
from vlaprobe.results.storage.folder import RunFolder
from vlaprobe.results.storage.saver import Saver
from vlaprobe.scenes.tabletop.suite import Suite, load_suite

DEFAULT_EPISODES = 54  # docs/probes.md has what this many can find


def probe(
    policies: Named | Sequence[Named],
    suite: str | os.PathLike[str] | Suite = "cubes",
    *,
    out: str | os.PathLike[str] | None = None,
    **options: Any,
) -> Probes:
    """Vary the first `episodes` of each split, one thing at a time, and say what that shows.

    With `out`, everything is kept in `out/probes`, and only what has no result there is played.
    The `options` are those of `run`.
    """
    suite = load_suite(suite)
    suite.refuse_chores("probes vary the one object and the one destination of an instruction")
    with (
        open_session(policies, suite, **options) as session,
        TemporaryDirectory() if out is None else nullcontext(os.fspath(out)) as path,
    ):
        prober = _Prober(RunFolder(path), session)
        prober.admit()
        lineup = session.player.lineup
        errors = sum(map(prober.complete, lineup.policies))
        write_results(RunFolder(path), whole := Probes(path, errors))
        return whole if set(whole.splits) == set(lineup.splits) else Probes(path, errors, lineup.splits)


def _trials(settings: Settings, jobs: Iterable[Job]) -> Iterator[Trial]:
    designer, (named, same) = Designer(settings.own_suite, settings.draw), tee(jobs)
    return map(designer.trial, (job[0] for job in named), episodes_of(settings, same))


class _Prober:
    def __init__(self, run: RunFolder, session: Session) -> None:
        self._run, self._session, self._lineup = run, session, session.player.lineup
        counts = dict.fromkeys(self._lineup.splits, session.limits.episodes or DEFAULT_EPISODES)
        self._plans = plan_experiments(self._lineup.settings.own_suite, counts)
        self._folders = {name: run.experiment(name) for name in self._plans}
        self._in_run = run.ledger()
        self._ledgers = {name: folder.ledger() for name, folder in self._folders.items()}

    def admit(self) -> None:
        settings, policies = self._lineup.settings, self._lineup.policies
        if not self._folders["baseline"].exists():
            refuse_to_overwrite(self._run.path / RESULTS, "--out")
        # Probes are read beside the run, so they must be of its episodes and policies.
        shared = self._in_run.with_results() & policies.keys()
        refuse_conflicts(self._run, settings, {label: policies[label] for label in shared})
        with_results = {label for ledger in self._ledgers.values() for label in ledger.with_results()}
        for folder in self._folders.values():
            check_admission(folder, settings, policies, with_results)
        for label in policies:
            self._check_reuse(label)
        for name, folder in self._folders.items():
            admit(folder, settings, policies, with_results)
            folder.add_plan(self._plans[name])

    def _check_reuse(self, label: str) -> None:
        folders = {
            name: one for name, one in self._folders.items() if label in self._ledgers[name].with_results()
        }
        if label in self._in_run.with_results():
            folders["baseline"] = self._run  # which holds the same episodes
        self._session.check_reuse(label, folders, _trials)

    def complete(self, label: str) -> int:
        """Give each of the policy's trials a result, and return the number of errors."""
        first, stride = self._session.limits.shard
        todo = {
            (name, split): still_to_play(np.arange(first, count, stride), self._ledgers[name], label, split)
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
        backlog = JobQueue(todo)
        return self._session.complete(label, backlog, _trials, self._folders, asked - len(backlog))

    def _copy_from_run(self, label: str, indices: dict[str, Ints]) -> None:
        jobs = [("baseline", split, index) for split in indices for index in indices[split].tolist()]
        if not jobs:
            return
        trials = {(trial.split, trial.index): trial for trial in _trials(self._lineup.settings, jobs)}
        with Saver(self._folders, label) as saver:
            for row, trace in Run(self._run.path).traces():
                if row["policy"] == label and (trial := trials.get((row["split"], row["index"]))):
                    saver.add([(trial, trace, judge(trace))])
