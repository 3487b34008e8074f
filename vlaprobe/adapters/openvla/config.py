"""What a checkpoint's JSON files say about the model's architecture."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from transformers import LlamaConfig

from vlaprobe.adapters.checkpoints import Checkpoint, parsing
from vlaprobe.core.arrays import Floats
from vlaprobe.core.errors import InputError

IMAGE_SIZE = 224

# Upstream leaves a key out, or null, only where it would derive this same value.
_OPTIONAL = {
    "use_fused_vision_backbone": True,
    "arch_specifier": "no-align+fused-gelu-mlp",
    "image_sizes": [IMAGE_SIZE, IMAGE_SIZE],
    "timm_override_act_layers": [None, None],
    "quantization_config": None,
}
_REQUIRED = {
    "model_type": "openvla",
    "vision_backbone_id": "dinosiglip-vit-so-224px",
    "llm_backbone_id": "llama2-7b-pure",
    "image_resize_strategy": "resize-naive",
}
_PREPROCESSOR = {
    "image_resize_strategy": "resize-naive",
    "interpolations": ["bicubic", "bicubic"],
    "input_sizes": [[3, IMAGE_SIZE, IMAGE_SIZE]] * 2,
}
_LLAMA = {"model_type": "llama", "hidden_act": "silu", "attention_bias": False, "mlp_bias": False}
# Only these reach transformers. Its other keys change the attention, or name code for it to fetch and run.
_LLAMA_SIZES = (
    "vocab_size", "hidden_size", "intermediate_size", "num_hidden_layers", "num_attention_heads",
    "num_key_value_heads", "head_dim", "max_position_embeddings", "rms_norm_eps", "rope_theta",
    "rope_scaling", "rope_parameters", "pad_token_id",
)  # fmt: skip


@dataclass(frozen=True)
class Config:
    llama: LlamaConfig
    pixel_mean: Floats  # (6,), DINOv2's channels and then SigLIP's
    pixel_std: Floats
    action_bins: int
    action_tokens_end: int  # bins count down from the id before this one
    statistics: dict[str, Any]

    @classmethod
    def read(cls, checkpoint: Checkpoint) -> "Config":
        config = checkpoint.json("config.json")
        if "vla" in config and "model_type" not in config:
            raise InputError(
                f"{checkpoint.source} is a Prismatic training run; "
                "convert it with upstream's convert_openvla_weights_to_hf.py first"
            )
        path = checkpoint.path("config.json")
        _require(path, dict.fromkeys(_REQUIRED, "nothing") | config, _REQUIRED | _OPTIONAL)
        mean, std = _read_normalisation(checkpoint)
        with parsing(path):
            text = config.get("text_config") or {}
            _require(path, text, _LLAMA)
            llama = LlamaConfig(**{key: text[key] for key in _LLAMA_SIZES if key in text})
            bins = int(config.get("n_action_bins", 256))
            end = llama.vocab_size - int(config.get("pad_to_multiple_of", 64))
            if not 2 <= bins <= end <= llama.vocab_size:
                raise ValueError(
                    f"{bins} action bins up to token {end} do not fit a vocabulary of {llama.vocab_size}"
                )
            return cls(
                llama=llama,
                pixel_mean=mean,
                pixel_std=std,
                action_bins=bins,
                action_tokens_end=end,
                statistics=dict(config.get("norm_stats") or {}),
            )


def _read_normalisation(checkpoint: Checkpoint) -> tuple[Floats, Floats]:
    settings = checkpoint.json("preprocessor_config.json")
    path = checkpoint.path("preprocessor_config.json")
    _require(path, settings, _PREPROCESSOR)
    with parsing(path):
        # Upstream applies these, which its converter rounded to bfloat16, and not `means` and `stds`.
        towers = settings["tvf_normalize_params"]
        mean = np.array([tower["mean"] for tower in towers], np.float32).reshape(6)
        std = np.array([tower["std"] for tower in towers], np.float32).reshape(6)
        if not (np.isfinite([mean, std]).all() and (std > 0).all()):
            raise ValueError("tvf_normalize_params needs finite means and positive deviations")
    return mean, std


def _require(path: Path, settings: dict[str, Any], supported: dict[str, Any]) -> None:
    for key, value in supported.items():
        if settings.get(key) not in (None, value):
            raise InputError(f"{path} has {key} = {settings[key]}; the OpenVLA adapter supports only {value}")
