"""From a request to stored episodes, for `run` and `probe` alike."""

import logging
import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass
from typing import Any

from vlaprobe.adapters.loading import Named
from vlaprobe.errors import InputError
from vlaprobe.evaluate.limits import Limits
from vlaprobe.evaluate.playing.backlog import ERRORS_TO_GIVE_UP, Backlog
from vlaprobe.evaluate.playing.players import Design, LocalPlayer, Player, Request
from vlaprobe.evaluate.progress import progress_bar
from vlaprobe.evaluate.spreading.gpus import on_gpus
from vlaprobe.evaluate.spreading.pool import Pool
from vlaprobe.evaluate.storage.folder import RunFolder
from vlaprobe.evaluate.storage.parts import Judged
from vlaprobe.evaluate.storage.saver import Saver
from vlaprobe.scenes.suite import Suite


@dataclass(frozen=True)
class Session:
    player: Player
    limits: Limits
    progress: bool

    def complete(self, label: str, backlog: Backlog, design: Design, folders: Mapping[str, RunFolder]) -> int:
        """Play the backlog into its experiments' folders, and return the number of errors."""
        if not backlog:
            return 0
        done, errors = 0, 0

        def keep(episodes: list[Judged], under_way: float) -> None:
            nonlocal done, errors
            saver.add(episodes)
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
    **options: Any,
) -> Iterator[Session]:
    """Check the options of `run`, and load the policies."""
    request = Request.check(policies, suite, **options)
    limits = request.limits
    if ray is None and not limits.gpus:
        yield Session(LocalPlayer(request), limits, progress)
        return
    if ray is not None and limits.gpus:
        raise InputError("--gpus is for this machine, and --ray takes every GPU of its cluster; give one")
    with ExitStack() as stack:
        pool = Pool(request)
        if ray is None:
            places = on_gpus(limits.gpus or 1, limits.workers)
        else:
            from vlaprobe.evaluate.spreading.cluster import on_cluster

            places = stack.enter_context(on_cluster(ray, limits.workers))
        stack.enter_context(closing(pool)).open(places)
        yield Session(pool, limits, progress)
