"""Read Flax's msgpack files and Orbax's stores, and write the former, without JAX."""

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import msgpack
import numpy as np
from numpy.typing import NDArray

from vlaprobe.adapters.checkpoints import Checkpoint, parsing
from vlaprobe.core.errors import InputError, UnknownNameError

Arrays = dict[str, NDArray[Any]]  # by path, such as "heads_action/mean_proj/bias"

_ARRAY_EXTENSIONS = (1, 3)  # an array, a scalar
_PLACEHOLDER = "PLACEHOLDER://"


def read_msgpack(path: Path) -> dict[str, Any]:
    """Return the leaves of a nested document, by path."""
    with parsing(path):
        return dict(_leaves(msgpack.unpackb(path.read_bytes(), ext_hook=_decode_array)))


def write_msgpack(path: Path, leaves: Mapping[str, Any]) -> None:
    """Write leaves, by path, as a nested document."""
    tree: dict[str, Any] = {}
    for name, leaf in leaves.items():
        *parents, last = name.split("/")
        branch = tree
        for parent in parents:
            branch = branch.setdefault(parent, {})
        branch[last] = leaf
    path.write_bytes(msgpack.packb(tree, default=_encode_array))


def choose_step(checkpoint: Checkpoint, step: int | None) -> str:
    """Return the folder of that training step, by default the latest."""
    if step is None and not checkpoint.source.startswith("rail-berkeley/"):  # each of those has one step
        checkpoint.require_listing("which training step is the latest", "add step=N")
    folders = {name.partition("/")[0] for name in checkpoint.files if "/" in name}
    steps = {int(folder): folder for folder in folders if folder.isdecimal()}
    if not steps or (step is not None and step not in steps):
        checkpoint.require_listing("which training steps it has", "name a complete local folder")
    if not steps:
        raise InputError(f"the checkpoint {checkpoint.source} has no weights: no folder is named by a step")
    if step is not None and step not in steps:
        raise UnknownNameError("step", step, map(str, sorted(steps)))
    return steps[max(steps) if step is None else step]


def read_weights(checkpoint: Checkpoint, step: str) -> Arrays:
    """Return every parameter of one step, as float32."""
    item = f"{step}/default"
    files = checkpoint.paths(name for name in checkpoint.files if name.startswith(f"{item}/"))
    has_store = any(file.parent != checkpoint.folder / item for file in files)
    if f"{item}/checkpoint" in checkpoint.files or not has_store:
        weights = read_msgpack(checkpoint.path(f"{item}/checkpoint"))
        stored = [name for name, leaf in weights.items() if isinstance(leaf, str) and _PLACEHOLDER in leaf]
    else:
        weights, stored = {}, _stored_names(checkpoint, f"{item}/_METADATA")
    if stored:
        weights |= _read_store(checkpoint.folder / item, stored)
    with parsing(checkpoint.folder / item):
        weights = {name: array.astype(np.float32, copy=False) for name, array in weights.items()}
    for name, array in weights.items():
        if not np.isfinite(array).all():
            raise InputError(f"the tensor {name} of {checkpoint.source} is not finite")
    return weights


def _encode_array(array: NDArray[Any]) -> Any:
    payload = msgpack.packb([array.shape, array.dtype.name, array.tobytes()])
    return msgpack.ExtType(_ARRAY_EXTENSIONS[0], payload)


def _decode_array(extension: int, payload: bytes) -> NDArray[Any]:
    if extension not in _ARRAY_EXTENSIONS:
        raise ValueError(f"msgpack extension {extension} is not an array")
    shape, dtype, data = msgpack.unpackb(payload)
    return np.frombuffer(data, dtype).reshape(shape)


def _leaves(tree: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in tree.items():
        if isinstance(value, dict):
            yield from _leaves(value, f"{prefix}{key}/")
        else:
            yield f"{prefix}{key}", value


def _stored_names(checkpoint: Checkpoint, metadata: str) -> list[str]:
    with parsing(checkpoint.path(metadata)):
        entries = checkpoint.json(metadata)["tree_metadata"].values()
        return ["/".join(part["key"] for part in entry["key_metadata"]) for entry in entries]


def _read_store(folder: Path, names: list[str]) -> Arrays:
    import tensorstore

    store: dict[str, Any] = {"driver": "file", "path": f"{folder.absolute()}/"}
    if (folder / "manifest.ocdbt").exists():
        store = {"driver": "ocdbt", "base": store}
    arrays: Arrays = {}
    with parsing(folder):
        context = tensorstore.Context()
        keys = tensorstore.KvStore.open(store, context=context).result()
        for name in names:
            path = name.replace("/", ".")
            driver = "zarr3" if keys.read(f"{path}/zarr.json").result().state == "value" else "zarr"
            spec = {"driver": driver, "kvstore": store, "path": path}
            array = tensorstore.open(spec, read=True, context=context).result()
            # Zarr reads an absent chunk as zeros.
            if not array.storage_statistics(query_fully_stored=True).result().fully_stored:
                raise ValueError(f"part of {name} is absent")
            arrays[name] = array.read().result()
    return arrays
