"""Connections to one server. An episode has one to itself, and no failure is waited for without end."""

import asyncio
import time
import weakref
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from typing import Annotated, Any, TypedDict

from pydantic import Field

from vlaprobe.adapters.remote import background
from vlaprobe.adapters.remote.address import CONNECT_SECONDS, Address
from vlaprobe.adapters.remote.restarts import RestartCheck
from vlaprobe.core.errors import InputError

Seconds = Annotated[float, Field(gt=0, le=86_400)]
Payload = dict[str, Any]

_PAUSE_SECONDS = 1.0  # before connecting again after a refusal; it doubles
_LONGEST_PAUSE_SECONDS = 30.0
_TIMEOUTS_TO_GIVE_UP = 2.5  # an episode that hangs the server takes up to two: in its batch, then alone
_MESSAGE_LENGTH = 4000


class RetryConfig(TypedDict, total=False):
    """The options that say how long to wait for a server, and how often to try again."""

    timeout: Seconds  # without a reply on any connection
    first_timeout: Seconds  # for the first action, which may need a compilation
    retries: Annotated[int, Field(ge=0, le=10)]  # of a request whose connection was lost


_DEFAULTS = RetryConfig(timeout=60.0, first_timeout=900.0, retries=2)


class ServerError(Exception):
    """The server gave no usable answer, which makes an episode an error and never a failure."""


class Connection(ABC):
    """One connection. OSError means that it was lost, and may be retried; any other error is final."""

    stateful = False  # the server keeps an episode's state with the connection
    metadata: Any = None  # what the server said of itself, which must not change during a run

    def __init__(self, address: Address) -> None:
        self.address = address

    @abstractmethod
    async def open(self) -> None:
        """Connect, and set `metadata`."""

    @abstractmethod
    async def infer(self, request: Payload) -> Any:
        """Send one request, and return the server's reply."""

    async def end_episode(self) -> None:
        """Tell the server that the episode is over, before another gets this connection."""

    @abstractmethod
    def close(self) -> None:
        """Close at once, whatever state it is in."""


class _Lease:
    """An episode's hold on a connection. It lies in the episode's memory, and ends with it."""

    def __init__(self, release: Callable[[Connection], None]) -> None:
        self.connection: Connection | None = None
        self.begun = False
        self._release = release

    def __del__(self) -> None:
        if self.connection is not None:
            self._release(self.connection)


