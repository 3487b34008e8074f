"""Between a robot's units and the network's."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from vlaprobe.adapters.action_statistics import Statistics, choose_dataset
from vlaprobe.adapters.checkpoints import Checkpoint
from vlaprobe.arrays import Floats
from vlaprobe.errors import UnknownNameError

FINE_TUNE = "finetune"  # stands for the name that a fine-tune's one set of statistics lacks
_LISTS = {"normal": ("mean", "std"), "bounds": ("mean", "std", "p01", "p99")}
_EPSILON = 1e-8


@dataclass(frozen=True)
class Normalization:
    """A checkpoint's statistics, and which of upstream's two ways of using them it was trained with."""

    kind: str
    entries: dict[str, Any]

    @classmethod
    def read(cls, checkpoint: Checkpoint, kind: str | None) -> "Normalization":
        entries = checkpoint.json("dataset_statistics.json")
        kind = _recorded_kind(checkpoint) if kind is None else kind
        if kind not in _LISTS:
            raise UnknownNameError("normalization", kind, _LISTS)
        return cls(kind, {FINE_TUNE: entries} if "action" in entries else entries)

    def statistics(self, dataset: str | None, part: str = "action") -> Statistics:
        name = choose_dataset(list(self.entries), dataset)
        return Statistics.parse(name, self.entries[name], _LISTS[self.kind], part)

    def normalize(self, values: Floats, statistics: Statistics) -> Floats:
        if self.kind == "normal":
            scaled = (values - statistics["mean"]) / (statistics["std"] + _EPSILON)
        else:
            span = statistics["p99"] - statistics["p01"] + _EPSILON
            scaled = np.clip(2 * (values - statistics["p01"]) / span - 1, -1, 1)
        return np.where(statistics.mask, scaled, values).astype(np.float32)

    def unnormalize(self, values: Floats, statistics: Statistics) -> Floats:
        """Dimensions beyond the statistics' are padding, and are dropped."""
        values = values[..., : len(statistics)]
        if self.kind == "normal":
            scaled = values * statistics["std"] + statistics["mean"]
        else:
            scaled = (values + 1) * (statistics["p99"] - statistics["p01"]) / 2 + statistics["p01"]
        return np.where(statistics.mask, scaled, values).astype(np.float32)


def _recorded_kind(checkpoint: Checkpoint) -> str:
    # A fine-tune's config.json keeps the data settings of the model that it started from.
    name = "finetune_config.json" if "finetune_config.json" in checkpoint.files else "config.json"
    match checkpoint.json(name).get("dataset_kwargs"):
        case {"action_proprio_normalization_type": str(kind)}:
            return kind
        case {"oxe_kwargs": {"action_proprio_normalization_type": str(kind)}}:
            return kind
    return "normal"
