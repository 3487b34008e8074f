"""The conventions of each embodiment that checkpoints are trained for, as `preset=` names them.

To add one, add an entry to `EMBODIMENTS`. Adapters read the entry, and know no embodiment by name.
"""

from collections.abc import Callable, Mapping
from typing import Annotated, NamedTuple, TypedDict

import numpy as np
from pydantic import BeforeValidator, Field, PositiveFloat, PositiveInt

from vlaprobe.core.arrays import Floats
from vlaprobe.core.policy import Observation, Window
from vlaprobe.scenes.robots import panda

Proprioception = Observation | Window
_NameOrNone = Annotated[str | None, BeforeValidator(lambda name: None if name.lower() == "none" else name)]


class Conventions(TypedDict, total=False):
    """The options of every adapter that takes a preset. Each replaces the embodiment's value."""

    preset: str
    cameras: Annotated[str, Field(pattern=r"^[^+]+(\+[^+]+)*$")]  # joined by +
    size: Annotated[str, Field(pattern=r"^\d+(x\d+)?$", coerce_numbers_to_str=True)]  # SIDE or HEIGHTxWIDTH
    mirror: bool
    state: _NameOrNone
    action_space: str
    grip: Annotated[str, Field(pattern=r"^-?\d+(\.\d+)?:-?\d+(\.\d+)?$")]  # the model's OPEN:CLOSED values
    robot: _NameOrNone
    control_hz: PositiveFloat
    execute_steps: PositiveInt | None


class StateFormat(NamedTuple):
    """A layout of the robot's state as one vector, which `state=` names."""

    encode: Callable[[Proprioception], Floats]
    size: int
    has_joints: bool = False  # then `size` leaves out the arm's joints
    dim_spec: str | None = None  # vla-eval's name for it
    parts: Mapping[str, slice] = {"state": slice(None)}  # as openpi's servers take it


class ActionFormat(NamedTuple):
    """What the columns of one of `ACTION_SPACES` mean."""

    grip: str  # OPEN:CLOSED
    dim_specs: Mapping[str, tuple[str, ...]] = {}  # for each part, vla-eval's names of the formats that fit
    metric_deltas: bool = False  # in metres and radians, so that statistics can show a misfit


class Embodiment(NamedTuple):
    """How the models of one robot and dataset see and act."""

    conventions: Conventions  # cameras, size, mirror, state, action_space and robot at least
    states: Mapping[str, StateFormat] = {}  # those that it introduces; any embodiment may use them
    action_spaces: Mapping[str, ActionFormat] = {}  # likewise
    native_size: str | None = None  # as its own evaluations render, if that is not `size`
    camera_keys: Mapping[str, Mapping[str, str]] = {}  # adapter -> camera -> key, where not the adapter's own
    overrides: Mapping[str, Conventions] = {}  # adapter -> what its upstream does otherwise
    world_frame: str | None = None  # the name of the frame of its poses, if that is not the robot's base
    dataset_prefix: str | None = None  # a dataset whose name starts so selects this embodiment
    base_datasets: tuple[str, ...] = ()  # its names in the mixtures that base models were trained on
    foreign_datasets: tuple[str, ...] = ()  # patterns for the start of the names of other robots' datasets
    cropped: bool = False  # its fine-tunes were trained with random crops, unless they say otherwise

    @property
    def render_size(self) -> str:
        """Return the size at which to render for a model that resizes for itself."""
        return self.native_size or self.conventions["size"]


def _pose(obs: Proprioception, rotation: Floats) -> Floats:
    return np.concatenate([obs.ee_pos, rotation, obs.gripper[..., None]], axis=-1)


def _libero_state(obs: Proprioception) -> Floats:
    if obs.libero_state is not None:
        return obs.libero_state
    # Pointing down is half a turn. As in robosuite, the angle runs on past pi, so the axis never flips.
    w, axis = np.split(_quaternions(obs.ee_rpy, _LIBERO_DOWN), [1], axis=-1)
    length = np.linalg.norm(axis, axis=-1, keepdims=True)
    rotation = axis * 2 * np.arctan2(length, w) / np.maximum(length, 1e-12)
    fingers = obs.gripper[..., None] * panda.FINGER_TRAVEL * np.array([1, -1])
    return np.concatenate([obs.ee_pos + _LIBERO_ORIGIN, rotation, fingers], axis=-1)


def _simpler_state(obs: Proprioception) -> Floats:
    return _pose(obs, _quaternions(obs.ee_rpy, _SIMPLER_DOWN))


def _quaternions(rpy: Floats, down: tuple[float, float, float, float]) -> Floats:
    """Return the wxyz of `down` turned by `rpy`, with the sign that stays near `down`'s."""
    from scipy.spatial.transform import Rotation  # slow to import

    turned = Rotation.from_euler("xyz", rpy.reshape(-1, 3)) * Rotation.from_quat(np.roll(down, -1))
    wxyz: Floats = np.roll(turned.as_quat(), 1, axis=1).reshape(*rpy.shape[:-1], 4)
    return np.where((wxyz @ down)[..., None] < 0, -wxyz, wxyz)


