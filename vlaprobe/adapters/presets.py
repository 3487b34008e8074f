"""What a checkpoint from elsewhere expects of the robot: its cameras, its state and its action space."""

import re
from collections.abc import Callable, Mapping
from typing import Annotated, Literal, TypedDict

import numpy as np
from pydantic import Field, PositiveFloat, PositiveInt

from vlaprobe.core.arrays import Floats, Pixels
from vlaprobe.core.errors import InputError
from vlaprobe.core.policy import Observation, Policy, Window
from vlaprobe.scenes.action_conversion import ACTION_SPACES, ActionSpaceName
from vlaprobe.scenes.robots import panda
from vlaprobe.scenes.robots.registry import RobotName

PresetName = Literal["bridge", "droid", "libero"]
StateName = Literal["bridge", "bridge_padded", "simpler", "libero", "droid"]
Senses = Observation | Window

GRIPS = {"bridge": "1:0", "libero": "-1:1", "droid": "0:1", "absolute": "1:0"}  # open:closed, by action space
# Our origin in the world of LIBERO's table scenes, where the arm stands at x = -0.66 and the top at z = 0.9.
_LIBERO_ORIGIN = np.array([-0.66 + panda.SETBACK, 0, 0.9])
# The hand's own axes when it points down, as wxyz quaternions.
_LIBERO_DOWN = (0.0, 1.0, 0.0, 0.0)
_SIMPLER_DOWN = (np.sqrt(0.5), 0.0, np.sqrt(0.5), 0.0)
_WRIST_CAMERA = re.compile(r"wrist|gripper|in_?hand|hand_?(eye|cam|image)|\bhand$", re.IGNORECASE)


class Conventions(TypedDict, total=False):
    """The options of every adapter that takes a preset. Each replaces the preset's value."""

    preset: PresetName
    cameras: Literal["main", "wrist", "main+wrist"]
    size: Annotated[str, Field(pattern=r"^\d+(x\d+)?$", coerce_numbers_to_str=True)]  # SIDE or HEIGHTxWIDTH
    mirror: bool
    state: StateName | None
    action_space: ActionSpaceName
    grip: Annotated[str, Field(pattern=r"^-?\d+(\.\d+)?:-?\d+(\.\d+)?$")]  # the model's OPEN:CLOSED values
    robot: RobotName | None
    control_hz: PositiveFloat
    execute_steps: PositiveInt | None


PRESETS: dict[PresetName, Conventions] = {
    "bridge": Conventions(
        cameras="main", size="224", mirror=False, state="bridge", action_space="bridge", robot="widowx"
    ),
    # DROID's pictures are padded to a square by the model, not stretched, so these keep the camera's shape.
    "droid": Conventions(
        cameras="main+wrist",
        size="168x224",
        mirror=False,
        state="droid",
        action_space="droid",
        robot="panda",
        execute_steps=8,
    ),
    # LIBERO's data sets turn a bottom-up frame by 180 degrees, which leaves it mirrored.
    "libero": Conventions(
        cameras="main+wrist",
        size="224",
        mirror=True,
        state="libero",
        action_space="libero",
        robot="panda",
        execute_steps=5,
    ),
}


def require_preset(options: Conventions, who: str) -> PresetName:
    if "preset" not in options:
        raise InputError(
            f"{who} does not say which robot it is for: add preset=bridge, preset=droid or preset=libero"
        )
    return options["preset"]


def is_wrist_camera(name: str) -> bool:
    """Return whether a camera's name says that it is mounted on the robot's wrist."""
    return _WRIST_CAMERA.search(name) is not None


