"""Between a robot's units and the network's."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from vlaprobe.adapters.action_statistics import FINE_TUNE, Statistics, by_dataset, choose_dataset
from vlaprobe.adapters.checkpoints import Checkpoint
from vlaprobe.adapters.options import look_up
from vlaprobe.core.arrays import Floats

_LISTS = {"normal": ("mean", "std"), "bounds": ("mean", "std", "p01", "p99")}
_EPSILON = 1e-8


@dataclass(frozen=True)
class Normalization:
    """A checkpoint's statistics, and which of upstream's two ways of using them it was trained with."""

    kind: str
    entries: dict[str, Any]

    @classmethod
    def read(cls, checkpoint: Checkpoint, kind: str | None) -> "Normalization":
        """Read a checkpoint's statistics. `kind` is by default the one that it records."""
        entries = by_dataset(checkpoint.json("dataset_statistics.json"))
        kind = _recorded_kind(checkpoint, FINE_TUNE in entries) if kind is None else kind
        look_up("normalization", kind, _LISTS)
        return cls(kind, entries)

    def statistics(self, dataset: str | None, part: str = "action") -> Statistics:
        """Return one dataset's statistics for `part`, which is `action` or `proprio`."""
        name = choose_dataset(list(self.entries), dataset)
        return Statistics.parse(name, self.entries[name], _LISTS[self.kind], part)

    def normalize(self, values: Floats, statistics: Statistics) -> Floats:
        """Convert from the robot's units to the network's."""
        if self.kind == "normal":
            scaled = (values - statistics["mean"]) / (statistics["std"] + _EPSILON)
        else:
            span = statistics["p99"] - statistics["p01"] + _EPSILON
            scaled = np.clip(2 * (values - statistics["p01"]) / span - 1, -1, 1)
        return np.where(statistics.mask, scaled, values).astype(np.float32)

    def unnormalize(self, values: Floats, statistics: Statistics) -> Floats:
        """Convert to the robot's units, and drop the dimensions that are padding."""
        values = values[..., : len(statistics)]
        if self.kind == "normal":
            scaled = values * statistics["std"] + statistics["mean"]
        else:
            scaled = (values + 1) * (statistics["p99"] - statistics["p01"]) / 2 + statistics["p01"]
        return np.where(statistics.mask, scaled, values).astype(np.float32)


def _recorded_kind(checkpoint: Checkpoint, fine_tuned: bool) -> str:
    # A fine-tune's config.json keeps the data settings of the model that it started from.
    name, remedy = "finetune_config.json", "add normalization=normal or normalization=bounds"
    recorded = checkpoint.has(name, remedy) if fine_tuned else name in checkpoint.files
    match checkpoint.json(name if recorded else "config.json").get("dataset_kwargs"):
        case {"action_proprio_normalization_type": str(kind)}:
            return kind
        case {"oxe_kwargs": {"action_proprio_normalization_type": str(kind)}}:
            return kind
    return "normal"
