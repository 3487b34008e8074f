"""Gather and check everything that a source names, short of allocating the weights."""

import os
import warnings
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import psutil
import torch

from vlaprobe.adapters import devices
from vlaprobe.adapters.action_statistics import Statistics, choose_dataset
from vlaprobe.adapters.checkpoints import Checkpoint, read_json
from vlaprobe.adapters.openvla import weights
from vlaprobe.adapters.openvla.config import Config, refuse_oft
from vlaprobe.adapters.openvla.lora import ADAPTER_CONFIG, Lora
from vlaprobe.adapters.openvla.network import Network
from vlaprobe.errors import InputError

Source = str | os.PathLike[str]

STATISTICS_FILE = "dataset_statistics.json"
_RELEASED = "openvla/openvla-7b"  # no fine-tune: its statistics are those in config.json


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
    ) -> "ModelFiles":
        """Reads and downloads the small files only."""
        checkpoint = Checkpoint.open(source, revision)
        refuse_oft(checkpoint)
        # A fine-tune's file replaces the configuration's statistics, which are still the base model's.
        datasets = None
        if statistics is not None:
            datasets = read_json(Path(os.path.expanduser(statistics)))
        elif STATISTICS_FILE in checkpoint.files:
            datasets = checkpoint.json(STATISTICS_FILE)
        elif checkpoint.cached_only and checkpoint.source != _RELEASED:
            # transformers caches only the files that it reads, and this is not one of them.
            warnings.warn(
                f"the hub cannot be asked whether {source} has a {STATISTICS_FILE}, and none is cached. "
                "If it has one, the actions will be wrong: download it, or pass statistics=FILE",
                stacklevel=2,
            )

        lora, full = None, checkpoint
        if ADAPTER_CONFIG in checkpoint.files:
            if datasets is None:
                raise InputError(
                    f"{source} is a LoRA folder without {STATISTICS_FILE}: use the merged run folder, "
                    "or pass that folder's file as statistics=FILE"
                )
            lora = Lora.read(checkpoint)
            full = _open_base(lora, base, checkpoint)
        elif base is not None:
            raise InputError(f"base= applies to a LoRA folder, and {source} has no {ADAPTER_CONFIG}")
        config = Config.read(full)
        return cls(checkpoint, full, lora, config, config.statistics if datasets is None else datasets)

    def statistics(self, dataset: str | None) -> Statistics:
        name = choose_dataset(list(self.datasets), dataset)
        return Statistics.parse(name, self.datasets[name], needs=("q01", "q99"))

    def empty_network(self) -> Network:
        """Downloads the weights, and checks their names and shapes without allocating them."""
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


def _open_base(lora: Lora, named: Source | None, adapter: Checkpoint) -> Checkpoint:
    try:
        base = Checkpoint.open(named) if named else Checkpoint.open(lora.base or "", lora.base_revision)
    except InputError as error:
        raise InputError(
            f"{lora.source} is a LoRA folder, whose base model is needed: {error}\n"
            "Pass base=FOLDER_OR_HUB_ID, or use the merged run folder."
        ) from error
    refuse_oft(base)
    if ADAPTER_CONFIG in base.files and not base.folder.samefile(adapter.folder):
        raise InputError(f"the base of {lora.source}, {base.source}, is itself a LoRA folder; merge it first")
    return base


def _default_dtype(device: torch.device, parameters: int) -> torch.dtype:
    """Upstream's bfloat16, except on a CPU with room to spare, where float32 is usually faster."""
    roomy = parameters * torch.float32.itemsize < psutil.virtual_memory().total / 2
    return torch.float32 if device.type == "cpu" and roomy else torch.bfloat16
