"""Finds out whether a server that was down during a run has come back with another model."""

import asyncio
import logging
from collections.abc import Callable
from contextlib import closing
from typing import Any

import numpy as np

from vlaprobe.adapters.replies import TOLERANCE

_REMEMBERED = 4  # first requests of episodes


class RestartCheck:
    """Asks a few of the run's first requests again after an outage, each on a connection of its own."""

    def __init__(self, new_connection: Callable[[], Any]) -> None:
        self._new_connection, self._lock = new_connection, asyncio.Lock()
        self.reset()

    def reset(self) -> None:
        """Forget earlier replies and outages."""
        self._earlier: list[tuple[Any, Any, Callable[[Any], Any]]] = []
        self._was_down = self._changed = False

    def remember(self, request: Any, reply: Any, read: Callable[[Any], Any]) -> None:
        """Keep an episode's first request and its reply, unless there are enough already."""
        if len(self._earlier) < _REMEMBERED:
            self._earlier.append((request, reply, read))

    def note_outage(self) -> None:
        """Have the next `model_has_changed` ask the server again."""
        self._was_down = True

    async def model_has_changed(self) -> bool:
        """Return whether the replies differ since an outage. A server that samples cannot be checked."""
        async with self._lock:
            if self._was_down:
                self._changed = False
                for request, reply, read in self._earlier:
                    if _same(reply, now := read(await self._infer(request))):
                        continue
                    self._changed = _same(now, read(await self._infer(request)))
                    if not self._changed:
                        logging.getLogger("vlaprobe").warning(
                            "The server was down for a while. Its replies are noisy, so it could not be "
                            "checked that the same model came back."
                        )
                    break
                self._was_down = False
        return self._changed

    async def _infer(self, request: Any) -> Any:
        with closing(self._new_connection()) as connection:
            await connection.open()
            return await connection.infer(request)


def _same(first: Any, second: Any) -> bool:
    """Compare two replies, each a chunk of actions or a tuple that starts with one."""
    first, second = (reply[0] if isinstance(reply, tuple) else reply for reply in (first, second))
    return np.shape(first) == np.shape(second) and bool(np.allclose(first, second, rtol=0, atol=TOLERANCE))
