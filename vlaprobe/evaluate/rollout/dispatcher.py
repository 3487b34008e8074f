"""Lets worker threads call functions in the thread that started them."""

import queue
from collections.abc import Callable
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from typing import Any


class _Stopped(BaseException):
    """Ends a thread whose caller has left. Not an Exception, which would count as the policy's error."""


class Dispatcher:
    """Keeps a policy on one thread, to which its CUDA device, grad mode and OpenGL context belong."""

    def __init__(self) -> None:
        self._jobs: queue.SimpleQueue[Callable[[], object] | Future[None]] = queue.SimpleQueue()
        self._left: Future[None] = Future()

    def call(self, function: Callable[..., Any], *args: object) -> Any:
        """Wait for a call's result, or its exception."""
        outcome: Future[Any] = Future()

        def job() -> None:
            try:
                outcome.set_result(function(*args))
            except Exception as error:
                outcome.set_exception(error)

        self._jobs.put(job)
        wait([outcome, self._left], return_when=FIRST_COMPLETED)
        if not outcome.done():
            raise _Stopped
        return outcome.result()

    def serve(self, tasks: list[Callable[[], None]]) -> None:
        """Run each task on a thread of its own, and their calls here, until all have ended."""
        with ThreadPoolExecutor(len(tasks)) as pool:
            try:
                for task in tasks:
                    pool.submit(task).add_done_callback(self._jobs.put)
                for _ in tasks:
                    while not isinstance(job := self._jobs.get(), Future):
                        job()
                    job.result()
            finally:
                self._left.set_result(None)
