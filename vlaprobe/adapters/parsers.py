"""The language stage alone: text in, goal out."""

import re
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import Generic, TypeVar

import numpy as np

from vlaprobe.core.errors import InputError
from vlaprobe.core.policy import Configured
from vlaprobe.core.task import Goal
from vlaprobe.scenes.tabletop.suite import TRAINING_SPLIT, Training

Label = TypeVar("Label", str, Goal)


class Parser(Configured, ABC):
    """The base of language-only policies. Write `parse`; the scripted controller carries out its goal."""

    def study(self, training: Training) -> None:
        """Learn from the part of the suite that is not held out, before a run."""

    def provenance(self) -> Mapping[str, object]:
        """Return JSON values that decide this parser's behaviour, as for a policy."""
        return {}

    @abstractmethod
    def parse(self, text: str) -> Goal | None:
        """Return the goal that `text` names, or None if none is found."""


def words_of(text: str) -> list[str]:
    """Return the words of `text`, without case or punctuation."""
    return re.findall(r"[^\W_]+", text.casefold())


class KeywordParser(Parser):
    """Looks for the suite's keywords: handles any pair, and no new word."""

    def study(self, training: Training) -> None:
        self._objects = _keyword_sets(training.object_keywords)
        self._destinations = _keyword_sets(training.destination_keywords)

    def parse(self, text: str) -> Goal | None:
        words = set(words_of(text))
        target, place = (
            next((name for name, keywords in table.items() if keywords <= words), None)
            for table in (self._objects, self._destinations)
        )
        return Goal(target, place) if target and place else None


class JointBayesParser(Parser):
    """Naive Bayes with one class for each training pair: cannot name a held-out pair."""

    def study(self, training: Training) -> None:
        self._goal = NaiveBayes([(example.text, example.goal) for example in training.instructions])

    def parse(self, text: str) -> Goal:
        return self._goal.classify(text)


class FactoredBayesParser(Parser):
    """Naive Bayes with one head for the object and one for the destination."""

    def study(self, training: Training) -> None:
        self._object = NaiveBayes([(e.text, e.goal.object) for e in training.instructions])
        self._destination = NaiveBayes([(e.text, e.goal.destination) for e in training.instructions])

    def parse(self, text: str) -> Goal:
        return Goal(self._object.classify(text), self._destination.classify(text))


class NaiveBayes(Generic[Label]):
    """Multinomial naive Bayes over word counts, with add-one smoothing. Unseen words have no vote."""

    def __init__(self, examples: Sequence[tuple[str, Label]]) -> None:
        if not examples:
            raise InputError(
                f"naive Bayes learns from a split named {TRAINING_SPLIT!r}, and this suite has none"
            )
        documents = [(words_of(text), label) for text, label in examples]
        vocabulary = sorted({word for words, _ in documents for word in words})
        self._column = {word: column for column, word in enumerate(vocabulary)}
        self._labels: list[Label] = sorted({label for _, label in documents})
        counts, prior = np.ones((len(self._labels), len(vocabulary))), np.zeros(len(self._labels))
        for words, label in documents:
            row = self._labels.index(label)
            prior[row] += 1
            np.add.at(counts[row], self._columns(words), 1)
        self._log_prior = np.log(prior / prior.sum())
        self._log_likelihood = np.log(counts / counts.sum(axis=1, keepdims=True))

    def classify(self, text: str) -> Label:
        """Return the most probable label."""
        scores = self._log_prior + self._log_likelihood[:, self._columns(words_of(text))].sum(axis=1)
        return self._labels[int(scores.argmax())]

    def _columns(self, words: Sequence[str]) -> list[int]:
        return [self._column[word] for word in words if word in self._column]


def _keyword_sets(keywords: Mapping[str, Sequence[str]]) -> dict[str, set[str]]:
    return {name: set(words_of(" ".join(phrases))) for name, phrases in keywords.items()}
