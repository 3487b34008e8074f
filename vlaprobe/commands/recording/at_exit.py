"""Runs a last step however a process ends, so that a recorder stores the episode that was under way."""

import os
import signal
import threading
from collections.abc import Callable
from multiprocessing.util import Finalize

_pending: list[Finalize] = []


def call_at_end(owner: object, last_step: Callable[[], None]) -> Finalize:
    """Call `last_step` once: when `owner` is dropped, or when this process ends, unless it is cancelled.

    `atexit` would not do, since multiprocessing's workers skip it, and their parent ends them with SIGTERM.
    """
    if (
        threading.current_thread() is threading.main_thread()
        and signal.getsignal(signal.SIGTERM) == signal.SIG_DFL
    ):
        signal.signal(signal.SIGTERM, _finish_and_terminate)
    finalizer = Finalize(owner, last_step, exitpriority=0)
    _pending[:] = [*(one for one in _pending if one.still_active()), finalizer]
    return finalizer


def _finish_and_terminate(*_: object) -> None:
    try:
        for finalizer in _pending:
            finalizer()  # which does nothing in a process that was forked after it was made
    finally:
        signal.signal(signal.SIGTERM, signal.SIG_DFL)
        os.kill(os.getpid(), signal.SIGTERM)
