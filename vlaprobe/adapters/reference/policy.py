"""The reference network as a policy. It sees only images, its own state and the instruction."""

import math
from pathlib import Path
from typing import Literal

import numpy as np
import safetensors.torch
import torch

from vlaprobe.adapters.checkpoints import Checkpoint, check_tensors, parsing, shapes_of
from vlaprobe.adapters.reference.network import MOVE_SPREAD, Inputs, Network
from vlaprobe.adapters.sentences import SentenceEncoder
from vlaprobe.assets import ASSETS
from vlaprobe.core.arrays import Floats
from vlaprobe.core.policy import Observation, Policy
from vlaprobe.records import Record, reading

_CONFIG, _WEIGHTS = "config.json", "model.safetensors"
_BLOCK = 8


class Config(Record):
    """The content of a checkpoint's `config.json`."""

    format: Literal["vlaprobe-reference-1"] = "vlaprobe-reference-1"
    text_encoder: str  # a hub id or a folder; its weights are not in the checkpoint
    cameras: dict[str, tuple[int, int]] = {"main": (96, 128), "wrist": (48, 64)}


class NetworkPolicy(Policy):
    """Runs a reference network, trained or not."""

    def __init__(self, config: Config) -> None:
        self.config, self.encoder = config, SentenceEncoder(config.text_encoder)
        self.cameras = config.cameras
        self.network = Network(self.cameras, self.encoder.width)

    def inputs(self, obs: Observation) -> Inputs:
        """Return the network's inputs for an observation."""
        sentences = np.array([self.encoder.embed(text) for text in obs.instruction], np.float32)
        return Inputs(
            images={camera: torch.from_numpy(pixels) for camera, pixels in obs.images.items()},
            hand=torch.from_numpy(np.column_stack([obs.ee_pos, obs.ee_rpy, obs.gripper])).float(),
            sentence=torch.from_numpy(sentences),
        )

    @torch.inference_mode()
    def act(self, obs: Observation) -> Floats:
        inputs = self.inputs(obs)
        # Blocks of one size are summed in one order, so an episode does not depend on the batch around it.
        blocks = torch.arange(math.ceil(len(obs) / _BLOCK) * _BLOCK).view(-1, _BLOCK) % len(obs)
        outputs = torch.cat([self.network(inputs.take(rows))[0] for rows in blocks])[: len(obs)].numpy()
        return np.column_stack([outputs[:, :-1] * MOVE_SPREAD, outputs[:, -1] > 0])

    def save(self, folder: Path) -> None:
        """Write a checkpoint that `ReferencePolicy` loads."""
        config = self.config.model_copy(update={"text_encoder": self.encoder.checkpoint.location})
        (folder / _CONFIG).write_text(config.model_dump_json(indent=1) + "\n")
        (folder / _WEIGHTS).write_bytes(safetensors.torch.save(self.network.state_dict()))


class ReferencePolicy(NetworkPolicy):
    """Runs the shipped weights, or those that `vlaprobe train reference` left in `source`."""

    def __init__(self, source: str | None = None) -> None:
        source = source or str(ASSETS / "reference")  # as a default, its path would be in the run's identity
        self._checkpoint = checkpoint = Checkpoint.open(source)
        content = checkpoint.json(_CONFIG)
        with reading(f"{source} is not a checkpoint of reference"):
            config = Config.model_validate(content)
        with parsing(file := checkpoint.path(_WEIGHTS)):
            weights = safetensors.torch.load_file(file)
        super().__init__(config)
        check_tensors(shapes_of(self.network.state_dict()), shapes_of(weights), source)
        self.network.load_state_dict(weights)

    def provenance(self) -> dict[str, object]:
        return {"checkpoint": self._checkpoint.identity(), "text_encoder": self.encoder.checkpoint.identity()}
