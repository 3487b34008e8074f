"""Inference in PyTorch, doing no work twice: each text and each frame is embedded once."""

import contextlib
import functools
from collections.abc import Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from vlaprobe.adapters import devices
from vlaprobe.adapters.checkpoints import Checkpoint
from vlaprobe.adapters.octo.architecture import Architecture, ImageGroup, TextGroup
from vlaprobe.adapters.octo.heads import DiffusionHead
from vlaprobe.adapters.octo.layers import Dense, Prepared
from vlaprobe.adapters.octo.network import Backbone, Network
from vlaprobe.adapters.octo.query import Query, shown_groups
from vlaprobe.adapters.octo.storage import Arrays
from vlaprobe.adapters.octo.transformer import Group
from vlaprobe.core.arrays import Bools, Floats

_TEXTS_KEPT = 4096
_WIDTH_WORTH_BFLOAT16 = 192  # upstream's narrowest network
_ROWS_A_CORE = 8  # so that cores seldom wait for a batch's last row
_ROWS_A_GPU = 128  # so that launching the sampler's many small kernels is a small share


@dataclass
class _Frame:
    pixels: list[bytes]  # compared rather than trusted, so that a changed image is never served stale
    tokens: Tensor


class TorchBackend:
    """Samples actions with the PyTorch port of the network."""

    def __init__(
        self,
        checkpoint: Checkpoint,
        architecture: Architecture,
        weights: Arrays,
        dtype: str,
        device: str | None,
    ) -> None:
        self.architecture = architecture
        self.device = devices.choose_device(device)
        dtype = _fastest_dtype(architecture, self.device) if dtype == "auto" else dtype
        devices.require_memory(self.device, sum(array.nbytes for array in weights.values()), "Octo")
        with _one_thread_an_operator():
            self.network = Network.load(architecture, weights, checkpoint.source).to(self.device).eval()
            self._backbone = self.network.octo_transformer
            _prepare(self._backbone, devices.choose_dtype(dtype))

        self.settings: Mapping[str, object] = {"backend": "torch", "dtype": dtype, "device": self.device.type}
        most = _ROWS_A_CORE * torch.get_num_threads() if self.device.type == "cpu" else _ROWS_A_GPU
        self.max_batch = devices.fit_batch(self.device, _bytes_per_query(architecture), most)
        # One row keeps a CPU's activations in its cache, and its rounding independent of the batch.
        self.rows_per_pass = 1 if self.device.type == "cpu" else self.max_batch
        self._texts: dict[bytes, Tensor] = {}

    @devices.exact_float32()
    def sample(self, query: Query) -> Floats:
        if len(self._texts) > _TEXTS_KEPT:
            self._texts.clear()
        passes = [slice(row, row + self.rows_per_pass) for row in range(0, len(query), self.rows_per_pass)]
        sample_rows = functools.partial(self._sample_rows, query)
        if self.device.type != "cpu":
            return np.concatenate(list(map(sample_rows, passes)))
        # A row for each core. Sharing each product among cores wastes a tenth, and stalls on a busy machine.
        with _one_thread_an_operator() as cores, ThreadPoolExecutor(cores) as pool:
            spread = pool.map if min(cores, len(passes)) > 1 else map
            return np.concatenate(list(spread(sample_rows, passes)))

    @torch.inference_mode()
    def _sample_rows(self, query: Query, rows: slice) -> Floats:
        text = self.architecture.text and self._embed_text(self.architecture.text, query, rows)
        readout, head = self._backbone(text, self._observations(query, rows)), self.network.heads_action
        if not isinstance(head, DiffusionHead):
            return head.forward(readout).cpu().numpy()
        if query.noise is None:
            shape = (1 + len(head.betas), self.architecture.head.size)
            noise = np.stack([rng.standard_normal(shape, np.float32) for rng in query.generators()[rows]])
        else:
            noise = query.noise[rows]
        return head.forward(readout, self._tensor(noise), query.action_dim).cpu().numpy()

    def _embed_text(self, group: TextGroup, query: Query, rows: slice) -> Group:
        inputs = query.text_ids[rows], query.text_mask[rows]
        keys = [row.tobytes() for row in np.hstack(inputs)]
        if new := {key: row for row, key in enumerate(keys) if key not in self._texts}:
            ids, mask = (self._tensor(array[list(new.values())]) for array in inputs)
            self._texts.update(zip(new, self._backbone.embed_text(group.name, ids, mask), strict=True))
        valid = torch.tensor(query.has_text[rows] | (not group.maskable))
        return Group(torch.stack([self._texts[key] for key in keys]), valid)

    def _observations(self, query: Query, rows: slice) -> dict[str, Group]:
        groups = {}
        for group in shown_groups(self.architecture, query.frames):
            valid = query.visible(group)[rows]
            tokens = self._embed_frames(group, query, range(len(query))[rows], valid)
            groups[group.name] = Group(tokens, torch.tensor(valid.copy()))
        if self.architecture.proprio and query.proprio is not None:
            name = self.architecture.proprio.name
            tokens = self._backbone.embed_proprio(name, self._tensor(query.proprio[rows]))
            groups[name] = Group(tokens, torch.tensor(query.real_frames[rows].copy()))
        return groups

    def _embed_frames(self, group: ImageGroup, query: Query, rows: range, valid: Bools) -> Tensor:
        """Return `(rows, window, tokens, width)`. An episode remembers the frames of its last window."""
        blank = torch.zeros(group.tokens, self.architecture.config.token_embedding_size, device=self.device)
        frames, new, windows = [], [], []
        for row, shown in zip(rows, valid, strict=True):
            memory = query.episodes.memory[row] if query.episodes else {}
            earlier, window = memory.get((self, group.name), []), []
            for index in range(len(shown)):
                frame = _Frame(_channels(group, query, row, index) if shown[index] else [], blank)
                if known := next((other for other in earlier if other.pixels == frame.pixels), None):
                    frame = known
                elif shown[index]:
                    new.append(frame)
                window.append(frame)
            frames += window
            windows.append((memory, window))
        if new:
            size = self.architecture.cameras[group.cameras[0]]
            pixels = np.frombuffer(bytearray().join(part for frame in new for part in frame.pixels), np.uint8)
            stacked = torch.cat(self._tensor(pixels).view(len(new), -1, *size, 3).unbind(1), dim=-1)
            for frame, tokens in zip(new, self._backbone.embed_frames(group.name, stacked), strict=True):
                frame.tokens = tokens
        for memory, window in windows:
            memory[self, group.name] = window
        return torch.stack([frame.tokens for frame in frames]).view(*valid.shape, *blank.shape)

    def _tensor(self, array: NDArray[Any]) -> Tensor:
        return torch.from_numpy(np.require(array, requirements=["C", "W"])).to(self.device)


