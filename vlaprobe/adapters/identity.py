"""What a run folder records about a policy, so that two different ones never share a label."""

import argparse
import dataclasses
import enum
import hashlib
import inspect
import os
import re
import sys
from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path
from types import SimpleNamespace

import numpy as np

from vlaprobe.adapters.credentials import is_secret, redact
from vlaprobe.adapters.planner import Planner
from vlaprobe.core.policy import Configured, Policy
from vlaprobe.plugins import plugins
from vlaprobe.records import reading

USER_MODULE_PREFIX = "vlaprobe_user_"
_MAYBE_SECRET = re.compile("key|token|auth", re.IGNORECASE)  # a needless hash costs nothing here
_WEIGHTS_ARGUMENT = re.compile("checkpoint|ckpt|weights|model", re.IGNORECASE)
_WEIGHTS_SUFFIXES = {".pt", ".pth", ".ckpt", ".safetensors", ".onnx", ".gguf", ".h5", ".bin", ".msgpack"}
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
    """Return a short SHA-256 hash."""
    return hashlib.sha256(content.encode() if isinstance(content, str) else content).hexdigest()[:16]


def arguments_of(instance: Configured) -> dict[str, object]:
    """Return its constructor's arguments by name, defaults included."""
    args, kwargs = instance._arguments
    bound = inspect.signature(type(instance).__init__).bind_partial(instance, *args, **kwargs)
    bound.apply_defaults()
    return dict(list(bound.arguments.items())[1:])


def identify(instance: Configured) -> dict[str, object]:
    """Return its class, its arguments and, for users' own classes, a hash of the source."""
    kind, arguments = type(instance), arguments_of(instance)
    identity = {"class": kind.__qualname__, "arguments": _plain(arguments)}
    if not kind.__module__.startswith("vlaprobe."):
        identity |= {"source": source_digest(kind), "weights": weights_in(arguments)}
    if isinstance(instance, Policy):
        identity |= {name: _plain(getattr(instance, name)) for name in _DECLARATIONS}
        identity |= {name: _plain(value) for name, value in instance.provenance().items()}
    if isinstance(instance, Planner):
        identity["planner"] = {"uses": sorted(instance.uses), "noise_mm": instance.noise_mm}
        identity |= {"other_images": True} if instance.other_images else {}
    return identity


def source_digest(definition: Callable[..., object]) -> str | None:
    """Hash the whole file, if that was loaded as a policy's, else the definition alone."""
    # A script that calls `run` holds more than the policy.
    module, offered = definition.__module__ or "", plugins("policies").values()
    whole_file = module.startswith(USER_MODULE_PREFIX) or any(one.startswith(f"{module}:") for one in offered)
    with suppress(OSError, TypeError):  # an interactive prompt keeps no source
        return digest(inspect.getsource(sys.modules[module] if whole_file else definition))
    return None


def weights_in(arguments: Mapping[str, object]) -> dict[str, str]:
    """Hash the checkpoints that arguments name. Other files, such as logs, may change during a run."""
    hashes: dict[str, str] = {}
    for name, value in arguments.items():
        if isinstance(value, dict):  # **kwargs
            hashes |= weights_in({str(key): item for key, item in value.items()})
        elif isinstance(value, str | os.PathLike) and value:
            for file in _weight_files(Path(os.path.expanduser(value)), bool(_WEIGHTS_ARGUMENT.search(name))):
                with reading(file), file.open("rb") as content:
                    hashes[str(file)] = hashlib.file_digest(content, "sha256").hexdigest()[:16]
    return hashes


def _weight_files(path: Path, named_so: bool) -> list[Path]:
    with suppress(OSError, ValueError):  # most texts are no path, and some are too long for one
        if named_so and path.is_dir():
            return sorted(
                file for file in path.iterdir() if file.suffix in _WEIGHTS_SUFFIXES and file.is_file()
            )
        if path.is_file() and (named_so or path.suffix in _WEIGHTS_SUFFIXES):
            return [path]
    return []


def _plain(value: object, name: str = "") -> object:
    """Return `value` as JSON, with secrets hashed and other objects reduced to their type."""
    match value:
        case str() if _MAYBE_SECRET.search(name) or is_secret(name):
            return f"sha256:{digest(value)}"
        case int() if is_secret(name):
            return f"sha256:{digest(str(value))}"
        case str() if redact(value) != value:
            return f"{redact(value)} sha256:{digest(value)}"
        case float() if not np.isfinite(value):
            return str(value)
        case np.generic():
            return _plain(value.item())
        case None | bool() | int() | float() | str():
            return value
        case os.PathLike():
            return str(value)
        case np.ndarray():
            return f"sha256:{digest(value.tobytes())}"
        case Mapping():
            return {str(key): _plain(item, str(key)) for key, item in value.items()}
        case list() | tuple():
            return [_plain(item, name) for item in value]
        case set() | frozenset():
            return sorted((_plain(item, name) for item in value), key=repr)
        case enum.Enum():
            return value.name
        case argparse.Namespace() | SimpleNamespace():
            return _plain(vars(value))
        case _ if dataclasses.is_dataclass(value) and not isinstance(value, type):
            return _plain({one.name: getattr(value, one.name, None) for one in dataclasses.fields(value)})
        case _:
            return getattr(value, "__qualname__", type(value).__qualname__)
