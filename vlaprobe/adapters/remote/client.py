"""What the clients of all protocols share."""

from typing import Any, cast

from vlaprobe.adapters.presets import Conventions, PresetPolicy
from vlaprobe.adapters.remote.address import Address
from vlaprobe.adapters.remote.pool import Connection, Patience, Pool
from vlaprobe.scenes.suite import Training


class ClientOptions(Conventions, Patience, total=False):
    key_env: str


class Client(PresetPolicy):
    max_batch = 16  # requests in flight
    connection: type[Connection]
    scheme = "ws"
    key_scheme = "Bearer"

    def connect(self, url: str, options: ClientOptions) -> Conventions:
        """Returns the options that are left."""
        self.address = Address(url, self.scheme, options.get("key_env"), self.key_scheme)
        self.pool = Pool(self.address, self.connection, _pick(options, Patience))
        # How long to wait and which key to show change no action, so a run may resume with others.
        args, kwargs = self._arguments
        unrecorded = ClientOptions.__optional_keys__ - Conventions.__optional_keys__
        self._arguments = args, {key: value for key, value in kwargs.items() if key not in unrecorded}
        return cast(Conventions, _pick(options, Conventions))

    def study(self, training: Training) -> None:
        self.pool.start_afresh()


def _pick(options: ClientOptions, kind: Any) -> Any:
    return {key: value for key, value in options.items() if key in kind.__optional_keys__}
