"""A LeRobot checkpoint's configuration, processors and weights, loaded by LeRobot."""

from typing import Any

import torch
from lerobot.configs.policies import PreTrainedConfig
from lerobot.policies.factory import get_policy_class, make_pre_post_processors

from vlaprobe.adapters.checkpoints import Checkpoint, refusing
from vlaprobe.errors import InputError

STATE = "observation.state"
_PROCESSORS = ("policy_preprocessor", "policy_postprocessor")


class LeRobotCheckpoint:
    """Reads the small files when made, so that what they can refuse is refused before a long download."""

    def __init__(self, source: str, revision: str | None, device: torch.device) -> None:
        files = self._files = Checkpoint.open(source, revision)
        if f"{_PROCESSORS[0]}.json" not in files.files:
            raise InputError(
                f"{source} has no {_PROCESSORS[0]}.json. Name the folder pretrained_model of a "
                "training run, or convert an older checkpoint with LeRobot's migrate_policy_normalization"
            )
        weights = [name for name in files.files if name.startswith("model") and ".safetensors" in name]
        self._weights = sorted(weights) or ["model.safetensors"]
        small = [n for n in files.files if n.startswith((*_PROCESSORS, "config.json")) or "tokenizer" in n]
        files.paths(small)
        with refusing(f"LeRobot cannot read {source}"):
            self.config = PreTrainedConfig.from_pretrained(files.folder)
            self.config.device = str(device)
            self.preprocessor, self.postprocessor = make_pre_post_processors(
                self.config,
                pretrained_path=files.folder,
                preprocessor_overrides={"device_processor": {"device": str(device)}},
            )

    def image_sizes(self) -> dict[str, tuple[int, int]]:
        """Each camera's height and width, by the name that the preprocessor takes it under."""
        sizes = {key: (f.shape[1], f.shape[2]) for key, f in self.config.image_features.items()}
        renamed = {
            old: new for step in self._steps("rename_map") for old, new in step.items() if new in sizes
        }
        return {old: sizes[new] for old, new in renamed.items()} or sizes

    def state_size(self) -> int:
        """By the statistics where there are some: a fine-tune's configuration may keep its base's size."""
        if self.config.robot_state_feature is None:
            return 0
        sizes = [
            len(stats[STATE]["mean"]) for stats in self._steps("stats") if "mean" in stats.get(STATE, {})
        ]
        return int(sizes[0] if sizes else self.config.robot_state_feature.shape[0])

    def load_model(self, *, strict: bool) -> Any:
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
        return self._files.identity()

    def _steps(self, attribute: str) -> list[Any]:
        return [value for step in self.preprocessor.steps if (value := getattr(step, attribute, None))]
