"""The transform pair that applies an embodiment's conventions, and the base of the adapters that use it."""

import re
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from vlaprobe.adapters.embodiments import (
    EMBODIMENTS,
    Conventions,
    Embodiment,
    Proprioception,
    StateFormat,
    action_formats,
    state_formats,
)
from vlaprobe.adapters.options import look_up
from vlaprobe.core.arrays import Floats, Pixels
from vlaprobe.core.errors import InputError
from vlaprobe.core.policy import Policy
from vlaprobe.scenes.action_conversion import ACTION_SPACES

_WRIST_CAMERA = re.compile(r"wrist|gripper|in_?hand|hand_?(eye|cam|image)|\bhand$", re.IGNORECASE)


@dataclass(frozen=True)
class InputTransform:
    """Converts observations to what the model was trained on."""

    mirror: bool = False
    state_format: StateFormat | None = None

    def image(self, frame: Pixels) -> Pixels:
        """Return one rendered frame as the model's dataset would hold it."""
        return frame[:, ::-1] if self.mirror else frame

    def state(self, obs: Proprioception) -> Floats | None:
        """Return the state vectors, or None for a model that takes none."""
        return self.state_format.encode(obs) if self.state_format else None


@dataclass(frozen=True)
class OutputTransform:
    """Converts what the model returns to actions of `action_space`."""

    action_space: str
    grip: str | None = None  # the model's OPEN:CLOSED values, if they are not the action space's
    binarise: bool = False  # a converted grip becomes fully open or closed, as in OpenVLA's evaluations

    def __call__(self, returned: object) -> Floats:
        """Check one episode's action or chunk, and return it as `(steps, size)`."""
        actions, size = np.asarray(returned), ACTION_SPACES[self.action_space].size
        if actions.dtype.kind not in "iuf":
            raise ValueError(f"expected numbers as actions, not {str(returned)[:80]!r}")
        if actions.ndim not in (1, 2) or not actions.size or actions.shape[-1] != size:
            raise ValueError(
                f"got actions of shape {actions.shape}, but {self.action_space} actions are ({size},) or "
                f"(steps, {size}); is the preset right?"
            )
        actions = np.atleast_2d(actions).astype(np.float64)
        if self.grip:
            given, wanted = _read_grip(self.grip), _read_grip(action_formats()[self.action_space].grip)
            openness = (actions[:, -1] - given[1]) / (given[0] - given[1])
            if self.binarise:
                openness = np.heaviside(openness - 0.5, 0.5)
            actions[:, -1] = wanted[1] + openness * (wanted[0] - wanted[1])
        return actions


class PresetPolicy(Policy):
    """The base of adapters whose declarations and transforms come from an embodiment."""

    def adopt(self, preset: str, *changes: Conventions) -> None:
        """Declare the embodiment's conventions, with later `changes` over earlier ones."""
        chosen = self.conventions = look_up("preset", preset, EMBODIMENTS).conventions.copy()
        for change in changes:
            chosen.update(change)
        self.cameras = dict.fromkeys(chosen["cameras"].split("+"), read_size(chosen["size"]))
        self.action_space, self.robot = chosen["action_space"], chosen["robot"]
        rate = look_up("action_space", self.action_space, ACTION_SPACES).control_hz
        self.control_hz, self.execute_steps = chosen.get("control_hz", rate), chosen.get("execute_steps")
        state = None if chosen["state"] is None else look_up("state", chosen["state"], state_formats())
        usual = look_up("action_space", self.action_space, action_formats()).grip
        grip = chosen.setdefault("grip", usual)
        self.inputs = InputTransform(chosen["mirror"], state)
        self.outputs = OutputTransform(
            self.action_space, grip if _read_grip(grip) != _read_grip(usual) else None
        )

    def prepare_frame(self, camera: str, frame: Pixels) -> Pixels:
        return self.inputs.image(frame)

    def provenance(self) -> Mapping[str, object]:
        return {"conventions": self.conventions}


def require_preset(options: Conventions, source: str) -> tuple[str, Embodiment]:
    """Return the preset that `options` name and its embodiment, or refuse and list the presets."""
    if "preset" not in options:
        *others, last = (f"preset={name}" for name in EMBODIMENTS)
        raise InputError(f"{source} does not say which robot it is for: add {', '.join(others)} or {last}")
    return options["preset"], look_up("preset", options["preset"], EMBODIMENTS)


def is_wrist_camera(name: str) -> bool:
    """Return whether a camera's name says that it is mounted on the robot's wrist."""
    return _WRIST_CAMERA.search(name) is not None


def read_size(text: str) -> tuple[int, int]:
    """Return the height and width that `SIDE` or `HEIGHTxWIDTH` stands for."""
    sides = text.split("x")
    return int(sides[0]), int(sides[-1])


def _read_grip(text: str) -> tuple[float, float]:
    opened, closed = map(float, text.split(":"))
    if opened == closed:
        raise InputError(f"grip={text} needs two different values, as OPEN:CLOSED")
    return opened, closed
