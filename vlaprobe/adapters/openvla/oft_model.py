"""OpenVLA-OFT without the simulator: images, instructions and robot states in, chunks of actions out."""

from collections.abc import Sequence

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from vlaprobe.adapters.openvla import origin, tokens
from vlaprobe.adapters.openvla.files import ModelFiles
from vlaprobe.adapters.openvla.model import Images, Model
from vlaprobe.adapters.openvla.network import EMPTY, Prompts
from vlaprobe.adapters.openvla.oft_modules import ActionHead, load_film, load_module
from vlaprobe.adapters.openvla.vision import Mlp
from vlaprobe.core.actions import ACTION_SIZE
from vlaprobe.core.arrays import Floats
from vlaprobe.core.errors import InputError

_END_OF_TEXT = 2


class OpenVLAOFT(Model):
    """OpenVLA-OFT with its L1 head, equal to upstream's `predict_action` for batches of any size.

    It uses proprioception and FiLM if the checkpoint has their files.

    Example:
        oft = OpenVLAOFT.load("moojink/openvla-7b-oft-finetuned-libero-spatial")
        chunks = oft.predict([image], ["pick up the bowl"], wrist_images=[wrist], states=[state])
    """

    oft = True
    _usual_length = 640

    def _load_modules(self, files: ModelFiles) -> None:
        checkpoint, width = files.checkpoint, files.config.llama.hidden_size
        self.state_size = state_size(files)
        with torch.device("meta"):
            self.modules = torch.nn.ModuleDict({"action_head": ActionHead(width)})
            if self.state_size:
                self.modules["proprio_projector"] = Mlp(self.state_size, width, width)
        for name, module in self.modules.items():
            load_module(module, checkpoint, str(origin.oft_file(checkpoint, name)))
        self.modules.to(self.device, self.dtype)
        towers = origin.oft_file(checkpoint, "vision_backbone")
        self.film = towers is not None
        if towers:
            load_film(self.network, checkpoint, towers)

    def predict(
        self,
        images: Images,
        instructions: Sequence[str],
        dataset: str | None = None,
        *,
        wrist_images: Images | None = None,
        states: ArrayLike | None = None,
        chunk: int = 8,
    ) -> Floats:
        """Return `(n, chunk, 7)` actions in the units of `dataset`.

        Args:
            images: The main camera's RGB uint8 images, of any size.
            instructions: One text for each image.
            dataset: The name of the statistics; by default the only set.
            wrist_images: The second camera's images, for a model that was trained with them.
            states: `(n, state_size)` robot states in the dataset's units, for a model with proprioception.
            chunk: The number of actions that the model was trained to predict at once.
        """
        if not isinstance(chunk, int) or chunk < 1:
            raise InputError(f"chunk must be a positive whole number, not {chunk!r}")
        statistics = self.files.statistics(dataset)
        if len(statistics) != ACTION_SIZE:
            raise InputError(f"{statistics.dataset} has {len(statistics)} action values, not {ACTION_SIZE}")
        proprio = torch.tensor(self._normalised(states, len(instructions), dataset)).to(
            self.device, self.dtype
        )
        ending = [EMPTY] * chunk * ACTION_SIZE + [_END_OF_TEXT]

        def forward(batch: Tensor, prompts: Prompts, rows: slice) -> Tensor:
            prefix = self._encode(self._prefix, batch, proprio[rows], *self._language(prompts))
            # As in next-token training, each value is read one place before its own token.
            final = self._parallel_states(prefix, [[*ids, *ending] for ids in prompts], len(ending) + 1)
            actions: Tensor = self.modules["action_head"](final[:, :-2].reshape(len(prompts), chunk, -1))
            return actions

        cameras = [images] if wrist_images is None else [images, wrist_images]
        parts = [np.empty((0, chunk, ACTION_SIZE))]
        parts += [x.float().cpu().numpy() for x in self._run(cameras, instructions, len(ending) + 1, forward)]
        return tokens.unnormalise(np.concatenate(parts), statistics)

    def _normalised(self, states: ArrayLike | None, count: int, dataset: str | None) -> Floats:
        values = np.zeros((count, 0)) if states is None else np.asarray(states, np.float64)
        if values.shape != (count, self.state_size):
            wanted = f"states of shape {(count, self.state_size)}" if self.state_size else "no states"
            raise InputError(
                f"this checkpoint takes {wanted}, not {None if states is None else values.shape}"
            )
        if not self.state_size:
            return values
        return tokens.normalise(values, self.files.statistics(dataset, "proprio")).clip(-1, 1)

    def _language(self, prompts: Prompts) -> list[Tensor]:
        """Return FiLM's input, each prompt's mean embedding, or nothing for a model without FiLM."""
        if not self.film:
            return []
        texts = [torch.tensor([*prompt, _END_OF_TEXT]) for prompt in prompts]
        ids = pad_sequence(texts, batch_first=True, padding_value=EMPTY).to(self.device)
        total = self.network.embed(ids).sum(dim=1, dtype=torch.float32)
        return [(total / (ids != EMPTY).sum(dim=1, keepdim=True)).to(self.dtype)]

    def _prefix(self, images: Tensor, proprio: Tensor, language: Tensor | None = None) -> Tensor:
        """Return the embeddings of each camera's patches in turn, and then of the robot's state."""
        rows, cameras = images.shape[:2]
        language = None if language is None else language.repeat_interleave(cameras, dim=0)
        patches = self.network.patches(images.flatten(0, 1), language)
        patches = patches.reshape(rows, -1, patches.shape[2])
        state = [self.modules["proprio_projector"](proprio)[:, None]] if self.state_size else []
        return torch.cat([patches, *state], dim=1)


def state_size(files: ModelFiles) -> int:
    """Return the length of the robot state that a checkpoint takes, or 0 if it has no proprioception."""
    if not origin.oft_file(files.checkpoint, "proprio_projector"):
        return 0
    sizes = {len(files.statistics(dataset, "proprio")) for dataset in files.datasets}
    if len(sizes) != 1:
        raise InputError(f"the proprio statistics of {files.checkpoint.source} should all have one length")
    return sizes.pop()
