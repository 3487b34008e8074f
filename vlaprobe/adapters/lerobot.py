"""A LeRobot checkpoint in process, between its own processors."""

from collections.abc import Callable, Mapping
from contextlib import nullcontext
from functools import partial
from typing import Any, Unpack

import numpy as np
import torch
from lerobot.processor import bind_relative_anchor, policy_output_to_transition, transition_to_policy_action

from vlaprobe.adapters.devices import choose_device
from vlaprobe.adapters.embodiments import Conventions, state_formats
from vlaprobe.adapters.lerobot_checkpoint import FLOW_MODELS, STATE, CameraFeature, LeRobotCheckpoint
from vlaprobe.adapters.presets import PresetPolicy, read_size, require_preset
from vlaprobe.core.arrays import Floats
from vlaprobe.core.errors import InputError, UnknownNameError
from vlaprobe.core.policy import Observation
from vlaprobe.scenes.action_conversion import ACTION_SPACES
from vlaprobe.scenes.robots.registry import ROBOTS

# The types whose `predict_action_chunk` is known to need nothing but its arguments.
_BATCHED = ("act", "diffusion", *FLOW_MODELS)
_KEY_OPTIONS = {"main": "image_key", "wrist": "wrist_key"}


class LeRobotPolicy(PresetPolicy):
    """Runs a LeRobot checkpoint.

    `image_key` and `wrist_key` say which of the checkpoint's cameras is which; `none` sends no such view.
    With `batched=False`, and for types that are not known here, episodes run one at a time through
    `select_action`. `strict=False` accepts weights that do not fit the model.
    """

    max_batch = 16

    def __init__(
        self,
        source: str,
        *,
        image_key: str | None = None,
        wrist_key: str | None = None,
        device: str | None = None,
        revision: str | None = None,
        batched: bool = True,
        strict: bool = True,
        **options: Unpack[Conventions],
    ) -> None:
        self._device = choose_device(device)
        checkpoint = LeRobotCheckpoint(source, revision, self._device)
        config = self._config = checkpoint.config
        self._pre, self._post = checkpoint.preprocessor, checkpoint.postprocessor
        (preset, embodiment), cameras = require_preset(options, source), checkpoint.cameras()
        usual = embodiment.camera_keys.get("lerobot", {})
        self._image_keys = _match_cameras(cameras, {"main": image_key, "wrist": wrist_key}, usual)
        if config.type not in FLOW_MODELS and (absent := cameras.keys() - set(self._image_keys.values())):
            raise InputError(f"the checkpoint also needs {min(absent)}; see image_key= and wrist_key=")
        if "cameras" in options:
            raise InputError(
                "the checkpoint names its cameras; choose among them with image_key= and wrist_key="
            )
        own = embodiment.overrides.get("lerobot", {}) | Conventions(execute_steps=None)
        self.adopt(preset, own, {} if checkpoint.state_size() else {"state": None}, options)
        size = read_size(options["size"]) if "size" in options else None
        self.cameras = {camera: size or cameras[key].size for camera, key in self._image_keys.items()}
        self._check_sizes(checkpoint)

        self.model = checkpoint.load_model(strict=strict)
        self._identity = checkpoint.identity()
        self.one_at_a_time = not batched or config.type not in _BATCHED
        if self.one_at_a_time:
            if "execute_steps" in options:
                raise InputError(
                    "one episode at a time, LeRobot runs its own queue; leave out execute_steps="
                )
            bind_relative_anchor(self.model, self._pre)
            return
        self.frame_window = config.n_obs_steps if config.type == "diffusion" else 1
        self.ensemble_decay = getattr(config, "temporal_ensemble_coeff", None)
        if self.ensemble_decay is None:
            self.execute_steps = options.get("execute_steps", config.n_action_steps)

    def _check_sizes(self, checkpoint: LeRobotCheckpoint) -> None:
        actions, size = checkpoint.config.action_feature.shape[0], ACTION_SPACES[self.action_space].size
        if actions != size:
            raise InputError(
                f"the checkpoint's actions have {actions} values, and {self.action_space} actions {size}"
            )
        joints, name = ROBOTS.get(self.robot or "", ROBOTS["panda"]).joints, self.conventions["state"]
        sizes = {key: state.size + joints * state.has_joints for key, state in state_formats().items()}
        if (wanted := checkpoint.state_size()) != (sizes[name] if name else 0):
            fitting = " or ".join(f"state={name}" for name, size in sizes.items() if size == wanted)
            raise InputError(
                f"the checkpoint's state has {wanted} values, which state={name} does not; "
                + (f"say which they are: {fitting}" if fitting else "it is meant for another robot")
            )

    def provenance(self) -> Mapping[str, object]:
        return {
            **super().provenance(),
            "checkpoint": self._identity,
            "image_keys": self._image_keys,
            "device": self._device.type,
        }

    def act(self, obs: Observation) -> Floats:
        with (
            torch.inference_mode(),
            torch.autocast(self._device.type) if self._config.use_amp else nullcontext(),
        ):
            steps = self._select(obs) if self.one_at_a_time else self._predict(obs)
            chunks = torch.stack([self._post(step) for step in steps], dim=1).double().cpu().numpy()
        return np.array([self.outputs(chunk) for chunk in chunks])

    def _predict(self, obs: Observation) -> list[torch.Tensor]:
        """Predict whole chunks from explicit history and noise, so that the model's queues stay empty."""
        self._reset()
        frames = [self._pre(self._batch(obs, frame)) for frame in range(self.frame_window)]
        config, batch = self._config, frames[-1]
        predict: Callable[..., Any] = self.model.predict_action_chunk
        if config.type in FLOW_MODELS:
            predict = partial(predict, noise=self._noise(obs, config.chunk_size, config.max_action_dim))
        elif config.type == "diffusion":
            batch = {key: torch.stack([one[key] for one in frames], dim=1) for key in config.input_features}
            predict = partial(predict, noise=self._noise(obs, config.horizon, config.action_feature.shape[0]))
            # DDPM adds noise at every step too, and only this inner call takes a generator for each episode.
            sampler = self.model.diffusion
            seeded = [torch.Generator().manual_seed(_seed(rng)) for rng in obs.rng]
            sampler.conditional_sample = partial(type(sampler).conditional_sample, sampler, generator=seeded)
        return list(_actions(predict(batch))[:, : self.execute_steps].unbind(1))

    def _select(self, obs: Observation) -> list[torch.Tensor]:
        if obs.step[0] == 0:
            self._reset()
        with torch.random.fork_rng([self._device] if self._device.type == "cuda" else []):
            torch.manual_seed(_seed(obs.rng[0]))
            return [_actions(self.model.select_action(self._pre(self._batch(obs, 0))))]

    def _reset(self) -> None:
        for part in (self.model, self._pre, self._post):
            part.reset()

    def _batch(self, obs: Observation, frame: int) -> dict[str, Any]:
        batch: dict[str, Any] = {"task": list(obs.instruction)}
        for camera, key in self._image_keys.items():
            pixels = torch.from_numpy(obs.window.images[camera][:, frame]).to(self._device)
            batch[key] = pixels.permute(0, 3, 1, 2).contiguous().float() / 255
        if (states := self.inputs.state(obs.window)) is not None:
            batch[STATE] = torch.from_numpy(states[:, frame]).float()
        return batch

    def _noise(self, obs: Observation, *shape: int) -> torch.Tensor:
        noise = np.array([rng.standard_normal(shape, np.float32) for rng in obs.rng])
        return torch.from_numpy(noise).to(self._device)


