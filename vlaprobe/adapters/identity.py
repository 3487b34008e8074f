"""What a run folder records about a policy, so that two different ones never share a label."""

import hashlib
import inspect
import re
from collections.abc import Mapping
from contextlib import suppress
from os import PathLike

import numpy as np

from vlaprobe.adapters.policy import Configured, Policy

USER_MODULE_PREFIX = "vlaprobe_user_"
_SECRET = re.compile("key|token|secret|password|auth", re.IGNORECASE)
_DECLARATIONS = (
    "cameras",
    "goal_image",
    "action_space",
    "control_hz",
    "frame_window",
    "execute_steps",
    "ensemble_decay",
)


def digest(content: str | bytes) -> str:
    return hashlib.sha256(content.encode() if isinstance(content, str) else content).hexdigest()[:16]


def identify(thing: Configured) -> dict[str, object]:
    """The class, its arguments and, for users' own classes, a hash of the source."""
    kind = type(thing)
    args, kwargs = thing._arguments
    bound = inspect.signature(kind.__init__).bind_partial(thing, *args, **kwargs)
    bound.apply_defaults()
    arguments = dict(list(bound.arguments.items())[1:])
    identity = {"class": kind.__qualname__, "arguments": _plain(arguments)}
    if not kind.__module__.startswith("vlaprobe."):
        # A script that calls `run` holds more than the policy, so there only the class counts.
        whole_file = kind.__module__.startswith(USER_MODULE_PREFIX)
        with suppress(OSError, TypeError):  # an interactive prompt keeps no source
            identity["source"] = digest(
                inspect.getsource(inspect.getmodule(kind) or kind if whole_file else kind)
            )
    if isinstance(thing, Policy):
        identity |= {name: _plain(getattr(thing, name)) for name in _DECLARATIONS}
        identity |= {name: _plain(value) for name, value in thing.provenance().items()}
    return identity


def _plain(value: object, name: str = "") -> object:
    """`value` as JSON, with secrets hashed and other objects reduced to their type."""
    match value:
        case str() if _SECRET.search(name):
            return f"sha256:{digest(value)}"
        case float() if not np.isfinite(value):
            return str(value)
        case np.generic():
            return _plain(value.item())
        case None | bool() | int() | float() | str():
            return value
        case PathLike():
            return str(value)
        case np.ndarray():
            return f"sha256:{digest(value.tobytes())}"
        case Mapping():
            return {str(key): _plain(item, str(key)) for key, item in value.items()}
        case list() | tuple():
            return [_plain(item, name) for item in value]
        case _:
            return getattr(value, "__qualname__", type(value).__qualname__)