# Our origin in the world of LIBERO's table scenes, where the arm stands at x = -0.66 and the top at z = 0.9.
_LIBERO_ORIGIN = np.array([-0.66 + panda.SETBACK, 0, 0.9])
# The end effector's own axes when it points down, as wxyz quaternions.
_LIBERO_DOWN = (0.0, 1.0, 0.0, 0.0)
_SIMPLER_DOWN = (np.sqrt(0.5), 0.0, np.sqrt(0.5), 0.0)
# A small turn reads the same as a rotation vector or as Euler angles. A whole orientation does not.
_DELTAS = {"position": ("delta_xyz",), "rotation": ("euler_xyz", "axis_angle")}

# How the names of the datasets of other robots than the WidowX start, in Open X-Embodiment and LIBERO.
_NOT_WIDOWX = (
    "aloha", "asu_", "austin_", "bc_z", "berkeley_", "cmu_", "columbia_", "dlr_", "dobbe", "droid", "eth_",
    "fmb", "fractal", "furniture_bench", "iamlab_", "imperialcollege_", "jaco_", "kaist_", "kuka",
    "language_table", "libero", "maniskill_", "nyu_", "robo_net", "roboturk", "stanford_", "taco_play",
    "tdroid_", "tokyo_", "toto", "ucsd_", "uiuc_", "usc_", "utaustin_", "utokyo_", "viola",
)  # fmt: skip
_BRIDGE_DATASETS = ("bridge_orig", "bridge_dataset")

DEFAULT_PRESET = "bridge"  # for a checkpoint whose statistics name no other
EMBODIMENTS = {
    "bridge": Embodiment(
        Conventions(
            cameras="main", size="224", mirror=False, state="bridge", action_space="bridge", robot="widowx"
        ),
        states={
            "bridge": StateFormat(lambda obs: _pose(obs, obs.ee_rpy), 7),
            "bridge_padded": StateFormat(lambda obs: np.insert(_pose(obs, obs.ee_rpy), 6, 0.0, axis=-1), 8),
            "simpler": StateFormat(_simpler_state, 8, dim_spec="eef_pos3_quat4_gripper1"),
        },
        action_spaces={
            "bridge": ActionFormat("1:0", _DELTAS, metric_deltas=True),
            "absolute": ActionFormat("1:0", {"position": ("absolute_xyz",), "rotation": ("euler_xyz",)}),
        },
        native_size="480x640",
        overrides={"vla-eval": {"state": "simpler"}, "openvla": {"robot": None}},
        dataset_prefix="bridge",
        base_datasets=_BRIDGE_DATASETS,
        foreign_datasets=_NOT_WIDOWX,
    ),
    "droid": Embodiment(
        Conventions(
            cameras="main+wrist",
            size="168x224",  # the camera's shape, since its models pad images to a square
            mirror=False,
            state="droid",
            action_space="droid",
            robot="panda",
            execute_steps=8,
        ),
        states={
            "droid": StateFormat(
                lambda obs: np.concatenate([obs.joints, 1 - obs.gripper[..., None]], axis=-1),
                size=1,
                has_joints=True,
                dim_spec="joint_positions",
                parts={"joint_position": slice(-1), "gripper_position": slice(-1, None)},
            )
        },
        action_spaces={"droid": ActionFormat("0:1", {"joints": ("joint_velocities",)})},
        camera_keys={
            "openpi": {"main": "observation/exterior_image_1_left", "wrist": "observation/wrist_image_left"}
        },
    ),
    "libero": Embodiment(
        Conventions(
            cameras="main+wrist",
            size="224",
            mirror=True,  # its datasets turn a bottom-up frame by 180 degrees
            state="libero",
            action_space="libero",
            robot="panda",
            execute_steps=5,
        ),
        states={"libero": StateFormat(_libero_state, 8, dim_spec="eef_pos3_axisangle3_gripper2")},
        action_spaces={"libero": ActionFormat("-1:1", _DELTAS)},
        native_size="256",
        camera_keys={"vla-eval": {"main": "agentview"}, "lerobot": {"wrist": "observation.images.image2"}},
        world_frame="LIBERO's world frame",
        dataset_prefix="libero",
        foreign_datasets=tuple(f"{name}$" for name in _BRIDGE_DATASETS),
        cropped=True,
    ),
}


def preset_of(dataset: str | None) -> str | None:
    """Return the embodiment that a dataset's name selects, if any. The longest prefix wins."""
    presets = {one.dataset_prefix: name for name, one in EMBODIMENTS.items() if one.dataset_prefix}
    return presets.get(max(filter((dataset or "").startswith, presets), key=len, default=""))


def state_formats() -> dict[str, StateFormat]:
    """Return the state formats of all embodiments, by name."""
    return {name: state for one in EMBODIMENTS.values() for name, state in one.states.items()}


def action_formats() -> dict[str, ActionFormat]:
    """Return the formats of the action spaces of all embodiments, by name."""
    return {name: actions for one in EMBODIMENTS.values() for name, actions in one.action_spaces.items()}
