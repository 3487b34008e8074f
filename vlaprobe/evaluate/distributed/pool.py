"""Hands out episodes to replicas, and replaces those that are lost."""

import logging
import math
import time
from collections.abc import Callable, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, wait
from dataclasses import dataclass, field, replace
from itertools import islice
from typing import Any, Protocol

from vlaprobe.core.errors import InputError, RunStoppedError
from vlaprobe.evaluate.distributed import worker
from vlaprobe.evaluate.evaluator import MakeEpisodes, OnFinished, RunRequest, RunSetup
from vlaprobe.evaluate.job_queue import Job, JobQueue
from vlaprobe.records import refuse_if_different

_SHARE_SECONDS = 3.0  # of work in one share, if that is more than its batches; a lost worker loses one share
_LOSSES_TO_GIVE_UP = 3  # in a row, for each replica
_WAITING_NOTICE_SECONDS = 120.0


class WorkerProcess(Protocol):
    """A process that runs functions in its main thread, one after another."""

    def submit(self, function: Callable[..., Any], *args: object) -> Future[Any]: ...

    def stop(self) -> None: ...


@dataclass(frozen=True)
class Resources:
    """The cores of one replica, and how to start its process."""

    start: Callable[[], WorkerProcess]
    cores: int


@dataclass
class _Replica:
    resources: Resources
    worker: WorkerProcess
    pending: Future[Any] | None  # loading, if there are no jobs
    jobs: list[Job] = field(default_factory=list)
    since: float = 0.0
    rate: float = 0.0  # episodes a second, in its last share


class ReplicaPool:
    """An `Evaluator` with a copy of the policies in each replica. Call `open` first, and `close` last."""

    setup: RunSetup

    def __init__(self, request: RunRequest) -> None:
        self._payloads = [worker.PolicyPayload.pack(policy) for policy in request.policies]
        self._request = request
        self._replicas: list[_Replica] = []
        self._losses = 0

    def open(self, resources_of_each: Sequence[Resources]) -> None:
        """Start the replicas, and return when the first is ready. The others join as they come."""
        self._replicas.extend(map(self._start, resources_of_each))
        while all(replica.pending for replica in self._replicas):
            self._collect(JobQueue({}), lambda *_: None)

    def close(self) -> None:
        """Stop every replica."""
        for replica in self._replicas:
            replica.worker.stop()

    def run(self, label: str, queue: JobQueue, make_episodes: MakeEpisodes, on_finished: OnFinished) -> None:
        scenes = self._request.benchmark.group_splits(queue.splits)
        most_busy = 1 if label in self.setup.one_at_a_time else len(self._replicas)
        for replica in self._replicas:
            replica.rate = 0.0
        while queue.ready(queue.splits) or self._busy():
            for replica in self._replicas:
                splits = next(filter(queue.ready, scenes), None)
                if splits and not replica.pending and self._busy() < most_busy:
                    size = self._share(label, replica, queue.ready(splits))
                    replica.jobs, replica.since = list(islice(queue.take(splits), size)), time.monotonic()
                    replica.pending = replica.worker.submit(worker.run, label, make_episodes, replica.jobs)
            self._collect(queue, on_finished)

    def _busy(self) -> int:
        return sum(bool(replica.jobs) for replica in self._replicas)

    def _share(self, label: str, replica: _Replica, ready: int) -> int:
        """Return the size of a share: at least two batches, unless that would leave others idle."""
        batches = self.setup.batches[label] * min(replica.resources.cores, 2)
        least = 1 if label in self.setup.one_at_a_time else batches
        fair = math.ceil(ready / (len(self._replicas) - self._busy()))
        return min(max(least, int(replica.rate * _SHARE_SECONDS)), fair)

    def _start(self, resources: Resources) -> _Replica:
        config = self._request.config.model_copy(update={"workers": resources.cores})
        process = resources.start()
        return _Replica(
            resources,
            process,
            process.submit(worker.start, replace(self._request, config=config), self._payloads),
        )

    def _collect(self, queue: JobQueue, on_finished: OnFinished) -> None:
        pending = [replica.pending for replica in self._replicas if replica.pending]
        done, _ = wait(pending, _WAITING_NOTICE_SECONDS, FIRST_COMPLETED)
        if not done and not self._busy():
            logging.getLogger("vlaprobe").warning(
                "Still waiting for a worker to be free and load the policy."
            )
        for number, replica in enumerate(self._replicas):
            if replica.pending is None or replica.pending not in done:
                continue
            if error := replica.pending.exception():
                queue.put_back(replica.jobs)
                self._note_loss(error)
                replica.worker.stop()
                self._replicas[number] = self._start(replica.resources)
                continue
            if replica.jobs:
                finished, warnings = replica.pending.result()
                on_finished(finished, 0.0, warnings)
                replica.rate, self._losses = len(replica.jobs) / (time.monotonic() - replica.since), 0
            else:
                self._check_setup(replica.pending.result())
            replica.pending, replica.jobs = None, []

    def _note_loss(self, error: BaseException) -> None:
        self._losses += 1
        if self._losses >= _LOSSES_TO_GIVE_UP * len(self._replicas):
            raise RunStoppedError(f"{self._losses} workers were lost in a row. The last: {error}") from error
        logging.getLogger("vlaprobe").warning(
            "A worker was lost (%s); its episodes will be rolled out again.", type(error).__name__
        )

    def _check_setup(self, setup: RunSetup | str) -> None:
        if isinstance(setup, str):
            raise InputError(setup)
        if not hasattr(self, "setup"):
            self.setup = setup
        refuse_if_different(
            "two workers differ",
            _what_counts(self.setup),
            _what_counts(setup),
            remedy="Give every machine the same packages and checkpoints.",
        )


def _what_counts(setup: RunSetup) -> dict[str, Any]:
    policies = {
        label: one.what_counts() | {"vlaprobe": one.vlaprobe, "opengl": one.opengl}
        for label, one in setup.policies.items()
    }
    return setup.settings.model_dump(mode="json") | {"policies": policies}
