"""The whole network as ordinary, trainable modules, and greedy decoding through them."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn.utils.rnn import pad_sequence
from transformers import DynamicCache, LlamaForCausalLM

from vlaprobe.adapters.openvla.config import Config
from vlaprobe.adapters.openvla.vision import Mlp, TowerSize, VisionBackbone

Prompts = Sequence[Sequence[int]]  # token ids, each starting with BOS


class Network(nn.Module):
    """Its `state_dict` has exactly a checkpoint's names. Built without storage: assign the weights next."""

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
        """`(n, 224, 224, 3)` uint8 to the towers' `(n, 6, 224, 224)`."""
        return (images.permute(0, 3, 1, 2).repeat(1, 2, 1, 1) / 255 - self.pixel_mean) / self.pixel_std

    def patches(self, images: Tensor) -> Tensor:
        """`(n, 224, 224, 3)` uint8 to Llama's `(n, 256, width)`."""
        patches: Tensor = self.projector(self.vision_backbone(self.pixel_values(images)))
        return patches

    def llama_inputs(self, images: Tensor, prompts: Prompts) -> tuple[Tensor, Tensor, Tensor]:
        """Embeddings, attention mask and positions. A row is padding, BOS, the patches, then the rest."""
        rows = []
        for patches, prompt in zip(self.patches(images), prompts, strict=True):
            words = self.language_model.model.embed_tokens(torch.tensor(prompt, device=images.device))
            rows.append(torch.cat([words[:1], patches, words[1:]]))
        real = [images.new_ones(len(row), dtype=torch.long) for row in rows]
        mask = pad_sequence(real, batch_first=True, padding_side="left")
        positions = (mask.cumsum(dim=1) - 1).clamp(min=0)
        return pad_sequence(rows, batch_first=True, padding_side="left"), mask, positions

    def forward(self, images: Tensor, tokens: Prompts, last: int) -> Tensor:
        """The logits that follow each of a row's `last` tokens: `(n, last, vocabulary)`."""
        embeddings, mask, positions = self.llama_inputs(images, tokens)
        logits: Tensor = self.language_model(
            None, mask, positions, inputs_embeds=embeddings, logits_to_keep=last, use_cache=False
        ).logits
        return logits

    def greedy_logits(self, images: Tensor, prompts: Prompts, steps: int) -> Tensor:
        """`(n, steps, vocabulary)`, feeding back each step's likeliest token, even if that is EOS."""
        embeddings, mask, positions = self.llama_inputs(images, prompts)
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
