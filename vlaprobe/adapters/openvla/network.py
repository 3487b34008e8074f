"""The whole network as ordinary, trainable modules, and decoding through transformers' Llama."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn.utils.rnn import pad_sequence
from transformers import DynamicCache, LlamaForCausalLM

from vlaprobe.adapters.openvla.config import Config
from vlaprobe.adapters.openvla.vision import Mlp, TowerSize, VisionBackbone

Prompts = Sequence[Sequence[int]]  # token ids, each starting with BOS
EMPTY = -1  # the id of a token whose embedding is zero


class Network(nn.Module):
    """The towers, the projector and Llama, under a checkpoint's tensor names and as yet without storage.

    A `prefix` is the `(n, length, width)` embeddings that Llama reads between BOS and the rest of a prompt.
    """

    pixel_mean: Tensor
    pixel_std: Tensor

    def __init__(self, config: Config, dino: TowerSize, siglip: TowerSize) -> None:
        super().__init__()
        features, width = dino.width + siglip.width, config.llama.hidden_size
        with torch.device("meta"):
            self.vision_backbone = VisionBackbone(dino, siglip)
            self.projector = Mlp(features, 4 * features, width, width)
            self.language_model = LlamaForCausalLM(config.llama)
        # No file holds these, and they stay in float32.
        llama = self.language_model.model
        llama.rotary_emb = type(llama.rotary_emb)(config.llama)
        for name, values in (("pixel_mean", config.pixel_mean), ("pixel_std", config.pixel_std)):
            self.register_buffer(name, torch.tensor(values)[:, None, None], persistent=False)

    def pixel_values(self, images: Tensor) -> Tensor:
        """Normalise `(n, 224, 224, 3)` uint8 images to the towers' `(n, 6, 224, 224)`."""
        return (images.permute(0, 3, 1, 2).repeat(1, 2, 1, 1) / 255 - self.pixel_mean) / self.pixel_std

    def patches(self, images: Tensor, language: Tensor | None = None) -> Tensor:
        """Encode `(n, 224, 224, 3)` uint8 images as Llama's `(n, 256, width)` embeddings."""
        patches: Tensor = self.projector(self.vision_backbone(self.pixel_values(images), language))
        return patches

    def embed(self, ids: Tensor) -> Tensor:
        """Return the embeddings of token ids, which may include `EMPTY`."""
        words: Tensor = self.language_model.model.embed_tokens(ids.clamp(min=0))
        return words * (ids != EMPTY)[..., None]

    def llama_inputs(self, prefix: Tensor, prompts: Prompts) -> tuple[Tensor, Tensor, Tensor]:
        """Return the embeddings, attention mask and positions, with padding on the left."""
        rows = []
        for inserted, prompt in zip(prefix, prompts, strict=True):
            words = self.embed(torch.tensor(prompt, device=prefix.device))
            rows.append(torch.cat([words[:1], inserted, words[1:]]))
        real = [prefix.new_ones(len(row), dtype=torch.long) for row in rows]
        mask = pad_sequence(real, batch_first=True, padding_side="left")
        positions = (mask.cumsum(dim=1) - 1).clamp(min=0)
        return pad_sequence(rows, batch_first=True, padding_side="left"), mask, positions

    def forward(self, images: Tensor, tokens: Prompts, last: int) -> Tensor:
        """Return the `(n, last, vocabulary)` logits that follow each of a row's `last` tokens."""
        embeddings, mask, positions = self.llama_inputs(self.patches(images), tokens)
        logits: Tensor = self.language_model(
            None, mask, positions, inputs_embeds=embeddings, logits_to_keep=last, use_cache=False
        ).logits
        return logits

    def parallel_states(self, prefix: Tensor, prompts: Prompts, last: int) -> Tensor:
        """Return the `(n, last, width)` final states of each row's end, under bidirectional attention."""
        embeddings, mask, positions = self.llama_inputs(prefix, prompts)
        # transformers takes a four-dimensional mask as it is, and adds no causal one.
        mask = mask.bool()[:, None, None].expand(-1, 1, mask.shape[1], -1)
        output = self.language_model.model(None, mask, positions, inputs_embeds=embeddings, use_cache=False)
        states: Tensor = output.last_hidden_state
        return states[:, -last:]

    def greedy_logits(self, prefix: Tensor, prompts: Prompts, steps: int) -> Tensor:
        """Return `(n, steps, vocabulary)` logits, feeding back each likeliest token, even if that is EOS."""
        embeddings, mask, positions = self.llama_inputs(prefix, prompts)
        ids, cache, logits = None, DynamicCache(config=self.language_model.config), []
        for step in range(steps):
            # The cache goes by position, because transformers has renamed its keyword.
            output = self.language_model(
                ids, mask, positions, cache, None if step else embeddings, logits_to_keep=1, use_cache=True
            )
            logits.append(output.logits)
            ids, positions = output.logits.argmax(dim=2), positions[:, -1:] + 1
            mask = nn.functional.pad(mask, (0, 1), value=1)
        return torch.cat(logits, dim=1)
