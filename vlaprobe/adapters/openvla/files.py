"""Gather and check everything that a source names, short of allocating the weights."""

import os
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import psutil
import torch

from vlaprobe.adapters import devices
from vlaprobe.adapters.action_statistics import Statistics, by_dataset, choose_dataset
from vlaprobe.adapters.checkpoints import Checkpoint, read_json
from vlaprobe.adapters.openvla import origin, weights
from vlaprobe.adapters.openvla.config import Config
from vlaprobe.adapters.openvla.lora import ADAPTER_CONFIG, Lora
from vlaprobe.adapters.openvla.network import Network
from vlaprobe.core.errors import InputError

Source = str | os.PathLike[str]

STATISTICS_FILE = "dataset_statistics.json"


@dataclass(frozen=True)
class ModelFiles:
    checkpoint: Checkpoint  # the one that the user named
    base: Checkpoint  # the one with the full weights: the same, unless that is a LoRA folder
    lora: Lora | None
    config: Config
    datasets: Mapping[str, Any]

    @classmethod
    def open(
        cls,
        source: Source,
        *,
        revision: str | None = None,
        base: Source | None = None,
        statistics: Source | None = None,
        oft: bool = False,
    ) -> "ModelFiles":
        """Read the small files, and refuse a checkpoint that is not of the kind that `oft` asks for."""
        checkpoint = Checkpoint.open(source, revision)
        (origin.require_oft if oft else origin.refuse_oft)(checkpoint)
        lora, full = None, checkpoint
        if ADAPTER_CONFIG in checkpoint.files:
            lora = Lora.read(checkpoint)
            full = _open_base(lora, base, checkpoint)
        elif base is not None:
            raise InputError(f"base= applies to a LoRA folder, and {source} has no {ADAPTER_CONFIG}")
        config = Config.read(full)
        return cls(checkpoint, full, lora, config, _read_statistics(checkpoint, config, statistics))

    def statistics(self, dataset: str | None, part: str = "action") -> Statistics:
        """Return a dataset's statistics for `action` or `proprio`."""
        name = choose_dataset(list(self.datasets), dataset)
        return Statistics.parse(name, self.datasets[name], needs=("q01", "q99"), part=part)

    def empty_network(self) -> Network:
        """Download the weights, and check their names and shapes without allocating them."""
        shapes = weights.read_shapes(weights.weight_files(self.base))
        network = weights.empty_network(self.config, shapes, self.base.source)
        if self.lora:
            self.lora.check(network)
        return network

    def load_network(self, device: torch.device, dtype: torch.dtype | None) -> Network:
        network = self.empty_network()
        parameters = sum(parameter.numel() for parameter in network.parameters())
        dtype = dtype or _default_dtype(device, parameters)
        devices.require_memory(device, parameters * dtype.itemsize, f"the weights of {self.base.source}")
        weights.fill(network, weights.weight_files(self.base), device, dtype)
        if self.lora:
            self.lora.merge_into(network)
        return network


def _read_statistics(checkpoint: Checkpoint, config: Config, file: Source | None) -> Mapping[str, Any]:
    """Return the sets of statistics by name. Fine-tuning leaves the base model's sets in config.json."""
    if file is not None:
        content = read_json(Path(os.path.expanduser(file)))
        return by_dataset(content.get("norm_stats") or content)
    # transformers never caches this file. The released models need only what is in their config.json.
    if origin.has_optional_file(checkpoint, STATISTICS_FILE, "add statistics=FILE"):
        return by_dataset(checkpoint.json(STATISTICS_FILE))
    if ADAPTER_CONFIG in checkpoint.files:
        raise InputError(
            f"{checkpoint.source} is a LoRA folder without {STATISTICS_FILE}: use the merged run folder, "
            "or pass that folder's file as statistics=FILE"
        )
    if (sign := origin.sign_of_fine_tuning(checkpoint)) is None:
        return config.statistics
    if own := _own_sets_in_config(checkpoint, config):
        return own
    raise InputError(
        f"{checkpoint.source} is a fine-tune ({sign}) without its {STATISTICS_FILE}. Fine-tuning leaves the "
        "earlier model's statistics in config.json, and those would scale its actions wrongly. Copy the file "
        "from the training run's folder, or add statistics=FILE. If it was trained with the statistics in "
        f"its config.json, add statistics={checkpoint.folder / 'config.json'}"
    )


def _own_sets_in_config(checkpoint: Checkpoint, config: Config) -> Mapping[str, Any]:
    """Return the sets in a fine-tune's config.json that it cannot have inherited from an earlier model."""
    sets, dataset = config.statistics, origin.named_dataset(checkpoint)
    if origin.is_released(checkpoint):
        return {name: entry for name, entry in sets.items() if name.startswith("libero")}
    if "bridge_orig" in sets:
        return {}
    if dataset is not None:
        return {dataset: sets[dataset]} if dataset in sets else {}
    return sets if origin.parent_model(checkpoint) == origin.BASE_NAME else {}


def _open_base(lora: Lora, named: Source | None, adapter: Checkpoint) -> Checkpoint:
    try:
        base = Checkpoint.open(named) if named else Checkpoint.open(lora.base or "", lora.base_revision)
    except InputError as error:
        raise InputError(
            f"{lora.source} is a LoRA folder, whose base model is needed: {error}\n"
            "Pass base=FOLDER_OR_HUB_ID, or use the merged run folder."
        ) from error
    origin.refuse_oft(base)
    if ADAPTER_CONFIG in base.files and not base.folder.samefile(adapter.folder):
        raise InputError(f"the base of {lora.source}, {base.source}, is itself a LoRA folder; merge it first")
    return base


def _default_dtype(device: torch.device, parameters: int) -> torch.dtype:
    """Upstream's bfloat16, except on a CPU with room to spare, where float32 is usually faster."""
    roomy = parameters * torch.float32.itemsize < psutil.virtual_memory().total / 2
    return torch.float32 if device.type == "cpu" and roomy else torch.bfloat16
