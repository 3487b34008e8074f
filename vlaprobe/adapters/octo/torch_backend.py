"""Inference in PyTorch, doing no work twice: each text and each frame is embedded once."""

from collections.abc import Mapping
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
from vlaprobe.adapters.octo.layers import Dense
from vlaprobe.adapters.octo.network import Network
from vlaprobe.adapters.octo.query import Query, shown_groups
from vlaprobe.adapters.octo.stem import StandardisedConv
from vlaprobe.adapters.octo.storage import Arrays
from vlaprobe.adapters.octo.transformer import Group
from vlaprobe.arrays import Bools, Floats

_TEXTS_KEPT = 4096
_LARGEST_CPU_BATCH, _LARGEST_GPU_BATCH = 16, 128  # beyond these, a query gets no cheaper


@dataclass
class _Frame:
    pixels: list[bytes]  # compared rather than trusted, so that a changed picture is never served stale
    tokens: Tensor


class TorchBackend:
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
        precision = devices.choose_dtype(dtype)
        self.network = Network.load(architecture, weights, checkpoint.source)
        devices.require_memory(self.device, sum(array.nbytes for array in weights.values()), "Octo")
        self.network.to(self.device).eval()
        self._backbone = self.network.octo_transformer
        # Only the transformer's matrices: the rest is cheap or cached, and the sampler magnifies errors.
        for module in self._backbone.BlockTransformer_0.modules():
            if isinstance(module, Dense):
                module.to(precision)
        for module in self._backbone.modules():
            if isinstance(module, StandardisedConv):
                module.fix()

        self.settings: Mapping[str, object] = {"backend": "torch", "dtype": dtype, "device": self.device.type}
        most = _LARGEST_CPU_BATCH if self.device.type == "cpu" else _LARGEST_GPU_BATCH
        self.max_batch = devices.fit_batch(self.device, _bytes_per_query(architecture), most)
        self._texts: dict[bytes, Tensor] = {}

    @torch.inference_mode()
    @devices.exact_float32()
    def sample(self, query: Query) -> Floats:
        readout, head = self.readout(query), self.network.heads_action
        if isinstance(head, DiffusionHead):
            noise = query.noise
            if noise is None:
                shape = (1 + len(head.betas), self.architecture.head.size)
                noise = np.stack([rng.standard_normal(shape, np.float32) for rng in query.generators()])
            return head.forward(readout, self._tensor(noise), query.action_dim).cpu().numpy()
        return head.forward(readout).cpu().numpy()

    def readout(self, query: Query) -> Tensor:
        """`(n, tokens, width)`, a few rows at a time."""
        text = self.architecture.text and self._embed_text(self.architecture.text, query)
        # A row for each core keeps the activations in its cache.
        size = min(torch.get_num_threads(), self.max_batch) if self.device.type == "cpu" else self.max_batch
        parts = []
        for start in range(0, len(query), size):
            rows = slice(start, start + size)
            prefix = text and Group(text.tokens[rows], text.valid[rows])
            parts.append(self._backbone(prefix, self._observations(query, rows)))
        return torch.cat(parts)

    def _embed_text(self, group: TextGroup, query: Query) -> Group:
        if len(self._texts) > _TEXTS_KEPT:
            self._texts.clear()
        keys = [row.tobytes() for row in np.hstack([query.text_ids, query.text_mask])]
        if new := {key: row for row, key in enumerate(keys) if key not in self._texts}:
            ids, mask = (
                self._tensor(array[list(new.values())]) for array in (query.text_ids, query.text_mask)
            )
            self._texts.update(zip(new, self._backbone.embed_text(group.name, ids, mask), strict=True))
        valid = torch.tensor(query.has_text | (not group.maskable))
        return Group(torch.stack([self._texts[key] for key in keys]), valid)

    def _observations(self, query: Query, rows: slice) -> dict[str, Group]:
        groups = {}
        for group in shown_groups(self.architecture, query.frames):
            valid = query.real_frames[rows]
            if group.maskable:
                valid = valid & np.any([query.real_cameras[camera][rows] for camera in group.cameras], axis=0)
            tokens = self._embed_frames(group, query, range(len(query))[rows], valid)
            groups[group.name] = Group(tokens, torch.tensor(valid.copy()))
        if self.architecture.proprio and query.proprio is not None:
            name = self.architecture.proprio.name
            tokens = self._backbone.embed_proprio(name, self._tensor(query.proprio[rows]))
            groups[name] = Group(tokens, torch.tensor(query.real_frames[rows].copy()))
        return groups

    def _embed_frames(self, group: ImageGroup, query: Query, rows: range, valid: Bools) -> Tensor:
        """`(rows, window, tokens, width)`. An episode remembers the frames of its last window."""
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
            stacked = self._tensor(pixels).view(len(new), -1, *size, 3).movedim(1, 3).flatten(3)
            for frame, tokens in zip(new, self._backbone.embed_frames(group.name, stacked), strict=True):
                frame.tokens = tokens
        for memory, window in windows:
            memory[self, group.name] = window
        return torch.stack([frame.tokens for frame in frames]).view(*valid.shape, *blank.shape)

    def _tensor(self, array: NDArray[Any]) -> Tensor:
        return torch.from_numpy(np.require(array, requirements=["C", "W"])).to(self.device)


def _channels(group: ImageGroup, query: Query, row: int, frame: int) -> list[bytes]:
    """The images that a stem reads together. Without a goal image, upstream shows it a black one."""
    frames = {camera: query.frames[camera][row, frame] for camera in group.cameras}
    goals = [
        query.goal_images[camera][row] if camera in query.goal_images else np.zeros_like(frames[camera])
        for camera in group.goal_cameras
    ]
    return [image.tobytes() for image in (*frames.values(), *goals)]


def _bytes_per_query(architecture: Architecture) -> int:
    """An upper bound: the stem's input and first layer, a block's activations, and its attention scores."""
    config, sizes = architecture.config, architecture.config.transformer_kwargs
    groups = [*architecture.images, architecture.proprio, architecture.text, architecture.text]
    tokens = architecture.window * (
        sum(group.tokens for group in groups if group) + sum(config.readouts.values())
    )
    stems = architecture.window * sum(48 * height * width for height, width in architecture.cameras.values())
    block = tokens * (2 * sizes.mlp_dim + 10 * config.token_embedding_size)
    return 4 * (stems + block + 2 * sizes.num_attention_heads * tokens**2)
