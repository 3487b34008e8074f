"""Hands out episodes to replicas, and replaces those that are lost."""

import logging
import math
import time
from collections.abc import Callable, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, wait
from dataclasses import dataclass, field, replace
from itertools import islice
from typing import Any, Protocol

from vlaprobe.adapters.loading import listed
from vlaprobe.core.errors import InputError, RunStoppedError
from vlaprobe.evaluate.distributed import replica
from vlaprobe.evaluate.evaluator import Design, Keep, Request, RunSetup
from vlaprobe.evaluate.job_queue import Job, JobQueue
from vlaprobe.results.storage.conflicts import refuse_if_different

_SHARE_SECONDS = 3.0  # of work in one share, if that is more than its batches; a lost worker loses one share
_LOSSES_TO_GIVE_UP = 3  # in a row, for each replica
_WAITING_NOTICE_SECONDS = 120.0


class Worker(Protocol):
    """A process that runs functions in its main thread, one after another."""

    def submit(self, function: Callable[..., Any], *args: object) -> Future[Any]: ...

    def stop(self) -> None: ...


@dataclass(frozen=True)
class Place:
    """Room for one replica."""

    start: Callable[[], Worker]
    cores: int


@dataclass
class _Seat:
    place: Place
    worker: Worker
    pending: Future[Any] | None  # loading, if there are no jobs
    jobs: list[Job] = field(default_factory=list)
    since: float = 0.0
    rate: float = 0.0  # episodes a second, in its last share


class Pool:
    """A `Evaluator`. Call `open` before playing, and `close` whatever happens."""

    lineup: RunSetup

    def __init__(self, request: Request) -> None:
        self._parcels = [replica.Parcel.pack(policy) for policy in listed(request.policies)]
        self._request = request
        self._seats: list[_Seat] = []
        self._losses = 0

    def open(self, places: Sequence[Place]) -> None:
        """Returns when the first replica is ready. The others join as they come."""
        self._seats.extend(map(self._seat, places))
        while all(seat.pending for seat in self._seats):
            self._collect(JobQueue({}), lambda *_: None)

    def close(self) -> None:
        for seat in self._seats:
            seat.worker.stop()

    def play(self, label: str, backlog: JobQueue, design: Design, keep: Keep) -> None:
        scenes = self.lineup.scenes(backlog.splits)
        most_busy = 1 if label in self.lineup.one_at_a_time else len(self._seats)
        for seat in self._seats:
            seat.rate = 0.0
        while backlog.ready(backlog.splits) or self._busy():
            for seat in self._seats:
                splits = next(filter(backlog.ready, scenes), None)
                if splits and not seat.pending and self._busy() < most_busy:
                    size = self._share(label, seat, backlog.ready(splits))
                    seat.jobs, seat.since = list(islice(backlog.take(splits), size)), time.monotonic()
                    seat.pending = seat.worker.submit(replica.play, label, design, seat.jobs)
            self._collect(backlog, keep)

    def _busy(self) -> int:
        return sum(bool(seat.jobs) for seat in self._seats)

    def _share(self, label: str, seat: _Seat, ready: int) -> int:
        """At least a batch for each of its lanes, unless that would leave other replicas idle."""
        batches = self.lineup.batches[label] * min(seat.place.cores, 2)
        least = 1 if label in self.lineup.one_at_a_time else batches
        fair = math.ceil(ready / (len(self._seats) - self._busy()))
        return min(max(least, int(seat.rate * _SHARE_SECONDS)), fair)

    def _seat(self, place: Place) -> _Seat:
        limits = self._request.limits.model_copy(update={"workers": place.cores})
        worker = place.start()
        return _Seat(
            place, worker, worker.submit(replica.start, replace(self._request, limits=limits), self._parcels)
        )

    def _collect(self, backlog: JobQueue, keep: Keep) -> None:
        pending = [seat.pending for seat in self._seats if seat.pending]
        done, _ = wait(pending, _WAITING_NOTICE_SECONDS, FIRST_COMPLETED)
        if not done and not self._busy():
            logging.getLogger("vlaprobe").warning(
                "Still waiting for a worker to be free and load the policy."
            )
        for number, seat in enumerate(self._seats):
            if seat.pending is None or seat.pending not in done:
                continue
            if error := seat.pending.exception():
                backlog.put_back(seat.jobs)
                self._note_loss(error)
                seat.worker.stop()
                self._seats[number] = self._seat(seat.place)
                continue
            if seat.jobs:
                judged, warnings = seat.pending.result()
                keep(judged, 0.0, warnings)
                seat.rate, self._losses = len(seat.jobs) / (time.monotonic() - seat.since), 0
            else:
                self._welcome(seat.pending.result())
            seat.pending, seat.jobs = None, []

    def _note_loss(self, error: BaseException) -> None:
        self._losses += 1
        if self._losses >= _LOSSES_TO_GIVE_UP * len(self._seats):
            raise RunStoppedError(f"{self._losses} workers were lost in a row. The last: {error}") from error
        logging.getLogger("vlaprobe").warning(
            "A worker was lost (%s); its episodes will be played again.", type(error).__name__
        )

    def _welcome(self, lineup: RunSetup | str) -> None:
        if isinstance(lineup, str):
            raise InputError(lineup)
        if not hasattr(self, "lineup"):
            self.lineup = lineup
        refuse_if_different(
            "two workers differ",
            _what_counts(self.lineup),
            _what_counts(lineup),
            remedy="Give every machine the same packages and checkpoints.",
        )


def _what_counts(lineup: RunSetup) -> dict[str, Any]:
    policies = {
        label: one.what_counts() | {"vlaprobe": one.vlaprobe, "opengl": one.opengl}
        for label, one in lineup.policies.items()
    }
    return lineup.settings.model_dump(mode="json") | {"policies": policies}
