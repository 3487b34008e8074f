"""What the clients of all protocols share."""

from collections.abc import Collection, Mapping
from typing import Any, cast

from vlaprobe.adapters.presets import Conventions, PresetPolicy
from vlaprobe.adapters.remote.address import Address
from vlaprobe.adapters.remote.pool import Connection, Patience, Pool
from vlaprobe.core.errors import InputError
from vlaprobe.scenes.tabletop.suite import Training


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

    def check_keys(self, keys: Mapping[str, str], given: Collection[str]) -> None:
        """Refuse a key option for a value that is not sent, and two values sent under one key.

        `keys` maps each option, such as `image_key`, to the key in use. `given` has those that the user set.
        """
        sent = {
            "image_key": "main" in self.cameras,
            "wrist_key": "wrist" in self.cameras,
            "state_key": self.conventions["state"] is not None,
        }
        options_by_key: dict[str, str] = {}
        for option, key in keys.items():
            if not sent[option]:
                if option in given:
                    raise InputError(
                        f"{option}={key} names a value that is not sent; leave it out, or change "
                        + ("state=" if option == "state_key" else "cameras=")
                    )
            elif (other := options_by_key.setdefault(key, option)) != option:
                raise InputError(
                    f"{other} and {option} are both {key}, so one value would replace the other; "
                    "give them different names"
                )

    def study(self, training: Training) -> None:
        self.pool.start_afresh()


def _pick(options: ClientOptions, kind: Any) -> Any:
    return {key: value for key, value in options.items() if key in kind.__optional_keys__}
