"""The side of a subprocess environment that runs in the simulator's own interpreter. It needs NumPy alone."""

import io
import pickle
import pkgutil
from contextlib import suppress
from multiprocessing.connection import Connection
from typing import Any

import numpy as np

from vlaprobe.scenes.vector_env import EnvHost


class _Pickler(pickle.Pickler):
    """Writes arrays as plain bytes, since NumPy 1 cannot read the pickles of NumPy 2."""

    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, np.ndarray | np.generic):
            return _array, (value.tobytes(), value.dtype.str, value.shape, isinstance(value, np.generic))
        return NotImplemented


def _array(content: bytes, dtype: str, shape: tuple[int, ...], scalar: bool) -> Any:
    array = np.frombuffer(content, dtype).reshape(shape).copy()
    return array[()] if scalar else array


def send(pipe: Connection, message: object) -> None:
    """Send a message that `pipe.recv` can read under any version of NumPy."""
    _Pickler(buffer := io.BytesIO()).dump(message)
    pipe.send_bytes(buffer.getvalue())


def serve(descriptor: int, env_class: str) -> None:
    """Construct the environment `module:Class`, and answer calls until the other end has gone."""
    host, pipe = EnvHost(pkgutil.resolve_name(env_class)), Connection(descriptor)
    with suppress(EOFError, BrokenPipeError, ConnectionResetError):
        while True:
            send(pipe, host.answer(*pipe.recv()))
