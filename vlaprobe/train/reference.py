"""Trains the reference network by behaviour cloning."""

from pathlib import Path
from typing import Annotated

import numpy as np
import torch
from pydantic import Field
from torch.nn import functional

from vlaprobe.adapters.devices import has_fast_bfloat16
from vlaprobe.adapters.reference.network import MOVE_SPREAD, WIDTH, Inputs
from vlaprobe.adapters.reference.policy import Config, NetworkPolicy
from vlaprobe.adapters.sentences import MINILM
from vlaprobe.train.demonstrations import Viewer
from vlaprobe.train.module import Batch, TrainConfig, TrainContext, TrainModule

_OFFSET_SPREAD = 0.06  # metres between the end effector and an object
_GRIP_WEIGHT, _OFFSET_WEIGHT = 0.3, 0.5


class ReferenceTrainModule(TrainModule):
    """Trains the reference network to predict the action, and every object's offset from the end effector.

    The offsets train its vision. They name no goal, so what the words mean is learnt from the actions alone.

    `word_noise` blurs each sentence toward others of training. Without it, words that fall between two
    known goals give the mean of their actions, and the arm stops between two objects.
    """

    defaults = TrainConfig(episodes=5000, steps=8000, batch=64, learning_rate=2e-3)

    def __init__(
        self, *, text_encoder: str = MINILM, word_noise: Annotated[float, Field(ge=0, le=10)] = 0.25
    ) -> None:
        super().__init__()
        self._config = Config(text_encoder=text_encoder)
        self._word_noise = word_noise

    def prepare(self, context: TrainContext) -> None:
        self._policy = NetworkPolicy(self._config)
        self.sources = {"text_encoder": self._policy.encoder.checkpoint}
        self._demos = context.demonstrations()
        self._viewer = Viewer(self._demos, self._policy)
        texts = sorted({episode.instruction.text for episode in self._demos.episodes})
        sentences = np.array([self._policy.encoder.embed(text) for text in texts])
        self._deviations = (sentences - sentences.mean(axis=0)) / np.sqrt(len(texts))
        self._bfloat16 = has_fast_bfloat16(context.device)
        self.network = self._policy.network
        self.locator = torch.nn.Linear(WIDTH, 3 * self._demos.object_poses.shape[1])

    def batch(self, rng: np.random.Generator, size: int) -> Batch:
        demos, rows = self._demos, rng.integers(len(self._demos), size=size)
        offsets = demos.object_poses[rows, :, :3] - demos.hand[rows, None, :3]
        offsets[~demos.object_poses[rows].any(axis=2)] = 0  # the padding of a scene with fewer objects
        inputs = self._policy.inputs(self._viewer.observe(rows))
        blur = self._word_noise * rng.standard_normal((size, len(self._deviations))) @ self._deviations
        return inputs._asdict() | {
            "sentence": inputs.sentence + torch.from_numpy(blur).float(),
            "actions": torch.from_numpy(demos.actions[rows]),
            "offsets": torch.from_numpy(offsets).flatten(1),
        }

    def forward(self, batch: Batch) -> torch.Tensor:
        inputs, actions = Inputs(*(batch[field] for field in Inputs._fields)), batch["actions"]
        outputs, hidden = self.network(inputs, bfloat16=self._bfloat16)
        moves = functional.l1_loss(outputs[:, :-1], actions[:, :-1] / actions.new_tensor(MOVE_SPREAD))
        grip = functional.binary_cross_entropy_with_logits(outputs[:, -1], actions[:, -1])
        offsets = functional.l1_loss(self.locator(hidden), batch["offsets"] / _OFFSET_SPREAD)
        return moves + _GRIP_WEIGHT * grip + _OFFSET_WEIGHT * offsets

    def save(self, folder: Path) -> None:
        self._policy.save(folder)