class ConnectionPool:
    """The connections to one server. It refuses a server that is not there, and closes when dropped."""

    def __init__(self, address: Address, kind: type[Connection], retry: RetryConfig) -> None:
        self._address, self._kind = address, kind
        self._retry = _DEFAULTS | retry
        self._idle: list[Connection] = []
        self._loop = background.loop()
        weakref.finalize(self, self._loop.call_soon_threadsafe, _close_all, self._idle)
        self._restarts = RestartCheck(partial(kind, address))
        self.reset()
        limit = max(self._retry["timeout"], CONNECT_SECONDS)
        try:
            first = background.run(asyncio.wait_for(self._open(again=False), limit))
        except Exception as error:
            raise InputError(self._describe("cannot connect to", error)) from None
        self.metadata = first.metadata
        self._idle.append(first)

    def reset(self) -> None:
        """Forget earlier failures, as at the start of a run."""
        self._failed_seconds = 0.0  # in calls that failed, since the last good reply
        self._has_replied = False
        self._last_failure = ""
        self._restarts.reset()

    def infer(
        self, requests: Sequence[Payload], memories: Sequence[dict[Any, Any]], read: Callable[[Any], Any]
    ) -> list[Any]:
        """Send all the requests at once, and `read` each reply.

        The runner repeats a failed call for each episode. So that waits don't multiply, a server that has
        used up its time without one good reply is not asked again.
        """
        if self._failed_seconds > _TIMEOUTS_TO_GIVE_UP * self._retry["timeout"]:
            raise ServerError(self._last_failure)
        for memory in memories:
            if self not in memory:
                memory[self] = _Lease(self._release)
        started = time.monotonic()
        replies = background.run(self._infer_all(requests, [memory[self] for memory in memories], read))
        failures = [reply for reply in replies if isinstance(reply, ServerError)]
        if len(failures) < len(replies):
            self._failed_seconds, self._has_replied = 0.0, True
        else:
            self._failed_seconds += time.monotonic() - started
        if failures:
            self._last_failure = str(failures[0])
            raise ServerError(self._last_failure)
        return replies

    async def _infer_all(
        self, requests: Sequence[Payload], leases: Sequence[_Lease], read: Callable[[Any], Any]
    ) -> list[Any]:
        timeout = self._retry["timeout"]
        wait = (
            timeout
            if self._has_replied
            else max(timeout, self._retry["first_timeout"] - self._failed_seconds)
        )
        replies: dict[int, Any] = {}

        async def infer(number: int) -> None:
            try:
                is_first = not leases[number].begun
                replies[number] = read(await self._infer(requests[number], leases[number]))
                if is_first:
                    self._restarts.remember(requests[number], replies[number], read)
            except Exception as error:
                problem = "lost" if isinstance(error, OSError) else "no usable answer from"
                replies[number] = ServerError(self._describe(problem, error))
            else:
                # A server that answers one at a time is busy, not hung, while the others wait.
                if not silence.expired():
                    silence.reschedule(self._loop.time() + timeout)

        with suppress(TimeoutError):
            async with asyncio.timeout(wait) as silence, asyncio.TaskGroup() as group:
                for number in range(len(requests)):
                    group.create_task(infer(number))
        option = "timeout" if self._has_replied or replies else "first_timeout"
        limit = timeout if option == "timeout" else self._retry["first_timeout"]
        hung = ServerError(f"no answer from {self._address} in {limit:g} s; if it is slow, raise {option}=")
        return [replies.get(number, hung) for number in range(len(requests))]

    async def _infer(self, request: Payload, lease: _Lease) -> Any:
        connection, lease.connection = lease.connection or (self._idle.pop() if self._idle else None), None
        # A connection that has lain idle may have been closed for that alone, which costs no retry.
        failures = -1 if connection else 0
        while True:
            try:
                connection = connection or await self._open(again=True)
                reply = await connection.infer(request)
            except BaseException as error:
                if connection:
                    connection.close()
                elif isinstance(error, OSError):
                    self._restarts.note_outage()
                state_lost = connection is not None and connection.stateful and lease.begun
                if not isinstance(error, OSError) or state_lost or failures == self._retry["retries"]:
                    raise
                if connection is None and self._failed_seconds < _PAUSE_SECONDS:  # pause once for each outage
                    await asyncio.sleep(min(_PAUSE_SECONDS * 2**failures, _LONGEST_PAUSE_SECONDS))
                connection, failures = None, failures + 1
            else:
                lease.connection, lease.begun = connection, True
                return reply

    async def _open(self, *, again: bool) -> Connection:
        connection = self._kind(self._address)
        try:
            await connection.open()
            if again and (connection.metadata != self.metadata or await self._restarts.model_has_changed()):
                raise ValueError("it now serves another policy than at the start")
        except BaseException:
            connection.close()
            raise
        return connection

    def _release(self, connection: Connection) -> None:
        asyncio.run_coroutine_threadsafe(self._recycle(connection), self._loop)

    async def _recycle(self, connection: Connection) -> None:
        try:
            await connection.end_episode()
        except OSError:
            connection.close()
        else:
            self._idle.append(connection)

    def _describe(self, problem: str, error: Exception) -> str:
        cause = str(error) or ("no answer in time" if isinstance(error, TimeoutError) else repr(error))
        return f"{problem} {self._address}: {self._address.scrub(cause)[:_MESSAGE_LENGTH]}"


def _close_all(connections: list[Connection]) -> None:
    while connections:
        connections.pop().close()
