"""Presents what `check` measured, with warnings about what looks wrong."""

import math
import textwrap
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from datetime import timedelta

from vlaprobe.results.formatting import Row, Table, percent
from vlaprobe.results.tables.formats import render

# Bridge's gripper moves at some 0.05 m/s and hardly ever 0.25; it turns at under 1.25 rad/s.
_PLAUSIBLE_SPEED = (0.0025, 0.5)
_PLAUSIBLE_TURNING = 3.0
_GRIP_THAT_OPENS = {"libero": -1, "droid": 0}
_ROUNDING = {"translation": 1e-4, "rotation": 1e-3, "grip": 1e-2}
_VARIANTS = {
    "other_layout": "change with another scene",
    "other_instruction": "change with another instruction",
    "unbatched": "change at batch 1",
    "repeated": "change when repeated",
}


@dataclass(frozen=True)
class Preflight:
    """The result of `check`."""

    policy: str
    measurements: Row  # empty if the policy broke
    error: str | None = None

    @property
    def warnings(self) -> list[str]:
        """The measurements that suggest a broken adapter, as sentences."""
        return [] if self.error else list(_warnings(self.measurements))

    def report(self, format: str = "table") -> str:
        """Return the result as text, in the format `table`, `md`, `csv`, `latex` or `json`."""
        record = {"policy": self.policy, **self.measurements, "warnings": self.warnings, "error": self.error}
        if self.error and format == "table":
            return f"{self.policy} broke: {self.error}"
        lines = [("error", self.error)] if self.error else _lines(self.measurements)
        rows = [
            [self.policy, "" if number else name, piece]
            for name, text in lines
            for number, piece in enumerate(textwrap.wrap(text, 44))
        ]
        notes = [f"Warning: {warning}" for warning in self.warnings]
        return render(
            [Table("Preflight", ["policy", "what", "found"], rows, notes, text_columns=3)], [record], format
        )

    def __str__(self) -> str:
        return self.report()


def _lines(found: Row) -> Iterator[tuple[str, str]]:
    views = ", ".join(f"{camera} {tuple(shape)}" for camera, shape in found["images"].items())
    yield "images", f"{views}; a window of {found['frame_window']}" if views else "none"
    if found["image_file"]:
        yield "saved as", found["image_file"]
    yield "privileged", "yes" if found["privileged"] else "no"
    yield (
        "actions",
        f"{tuple(found['chunk'])} a query; {found['steps_per_query']} run at {found['control_hz']:g} Hz",
    )
    yield "tried", f"{found['episodes_tried']} episodes, up to {found['steps_tried']} steps"
    yield (
        "translation a step",
        f"mean {found['translation_mean'] * 1e3:.1f} mm, most {found['translation_max'] * 1e3:.1f}",
    )
    yield "rotation a step", f"mean {found['rotation_mean']:.3f} rad, most {found['rotation_max']:.3f}"
    low, high = found["grip_range"]
    yield "grip", f"{low:.2f} to {high:.2f}; open in {percent(found['grip_open_share'])}% of steps"
    for variant, name in _VARIANTS.items():
        change = found["action_change"][variant]
        sizes = (
            f"{change['translation'] * 1e3:.3g} mm, {change['rotation']:.2g} rad, grip {change['grip']:.2g}"
        )
        yield name, sizes if any(change.values()) else "none"
    duration = timedelta(seconds=math.ceil(found["run_seconds"]))
    timed = f"timed at batch {found['timed_batch']} of {found['batch']}"
    yield (
        "a full run",
        f"about {duration} if all {found['run_episodes']} episodes take {found['run_steps']} steps; {timed}",
    )


def _warnings(found: Row) -> Iterator[str]:
    least, most = _PLAUSIBLE_SPEED
    speed, turning = (found[f"{kind}_mean"] * found["control_hz"] for kind in ("translation", "rotation"))
    if speed > most or turning > _PLAUSIBLE_TURNING:
        yield "actions are too large for metres and radians. Are they still normalised, or for another robot?"
    elif speed < least:
        yield "the hand hardly moves."
    if found["grip_range"][0] < -0.5:
        yield "the grip goes well below 0. Here 1 opens and 0 closes; in LIBERO, -1 opens."
    if found["grip_range"][1] > 1.5:
        yield "the grip goes well above 1. Is it still normalised?"
    if found["grip_closes_at_once"]:
        opens = _GRIP_THAT_OPENS.get(found["action_space"], 1)
        yield (
            "the hand closes at once, far above the objects. Is the grip's sign reversed? "
            f"In this policy's action space, {opens} opens."
        )

    changes = {variant: _beyond_rounding(change) for variant, change in found["action_change"].items()}
    if changes["repeated"]:
        yield (
            "the same episodes gave other actions when repeated, which hides any other effect. "
            "Draw random numbers from obs.rng, and keep state in obs.memory."
        )
        return
    if changes["unbatched"]:
        yield (
            "batching changes the actions. Reduced precision can do that; "
            "so can state or padding shared between episodes."
        )
    if not any(found["action_change"]["other_layout"].values()):
        yield "actions did not respond to the scene in these steps."
    if not any(found["action_change"]["other_instruction"].values()):
        yield "actions did not respond to the instruction in these steps."


def _beyond_rounding(change: Mapping[str, float]) -> bool:
    return any(change[kind] > limit for kind, limit in _ROUNDING.items())
