"""Collects the warnings that arise around a policy, so that a run can store them beside its score."""

import logging
import re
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

    Those that differ only in numbers are noted once. Where blocks are nested, the innermost gets it.
    """
    messages: list[str] = []
    kinds: set[str] = set()
    show, logger = warnings.showwarning, logging.getLogger("vlaprobe")

    def note(message: str) -> None:
        kind = re.sub(r"\d+", "", message)
        if _open_logs[-1] is messages and kind not in kinds and len(messages) < _MOST:
            kinds.add(kind)
            messages.append(redact(" ".join(message.split())))

    def on_warning(message: Any, category: type[Warning], *rest: Any, **options: Any) -> None:
        if not issubclass(category, _NOT_ABOUT_RESULTS):
            note(str(message))
        show(message, category, *rest, **options)

    def on_record(record: logging.LogRecord) -> bool:
        note(record.getMessage())
        return True

    with warnings.catch_warnings():
        pass  # Python now forgets what it has shown, so an earlier policy's warning does not hide this one's
    _open_logs.append(messages)
    warnings.showwarning = on_warning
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
