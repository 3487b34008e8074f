"""OpenVLA without the simulator: images and instructions in, actions out."""

import contextlib
import functools
import importlib.util
import os
import shutil
import warnings
from collections.abc import Callable, Iterator, Sequence
from typing import ClassVar, Self

import numpy as np
import torch
from numpy.typing import ArrayLike
from PIL import Image
from torch import Tensor
from torch.nn.attention import SDPBackend, sdpa_kernel

from vlaprobe.adapters import devices
from vlaprobe.adapters.openvla import tokens
from vlaprobe.adapters.openvla.config import IMAGE_SIZE
from vlaprobe.adapters.openvla.files import ModelFiles, Source
from vlaprobe.adapters.openvla.graphs import Graphs
from vlaprobe.adapters.openvla.network import Prompts
from vlaprobe.adapters.openvla.vision import PATCHES
from vlaprobe.core.arrays import Floats, Pixels
from vlaprobe.core.errors import InputError

Images = Sequence[ArrayLike] | Pixels

_KEPT_PROMPTS = 4096  # every step repeats its instructions, and the GPU would wait for the tokenizer
_LARGEST_BATCH = {"cpu": 8, "cuda": 128}  # beyond these a query gets no cheaper
# cuDNN's attention is left out: it plans anew for every batch size.
_TOWER_ATTENTION = [SDPBackend.FLASH_ATTENTION, SDPBackend.EFFICIENT_ATTENTION, SDPBackend.MATH]


