"""The base of the clients of all protocols."""

from collections.abc import Mapping
from typing import Any

from vlaprobe.adapters.embodiments import Conventions
from vlaprobe.adapters.presets import PresetPolicy
from vlaprobe.adapters.remote.address import Address
from vlaprobe.adapters.remote.pool import Connection, ConnectionPool, RetryConfig
from vlaprobe.core.errors import InputError
from vlaprobe.scenes.tabletop.suite import Training

_KEY_OPTIONS = {"main": "image_key", "wrist": "wrist_key", "state": "state_key"}


class ClientOptions(Conventions, RetryConfig, total=False):
    """The options of every client. `key_env` names the environment variable that holds a key."""

    key_env: str


class RemotePolicy(PresetPolicy):
    """A policy behind a server."""

    max_batch = 16  # requests in flight
    connection: type[Connection]
    scheme = "ws"
    key_scheme = "Bearer"

    def connect(self, url: str, options: ClientOptions) -> Conventions:
        """Connect to the server, and return the options that are not about connections."""
        self.address = Address(url, self.scheme, options.get("key_env"), self.key_scheme)
        self.pool = ConnectionPool(self.address, self.connection, _pick(options, RetryConfig))
        # How long to wait and which key to show change no action, so a run may resume with others.
        args, kwargs = self._arguments
        unrecorded = ClientOptions.__optional_keys__ - Conventions.__optional_keys__
        self._arguments = args, {key: value for key, value in kwargs.items() if key not in unrecorded}
        conventions: Conventions = _pick(options, Conventions)
        return conventions

    def choose_keys(self, defaults: Mapping[str, str], **given: str | None) -> dict[str, str]:
        """Return the key to send each camera's image and the `state` under: the user's, else the default.

        Refuse a key for a value that is not sent, and two values under one key.
        """
        sent = [*self.cameras, "state"] if "state" in defaults and self.inputs.state_format else self.cameras
        keys: dict[str, str] = {}
        for name, key in given.items():
            if key and name not in sent:
                raise InputError(
                    f"{_KEY_OPTIONS[name]}={key} names a value that is not sent; leave it out, or change "
                    + ("state=" if name == "state" else "cameras=")
                )
        for name in sent:
            key = given.get(name) or defaults.get(name, name)
            if (other := keys.setdefault(key, name)) != name:
                raise InputError(
                    f"{_KEY_OPTIONS.get(other, other)} and {_KEY_OPTIONS.get(name, name)} are both {key}, so "
                    "one value would replace the other; give them different names"
                )
        return {name: key for key, name in keys.items()}

    def study(self, training: Training) -> None:
        self.pool.reset()


def _pick(options: ClientOptions, kind: Any) -> Any:
    return {key: value for key, value in options.items() if key in kind.__optional_keys__}