@contextlib.contextmanager
def _one_thread_an_operator() -> Iterator[int]:
    """Limit PyTorch to one thread, and yield the number that it had."""
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        yield threads
    finally:
        torch.set_num_threads(threads)


@torch.no_grad()
def _prepare(backbone: Backbone, precision: torch.dtype) -> None:
    # Only the transformer's matrices: the rest is cheap or cached, and the sampler magnifies errors.
    for module in backbone.BlockTransformer_0.modules():
        if isinstance(module, Dense):
            module.to(precision)
    for name, module in backbone.named_modules():
        if isinstance(module, Prepared) and not name.startswith("task_tokenizers"):  # T5 seldom runs
            module.prepare()


def _fastest_dtype(architecture: Architecture, device: torch.device) -> str:
    """Choose bfloat16 only where it pays: a wide network, on a CPU that multiplies it twice as fast."""
    wide = architecture.config.token_embedding_size >= _WIDTH_WORTH_BFLOAT16
    return "bfloat16" if wide and device.type == "cpu" and devices.has_fast_bfloat16(device) else "float32"


def _channels(group: ImageGroup, query: Query, row: int, frame: int) -> list[bytes]:
    # Contiguous first, because `tobytes` is slow on a broadcast array.
    return [np.ascontiguousarray(images[row, frame]).tobytes() for images in query.stem_images(group)]


def _bytes_per_query(architecture: Architecture) -> int:
    """Bound a query's memory: the stem's input and first layer, a block's activations and its scores."""
    config, sizes = architecture.config, architecture.config.transformer_kwargs
    groups = [*architecture.images, architecture.proprio, architecture.text, architecture.text]
    tokens = architecture.window * (
        sum(group.tokens for group in groups if group) + sum(config.readouts.values())
    )
    stems = architecture.window * sum(48 * height * width for height, width in architecture.cameras.values())
    block = tokens * (2 * sizes.mlp_dim + 10 * config.token_embedding_size)
    return 4 * (stems + block + 2 * sizes.num_attention_heads * tokens**2)
