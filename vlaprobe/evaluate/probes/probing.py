"""`probe`: the experiments, played and stored. Each experiment is a run folder of its own."""

import os
import time
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import nullcontext
from pathlib import Path
from tempfile import TemporaryDirectory

from vlaprobe.adapters.loading import Named, load_all
from vlaprobe.adapters.policy import Policy
from vlaprobe.evaluate import parts
from vlaprobe.evaluate.admission import admit, current_settings
from vlaprobe.evaluate.attribution import Verdict, judge
from vlaprobe.evaluate.episodes import Episode, make_episodes
from vlaprobe.evaluate.folder import RunFolder, Settings
from vlaprobe.evaluate.limits import Limits
from vlaprobe.evaluate.probes.experiments import Designer, Trial, plan_experiments
from vlaprobe.evaluate.probes.results import SUBFOLDER, Probes
from vlaprobe.evaluate.progress import progress_bar
from vlaprobe.evaluate.results import Run
from vlaprobe.evaluate.runner import play
from vlaprobe.evaluate.staging import stage
from vlaprobe.evaluate.trace import Trace
from vlaprobe.scenes.suite import Suite, load_suite

DEFAULT_EPISODES = 54  # docs/probes.md has what this many can find
_SAVE_EVERY_SECONDS = 3.0

_Job = tuple[str, str, int]  # experiment, split, index


def probe(
    policies: Named | Sequence[Named],
    suite: str | os.PathLike[str] | Suite = "cubes",
    *,
    out: str | os.PathLike[str] | None = None,
    split: str | Sequence[str] | None = None,
    robot: str | None = None,
    renderer: str | None = None,
    meshes: bool | None = None,
    episodes: int | None = None,
    max_steps: int | None = None,
    seed: int = 0,
    draw: int = 0,
    batch: int | None = None,
    workers: int | None = None,
    shard: tuple[int, int] = (0, 1),
    progress: bool = True,
) -> Probes:
    """Vary the first `episodes` of each split, one thing at a time, and say what that shows.

    With `out`, everything is kept in `out/probes`, and only what has no result there is played.
    The other arguments are those of `run`.
    """
    limits = Limits.check(
        episodes=episodes,
        max_steps=max_steps,
        seed=seed,
        draw=draw,
        batch=batch,
        workers=workers,
        shard=shard,
    )
    suite = load_suite(suite).with_options(renderer=renderer, meshes=meshes)
    suite.choose_splits(split)  # refused before a checkpoint takes minutes to load
    by_label = load_all(policies)
    suite, splits = stage(suite, by_label, robot=robot, split=split, draw=limits.draw)
    plans = plan_experiments(suite, dict.fromkeys(splits, limits.episodes or DEFAULT_EPISODES))
    settings = current_settings(suite, limits.seed, limits.draw, limits.max_steps)

    with TemporaryDirectory() if out is None else nullcontext(os.fspath(out)) as path:
        prober = _Prober(RunFolder(path), settings, plans, limits)
        prober.admit(by_label)
        errors = sum(prober.complete(label, policy, progress) for label, policy in by_label.items())
        result = Probes(path, new_errors=errors)
        RunFolder(path).write(f"{SUBFOLDER}/results.json", result.report("json").encode())
    return result


class _Prober:
    def __init__(
        self, run: RunFolder, settings: Settings, plans: Mapping[str, Mapping[str, int]], limits: Limits
    ) -> None:
        self._run, self._settings, self._plans, self._limits = run, settings, plans, limits
        self._designer = Designer(settings.suite, settings.draw)
        self._folders = {name: RunFolder(Path(run.path, SUBFOLDER, name)) for name in plans}
        self._in_run = run.finished() if run.exists() else set()
        self._finished = {name: folder.finished() for name, folder in self._folders.items()}
        self._unsaved: dict[str, list[tuple[Episode, Trace, Verdict]]] = defaultdict(list)

    def admit(self, policies: Mapping[str, Policy]) -> None:
        if self._run.exists():
            # Probes are read beside the run, so they must be of its episodes and policies. This only checks.
            shared = {label: policies[label] for label, _, _ in self._in_run if label in policies}
            admit(self._run, self._settings, shared, with_results=shared)
        with_results = {label for finished in self._finished.values() for label, _, _ in finished}
        for name, folder in self._folders.items():
            admit(folder, self._settings, policies, with_results)
            folder.add_plan(self._plans[name])

    def complete(self, label: str, policy: Policy, progress: bool) -> int:
        """Give each of the policy's trials a result, and return the number of errors."""
        shard, shards = self._limits.shard
        baselines = self._plans["baseline"]
        # Layout by layout, so that an interrupted probe holds whole pairs.
        names = [(split, index) for index in range(max(baselines.values())) for split in baselines]
        jobs = [
            (experiment, split, index)
            for split, index in names
            for experiment, plan in self._plans.items()
            if split in plan
            and index % shards == shard
            and (label, split, index) not in self._finished[experiment]
        ]
        known = {job for job in jobs if job[0] == "baseline" and (label, *job[1:]) in self._in_run}
        try:
            if known:
                self._copy_from_run(label, known)
            todo = [job for job in jobs if job not in known]
            return self._play(label, policy, todo, progress) if todo else 0
        finally:
            self._save(label)

    def _copy_from_run(self, label: str, jobs: set[_Job]) -> None:
        trials = {(trial.split, trial.index): trial for trial in self._trials(jobs)}
        for row, trace in Run(self._run.path).traces():
            if row["policy"] == label and (trial := trials.get((row["split"], row["index"]))):
                self._keep(trial, trace)

    def _play(self, label: str, policy: Policy, jobs: Sequence[_Job], progress: bool) -> int:
        done, errors, saved_at = 0, 0, time.monotonic()

        def collect(ended: list[tuple[Episode, Trace]], under_way: float) -> None:
            nonlocal done, errors, saved_at
            for trial, trace in ended:
                assert isinstance(trial, Trial)
                self._keep(trial, trace)
            done += len(ended)
            errors += sum(trace.ending == "error" for _, trace in ended)
            show(done, under_way)
            if time.monotonic() - saved_at > _SAVE_EVERY_SECONDS:
                self._save(label)
                saved_at = time.monotonic()

        # All experiments on a scene go through one call, which keeps the policy's batches full.
        with progress_bar(label, len(jobs), shown=progress) as show:
            for scene, splits in self._settings.suite.by_scene(dict.fromkeys(job[1] for job in jobs)):
                on_scene = [job for job in jobs if job[1] in splits]
                play(
                    policy,
                    scene,
                    self._trials(on_scene),
                    len(on_scene),
                    collect,
                    max_steps=self._limits.max_steps,
                    batch=self._limits.batch,
                    workers=self._limits.workers,
                )
        return errors

    def _trials(self, jobs: Iterable[_Job]) -> Iterator[Trial]:
        settings, listed = self._settings, list(jobs)
        bases = make_episodes(settings.suite, (job[1:] for job in listed), settings.seed, settings.draw)
        return map(self._designer.trial, (job[0] for job in listed), bases)

    def _keep(self, trial: Trial, trace: Trace) -> None:
        self._unsaved[trial.experiment].append((trial, trace, judge(trace)))

    def _save(self, label: str) -> None:
        for experiment in list(self._unsaved):
            self._folders[experiment].add_part(parts.to_table(label, self._unsaved[experiment]))
            del self._unsaved[experiment]
