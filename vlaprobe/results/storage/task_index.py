"""Numbers the episodes of a recorded folder, whose tasks are not known beforehand.

`tasks/SPLIT-INDEX.json` says what an episode's task is, and an empty file beside it which policy has run
it. Both are made only if absent, so recorders need no lock. Every policy's n-th episode of a task thus gets
the same index, in whatever order the tasks were run, and tests between policies are paired rightly.
"""

import itertools
from contextlib import suppress
from pathlib import Path

from vlaprobe.adapters.identity import digest
from vlaprobe.outputs import write_file
from vlaprobe.records import Record, reading, writing
from vlaprobe.scenes.task_suite import TaskSpec


class _Entry(Record):
    split: str
    task: TaskSpec


class TaskIndex:
    """The tasks of the recorded run folder at a path."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._known: dict[str, _Entry] = {}  # entries never change
        self._next: dict[tuple[str, _Entry], int] = {}

    def claim(self, label: str, split: str, task: TaskSpec) -> int:
        """Return the first index that has this task, or none yet, and that this policy has not run."""
        entry = _Entry(split=split, task=task)
        for index in itertools.count(self._next.get((label, entry), 0)):
            name = f"tasks/{digest(split)}-{index}"
            if not (self._folder / f"{name}.json").exists():
                write_file(self._folder / f"{name}.json", entry.model_dump_json().encode(), if_absent=True)
            if self._read(name) == entry and self._mark(f"{name}.{digest(label)}"):
                break
        self._next[label, entry] = index + 1
        return index

    def splits(self) -> dict[str, tuple[TaskSpec, ...]]:
        """Return every episode's task, with the splits in alphabetical order."""
        splits = {}
        for first in self._folder.glob("tasks/*-0.json"):
            prefix = first.name.removesuffix("0.json")
            count = len(list(self._folder.glob(f"tasks/{prefix}*.json")))
            entries = [self._read(f"tasks/{prefix}{index}") for index in range(count)]
            splits[entries[0].split] = tuple(entry.task for entry in entries)
        return dict(sorted(splits.items()))

    def _read(self, name: str) -> _Entry:
        if name not in self._known:
            with reading(file := self._folder / f"{name}.json"):
                self._known[name] = _Entry.model_validate_json(file.read_bytes())
        return self._known[name]

    def _mark(self, name: str) -> bool:
        with writing(self._folder / name) as mark, suppress(FileExistsError):
            mark.touch(exist_ok=False)
            return True
        return False
