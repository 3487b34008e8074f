"""A pretrained sentence encoder, frozen."""

from functools import lru_cache

import numpy as np
import torch
from threadpoolctl import ThreadpoolController
from transformers import AutoModel, AutoTokenizer

from vlaprobe.adapters.checkpoints import Checkpoint, check_tensors, refusing
from vlaprobe.core.arrays import Floats

MINILM = "sentence-transformers/all-MiniLM-L6-v2"
_FILES = ("config.json", "model.safetensors", "tokenizer.json", "tokenizer_config.json")


class SentenceEncoder:
    """Embeds texts. `embed` gives the mean of a text's tokens, at length 1."""

    def __init__(self, source: str) -> None:
        self.checkpoint = Checkpoint.open(source)
        self.checkpoint.paths(_FILES)
        folder = self.checkpoint.folder
        with refusing(f"cannot load {source}"):
            self._tokenizer = AutoTokenizer.from_pretrained(folder, trust_remote_code=False)
            self._encoder, report = AutoModel.from_pretrained(
                folder, trust_remote_code=False, output_loading_info=True
            )
        # transformers fills what is missing with random weights. Only the pooler's go unused.
        missing = [name for name in report["missing_keys"] if not name.startswith("pooler.")]
        check_tensors(dict.fromkeys(missing, ()), {}, source)
        self._encoder.eval()
        self.width: int = self._encoder.config.hidden_size
        self._threads = ThreadpoolController()
        self.embed = lru_cache(maxsize=2**16)(self._embed)

    @torch.inference_mode()
    def _embed(self, text: str) -> Floats:
        """Embed one text at a time, so that no padding or batch can tip a near tie."""
        tokens = self._tokenizer(text, truncation=True, return_tensors="pt")
        with self._threads.limit(limits=1):  # too little work to share, and the same sums for any --workers
            mean = self._encoder(**tokens).last_hidden_state[0].mean(dim=0).double().numpy()
        return np.asarray(mean / np.linalg.norm(mean))
