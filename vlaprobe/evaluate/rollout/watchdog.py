"""A time limit on calls of a policy."""

import faulthandler
import signal
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from vlaprobe.core.observation import Observation

# Far beyond any working policy: a large model on a CPU takes minutes for a batch, and may first compile.
_FIRST_CALL_SECONDS = 6 * 3600.0
_LEAST_SECONDS = 3600.0
_TIMES_THE_SLOWEST = 20
_GRACE_SECONDS = 60.0  # for native code to return, after which only ending the process helps
_HANGS_TO_GIVE_UP = 5
_STANDARD_ERROR = 2


class _Expired(BaseException):
    """Not an Exception, which a policy's own retry loop would swallow."""


class Watchdog:
    """Calls `act`, and raises TimeoutError where that takes over `seconds`."""

    def __init__(self, act: Callable[[Observation], object], seconds: float | None) -> None:
        self._act, self._seconds = act, seconds
        self._slowest = 0.0
        self._hangs = 0  # in a row

    def __call__(self, obs: Observation) -> object:
        if self._hangs >= _HANGS_TO_GIVE_UP:
            raise TimeoutError(f"act was not called, as it had hung {self._hangs} times in a row")
        limit, started = self._limit(), time.monotonic()
        try:
            with _alarm(limit):
                returned = self._act(obs)
        except _Expired as expired:
            self._hangs += 1
            raise TimeoutError(f"act gave no answer in {limit:g} s; --timeout sets this limit") from expired
        except SystemExit as leaving:  # it would end a partial run, perhaps with status 0
            raise RuntimeError(f"act called exit({leaving.code!r})") from leaving
        self._slowest, self._hangs = max(self._slowest, time.monotonic() - started), 0
        return returned

    def _limit(self) -> float:
        usual = max(_LEAST_SECONDS, _TIMES_THE_SLOWEST * self._slowest)
        return self._seconds or (usual if self._slowest else _FIRST_CALL_SECONDS)


@contextmanager
def _alarm(seconds: float) -> Iterator[None]:
    def expire(*_: object) -> None:
        raise _Expired

    # Signals reach only the main thread, and Windows has no alarm. Elsewhere, the last resort alone is left.
    can_interrupt = hasattr(signal, "SIGALRM") and threading.current_thread() is threading.main_thread()
    faulthandler.dump_traceback_later(seconds + _GRACE_SECONDS, exit=True, file=_STANDARD_ERROR)
    if can_interrupt:
        handler = signal.signal(signal.SIGALRM, expire)
        timer = signal.setitimer(signal.ITIMER_REAL, seconds)
    try:
        yield
    finally:
        faulthandler.cancel_dump_traceback_later()
        if can_interrupt:
            signal.setitimer(signal.ITIMER_REAL, *timer)
            signal.signal(signal.SIGALRM, handler or signal.SIG_DFL)
