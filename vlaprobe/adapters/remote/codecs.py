"""NumPy arrays in msgpack. openpi spells an array's keys as bytes, and vla-eval as text."""

from dataclasses import dataclass
from typing import Any

import msgpack
import numpy as np
from numpy.typing import NDArray

_NUMERIC = "biuf"


def array_from(data: bytes, dtype: str, shape: list[int]) -> NDArray[Any]:
    """Return a read-only array, of numbers only: a buffer read as objects would be followed as pointers."""
    if np.dtype(dtype).kind not in _NUMERIC:
        raise ValueError(f"an array of dtype {dtype!r} is not numbers")
    return np.frombuffer(data, dtype).reshape(shape)


@dataclass(frozen=True)
class Codec:
    """One protocol's encoding of messages."""

    array_keys: tuple[Any, Any, Any, Any]  # the marker, then data, dtype and shape

    def pack(self, message: object) -> bytes:
        """Encode a message that may hold arrays."""
        packed: bytes = msgpack.packb(message, default=self._encode)
        return packed

    def unpack(self, frame: bytes | str) -> dict[str, Any]:
        """Decode a message, or raise ValueError unless it is a map."""
        try:
            message = msgpack.unpackb(frame, object_hook=self._decode)
        except (ValueError, TypeError, KeyError, msgpack.UnpackException) as error:
            raise ValueError(f"the message is not valid msgpack ({type(error).__name__}: {error})") from None
        if not isinstance(message, dict):
            raise ValueError(f"the message is a {type(message).__name__}, not a map")
        return message

    def _encode(self, value: object) -> object:
        if isinstance(value, np.generic):
            return value.item()
        if not isinstance(value, np.ndarray):
            raise TypeError(f"cannot send a {type(value).__name__}")
        data = np.ascontiguousarray(value).data
        return dict(zip(self.array_keys, (True, data, value.dtype.str, value.shape), strict=True))

    def _decode(self, found: dict[Any, Any]) -> object:
        marker, *fields = self.array_keys
        if marker in found:
            return array_from(*(found[field] for field in fields))
        return found[b"data"] if b"__npgeneric__" in found else found


OPENPI = Codec((b"__ndarray__", b"data", b"dtype", b"shape"))
VLA_EVAL = Codec(("__ndarray__", "data", "dtype", "shape"))
