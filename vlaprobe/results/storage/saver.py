"""Writes finished episodes from a thread of its own, so that they wait for no slow or hung policy."""

import threading
from collections import defaultdict, deque
from collections.abc import Iterable, Mapping
from concurrent.futures import ThreadPoolExecutor
from typing import Self

from vlaprobe.core.errors import InputError, RunStoppedError
from vlaprobe.results.storage import parts
from vlaprobe.results.storage.folder import RunFolder

_SAVE_EVERY_SECONDS = 2.0


class Saver:
    """Saves one policy's episodes, which these `rules` judged, each into the folder of its experiment."""

    def __init__(self, folders: Mapping[str, RunFolder], label: str, rules: str) -> None:
        self._folders, self._label, self._rules = folders, label, rules
        self._unsaved: deque[parts.Judged] = deque()
        self._closing = threading.Event()

    def __enter__(self) -> Self:
        self._thread = ThreadPoolExecutor(1)
        self._saving = self._thread.submit(self._save_until_closed)
        return self

    def __exit__(self, *_: object) -> None:
        self._closing.set()
        self._thread.shutdown()
        self._saving.result()

    def add(self, episodes: Iterable[parts.Judged]) -> None:
        """Queue episodes. They are saved within seconds, or when the block is left."""
        if self._saving.done():
            self._saving.result()
        self._unsaved.extend(episodes)

    def _save_until_closed(self) -> None:
        try:
            while not self._closing.wait(_SAVE_EVERY_SECONDS):
                self._save()
            self._save()
        except InputError as error:
            raise RunStoppedError(str(error)) from error

    def _save(self) -> None:
        by_experiment = defaultdict(list)
        for _ in range(len(self._unsaved)):
            judged = self._unsaved.popleft()
            by_experiment[judged[0].experiment].append(judged)
        for experiment, episodes in by_experiment.items():
            self._folders[experiment].add_episodes(
                self._label, parts.to_table(self._label, episodes, self._rules)
            )
