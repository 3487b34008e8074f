"""The language model of a planner."""

from collections.abc import Callable, Sequence
from functools import lru_cache, partial
from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional
from transformers import AutoModelForCausalLM

from vlaprobe.adapters.onednn import PackedLinear
from vlaprobe.adapters.vp2.pretrained import Pretrained, pack_layers, quietly
from vlaprobe.adapters.vp2.spans import ATTENTION, Span

TYPES = ("gpt2", "gpt_neox", "llama")  # with plain causal attention in every layer, and a head without bias
Tokens = tuple[int, ...]


class LanguageModel(torch.nn.Module):
    """A causal language model that reads embeddings, and its tokenizer."""

    def __init__(self, source: Pretrained, *, pretrained: bool = True) -> None:
        super().__init__()
        config = source.config("language model", TYPES)
        if getattr(config, "activation_function", None) == "gelu_new":
            config.activation_function = "gelu_pytorch_tanh"  # the same function, in one kernel
        self._tokenizer = source.tokenizer()
        kind: Any = AutoModelForCausalLM
        self.model = (
            source.model(kind, config, attn_implementation=ATTENTION)
            if pretrained
            else kind.from_config(config, dtype=torch.float32, attn_implementation=ATTENTION)
        )
        self.width: int = config.hidden_size
        self.positions: int = config.max_position_embeddings
        self.end: int = self._tokenizer.encode("\n", add_special_tokens=False)[-1]
        self.line = lru_cache(maxsize=2**16)(self._line)
        self._head: Callable[[Tensor], Tensor] = lambda x: functional.linear(x, self._centred_head())

    def _line(self, text: str) -> Tokens:
        """Tokenize a line. With a space in front, a first word has the same token as anywhere else."""
        return (*self._tokenizer.encode(f" {text}", add_special_tokens=False, verbose=False), self.end)

    def text(self, tokens: Tokens) -> str:
        """Decode a line."""
        return str(self._tokenizer.decode(list(tokens))).strip()

    def embed(self, tokens: Sequence[int]) -> Tensor:
        """Look up the tokens' embeddings."""
        table = self.model.get_input_embeddings()
        embedded: Tensor = table(torch.tensor(tokens, dtype=torch.long, device=table.weight.device))
        return embedded

    def forward(self, spans: Sequence[Span], embeddings: Tensor) -> Tensor:
        """Return a hidden state for each position. A span's parent must be cached, or listed before it."""
        positions = torch.cat([torch.arange(span.start, span.end) for span in spans]).to(embeddings.device)
        hidden: Tensor = self.model.base_model(
            inputs_embeds=embeddings[None], position_ids=positions[None], use_cache=False, spans=spans
        ).last_hidden_state
        return hidden[0]

    def logits(self, hidden: Tensor) -> Tensor:
        """Return the next token's logits, in float32."""
        return self._head(hidden).float()

    def freeze_embeddings(self, dtype: torch.dtype) -> None:
        """Freeze the input and output embeddings of the tokens."""
        self.model.get_input_embeddings().requires_grad_(False)
        self.model.get_output_embeddings().requires_grad_(False)
        self._head = partial(functional.linear, weight=self._centred_head().to(dtype))

    def freeze(self, dtype: torch.dtype) -> None:
        """Freeze every weight. Matrices are rounded once, where autocast would round them in every pass."""
        self.requires_grad_(False).freeze_embeddings(dtype)
        for module in self.model.base_model.modules():
            for weights in module.parameters(recurse=False):
                if weights.ndim > 1 and not isinstance(module, torch.nn.Embedding):
                    weights.data = weights.data.to(dtype)

    def pack(self, dtype: torch.dtype) -> None:
        """Pack the weights for fast inference, after which they cannot be trained or saved."""
        self._head = PackedLinear(self._centred_head().to(dtype)).forward
        pack_layers(self.model.base_model, dtype)

    def save(self, folder: Path) -> None:
        """Save the model and the tokenizer as transformers does."""
        with quietly():
            self.model.save_pretrained(folder)
            self._tokenizer.save_pretrained(folder)

    def _centred_head(self) -> Tensor:
        """Centre the head, since GPT-2's logits are near -100, where bfloat16 has steps of 0.5."""
        head: Tensor = self.model.get_output_embeddings().weight
        return head - head.detach().mean(dim=0)
