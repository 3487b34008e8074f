"""A baseline with a pretrained sentence encoder: the goal of the nearest training instruction."""

import numpy as np

from vlaprobe.adapters.parsers import Parser
from vlaprobe.adapters.sentences import MINILM, SentenceEncoder
from vlaprobe.core.errors import InputError
from vlaprobe.core.task import Goal
from vlaprobe.scenes.tabletop.suite import TRAINING_SPLIT, Training


class EmbeddingParser(Parser):
    """Matches by the cosine of mean-pooled tokens. It knows synonyms, and cannot name a held-out goal."""

    def __init__(self, *, model: str = MINILM) -> None:
        self._encoder = SentenceEncoder(model)
        self.embed = self._encoder.embed

    def provenance(self) -> dict[str, object]:
        return {"checkpoint": self._encoder.checkpoint.identity()}

    def study(self, training: Training) -> None:
        if not training.instructions:
            raise InputError(
                f"embedding learns from a split named {TRAINING_SPLIT!r}, and this suite has none"
            )
        self._goals = [example.goal for example in training.instructions]
        self._known = np.array([self.embed(example.text) for example in training.instructions])

    def parse(self, text: str) -> Goal:
        return self._goals[int((self._known @ self.embed(text)).argmax())]
