"""OpenVLA without the simulator: images and instructions in, actions out."""

import contextlib
import importlib.util
import os
import shutil
import warnings
from collections.abc import Iterator, Sequence

import numpy as np
import torch
from numpy.typing import ArrayLike
from PIL import Image
from torch import Tensor

from vlaprobe.adapters import devices
from vlaprobe.adapters.openvla import tokens
from vlaprobe.adapters.openvla.config import IMAGE_SIZE
from vlaprobe.adapters.openvla.files import ModelFiles, Source
from vlaprobe.adapters.openvla.vision import PATCHES
from vlaprobe.core.arrays import Floats, Pixels
from vlaprobe.core.errors import InputError

Images = Sequence[ArrayLike] | Pixels

_USUAL_LENGTH = 320  # tokens in a query whose instruction has up to about 30 words
_LARGEST_BATCH = {"cpu": 8, "cuda": 128}  # beyond these a query gets no cheaper


class OpenVLA:
    """Equals upstream's `predict_action`, for a batch of any size with instructions of any length."""

    def __init__(
        self, files: ModelFiles, *, dtype: str | None = None, device: str | None = None, fused: bool = True
    ) -> None:
        if not isinstance(fused, bool):
            raise InputError(f"fused must be true or false, not {fused!r}")
        self.files = files
        self.device = devices.choose_device(device)
        self.tokenizer = tokens.read_tokenizer(files.base, files.config.llama.vocab_size)
        self.network = files.load_network(self.device, None if dtype is None else devices.choose_dtype(dtype))
        self.dtype: torch.dtype = self.network.language_model.dtype
        self.fused = fused and _can_fuse(self.device)
        self._greedy_logits = self.network.greedy_logits
        if self.fused:
            from vlaprobe.adapters.openvla.fused import FusedDecoder

            self._greedy_logits = FusedDecoder(self.network).greedy_logits
        most = _LARGEST_BATCH.get(self.device.type, _LARGEST_BATCH["cpu"])
        self.max_batch = devices.fit_batch(self.device, self._bytes_per_query(), most)

    @classmethod
    def load(
        cls,
        source: Source,
        dtype: str | None = None,
        device: str | None = None,
        *,
        revision: str | None = None,
        base: Source | None = None,
        statistics: Source | None = None,
        fused: bool = True,
    ) -> "OpenVLA":
        """Load a folder or a hub id: a full model, or a LoRA folder, which is merged into its base.

        Args:
            dtype: By default bfloat16, or float32 on a CPU with twice the memory that needs.
            device: By default CUDA where there is one.
            revision: A branch, tag or commit of a hub id.
            base: Replaces the base model that a LoRA folder names.
            statistics: A `dataset_statistics.json` that replaces the checkpoint's statistics.
            fused: False runs transformers' own Llama on CUDA too.
        """
        files = ModelFiles.open(source, revision=revision, base=base, statistics=statistics)
        return cls(files, dtype=dtype, device=device, fused=fused)

    def predict(self, images: Images, instructions: Sequence[str], dataset: str | None = None) -> Floats:
        """RGB uint8 images of any size to `(n, 7)` actions in the units of `dataset`."""
        statistics = self.files.statistics(dataset)
        chosen = [np.empty((0, len(statistics)), np.int64)]
        chosen += [x.argmax(dim=2).cpu().numpy() for x in self._run(images, instructions, len(statistics))]
        normalised = tokens.normalised_actions(np.concatenate(chosen), self.files.config)
        return tokens.unnormalise(normalised, statistics)

    def logits(self, images: Images, instructions: Sequence[str], dataset: str | None = None) -> Floats:
        """`(n, 7, vocabulary)` in float32, along the greedy path."""
        steps = len(self.files.statistics(dataset))
        parts = [np.empty((0, steps, self.files.config.llama.vocab_size), np.float32)]
        parts += [x.float().cpu().numpy() for x in self._run(images, instructions, steps)]
        return np.concatenate(parts)

    def _run(self, images: Images, instructions: Sequence[str], steps: int) -> Iterator[Tensor]:
        """The logits of as many queries at a time as fit in memory."""
        if isinstance(instructions, str) or not all(isinstance(text, str) for text in instructions):
            raise InputError("instructions must be a list of strings, one for each image")
        if len(images) != len(instructions):
            raise InputError(f"got {len(images)} images for {len(instructions)} instructions")
        prompts = [tokens.prompt_ids(self.tokenizer, text) for text in instructions]
        longest = PATCHES + max(map(len, prompts), default=0) + steps
        if longest > (limit := self.files.config.llama.max_position_embeddings):
            raise InputError(
                f"an instruction is too long: its query has {longest} tokens, of {limit} allowed"
            )
        rows = max(1, self.max_batch * _USUAL_LENGTH // max(longest, _USUAL_LENGTH))
        on_device = torch.cuda.device(self.device) if self.fused else contextlib.nullcontext()
        for at in range(0, len(prompts), rows):
            batch = torch.from_numpy(np.stack([model_image(image) for image in images[at : at + rows]]))
            with torch.inference_mode(), devices.exact_float32(), on_device:
                logits = self._greedy_logits(batch.to(self.device), prompts[at : at + rows], steps)
            if not logits.isfinite().all():
                raise FloatingPointError(
                    f"the logits are not finite: damaged weights, or overflow in {self.dtype}"
                )
            yield logits

    def _bytes_per_query(self) -> int:
        llama = self.network.language_model.model.config
        cache = 2 * llama.num_hidden_layers * llama.num_key_value_heads * llama.head_dim
        # Twice one layer's activations: graphs keep their own copy, and unfused code has more temporaries.
        activations = 2 * (4 * llama.intermediate_size + 8 * llama.hidden_size)
        return int(_USUAL_LENGTH * (cache + activations) * self.dtype.itemsize)


def model_image(image: ArrayLike) -> Pixels:
    """Upstream's processor: stretch to 224 x 224 with Pillow's bicubic filter."""
    pixels = np.asarray(image.convert("RGB") if isinstance(image, Image.Image) else image)
    if pixels.dtype != np.uint8 or pixels.ndim != 3 or pixels.shape[2] != 3 or not pixels.size:
        raise InputError(f"an image must be (height, width, 3) uint8 RGB, not {pixels.shape} {pixels.dtype}")
    if pixels.shape[:2] == (IMAGE_SIZE, IMAGE_SIZE):
        return pixels
    # One axis at a time, because Pillow 13 changed the order in which a single call takes them.
    narrow = Image.fromarray(pixels).resize((IMAGE_SIZE, len(pixels)), Image.Resampling.BICUBIC)
    return np.asarray(narrow.resize((IMAGE_SIZE, IMAGE_SIZE), Image.Resampling.BICUBIC))


def _can_fuse(device: torch.device) -> bool:
    if device.type != "cuda":
        return False
    compiler = os.environ.get("CC") or shutil.which("gcc") or shutil.which("clang")
    if compiler and importlib.util.find_spec("triton") and torch.cuda.get_device_capability(device) >= (8, 0):
        return True
    warnings.warn(
        "OpenVLA's fused kernels need Triton, a C compiler and an Ampere or later GPU; using slower code",
        stacklevel=3,
    )
    return False
