"""Collects the warnings that arise around a policy, so that a run can store them beside its score."""

import logging
import re
import threading
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

from vlaprobe.adapters.credentials import redact
from vlaprobe.core.policy import Policy

_MOST = 10  # from one block
_NUMBER = re.compile(r"\d+")
# These speak to a library's developers, and say nothing about a result.
_NOT_ABOUT_RESULTS = (DeprecationWarning, PendingDeprecationWarning, FutureWarning, ResourceWarning)
_open_logs: list[list[str]] = []  # of the blocks under way in any thread, the latest last
_hooks, _lock = ExitStack(), threading.Lock()


@contextmanager
def collecting() -> Iterator[list[str]]:
    """Yield a list that fills with Python's warnings and vlaprobe's logged ones, which are still shown.

    Those that differ only in numbers are noted once. Where blocks overlap, the latest to begin gets it.
    """
    messages: list[str] = []
    with _lock:
        with warnings.catch_warnings():
            pass  # Python now forgets what it has shown, so an earlier policy's warning hides no later one's
        if not _open_logs:
            _hooks.enter_context(_listening())
        _open_logs.append(messages)
    try:
        yield messages
    finally:
        with _lock:  # blocks in different threads may end in any order
            _open_logs[:] = [log for log in _open_logs if log is not messages]
            if not _open_logs:
                _hooks.close()


@contextmanager
def _listening() -> Iterator[None]:
    show, logger = warnings.showwarning, logging.getLogger("vlaprobe")

    def on_warning(message: Any, category: type[Warning], *rest: Any, **options: Any) -> None:
        if not issubclass(category, _NOT_ABOUT_RESULTS):
            _note(str(message))
        show(message, category, *rest, **options)

    def on_record(record: logging.LogRecord) -> bool:
        _note(record.getMessage())
        return True

    warnings.showwarning = on_warning
    logger.addFilter(on_record)
    try:
        yield
    finally:
        logger.removeFilter(on_record)
        warnings.showwarning = show


def _note(message: str) -> None:
    message = redact(" ".join(message.split()))
    for log in _open_logs[-1:]:
        if len(log) < _MOST and _NUMBER.sub("", message) not in (_NUMBER.sub("", one) for one in log):
            log.append(message)


def attach(policy: Policy, messages: list[str]) -> None:
    """Keep warnings with the policy, which may be loaded long before it is run."""
    vars(policy)["_warning_log"] = list(dict.fromkeys([*attached(policy), *messages]))


def attached(policy: Policy) -> list[str]:
    """Return the warnings that `attach` kept with the policy."""
    return list(vars(policy).get("_warning_log", []))
