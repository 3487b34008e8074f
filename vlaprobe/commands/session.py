"""Takes a request to judged and stored episodes, for `run` and `probe` alike."""

import logging
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass, field
from typing import Any, cast

from vlaprobe.adapters.loading import Named, listed
from vlaprobe.commands.resume import refuse_unless_same
from vlaprobe.core.benchmark import Benchmark
from vlaprobe.core.errors import InputError
from vlaprobe.evaluate.attribution import judge, rules_in_force
from vlaprobe.evaluate.config import RunConfig
from vlaprobe.evaluate.distributed.gpus import on_gpus
from vlaprobe.evaluate.distributed.pool import ReplicaPool
from vlaprobe.evaluate.evaluator import Evaluator, LocalEvaluator, MakeEpisodes, RunRequest
from vlaprobe.evaluate.job_queue import ERRORS_TO_GIVE_UP, JobQueue
from vlaprobe.evaluate.progress import progress_bar
from vlaprobe.evaluate.rollout.batch import Finished
from vlaprobe.results.storage.folder import RunFolder
from vlaprobe.results.storage.saver import Saver
from vlaprobe.scenes.registry import SuiteSource, load_benchmark

_MOST_WARNINGS = 20  # that one command stores for a policy
_ASSUMED = "Stored episodes were reused without a check that the same policy played them."


@dataclass(frozen=True)
class Session:
    """Loaded policies, and what a command does with them."""

    evaluator: Evaluator
    benchmark: Benchmark
    config: RunConfig
    progress: bool
    assume_same_policy: bool
    warnings: dict[str, list[str]] = field(default_factory=dict)  # by label: those that are yet to be stored

    def episode_counts(self, asked: Mapping[str, int]) -> dict[str, int]:
        """Cut each split's count to the episodes that it has. Intervals would take a repeat for evidence."""
        counts = {
            split: min(count, self.benchmark.max_episodes(split) or count) for split, count in asked.items()
        }
        for split in (split for split in asked if counts[split] < asked[split]):
            message = f"{split} has initial states for only {counts[split]} episodes, so it stops there."
            self._warn(self.evaluator.setup.policies, message)
        return counts

    def check_reuse(self, label: str, folders: Mapping[str, RunFolder], make_episodes: MakeEpisodes) -> None:
        """Refuse unless this is the policy that gave the label its results in these experiments' folders."""
        records = [self.evaluator.setup.policies[label], *(one.policies()[label] for one in folders.values())]
        if not folders or all(record.known_by_checkpoint for record in records):
            return
        if self.assume_same_policy:
            self._warn([label], _ASSUMED)
            return
        for experiment, folder in folders.items():
            refuse_unless_same(
                self.evaluator, label, folder, experiment, make_episodes, progress=self.progress
            )

    def complete(
        self,
        label: str,
        queue: JobQueue,
        make_episodes: MakeEpisodes,
        folders: Mapping[str, RunFolder],
        reused: int,
    ) -> int:
        """Roll out and judge the jobs, store them in their experiments' folders, and count the errors."""
        if reused:
            logging.getLogger("vlaprobe").warning(
                "%s: %d stored episodes are reused, and %d are left to play.", label, reused, len(queue)
            )
        stored: set[str] = set()

        def store(warnings: Iterable[str]) -> None:
            new = sorted(set(warnings) - stored)[: max(_MOST_WARNINGS - len(stored), 0)]
            stored.update(new)
            for folder in folders.values():
                folder.add_warnings(label, new)

        store(self.warnings.pop(label, []) + (self.evaluator.setup.warnings[label] if queue else []))
        if not queue:
            return 0
        done, errors = 0, 0

        def on_finished(finished: Finished, under_way: float, warnings: list[str]) -> None:
            nonlocal done, errors
            saver.add([(episode, trace, judge(trace)) for episode, trace in finished])
            if warnings:
                store(warnings)
            for episode, trace in finished:
                queue.note((episode.experiment, episode.split), error=trace.ending == "error")
                errors += trace.ending == "error"
            done += len(finished)
            show(done, under_way)

        with (
            progress_bar(label, len(queue), shown=self.progress) as show,
            Saver(folders, label, rules_in_force()) as saver,
        ):
            self.evaluator.run(label, queue, make_episodes, on_finished)
        if queue:
            logging.getLogger("vlaprobe").warning(
                "%s was stopped early: %d episodes were not started, in splits that gave %d errors in a row.",
                *(label, len(queue), ERRORS_TO_GIVE_UP),
            )
        return errors

    def _warn(self, labels: Iterable[str], message: str) -> None:
        """Show a warning, and have it stored beside these policies' scores."""
        logging.getLogger("vlaprobe").warning("%s", message)
        for label in labels:
            self.warnings.setdefault(label, []).append(message)


@contextmanager
def open_session(
    policies: Named | Sequence[Named],
    suite: SuiteSource,
    *,
    single_step: str | None = None,
    split: str | Sequence[str] | None = None,
    ray: str | None = None,
    progress: bool = True,
    assume_same_policy: bool = False,
    **options: Any,
) -> Iterator[Session]:
    """Check the options of `run`, and load the policies. `single_step` is why a command needs such tasks."""
    for_benchmark = {name: options.pop(name, None) for name in ("robot", "renderer", "meshes", "any_mujoco")}
    config, benchmark = RunConfig.check(**options), load_benchmark(suite, **for_benchmark)
    benchmark.suite.choose_splits(split)
    benchmark.suite.check_draw(config.draw)
    if single_step:
        benchmark.suite.require_single_step(single_step)
    request = RunRequest(listed(policies), benchmark, split, for_benchmark["robot"], config)
    if ray is None and not config.gpus:
        local = LocalEvaluator(request)
        yield Session(local, local.benchmark, config, progress, assume_same_policy)
        return
    if ray is not None and config.gpus:
        raise InputError("--gpus is for this machine, and --ray takes every GPU of its cluster; give one")
    with ExitStack() as stack:
        pool = ReplicaPool(request)
        if ray is None:
            resources = on_gpus(config.gpus or 1, config.workers)
        else:
            from vlaprobe.evaluate.distributed.cluster import on_cluster

            resources = stack.enter_context(on_cluster(ray, config.workers))
        stack.enter_context(closing(pool)).open(resources)
        chosen = pool.setup.settings  # by the replicas, which have the policies
        robot = chosen.robot or cast(str | None, chosen.suite.options().get("robot"))
        yield Session(pool, benchmark.with_robot(robot), config, progress, assume_same_policy)
