"""T5's tokenizer, which is not part of a checkpoint, and its encoder's sizes, which only the weights tell."""

import hashlib
import os
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import tokenizers

from vlaprobe.adapters.checkpoints import Checkpoint, parsing
from vlaprobe.adapters.octo.storage import Arrays
from vlaprobe.core.arrays import Ints
from vlaprobe.core.errors import InputError

TOKENIZER_FILE = "tokenizer.json"
DEFAULT_TOKENIZER = "google-t5/t5-small"
_SAME_VOCABULARY = re.compile(r"(google-t5/)?t5-(small|base|large|3b|11b)")
_PAD, _END = 0, 1


@dataclass(frozen=True)
class T5Sizes:
    """The encoder's sizes, named as in transformers' `T5Config`."""

    vocab_size: int
    d_model: int
    num_heads: int
    d_kv: int
    d_ff: int
    num_layers: int

    @classmethod
    def measure(cls, weights: Arrays, prefix: str) -> "T5Sizes":
        """Read the sizes from the shapes of the weights under `prefix`."""

        def matrix(name: str) -> tuple[int, ...]:
            array = weights.get(f"{prefix}/{name}")
            if array is None or array.ndim != 2 or not array.size:
                raise InputError(f"the checkpoint's matrix {prefix}/{name} is missing or misshapen")
            return array.shape

        vocabulary, width = matrix("shared/embedding")
        first = "encoder/block/0/layer"
        heads = matrix(f"{first}/0/SelfAttention/relative_attention_bias/embedding")[1]
        inner = matrix(f"{first}/0/SelfAttention/q/kernel")[1]
        hidden = matrix(f"{first}/1/DenseReluDense/wi/kernel")[1]
        blocks = re.findall(rf"^{re.escape(prefix)}/encoder/block/(\d+)/", "\n".join(weights), re.MULTILINE)
        return cls(vocabulary, width, heads, inner // heads, hidden, max(map(int, blocks)) + 1)


def find_tokenizer(checkpoint: Checkpoint, trained_with: str, source: str | os.PathLike[str] | None) -> Path:
    """Return the tokenizer that the user names, else one beside the weights, else the hub's."""
    if source is not None:
        file = Path(os.path.expanduser(source))
        return file if file.is_file() else Checkpoint.open(source).path(TOKENIZER_FILE)
    if TOKENIZER_FILE in checkpoint.files:
        return checkpoint.path(TOKENIZER_FILE)
    remedy = f"pass tokenizer=FILE, or put its {TOKENIZER_FILE} in the checkpoint's folder"
    if not _SAME_VOCABULARY.fullmatch(trained_with):
        raise InputError(f"the checkpoint was trained with the tokenizer {trained_with!r}; {remedy}")
    try:
        return Checkpoint.open(DEFAULT_TOKENIZER).path(TOKENIZER_FILE)
    except InputError as error:
        raise InputError(f"Octo needs T5's tokenizer; {remedy}. {error}") from error


class TextTokenizer:
    """Turns instructions into T5's ids, cut or padded to the length in training."""

    def __init__(self, file: Path, length: int, vocabulary: int) -> None:
        with parsing(file):
            content = file.read_bytes()
            self._pieces = tokenizers.Tokenizer.from_buffer(content)
        if (size := self._pieces.get_vocab_size()) > vocabulary:
            raise InputError(f"{file} has {size} tokens, but the checkpoint's T5 knows {vocabulary}")
        self._pieces.no_padding()
        self._pieces.no_truncation()
        self.file, self._length = file, length
        self.identity = f"sha256:{hashlib.sha256(content).hexdigest()}"

    def __call__(self, texts: Sequence[str]) -> tuple[Ints, Ints]:
        """Return the ids and attention mask, each `(n, length)`."""
        ids = np.full((len(texts), self._length), _PAD, np.int32)
        attention_mask = np.zeros_like(ids)
        for row, text in enumerate(texts):
            pieces = [*self._pieces.encode(text, add_special_tokens=False).ids[: self._length - 1], _END]
            ids[row, : len(pieces)] = pieces
            attention_mask[row, : len(pieces)] = 1
        return ids, attention_mask
