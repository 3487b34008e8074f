"""One event loop on a thread of its own, which keeps connections alive while the caller computes."""

import asyncio
import functools
import logging
import os
import threading
from collections.abc import Coroutine
from typing import Any, TypeVar

Result = TypeVar("Result")

# For websockets, whose debug log holds each request's URL and headers, and so its key.
SILENT = logging.Logger("vlaprobe.silent", logging.CRITICAL + 1)


def loop() -> asyncio.AbstractEventLoop:
    """Return this process's network loop, and start it if need be."""
    return _loop_of(os.getpid())  # a forked child has the loop but not its thread


@functools.cache
def _loop_of(_process: int) -> asyncio.AbstractEventLoop:
    started = asyncio.new_event_loop()
    threading.Thread(target=started.run_forever, name="vlaprobe-network", daemon=True).start()
    return started


def run(work: Coroutine[Any, Any, Result]) -> Result:
    """Wait for `work`, and cancel it on an interrupt."""
    future = asyncio.run_coroutine_threadsafe(work, loop())
    try:
        return future.result()
    finally:
        future.cancel()
