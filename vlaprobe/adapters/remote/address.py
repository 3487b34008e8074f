"""Where a server is, and the credentials for it. Only the redacted form is ever shown."""

import base64
import os
import socket
from urllib.parse import unquote, urlsplit

from vlaprobe.adapters.credentials import redact, scrub, secrets_in
from vlaprobe.core.errors import InputError

CONNECT_SECONDS = 5.0


class Address:
    """A server's URL. `scheme` is the plain one, `ws` or `http`, and `key_env` names a key's variable."""

    def __init__(self, url: str, scheme: str, key_env: str | None, key_scheme: str = "Bearer") -> None:
        self._secrets = secrets_in(url)
        try:
            parts = urlsplit(url)
            port, host = parts.port, parts.hostname
        except ValueError:
            port = host = None
        # What was typed is not repeated: in a malformed URL, there is no telling where a key is.
        if not host or parts.scheme not in (scheme, f"{scheme}s") or parts.fragment or " " in url:
            raise InputError(f"write the server's address as {scheme}://HOST:PORT or {scheme}s://HOST:PORT")
        self._shown = redact(url)
        self.secure = parts.scheme != scheme
        self.host, self.port = host, port or (443 if self.secure else 80)
        self.parts = parts._replace(netloc=parts.netloc.rpartition("@")[2])
        self.headers: dict[str, str] = {}
        if key_env is not None:
            key = read_key(key_env)
            self._authorise(key if " " in key else f"{key_scheme} {key}")
        elif parts.username is not None:
            login = f"{unquote(parts.username)}:{unquote(parts.password or '')}"
            self._authorise(f"Basic {base64.b64encode(login.encode()).decode()}")

    def __repr__(self) -> str:
        return self._shown

    def scrub(self, message: str) -> str:
        """Return the message without this address's credentials."""
        return scrub(message, self._secrets)

    def connect(self) -> socket.socket:
        """Open a socket straight to the host, so that no proxy or redirect takes the key elsewhere."""
        connection = socket.create_connection((self.host, self.port), CONNECT_SECONDS)
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)
        return connection

    def _authorise(self, value: str) -> None:
        self.headers["Authorization"] = value
        self._secrets.add(value.partition(" ")[2])


def read_key(variable: str) -> str:
    """Return the key in an environment variable. Refusals omit its name, which may be a mistyped key."""
    key = os.environ.get(variable, "").strip()
    if not key:
        raise InputError("key_env takes the name of an environment variable, and that one is not set")
    if not (key.isascii() and key.isprintable()):
        raise InputError("the key in key_env's variable has characters that an HTTP header cannot carry")
    return key
