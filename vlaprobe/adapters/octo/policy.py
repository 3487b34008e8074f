"""Octo on the simulated WidowX, by default as in upstream's Bridge evaluation."""

import os
from collections.abc import Mapping
from typing import Any

import numpy as np

from vlaprobe.adapters import images
from vlaprobe.adapters.action_statistics import check_actions
from vlaprobe.adapters.embodiments import DEFAULT_PRESET, EMBODIMENTS, StateFormat
from vlaprobe.adapters.execution import check_declarations
from vlaprobe.adapters.octo.model import Octo
from vlaprobe.adapters.octo.query import Episodes, check_cameras
from vlaprobe.adapters.options import look_up
from vlaprobe.adapters.presets import read_size
from vlaprobe.core.arrays import Floats, Pixels
from vlaprobe.core.errors import InputError
from vlaprobe.core.policy import Observation, Policy, Window

_OCTO_NAMES = {"main": "primary", "wrist": "wrist"}
_BRIDGE = EMBODIMENTS[DEFAULT_PRESET]
_PROPRIO = {
    "pose": _BRIDGE.states["bridge"],
    "padded_pose": _BRIDGE.states["bridge_padded"],
    "joints": StateFormat(lambda obs: np.concatenate([obs.joints, obs.gripper[..., None]], axis=-1), 7),
}


class OctoPolicy(Policy):
    """Runs an Octo checkpoint. `docs/octo.md` describes the settings."""

    def __init__(
        self,
        source: str | os.PathLike[str],
        *,
        dataset: str | None = None,
        backend: str = "torch",
        dtype: str = "auto",
        device: str | None = None,
        revision: str | None = None,
        step: int | None = None,
        tokenizer: str | os.PathLike[str] | None = None,
        normalization: str | None = None,
        window: int | None = None,
        execute_steps: int | None = None,
        ensemble_decay: float | None = None,
        wrist: bool | None = None,
        goal_image: bool = False,
        crop: bool = False,
        proprio: str | None = None,
    ) -> None:
        for name, flag in {"wrist": wrist, "goal_image": goal_image, "crop": crop}.items():
            if flag not in (None, True, False):
                raise InputError(f"{name} should be true or false, not {flag!r}")
        self.model = Octo.load(
            source,
            dtype,
            device=device,
            backend=backend,
            revision=revision,
            step=step,
            tokenizer=tokenizer,
            normalization=normalization,
        )
        architecture = self.model.architecture
        statistics = self.model.action_statistics(dataset)
        check_actions(statistics, named=dataset is not None)
        self.dataset, self.crop, self.goal_image = statistics.dataset, crop, goal_image
        self.max_batch = self.model.backend.max_batch
        self.frame_window = _count("window", window, architecture.config.max_horizon) or architecture.window
        self.execute_steps = _count("execute_steps", execute_steps, architecture.head.action_horizon)
        self.ensemble_decay = 0.0 if ensemble_decay is None and execute_steps is None else ensemble_decay
        self.cameras = dict.fromkeys(self._choose_cameras(wrist), read_size(_BRIDGE.render_size))
        self.proprio = self._choose_proprio(proprio)
        self._goal_cameras = [name for name in self.cameras if _OCTO_NAMES[name] in architecture.goal_cameras]
        if goal_image and not self._goal_cameras:
            raise InputError("this checkpoint takes no goal image")
        if not goal_image and architecture.text is None:
            raise InputError("this checkpoint reads no text; pass goal_image=true")
        check_declarations(self)

    def prepare_frame(self, camera: str, frame: Pixels) -> Pixels:
        size = self.model.architecture.cameras[_OCTO_NAMES[camera]]
        return images.resize(frame, size, crop=self.crop and camera == "main")

    def act(self, obs: Observation) -> Floats:
        return self.model.predict(**self.inputs(obs))

    def inputs(self, obs: Observation) -> dict[str, Any]:
        """Return the arguments of `Octo.predict`."""
        goals = None
        if self.goal_image:
            goals = {_OCTO_NAMES[camera]: obs.goal_images[camera] for camera in self._goal_cameras}
        return {
            "frames": {_OCTO_NAMES[camera]: obs.window.images[camera] for camera in self.cameras},
            "instructions": [None] * len(obs) if self.goal_image else obs.instruction,
            "dataset": self.dataset,
            "real_frames": obs.window.real,
            "goal_images": goals,
            "proprio": read_proprio(self.proprio, obs.window) if self.proprio else None,
            "episodes": Episodes(obs.rng, obs.memory),
        }

    def provenance(self) -> Mapping[str, object]:
        model = self.model
        return {
            "checkpoint": model.checkpoint.identity(),
            "step": model.step,
            "tokenizer": model.tokenizer and model.tokenizer.identity,
            **model.backend.settings,
            "dataset": self.dataset,
            "normalization": model.normalization.kind,
            "window": self.frame_window,
            "execute_steps": self.execute_steps,
            "ensemble_decay": self.ensemble_decay,
            "wrist": "wrist" in self.cameras,
            "goal_image": self.goal_image,
            "crop": self.crop,
            "proprio": self.proprio,
        }

    def _choose_cameras(self, wrist: bool | None) -> list[str]:
        architecture = self.model.architecture
        # Bridge has no wrist camera. A model of one other dataset gets the cameras that its data had.
        own_data = len(self.model.normalization.entries) == 1 and self.dataset not in _BRIDGE.base_datasets
        trained_with = architecture.shown_cameras if own_data else {"primary"}
        if others := sorted(set(trained_with) - set(_OCTO_NAMES.values())):
            raise InputError(f"this checkpoint needs the camera {others[0]}, which this robot does not have")
        cameras = ["main"] if "primary" in architecture.cameras else []
        if "wrist" in trained_with if wrist is None else wrist:
            cameras.append("wrist")
        check_cameras(architecture, [_OCTO_NAMES[camera] for camera in cameras])
        return cameras

    def _choose_proprio(self, layout: str | None) -> str | None:
        if self.model.architecture.proprio is None:
            if layout is not None:
                raise InputError("this checkpoint reads no proprio")
            return None
        statistics = self.model.proprio_statistics(self.dataset)
        size = len(statistics)
        if layout is None and (size == 7 or (size == 8 and statistics["std"][6] == 0)):
            return "pose" if size == 7 else "padded_pose"  # Bridge's state, as versions 1.5 and 1.0 read it
        if layout is None or look_up("proprio", layout, _PROPRIO).size != size:
            choices = ", ".join(f"proprio={name} ({state.size})" for name, state in _PROPRIO.items())
            raise InputError(f"this checkpoint reads {size} numbers of proprio; this robot gives {choices}")
        return layout


def read_proprio(layout: str, window: Window) -> Floats:
    """Return the state vectors in the layout that `proprio=` names."""
    return _PROPRIO[layout].encode(window)


def _count(name: str, value: int | None, most: int) -> int | None:
    if value is not None and (type(value) is not int or not 1 <= value <= most):
        raise InputError(f"{name} should be a whole number from 1 to {most}, not {value!r}")
    return value
