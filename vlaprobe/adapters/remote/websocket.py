"""What openpi's and vla-eval's connections share."""

import asyncio
from collections.abc import Iterator
from contextlib import contextmanager

from websockets.asyncio.client import ClientConnection, connect
from websockets.exceptions import InvalidStatus, WebSocketException

from vlaprobe.adapters.remote.background import SILENT
from vlaprobe.adapters.remote.pool import Connection

_LARGEST_REPLY = 64 << 20


class WebSocketConnection(Connection):
    """A connection that exchanges WebSocket frames."""

    _socket: ClientConnection | None = None

    async def open(self) -> None:
        with _as_connection_error():
            self._socket = await connect(
                self.address.parts.geturl(),
                sock=await asyncio.to_thread(self.address.connect),
                additional_headers=self.address.headers,
                compression=None,
                max_size=_LARGEST_REPLY,
                logger=SILENT,
                # A server that is compiling answers neither pings nor handshakes. The pool keeps the time.
                ping_interval=None,
                open_timeout=None,
            )

    async def send(self, frame: bytes) -> None:
        """Send one binary frame."""
        assert self._socket is not None
        with _as_connection_error():
            await self._socket.send(frame)

    async def receive(self) -> bytes | str:
        """Wait for the next frame."""
        assert self._socket is not None
        with _as_connection_error():
            return await self._socket.recv()

    def close(self) -> None:
        if self._socket is not None:
            self._socket.transport.abort()


@contextmanager
def _as_connection_error() -> Iterator[None]:
    try:
        yield
    except WebSocketException as error:
        if isinstance(error, InvalidStatus) and error.response.status_code in (401, 403):
            raise ValueError(f"{error}; name the variable that holds its key with key_env=") from None
        raise ConnectionError(str(error)) from None
