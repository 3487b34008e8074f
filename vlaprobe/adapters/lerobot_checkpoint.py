"""A LeRobot checkpoint's configuration, processors and weights, loaded by LeRobot."""

import sys
from typing import Any, NamedTuple

import torch
from lerobot.configs.policies import PreTrainedConfig
from lerobot.policies.factory import get_policy_class, make_pre_post_processors

from vlaprobe.adapters.checkpoints import Checkpoint, refusing
from vlaprobe.adapters.presets import is_wrist_camera
from vlaprobe.core.errors import InputError

STATE = "observation.state"
_PROCESSORS = ("policy_preprocessor", "policy_postprocessor")
FLOW_MODELS = ("smolvla", "pi0", "pi05")  # these mask a camera that is absent


class CameraFeature(NamedTuple):
    """One of the image inputs of a checkpoint."""

    size: tuple[int, int]  # height and width
    on_wrist: bool  # as far as its name says, before or after renaming


class LeRobotCheckpoint:
    """A checkpoint. It reads the small files first, so that a refusal precedes a long download."""

    def __init__(self, source: str, revision: str | None, device: torch.device) -> None:
        files = self._files = Checkpoint.open(source, revision)
        if not files.has(f"{_PROCESSORS[0]}.json", "name a complete local folder"):
            raise InputError(
                f"{source} has no {_PROCESSORS[0]}.json. Name the folder pretrained_model of a "
                "training run, or convert an older checkpoint with LeRobot's migrate_policy_normalization"
            )
        weights = [name for name in files.files if name.startswith("model") and ".safetensors" in name]
        self._weights = sorted(weights) or ["model.safetensors"]
        small = [n for n in files.files if n.startswith((*_PROCESSORS, "config.json")) or "tokenizer" in n]
        files.paths(small)
        too_new = " (its parser may need Python 3.13 or earlier)" * (sys.version_info >= (3, 14))
        with refusing(f"LeRobot cannot read {source}{too_new}"):
            self.config = PreTrainedConfig.from_pretrained(files.folder)
            self.config.device = str(device)
            self.preprocessor, self.postprocessor = make_pre_post_processors(
                self.config,
                pretrained_path=files.folder,
                preprocessor_overrides={"device_processor": {"device": str(device)}},
            )

    def cameras(self) -> dict[str, CameraFeature]:
        """Return the cameras that the model was trained with, by the keys that its preprocessor takes."""
        features = self.config.image_features
        renames = {old: new for step in self._steps("rename_map") for old, new in step.items()}
        renamed = {old: new for old, new in renames.items() if new in features}
        # An empty camera is padding that LeRobot adds and masks itself.
        others = [
            key
            for key in features
            if key not in renames and key not in renamed.values() and ".empty_camera_" not in key
        ]
        cameras = {
            key: CameraFeature(features[name].shape[1:], is_wrist_camera(key) or is_wrist_camera(name))
            for key, name in (renamed | {key: key for key in others}).items()
        }
        if self.config.type not in FLOW_MODELS or not renamed:
            return cameras
        # A fine-tune's configuration keeps all of its base's cameras, and its statistics show which of
        # them the data had. Without those, two renamed cameras are taken to be all.
        seen = {key for stats in self._steps("stats") for key in stats if key.startswith("observation.image")}
        trained = {key: camera for key, camera in cameras.items() if key in renamed or key in seen}
        has_main = not all(camera.on_wrist for camera in trained.values())
        return trained if has_main and (seen or len(renamed) > 1) else cameras

    def state_size(self) -> int:
        """Return the state's size, by the statistics if any: a fine-tune's config may keep its base's."""
        if self.config.robot_state_feature is None:
            return 0
        sizes = [
            len(stats[STATE]["mean"]) for stats in self._steps("stats") if "mean" in stats.get(STATE, {})
        ]
        return int(sizes[0] if sizes else self.config.robot_state_feature.shape[0])

    def load_model(self, *, strict: bool) -> Any:
        """Download and load the weights, and return LeRobot's policy."""
        self._files.paths(self._weights)
        if strict and self.config.type in ("act", "diffusion"):
            self.config.pretrained_backbone_weights = None  # a download that the checkpoint would overwrite
        problems: list[str] = []
        loaded = False

        # The pi0 family catches a failure to load, prints it, and goes on with random weights.
        def load_state_dict(model: Any, *args: Any, **kwargs: Any) -> Any:
            nonlocal loaded
            try:
                result = kind.load_state_dict(model, *args, **kwargs)
            except RuntimeError as error:
                problems.append(str(error))
                raise
            loaded = True
            return result

        with refusing(f"LeRobot cannot load {self._files.source}"):
            kind = get_policy_class(self.config.type)
            watched: Any = type(kind.__name__, (kind,), {"load_state_dict": load_state_dict})
            model = watched.from_pretrained(self._files.folder, config=self.config, strict=strict)
        if problems or not loaded:
            raise InputError(f"LeRobot did not load the weights of {self._files.source}. {''.join(problems)}")
        return model.to(self.config.device).eval()

    def identity(self) -> str:
        """Return the hub's commit, or a hash of the files used."""
        return self._files.identity()

    def _steps(self, attribute: str) -> list[Any]:
        return [value for step in self.preprocessor.steps if (value := getattr(step, attribute, None))]
