"""Models in the format of transformers, from the hub, a folder, or a part of one of our checkpoints."""

import contextlib
import fnmatch
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

import torch
import transformers
from transformers.pytorch_utils import Conv1D

from vlaprobe.adapters.checkpoints import Checkpoint, check_tensors, refusing
from vlaprobe.adapters.devices import choose_dtype, has_fast_bfloat16
from vlaprobe.adapters.onednn import PackedLinear
from vlaprobe.core.errors import InputError, UnknownNameError

Precision = Literal["float32", "bfloat16"]
_TOKENIZER = ("tokenizer.json", "tokenizer_config.json")


def choose_precision(device: torch.device, name: Precision | None = None) -> torch.dtype:
    """Return the named dtype, by default bfloat16 where that is fast."""
    return choose_dtype(name or ("bfloat16" if has_fast_bfloat16(device) else "float32"))


def pack_layers(model: torch.nn.Module, dtype: torch.dtype) -> None:
    """Make a model's linear layers fast, for inference alone."""
    for name, layer in list(model.named_modules()):
        if isinstance(layer, torch.nn.Linear | Conv1D):
            weight = layer.weight.T if isinstance(layer, Conv1D) else layer.weight
            model.set_submodule(name, PackedLinear(weight.to(dtype), layer.bias))


@contextlib.contextmanager
def quietly() -> Iterator[None]:
    """Hide the progress bars of transformers, and its list of unused weights, such as a text tower's."""
    logging: Any = transformers.logging
    level, bars = logging.get_verbosity(), logging.is_progress_bar_enabled()
    logging.set_verbosity_error()
    logging.disable_progress_bar()
    try:
        yield
    finally:
        logging.set_verbosity(level)
        if bars:
            logging.enable_progress_bar()


@dataclass(frozen=True)
class Pretrained:
    """One model's files. Its loaders download what they need, and refuse damaged files."""

    checkpoint: Checkpoint
    inside: str = ""  # a folder of the checkpoint, with its closing slash

    def __str__(self) -> str:
        return f"{self.checkpoint.source}/{self.inside}".removesuffix("/")

    def config(self, role: str, types: Collection[str]) -> Any:
        """Load the configuration, and refuse a `model_type` that is not among `types`."""
        if (kind := self.checkpoint.json(f"{self.inside}config.json").get("model_type")) not in types:
            raise UnknownNameError(f"type of {role} in {self}:", str(kind), types)
        with self._loading() as folder:
            return transformers.AutoConfig.from_pretrained(folder)

    def tokenizer(self) -> Any:
        """Load the tokenizer, which takes special tokens in a text for plain text."""
        self.checkpoint.paths(self.inside + name for name in _TOKENIZER)
        with self._loading() as folder:
            return transformers.AutoTokenizer.from_pretrained(folder, split_special_tokens=True)

    def model(self, kind: Any, config: Any, dtype: torch.dtype = torch.float32, **options: Any) -> Any:
        """Load the weights. From a pickle, which is all that CLIP has, only tensors are taken."""
        safe = fnmatch.filter(self.checkpoint.files, f"{self.inside}model*.safetensors*")
        pickled = fnmatch.filter(self.checkpoint.files, f"{self.inside}pytorch_model*.bin*")
        if not self.checkpoint.paths(safe or pickled):
            raise InputError(f"{self} has no model.safetensors or pytorch_model.bin")
        with self._loading() as folder:
            model, report = kind.from_pretrained(
                folder, config=config, dtype=dtype, weights_only=True, output_loading_info=True, **options
            )
        check_tensors(dict.fromkeys(report["missing_keys"], ()), {}, str(self))
        return model

    @contextlib.contextmanager
    def _loading(self) -> Iterator[Path]:
        with refusing(f"cannot load {self}"), quietly():
            yield self.checkpoint.folder / self.inside
