"""Read a checkpoint's safetensors files into a network, checking every name and shape first."""

import re
from collections.abc import Mapping
from pathlib import Path

import torch
from safetensors import safe_open

from vlaprobe.adapters.checkpoints import Checkpoint, check_tensors, parsing, refusing, shapes_of
from vlaprobe.adapters.openvla.config import Config
from vlaprobe.adapters.openvla.network import Network
from vlaprobe.adapters.openvla.vision import HEADS, TowerSize
from vlaprobe.core.errors import InputError

Shapes = Mapping[str, tuple[int, ...]]

_INDEX = "model.safetensors.index.json"
_UNSHARDED = "model.safetensors"
_FLOATS = ("BF16", "F16", "F32", "F64")


def weight_files(checkpoint: Checkpoint) -> list[Path]:
    if _UNSHARDED in checkpoint.files:  # it wins over an index, as in transformers
        return checkpoint.paths([_UNSHARDED])
    if not checkpoint.has(_INDEX, "name a complete local folder"):
        raise InputError(
            f"{checkpoint.source} has neither {_UNSHARDED} nor {_INDEX}; "
            "pickled weights (.bin, .pt) are never loaded"
        )
    with parsing(checkpoint.path(_INDEX)):
        return checkpoint.paths(sorted(set(checkpoint.json(_INDEX)["weight_map"].values())))


def read_shapes(files: list[Path]) -> Shapes:
    """Return each tensor's shape, from the files' headers alone."""
    shapes = {}
    for path in files:
        with parsing(path), safe_open(path, "numpy") as file:
            for name in file.offset_keys():
                header = file.get_slice(name)
                if name in shapes:
                    raise InputError(f"{name} is stored twice, the second time in {path}")
                if header.get_dtype() not in _FLOATS:
                    raise InputError(
                        f"{name} in {path} is {header.get_dtype()}; quantised weights are refused"
                    )
                shapes[name] = tuple(header.get_shape())
    return shapes


def empty_network(config: Config, shapes: Shapes, source: str) -> Network:
    """Return the network that these tensors fill exactly, with no storage yet."""
    dino = _tower_size(shapes, "vision_backbone.featurizer", source)
    siglip = _tower_size(shapes, "vision_backbone.fused_featurizer", source)
    with refusing(f"the text_config in {source}'s config.json describes no Llama"):
        network = Network(config, dino, siglip)
    check_tensors(shapes_of(network.state_dict()), shapes, source)
    return network


def fill(network: Network, files: list[Path], device: torch.device, dtype: torch.dtype) -> None:
    tensors: dict[str, torch.Tensor] = {}
    for path in files:
        with safe_open(path, "pt") as file:
            tensors |= {name: file.get_tensor(name).to(device).to(dtype) for name in file.offset_keys()}
    network.load_state_dict(tensors, assign=True)
    network.to(device).eval()


def _tower_size(shapes: Shapes, tower: str, source: str) -> TowerSize:
    """Read a tower's size from its tensors, since no configuration file holds it."""
    name = f"{tower}.blocks.0.mlp.fc1.weight"
    if name not in shapes:
        raise InputError(f"the tensor {name} is missing from {source}")
    if len(shapes[name]) != 2 or shapes[name][1] % HEADS:
        raise InputError(f"{name} of {source} is {list(shapes[name])}, which does not fit {HEADS} heads")
    mlp_width, width = shapes[name]
    block = re.compile(rf"{re.escape(tower)}\.blocks\.(\d+)\.")
    return TowerSize(width, mlp_width, blocks=len({match[1] for match in map(block.match, shapes) if match}))
