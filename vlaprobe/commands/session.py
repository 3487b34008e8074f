"""From a request to stored episodes, for `run` and `probe` alike."""

import logging
import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass, field
from typing import Any

from vlaprobe.adapters.loading import Named
from vlaprobe.commands.resume import refuse_unless_same
from vlaprobe.core.errors import InputError
from vlaprobe.evaluate.config import RunConfig
from vlaprobe.evaluate.distributed.gpus import on_gpus
from vlaprobe.evaluate.distributed.pool import Pool
from vlaprobe.evaluate.evaluator import Design, Evaluator, LocalEvaluator, Request
from vlaprobe.evaluate.job_queue import ERRORS_TO_GIVE_UP, JobQueue
from vlaprobe.evaluate.progress import progress_bar
from vlaprobe.results.storage.folder import RunFolder
from vlaprobe.results.storage.parts import Judged
from vlaprobe.results.storage.saver import Saver
from vlaprobe.scenes.tabletop.suite import Suite

_MOST_WARNINGS = 20  # that one command stores for a policy
_ASSUMED = "Stored episodes were reused without a check that the same policy played them."


@dataclass(frozen=True)
class Session:
    player: Evaluator
    limits: RunConfig
    progress: bool
    assume_same_policy: bool
    warnings: dict[str, list[str]] = field(default_factory=dict)  # by label: those that are yet to be stored

    def check_reuse(self, label: str, folders: Mapping[str, RunFolder], design: Design) -> None:
        """Refuse unless this is the policy that gave the label its results in these experiments' folders."""
        records = [self.player.lineup.policies[label], *(one.policies()[label] for one in folders.values())]
        if not folders or all(record.known_by_checkpoint for record in records):
            return
        if self.assume_same_policy:
            self.warn([label], _ASSUMED)
            return
        for experiment, folder in folders.items():
            refuse_unless_same(self.player, label, folder, experiment, design, progress=self.progress)

    def warn(self, labels: Iterable[str], message: str) -> None:
        """Show a warning, and have it stored beside these policies' scores."""
        logging.getLogger("vlaprobe").warning("%s", message)
        for label in labels:
            self.warnings.setdefault(label, []).append(message)

    def complete(
        self, label: str, backlog: JobQueue, design: Design, folders: Mapping[str, RunFolder], reused: int
    ) -> int:
        """Play the backlog into its experiments' folders, and return the number of errors."""
        if reused:
            logging.getLogger("vlaprobe").warning(
                "%s: %d stored episodes are reused, and %d are left to play.", label, reused, len(backlog)
            )
        stored: set[str] = set()

        def store(warnings: Iterable[str]) -> None:
            new = sorted(set(warnings) - stored)[: max(_MOST_WARNINGS - len(stored), 0)]
            stored.update(new)
            for folder in folders.values():
                folder.add_warnings(label, new)

        store(self.warnings.pop(label, []) + (self.player.lineup.warnings[label] if backlog else []))
        if not backlog:
            return 0
        done, errors = 0, 0

        def keep(episodes: list[Judged], under_way: float, warnings: list[str]) -> None:
            nonlocal done, errors
            saver.add(episodes)
            if warnings:
                store(warnings)
            for episode, trace, _ in episodes:
                backlog.note((episode.experiment, episode.split), error=trace.ending == "error")
                errors += trace.ending == "error"
            done += len(episodes)
            show(done, under_way)

        with progress_bar(label, len(backlog), shown=self.progress) as show, Saver(folders, label) as saver:
            self.player.play(label, backlog, design, keep)
        if backlog:
            logging.getLogger("vlaprobe").warning(
                "%s was stopped early: %d episodes were not started, in splits that gave %d errors in a row.",
                *(label, len(backlog), ERRORS_TO_GIVE_UP),
            )
        return errors


@contextmanager
def open_session(
    policies: Named | Sequence[Named],
    suite: str | os.PathLike[str] | Suite,
    *,
    ray: str | None = None,
    progress: bool = True,
    assume_same_policy: bool = False,
    **options: Any,
) -> Iterator[Session]:
    """Check the options of `run`, and load the policies."""
    request = Request.check(policies, suite, **options)
    limits = request.limits
    if ray is None and not limits.gpus:
        yield Session(LocalEvaluator(request), limits, progress, assume_same_policy)
        return
    if ray is not None and limits.gpus:
        raise InputError("--gpus is for this machine, and --ray takes every GPU of its cluster; give one")
    with ExitStack() as stack:
        pool = Pool(request)
        if ray is None:
            places = on_gpus(limits.gpus or 1, limits.workers)
        else:
            from vlaprobe.evaluate.distributed.cluster import on_cluster

            places = stack.enter_context(on_cluster(ray, limits.workers))
        stack.enter_context(closing(pool)).open(places)
        yield Session(pool, limits, progress, assume_same_policy)
