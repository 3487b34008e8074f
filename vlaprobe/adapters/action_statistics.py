"""Choose the statistics that unnormalise a model's actions, and check that they suit the embodiment."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from vlaprobe.adapters.embodiments import DEFAULT_PRESET, EMBODIMENTS, action_formats, preset_of
from vlaprobe.core.actions import ACTION_SPACES
from vlaprobe.core.arrays import Bools, Floats
from vlaprobe.core.errors import InputError, UnknownNameError

BRIDGE_NAMES = EMBODIMENTS[DEFAULT_PRESET].base_datasets
FINE_TUNE = "finetune"  # the name given to a file's one set of statistics, if it has none

# 99% of Bridge's steps are within 0.042 m and 0.21 rad. Controller units, such as LIBERO's, reach 0.9.
_LARGEST_STEP_METRES = 0.4
_LARGEST_STEP_RADIANS = 1.6
_SMALLEST_STEP_METRES = 1e-4
_LARGEST_DRIFT_METRES = 0.05
_STDS_TO_99TH_PERCENTILE = 2.33


@dataclass(frozen=True)
class Statistics:
    """One dataset's lists for actions or proprioception. `statistics["q01"]` is one of them."""

    dataset: str
    lists: Mapping[str, Floats]
    mask: Bools  # False where a dimension was not normalised

    @classmethod
    def parse(cls, dataset: str, entry: Any, needs: Sequence[str], part: str = "action") -> "Statistics":
        """Read the lists named in `needs` from `entry[part]`, as both models store them."""
        what = f"the {part} statistics of {dataset!r}"
        try:
            lists = {name: np.array(entry[part][name], dtype=np.float64) for name in needs}
            mask = np.array(entry[part].get("mask", np.ones_like(lists[needs[0]])), dtype=np.float64)
        except (KeyError, TypeError, ValueError) as error:
            raise InputError(
                f"{what} need lists of numbers named {' and '.join(needs)}; a mask holds true and false"
            ) from error
        if mask.ndim != 1 or not mask.size or any(values.shape != mask.shape for values in lists.values()):
            raise InputError(f"{what} are not lists of one length")
        if not all(np.isfinite(values).all() for values in lists.values()):
            raise InputError(f"{what} are not all finite")
        if not np.isin(mask, (0, 1)).all():
            raise InputError(f"{what} have a mask that is not all true or false")
        return cls(dataset, lists, mask.astype(bool))

    def __getitem__(self, name: str) -> Floats:
        return self.lists[name]

    def __len__(self) -> int:
        return len(self.mask)

    def bounds(self) -> tuple[Floats, Floats]:
        """Return the bounds between which about 98% of the values lie."""
        if "q01" in self.lists:
            return self["q01"], self["q99"]
        spread = _STDS_TO_99TH_PERCENTILE * self["std"]
        return self["mean"] - spread, self["mean"] + spread


def by_dataset(content: dict[str, Any]) -> dict[str, Any]:
    """Return a statistics file's sets by name. Some files hold one set at the top level, with no name."""
    action = content.get("action")
    return {FINE_TUNE: content} if isinstance(action, dict) and "action" not in action else content


def choose_dataset(names: Sequence[str], dataset: str | None) -> str:
    """Return the named set, else the only set, else the Bridge set."""
    if dataset is not None:
        if str(dataset) not in names:
            raise UnknownNameError("dataset", dataset, sorted(names))
        return str(dataset)
    if not names:
        raise InputError("the checkpoint holds no action statistics")
    candidates = names if len(names) == 1 else [name for name in BRIDGE_NAMES if name in names]
    if not candidates:
        choices = ", ".join(sorted(names))
        raise InputError(f"the checkpoint has no Bridge statistics; choose with dataset=NAME from: {choices}")
    # Some tools add a fine-tune's set to its base's, and Bridge's is then not the one it was trained on.
    others = sorted(name for name in names if preset_of(name) not in (None, DEFAULT_PRESET))
    if len(names) > 1 and others:
        raise InputError(
            "the checkpoint has statistics for several embodiments; choose with dataset=NAME from: "
            + ", ".join([*others, candidates[0]])
        )
    return candidates[0]


def check_actions(
    statistics: Statistics, preset: str = DEFAULT_PRESET, *, named: bool, remedy: str = ""
) -> None:
    """Refuse actions that the embodiment would misread.

    A user who `named` another robot's set may use it, if its numbers fit. `remedy` ends the refusal.
    """
    embodiment, dataset = EMBODIMENTS[preset], statistics.dataset
    space = embodiment.conventions["action_space"]
    size, problem = ACTION_SPACES[space].size, None
    if len(statistics) != size:
        problem = f"they have {len(statistics)} dimensions, and {space} actions have {size}"
    elif action_formats()[space].metric_deltas and (misfit := _misfit(statistics)):
        problem = f"{misfit}. This one takes deltas in metres and radians, and a grip from 0 closed to 1 open"
    elif not named and any(re.match(start, dataset, re.IGNORECASE) for start in embodiment.foreign_datasets):
        problem = f"that is not a dataset of preset={preset} (to use it anyway, pass dataset={dataset})"
    if problem:
        ending = f". {remedy}" if remedy else ""
        raise InputError(f"the actions of {dataset!r} are meant for another robot: {problem}{ending}")


def _misfit(statistics: Statistics) -> str | None:
    """Return why the actions cannot be deltas in metres and radians, or None if they can."""
    low, high = statistics.bounds()
    # An unmasked dimension leaves the model as it is, within [-1, 1].
    reach = np.where(statistics.mask, np.maximum(abs(low), abs(high)), 1.0)
    # Training also unmasks dimensions that never move.
    reach[(low == high) & ~statistics.mask] = 0.0
    metres, radians = reach[:3].max(), reach[3:6].max()
    if not _SMALLEST_STEP_METRES <= metres <= _LARGEST_STEP_METRES:
        return f"one step would move the end effector by up to {metres:.2g} m"
    if (least := np.maximum(low, -high)[:3].max()) > _LARGEST_DRIFT_METRES:
        return f"every step would move the end effector by {least:.2g} m or more, so they look like positions"
    if radians > _LARGEST_STEP_RADIANS:
        return f"one step would turn the end effector by up to {radians:.2g} rad"
    if statistics.mask[-1] and high[-1] <= 0.5:
        return "the gripper value never passes 0.5, so it would never open"
    return None