class PresetPolicy(Policy):
    """The base of adapters whose declarations come from a preset."""

    conventions: Conventions

    def adopt(self, preset: PresetName, *changes: Conventions) -> None:
        """Declare the preset's values, with later `changes` over earlier ones."""
        chosen = self.conventions = PRESETS[preset].copy()
        for change in changes:
            chosen.update(change)
        sides = [int(side) for side in chosen["size"].split("x")]
        self.cameras = dict.fromkeys(chosen["cameras"].split("+"), (sides[0], sides[-1]))
        self.action_space, self.robot = chosen["action_space"], chosen["robot"]
        self.control_hz = chosen.get("control_hz", ACTION_SPACES[self.action_space].control_hz)
        self.execute_steps = chosen.get("execute_steps")
        self._grip = read_grip(chosen.setdefault("grip", GRIPS[self.action_space]))

    def prepare_frame(self, camera: str, frame: Pixels) -> Pixels:
        return frame[:, ::-1] if self.conventions["mirror"] else frame

    def provenance(self) -> Mapping[str, object]:
        return {"conventions": self.conventions}

    def states(self, senses: Senses) -> Floats | None:
        name = self.conventions["state"]
        return None if name is None else _STATES[name](senses)

    def read_actions(self, returned: object) -> Floats:
        """One episode's action or chunk as `(steps, size)`, with the grip as the action space has it."""
        actions = as_chunk(returned, self.action_space)
        if self._grip != (wanted := read_grip(GRIPS[self.action_space])):
            openness = (actions[:, -1] - self._grip[1]) / (self._grip[0] - self._grip[1])
            actions[:, -1] = wanted[1] + openness * (wanted[0] - wanted[1])
        return actions


def as_chunk(returned: object, action_space: ActionSpaceName) -> Floats:
    actions, size = np.asarray(returned), ACTION_SPACES[action_space].size
    if actions.dtype.kind not in "iuf":
        raise ValueError(f"expected numbers as actions, not {str(returned)[:80]!r}")
    if actions.ndim not in (1, 2) or not actions.size or actions.shape[-1] != size:
        raise ValueError(
            f"got actions of shape {actions.shape}, but {action_space} actions are ({size},) or "
            f"(steps, {size}); is the preset right?"
        )
    return np.atleast_2d(actions).astype(np.float64)


def read_grip(text: str) -> tuple[float, float]:
    opened, closed = map(float, text.split(":"))
    if opened == closed:
        raise InputError(f"grip={text} needs two different values, as OPEN:CLOSED")
    return opened, closed


def _join(*parts: Floats) -> Floats:
    return np.concatenate(parts, axis=-1)


def _bridge(senses: Senses) -> Floats:
    return _join(senses.ee_pos, senses.ee_rpy, senses.gripper[..., None])


def _simpler(senses: Senses) -> Floats:
    return _join(senses.ee_pos, _quaternions(senses.ee_rpy, _SIMPLER_DOWN), senses.gripper[..., None])


def _libero(senses: Senses) -> Floats:
    if senses.libero_state is not None:
        return senses.libero_state
    # Pointing down is half a turn. As in robosuite, the angle runs on past pi, so the axis never flips.
    w, axis = np.split(_quaternions(senses.ee_rpy, _LIBERO_DOWN), [1], axis=-1)
    length = np.linalg.norm(axis, axis=-1, keepdims=True)
    turn = axis * 2 * np.arctan2(length, w) / np.maximum(length, 1e-12)
    fingers = senses.gripper[..., None] * panda.FINGER_TRAVEL * np.array([1, -1])
    return _join(senses.ee_pos + _LIBERO_ORIGIN, turn, fingers)


def _quaternions(rpy: Floats, down: tuple[float, float, float, float]) -> Floats:
    """The wxyz of `down` turned by `rpy`, with the sign that stays near `down`'s."""
    from scipy.spatial.transform import Rotation  # slow to import

    turned = Rotation.from_euler("xyz", rpy.reshape(-1, 3)) * Rotation.from_quat(np.roll(down, -1))
    wxyz: Floats = np.roll(turned.as_quat(), 1, axis=1).reshape(*rpy.shape[:-1], 4)
    return np.where((wxyz @ down)[..., None] < 0, -wxyz, wxyz)


_STATES: dict[StateName, Callable[[Senses], Floats]] = {
    "bridge": _bridge,
    "bridge_padded": lambda senses: np.insert(_bridge(senses), 6, 0.0, axis=-1),
    "simpler": _simpler,
    "libero": _libero,
    "droid": lambda senses: _join(senses.joints, 1 - senses.gripper[..., None]),
}
