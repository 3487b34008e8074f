"""Choose the statistics that unnormalise a model's actions, and check that they suit the Bridge robot."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from vlaprobe.core.actions import ACTION_SIZE
from vlaprobe.core.arrays import Bools, Floats
from vlaprobe.core.errors import InputError, UnknownNameError

BRIDGE_NAMES = ("bridge_orig", "bridge_dataset")
FINE_TUNE = "finetune"  # the name given to a file's one set of statistics, if it has none

# How the names of other robots' datasets start, in Open X-Embodiment and LIBERO.
_OTHER_ROBOTS = (
    "aloha", "asu_", "austin_", "bc_z", "berkeley_", "cmu_", "columbia_", "dlr_", "dobbe", "droid", "eth_",
    "fmb", "fractal", "furniture_bench", "iamlab_", "imperialcollege_", "jaco_", "kaist_", "kuka",
    "language_table", "libero", "maniskill_", "nyu_", "robo_net", "roboturk", "stanford_", "taco_play",
    "tdroid_", "tokyo_", "toto", "ucsd_", "uiuc_", "usc_", "utaustin_", "utokyo_", "viola",
)  # fmt: skip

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
        """Where about 98% of the values lie."""
        if "q01" in self.lists:
            return self["q01"], self["q99"]
        spread = _STDS_TO_99TH_PERCENTILE * self["std"]
        return self["mean"] - spread, self["mean"] + spread


def by_dataset(content: dict[str, Any]) -> dict[str, Any]:
    """Return a statistics file's sets by name. Some files hold one set at the top level, with no name."""
    action = content.get("action")
    return {FINE_TUNE: content} if isinstance(action, dict) and "action" not in action else content


def choose_dataset(names: Sequence[str], dataset: str | None) -> str:
    """The named set, else the only set, else the Bridge set."""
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
    if len(names) > 1 and (libero := sorted(name for name in names if name.startswith("libero"))):
        raise InputError(
            "the checkpoint has statistics for both LIBERO and Bridge; choose with dataset=NAME from: "
            + ", ".join([*libero, candidates[0]])
        )
    return candidates[0]


def check_bridge_actions(statistics: Statistics, *, named: bool, remedy: str = "") -> None:
    """Refuse actions that the simulated WidowX would misread.

    A user who `named` another robot's set may use it, if its numbers could be metres and radians.
    `remedy` is a sentence to end the refusal with.
    """
    problem = _misfit(statistics)
    if problem is None and not named and statistics.dataset.lower().startswith(_OTHER_ROBOTS):
        problem = f"that is not a WidowX dataset (to use it anyway, pass dataset={statistics.dataset})"
    if problem is not None:
        raise InputError(
            f"the actions of {statistics.dataset!r} are meant for another robot: {problem}. This one takes "
            "Bridge's (dx, dy, dz, droll, dpitch, dyaw, grip): metres, radians, and 0 closed to 1 open"
            + (f". {remedy}" if remedy else "")
        )


def _misfit(statistics: Statistics) -> str | None:
    if len(statistics) != ACTION_SIZE:
        return f"they have {len(statistics)} dimensions"
    low, high = statistics.bounds()
    # An unmasked dimension leaves the model as it is, within [-1, 1].
    reach = np.where(statistics.mask, np.maximum(abs(low), abs(high)), 1.0)
    # Training also unmasks dimensions that never move.
    reach[(low == high) & ~statistics.mask] = 0.0
    metres, radians = reach[:3].max(), reach[3:6].max()
    if not _SMALLEST_STEP_METRES <= metres <= _LARGEST_STEP_METRES:
        return f"one step would move the hand by up to {metres:.2g} m"
    if (least := np.maximum(low, -high)[:3].max()) > _LARGEST_DRIFT_METRES:
        return f"every step would move the hand by {least:.2g} m or more, so they look like positions"
    if radians > _LARGEST_STEP_RADIANS:
        return f"one step would turn the hand by up to {radians:.2g} rad"
    if statistics.mask[-1] and high[-1] <= 0.5:
        return "the gripper value never passes 0.5, so the hand would never open"
    return None
