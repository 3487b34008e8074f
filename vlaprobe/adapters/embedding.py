"""A baseline with a pretrained sentence encoder: the goal of the nearest training instruction."""

from functools import cache

import numpy as np
import torch
from threadpoolctl import ThreadpoolController
from transformers import AutoModel, AutoTokenizer

from vlaprobe.adapters.checkpoints import Checkpoint
from vlaprobe.adapters.parsers import Parser
from vlaprobe.arrays import Floats
from vlaprobe.errors import InputError
from vlaprobe.records import reading
from vlaprobe.scenes.goal import Goal
from vlaprobe.scenes.suite import TRAINING_SPLIT, Training

_FILES = (
    "config.json",
    "model.safetensors",
    "tokenizer.json",
    "tokenizer_config.json",
)


class EmbeddingParser(Parser):
    """Cosine similarity of mean-pooled tokens. Knows synonyms, and cannot name a held-out goal."""

    def __init__(self, *, model: str = "sentence-transformers/all-MiniLM-L6-v2") -> None:
        self._checkpoint = Checkpoint.open(model)
        self._checkpoint.paths(_FILES)
        with reading(model):
            self._tokenizer = AutoTokenizer.from_pretrained(self._checkpoint.folder)
            self._encoder = AutoModel.from_pretrained(self._checkpoint.folder).eval()
        self._threads = ThreadpoolController()
        self.embed = cache(self._embed)

    def provenance(self) -> dict[str, object]:
        return {"checkpoint": self._checkpoint.identity()}

    def study(self, training: Training) -> None:
        if not training.instructions:
            raise InputError(
                f"embedding learns from a split named {TRAINING_SPLIT!r}, and this suite has none"
            )
        self._goals = [example.goal for example in training.instructions]
        self._known = np.array([self.embed(example.text) for example in training.instructions])

    def parse(self, text: str) -> Goal:
        return self._goals[int((self._known @ self.embed(text)).argmax())]

    @torch.inference_mode()
    def _embed(self, text: str) -> Floats:
        """One text at a time, so that no padding or batch can tip a near tie."""
        tokens = self._tokenizer(text, truncation=True, return_tensors="pt")
        with self._threads.limit(limits=1):  # too little work to share, and the same sums for any --workers
            mean = self._encoder(**tokens).last_hidden_state[0].mean(dim=0).double().numpy()
        return np.asarray(mean / np.linalg.norm(mean))
