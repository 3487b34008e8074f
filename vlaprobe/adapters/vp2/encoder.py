"""A pretrained image encoder, and a cache on disk for the features of a frozen one."""

import hashlib
import json
import os
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Annotated

import numpy as np
import safetensors.torch
import torch
import transformers
from pydantic import BaseModel, Field, PositiveFloat
from torch import Tensor
from torch.nn import functional

from vlaprobe.adapters.vp2.pretrained import Pretrained, quietly
from vlaprobe.core.arrays import Pixels
from vlaprobe.core.errors import InputError
from vlaprobe.outputs import replacing
from vlaprobe.records import reading

CACHE_VARIABLE = "VLAPROBE_FEATURES"
ImageSize = Annotated[int, Field(ge=16, le=1024)]
Grid = Annotated[int, Field(ge=0, le=16)]

_TOWERS = {
    "clip": "CLIPVisionModelWithProjection",
    "clip_vision_model": "CLIPVisionModelWithProjection",
    "siglip": "SiglipVisionModel",
    "siglip_vision_model": "SiglipVisionModel",
    "resnet": "ResNetModel",
}
_PREPROCESSOR = "preprocessor_config.json"
_RESNET_SIZE = 224
_BLOCK = 4


class _Normalization(BaseModel):
    image_mean: tuple[float, float, float]
    image_std: tuple[PositiveFloat, PositiveFloat, PositiveFloat]


class ImageEncoder(torch.nn.Module):
    """Encodes an image as the pooled output, or as the patches averaged over `grid` cells a side."""

    def __init__(self, source: Pretrained, image_size: int | None, grid: int) -> None:
        super().__init__()
        whole = source.config("image encoder", _TOWERS)
        config = getattr(whole, "vision_config", whole)
        if whole.model_type == "clip":
            config.projection_dim = whole.projection_dim
        with reading(f"{source}/{_PREPROCESSOR}"):
            self._normalization = _Normalization.model_validate(
                source.checkpoint.json(source.inside + _PREPROCESSOR)
            )
        self.image_size: int = image_size or getattr(config, "image_size", _RESNET_SIZE)
        self._patch: int | None = getattr(config, "patch_size", None)
        if self._patch and self.image_size % self._patch:
            raise InputError(f"image_size must be a multiple of {self._patch}, the patch of {source}")
        self.model = source.model(getattr(transformers, _TOWERS[whole.model_type]), config)
        self.grid = grid
        self._cache: Path | None = None

    def forward(self, frames: Tensor) -> Tensor:
        """Map `(n, height, width, 3)` bytes to `(n, features)`."""
        pixels, stats = frames.to(self.model.device) / 255, self._normalization
        pixels = (pixels - pixels.new_tensor(stats.image_mean)) / pixels.new_tensor(stats.image_std)
        pixels = pixels.permute(0, 3, 1, 2).to(self.model.dtype)
        output = self.model(pixels, **({"interpolate_pos_encoding": True} if self._patch else {}))
        features: Tensor = output.image_embeds if "image_embeds" in output else output.pooler_output
        if self.grid:
            cells = output.last_hidden_state
            if self._patch:
                side = self.image_size // self._patch
                cells = cells[:, -side * side :].mT.unflatten(2, (side, side))  # without a class token
            features = functional.adaptive_avg_pool2d(cells.float(), self.grid)
        return features.flatten(1).float()

    def freeze(self, dtype: torch.dtype) -> None:
        """Freeze the weights. From now on `features` are cached, if the environment names a folder."""
        self.requires_grad_(False).to(dtype)
        if root := os.environ.get(CACHE_VARIABLE):
            settings = self.model.config.to_diff_dict() | {"transformers_version": None, "dtype": None}
            settings |= {"architectures": None, "device": self.model.device.type, "grid": self.grid}
            key = hashlib.sha256(json.dumps(settings | dict(self._normalization), sort_keys=True).encode())
            for weights in self.model.state_dict().values():
                key.update(weights.cpu().reshape(-1).view(torch.uint8).numpy().data)
            self._cache = Path(os.path.expanduser(root), key.hexdigest()[:32])
            with reading(f"{CACHE_VARIABLE}={root}"):
                self._cache.mkdir(parents=True, exist_ok=True)

    @torch.no_grad()
    def features(self, frames: Sequence[Pixels]) -> list[Tensor]:
        """Return each frame's features, on the CPU. Blocks have one size, so none depends on the batch."""
        keys = [hashlib.sha256(frame.tobytes()).hexdigest()[:32] for frame in frames]
        by_key = dict(zip(keys, frames, strict=True))
        found = {key: features for key in by_key if (features := self._cached(key)) is not None}
        missing = [key for key in by_key if key not in found]
        for start in range(0, len(missing), _BLOCK):
            some = missing[start : start + _BLOCK]
            block = torch.from_numpy(np.array([by_key[key] for key in (some * _BLOCK)[:_BLOCK]]))
            with torch.autocast(self.model.device.type, enabled=False):
                for key, features in zip(some, self(block).cpu(), strict=False):
                    found[key] = features
                    if self._cache:
                        with replacing(self._cache / key) as draft:  # other processes share the folder
                            draft.write_bytes(safetensors.torch.save({"features": features}))
        return [found[key] for key in keys]

    def save(self, folder: Path) -> None:
        """Save the model and its normalisation as transformers does."""
        with quietly():
            self.model.save_pretrained(folder)
        (folder / _PREPROCESSOR).write_text(self._normalization.model_dump_json(indent=1) + "\n")

    def _cached(self, key: str) -> Tensor | None:
        if self._cache:
            with suppress(OSError, safetensors.SafetensorError):  # absent, or cut short: made again
                return safetensors.torch.load((self._cache / key).read_bytes())["features"]
        return None
