"""`serve` offers a policy to clients in other environments or on other machines."""

import sys
from contextlib import suppress

from vlaprobe.adapters.loading import Named, load_all, needing
from vlaprobe.core.errors import InputError
from vlaprobe.scenes.registry import SuiteSource, load_suite

_LAST_PORT = 65535


def serve(
    policy: Named,
    suite: SuiteSource = "cubes",
    *,
    host: str = "127.0.0.1",
    port: int = 8000,
    draw: int = 0,
    batch: int | None = None,
    key_env: str | None = None,
) -> None:
    """Answer over openpi's protocol until interrupted. `suite` and `draw` are what the policy may study.

    Port 0 takes a free one. With `key_env`, clients must show the key in that environment variable.
    """
    with needing("remote", "serve"):
        from vlaprobe.adapters.remote.address import read_key
        from vlaprobe.adapters.remote.server import Server

    if not 0 <= port <= _LAST_PORT or draw < 0 or (batch is not None and batch < 1):
        raise InputError(f"the port is from 0 to {_LAST_PORT}, the draw at least 0, and the batch at least 1")
    if not host:
        raise InputError("the host is empty; write 0.0.0.0 to listen on every interface")
    key = None if key_env is None else read_key(key_env)
    training = load_suite(suite).training(draw)
    ((label, loaded),) = load_all(policy).items()
    server = Server(loaded, training, host=host, port=port, batch=batch, key=key)
    print(f"Serving {label} as openpi:{server.address}", file=sys.stderr, flush=True)
    with suppress(KeyboardInterrupt):
        server.serve()
