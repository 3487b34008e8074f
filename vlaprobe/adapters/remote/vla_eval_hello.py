"""What a vla-eval server declares in its hello message, and whether this client can give it that.

Every declaration that changes the meaning of an action or an observation is followed or refused.
"""

from collections.abc import Collection, Mapping

from pydantic import BaseModel, field_validator

from vlaprobe.adapters.embodiments import Conventions, Embodiment, action_formats, state_formats
from vlaprobe.adapters.presets import is_wrist_camera
from vlaprobe.core.errors import InputError

_UNSPECIFIED = ("", "raw")
_IMAGE = "rgb_hwc_uint8"
_GENERIC_CAMERAS = ("image", "images", "wrist_image")  # servers that use these take cameras in order
_STATE_KEYS = ("state", "states")
_GRIPS = {
    "binary_close_positive": "-1:1",
    "binary_close_negative": "1:-1",
    "continuous_01": "1:0",
    "binary_close_01": "0:1",
}

# These set up the harness's own episodes. Here the suite and the run's options do that.
_EPISODE_PARAMS = (
    "deterministic_episodes", "env_seed", "ep_len", "max_episode_steps", "max_steps", "num_steps_wait",
    "seed", "success_mode",
)  # fmt: skip
_FOLLOWED_PARAMS = ("absolute_action", "send_state", "send_wrist_image")
# For each of these, the one value that describes what this client does.
_FIXED_PARAMS = {
    "control_mode": "arm_pd_ee_target_delta_pose_align2_gripper_pd_joint_pos",
    "gripper_mode": "binary",
    "quat_no_antipodal": True,
    "send_subgoal": False,
    "send_video_history": False,
}


class DimSpec(BaseModel):
    """One part of an action or an observation."""

    format: str = ""
    accepts: list[str] | None = None


class Hello(BaseModel):
    """The declarations in a server's hello message. A check raises InputError with the option to add."""

    observation_params: dict[str, object] = {}
    action_spec: dict[str, DimSpec] = {}
    observation_spec: dict[str, DimSpec] = {}

    @field_validator("*", mode="before")
    @classmethod
    def _read_nil_as_empty(cls, value: object) -> object:
        return {} if value is None else value

    def cameras(self, usual: Mapping[str, str], *, wrist_key_given: bool) -> dict[str, str | None]:
        """Return our cameras that the server wants, each with the name that it expects, if it has one."""
        names = [name for name, part in self.observation_spec.items() if part.format == _IMAGE]
        further = {ours: key for ours, key in usual.items() if ours not in ("main", "wrist") and key in names}
        names = [name for name in names if name not in further.values()]
        wrists = [name for name in names if is_wrist_camera(name)]
        others = [name for name in names if name not in wrists]
        wants_wrist = wrist_key_given or self.observation_params.get("send_wrist_image")
        if wants_wrist and not wrists and len(others) == 2:
            wrists = [others.pop()]
        if len(wrists) > 1 or len(others) > 1:
            raise InputError(
                f"it expects the cameras {', '.join(names)}, and there is one main and one wrist camera. "
                + ("If one of those is on the wrist, name it with wrist_key=" if len(names) == 2 else "")
            )
        wanted: dict[str, str | None] = {}
        if others or not wrists:
            wanted["main"] = _specific_name(others)
        if wrists or wants_wrist:
            wanted["wrist"] = _specific_name(wrists)
        return wanted | further

    def check_params(self, embodiment: Embodiment, action_space: str, ignored: Collection[str]) -> None:
        """Refuse `observation_params` that this client does not follow, or does not know."""
        if self.observation_params.get("absolute_action"):
            if embodiment.world_frame:
                raise InputError(
                    f"it asks for absolute_action, so it answers with poses in {embodiment.world_frame}. "
                    "They are not supported, and would run as deltas. Serve a model that answers with deltas"
                )
            if "absolute_xyz" not in action_formats()[action_space].dim_specs.get("position", ()):
                raise InputError(
                    f"it asks for absolute_action, so it answers with poses, and {action_space} actions are "
                    "not poses. If they are x, y, z, roll, pitch and yaw in the robot's base frame, add "
                    "action_space=absolute"
                )
        for name, value in self.observation_params.items():
            if name in _FIXED_PARAMS:
                if value not in (None, _FIXED_PARAMS[name]):
                    raise InputError(
                        f"it asks for {name} = {value}, which changes what its actions or observations "
                        f"mean. Only {_FIXED_PARAMS[name]} is supported"
                    )
            elif name not in (*_EPISODE_PARAMS, *_FOLLOWED_PARAMS, *ignored):
                raise InputError(
                    f"it asks for {name} = {value}, which this client does not know. If that changes "
                    f"neither actions nor observations, add ignore_params={'+'.join([*ignored, name])}"
                )

    def check_actions(self, action_space: str, given: Conventions) -> None:
        """Refuse an `action_spec` that the action space would misread. `given` holds the user's options."""
        for name, part in self.action_spec.items():
            if part.format in _UNSPECIFIED:
                continue
            if name == "gripper":
                if "grip" not in given:
                    _check_gripper(part.format, action_space)
            elif part.format not in action_formats()[action_space].dim_specs.get(name, ()):
                raise InputError(
                    f"it answers with {part.format} {name.removesuffix('s')}s, which {action_space} actions "
                    "do not have; choose another preset= or action_space=, if one fits"
                )

    def check_observations(self, state: str | None, given: Conventions) -> None:
        """Refuse an `observation_spec` that asks for something else than what would be sent."""
        for name, part in self.observation_spec.items():
            if name in _STATE_KEYS:
                if "state" not in given:
                    _check_state(part.accepts or [part.format], state)
            elif part.format not in (_IMAGE, "language"):
                raise InputError(
                    f"it expects {name} ({part.format}) in each observation, and this client sends only "
                    "RGB images, the instruction and the robot's state"
                )


def _specific_name(names: list[str]) -> str | None:
    return next((name for name in names if name not in _GENERIC_CAMERAS), None)


def _check_gripper(declared: str, action_space: str) -> None:
    # Some servers declare LIBERO's grip whatever they send, so a mismatch is for the user to settle.
    values, usual = _GRIPS.get(declared), action_formats()[action_space].grip
    if values != usual:
        remedy = (
            f"OPEN:CLOSED: grip={values} if that is true, or grip={usual}" if values else "grip=OPEN:CLOSED"
        )
        raise InputError(
            f"it declares its gripper as {declared}, unlike {action_space} actions. "
            f"Give its values as {remedy}"
        )


def _check_state(accepted: list[str], state: str | None) -> None:
    fitting = [name for spec in accepted for name, one in state_formats().items() if one.dim_spec == spec]
    if state in fitting or any(spec in _UNSPECIFIED for spec in accepted):
        return
    raise InputError(
        f"it expects its state as {' or '.join(accepted)}, and the preset sends state={state}. "
        + (
            f"Add state={fitting[0]}"
            if fitting
            else "If a state in docs/servers.md fits, choose it with state="
        )
    )
