"""Collects the warnings that arise around a policy, so that a run can store them beside its score."""

import logging
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from vlaprobe.adapters.credentials import redact
from vlaprobe.adapters.policy import Policy

_MOST = 10  # from one block
# These speak to a library's developers, and say nothing about a result.
_NOT_ABOUT_RESULTS = (DeprecationWarning, PendingDeprecationWarning, FutureWarning, ResourceWarning)
_open_logs: list[list[str]] = []


@contextmanager
def collecting() -> Iterator[list[str]]:
    """Yield a list that fills with Python's warnings and vlaprobe's logged ones, which are still shown.

    A line of code that warns repeatedly is noted once. Where blocks are nested, the innermost gets it.
    """
    messages: list[str] = []
    sources: set[tuple[str, int]] = set()
    show, logger = warnings.showwarning, logging.getLogger("vlaprobe")

    def note(message: str, source: tuple[str, int]) -> None:
        if _open_logs[-1] is messages and source not in sources and len(messages) < _MOST:
            sources.add(source)
            messages.append(redact(" ".join(message.split())))

    def on_warning(message: Any, category: type[Warning], file: str, line: int, *rest: Any) -> None:
        if not issubclass(category, _NOT_ABOUT_RESULTS):
            note(str(message), (file, line))
        show(message, category, file, line, *rest)

    def on_record(record: logging.LogRecord) -> bool:
        note(record.getMessage(), (record.getMessage(), record.lineno))
        return True

    with warnings.catch_warnings():
        pass  # Python now forgets what it has shown, so an earlier policy's warning does not hide this one's
    _open_logs.append(messages)
    warnings.showwarning = on_warning  # type: ignore[assignment]
    logger.addFilter(on_record)
    try:
        yield messages
    finally:
        logger.removeFilter(on_record)
        warnings.showwarning = show
        _open_logs.pop()


def attach(policy: Policy, messages: list[str]) -> None:
    """Keep warnings with the policy, which may be loaded long before it is run."""
    vars(policy)["_warning_log"] = list(dict.fromkeys([*attached(policy), *messages]))


def attached(policy: Policy) -> list[str]:
    return list(vars(policy).get("_warning_log", []))