def _seed(rng: np.random.Generator) -> int:
    return int(rng.integers(2**63))


def _actions(output: object) -> torch.Tensor:
    actions: torch.Tensor = transition_to_policy_action(policy_output_to_transition(output))
    return actions


def _match_cameras(
    cameras: Mapping[str, CameraFeature], given: Mapping[str, str | None], usual: Mapping[str, str]
) -> dict[str, str]:
    """Map our cameras to the checkpoint's keys: those `given`, else the embodiment's, else by their names.

    One of the checkpoint's cameras is left out only if the user says so.
    """
    matched = {ours: key for ours, key in given.items() if key and key.lower() != "none"}
    for key in matched.values():
        if key not in cameras:
            raise UnknownNameError("camera of the checkpoint", key, cameras)
    if len(set(matched.values())) < len(matched):
        raise InputError(f"image_key and wrist_key are both {given['main']}; name two different cameras")
    spare = cameras.keys() - matched.values()
    matched |= {ours: key for ours, key in usual.items() if ours not in given and key in spare}
    unset = [ours for ours, key in given.items() if not key]
    unmatched = [key for key in cameras if key not in matched.values()] if unset else []
    for key in unmatched:
        ours = "wrist" if cameras[key].on_wrist or key == usual.get("wrist") else "main"
        if ours not in unset or ours in matched:
            raise InputError(
                f"say which camera is which with {' and '.join(f'{_KEY_OPTIONS[one]}=' for one in unset)}, "
                f"as a key or none; the checkpoint has {', '.join(cameras)}"
            )
        matched[ours] = key
    if cameras and not matched:
        raise InputError(f"the checkpoint needs at least one of its cameras: {', '.join(cameras)}")
    return matched