class Model:
    """The loading and batching that OpenVLA and OpenVLA-OFT share."""

    oft: ClassVar[bool] = False
    _usual_length: ClassVar[int] = 320  # tokens in a query whose instruction has up to about 30 words

    def __init__(
        self, files: ModelFiles, *, dtype: str | None = None, device: str | None = None, fused: bool = True
    ) -> None:
        if not isinstance(fused, bool):
            raise InputError(f"fused must be true or false, not {fused!r}")
        self.files = files
        self.device = devices.choose_device(device)
        self.tokenizer = tokens.read_tokenizer(files.base, files.config.llama.vocab_size)
        self._prompt_ids = functools.lru_cache(_KEPT_PROMPTS)(
            functools.partial(tokens.prompt_ids, self.tokenizer)
        )
        self.network = files.load_network(self.device, None if dtype is None else devices.choose_dtype(dtype))
        self.dtype: torch.dtype = self.network.language_model.dtype
        self._load_modules(files)
        self.fused = fused and _can_fuse(self.device)
        self._greedy_logits, self._parallel_states = self.network.greedy_logits, self.network.parallel_states
        self._graphs = Graphs()
        if self.fused:
            from vlaprobe.adapters.openvla.fused import FusedLlama

            llama = FusedLlama(self.network)
            self._greedy_logits, self._parallel_states = llama.greedy_logits, llama.parallel_states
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
    ) -> Self:
        """Load a folder or a hub id: a full model, or a LoRA folder, which is merged into its base.

        Args:
            dtype: By default bfloat16, or float32 on a CPU with twice the memory that needs.
            device: By default CUDA where there is one.
            revision: A branch, tag or commit of a hub id.
            base: Replaces the base model that a LoRA folder names.
            statistics: A `dataset_statistics.json` that replaces the checkpoint's statistics.
            fused: False runs transformers' own Llama on CUDA too.
        """
        files = ModelFiles.open(source, revision=revision, base=base, statistics=statistics, oft=cls.oft)
        return cls(files, dtype=dtype, device=device, fused=fused)

    def _load_modules(self, files: ModelFiles) -> None:
        """Load what a subclass adds to the network."""

    def _run(
        self,
        cameras: Sequence[Images],
        instructions: Sequence[str],
        other_tokens: int,
        forward: Callable[[Tensor, Prompts, slice], Tensor],
    ) -> Iterator[Tensor]:
        """Yield the outputs of as many queries at a time as fit in memory.

        `forward` takes `(n, cameras, 224, 224, 3)` images, their prompts, and which of the queries they are.
        """
        if isinstance(instructions, str) or not all(isinstance(text, str) for text in instructions):
            raise InputError("instructions must be a list of strings, one for each image")
        for images in cameras:
            if len(images) != len(instructions):
                raise InputError(f"got {len(images)} images for {len(instructions)} instructions")
        prompts = list(map(self._prompt_ids, instructions))
        longest = len(cameras) * PATCHES + max(map(len, prompts), default=0) + other_tokens
        if longest > (limit := self.files.config.llama.max_position_embeddings):
            raise InputError(
                f"an instruction is too long: its query has {longest} tokens, of {limit} allowed"
            )
        size = max(1, self.max_batch * self._usual_length // max(longest, self._usual_length))
        on_device = torch.cuda.device(self.device) if self.fused else contextlib.nullcontext()
        for rows in (slice(at, at + size) for at in range(0, len(prompts), size)):
            views = zip(*(images[rows] for images in cameras), strict=True)
            batch = torch.from_numpy(np.array([[model_image(image) for image in view] for view in views]))
            with torch.inference_mode(), devices.exact_float32(), on_device:
                output = forward(batch.to(self.device), prompts[rows], rows)
            if not output.isfinite().all():
                raise FloatingPointError(
                    f"the model's outputs are not finite: damaged weights, or overflow in {self.dtype}"
                )
            yield output

    def _encode(self, encoder: Callable[..., Tensor], *inputs: Tensor) -> Tensor:
        """Call a function that runs the towers, from a CUDA graph where that is faster."""
        if not self.fused:
            return encoder(*inputs)
        with sdpa_kernel(_TOWER_ATTENTION):
            return self._graphs.call_if_small(encoder, *inputs)

    def _bytes_per_query(self) -> int:
        llama = self.network.language_model.model.config
        cache = 2 * (1 if self.oft else llama.num_hidden_layers) * llama.num_key_value_heads * llama.head_dim
        # Twice one layer's activations: graphs keep their own copy, and unfused code has more temporaries.
        activations = 2 * (4 * llama.intermediate_size + 8 * llama.hidden_size)
        return int(self._usual_length * (cache + activations) * self.dtype.itemsize)


class OpenVLA(Model):
    """OpenVLA, equal to upstream's `predict_action` for batches of any size and instructions of any length.

    Example:
        vla = OpenVLA.load("openvla/openvla-7b")
        actions = vla.predict([image], ["put the cube in the tray"], dataset="bridge_orig")
    """

    def predict(self, images: Images, instructions: Sequence[str], dataset: str | None = None) -> Floats:
        """Return `(n, 7)` actions in the units of `dataset`, for RGB uint8 images of any size."""
        statistics = self.files.statistics(dataset)
        chosen = [np.empty((0, len(statistics)), np.int64)]
        chosen += [x.argmax(dim=2).cpu().numpy() for x in self._decode(images, instructions, len(statistics))]
        normalised = tokens.normalised_actions(np.concatenate(chosen), self.files.config)
        return tokens.unnormalise(normalised, statistics)

    def logits(self, images: Images, instructions: Sequence[str], dataset: str | None = None) -> Floats:
        """Return the `(n, 7, vocabulary)` float32 logits along the greedy path."""
        steps = len(self.files.statistics(dataset))
        parts = [np.empty((0, steps, self.files.config.llama.vocab_size), np.float32)]
        parts += [x.float().cpu().numpy() for x in self._decode(images, instructions, steps)]
        return np.concatenate(parts)

    def _decode(self, images: Images, instructions: Sequence[str], steps: int) -> Iterator[Tensor]:
        def forward(batch: Tensor, prompts: Prompts, _: slice) -> Tensor:
            return self._greedy_logits(self._encode(self.network.patches, batch[:, 0]), prompts, steps)

        return self._run([images], instructions, steps, forward)


def model_image(image: ArrayLike) -> Pixels:
    """Stretch an image to 224 x 224 with Pillow's bicubic filter, as upstream's processor does."""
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
