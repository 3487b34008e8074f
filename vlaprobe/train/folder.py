"""A training's folder: its settings, its saved states while it runs, and in the end the checkpoint itself."""

import json
import os
import shutil
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import filelock
from pydantic import TypeAdapter

from vlaprobe.adapters.checkpoints import Checkpoint
from vlaprobe.core.errors import InputError
from vlaprobe.outputs import DRAFT_PREFIX, filling
from vlaprobe.records import Record, reading, writing
from vlaprobe.results.storage.conflicts import refuse_if_different

_SETTINGS, _LOSSES, _STATES, _LOCK = "training.json", "losses.csv", ".states", ".lock"
_OLD_DRAFT, _OLD_SOURCES = ".draft", "footprints"  # as the previous release named them
_FORMAT = 1


class SourceRecord(Record):
    """How to open a checkpoint that a training started from, and find its identity without loading it."""

    source: str  # these two as the user gave them
    revision: str | None
    files: list[str] | dict[str, Any]  # those read from a local folder; `footprints` has them as keys

    def has_changed(self, identity: str) -> bool:
        """Return whether the checkpoint has another identity now. One that is out of reach has not."""
        if self.files and not Path(os.path.expanduser(self.source)).is_dir():
            return False
        try:
            now = Checkpoint.open(self.source, self.revision)
        except InputError:
            return False
        now.paths(now.files.intersection(self.files))
        return now.identity() != identity


class TrainingFolder:
    """The `--out` folder of one training."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path = Path(os.path.expanduser(path))
        self.states = self.path / _STATES

    @property
    def finished(self) -> bool:
        """Whether the folder holds the final checkpoint."""
        return (self.path / _LOSSES).exists()

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Keep other trainings out. A lock dies with its process, and leaves no new folder empty."""
        lock = filelock.FileLock(file := self.path / _LOCK)
        with writing(self.path):
            new = [folder for folder in (self.path, *self.path.parents) if not folder.exists()]
            self.path.mkdir(parents=True, exist_ok=True)
            try:
                lock.acquire(blocking=False)
            except filelock.Timeout:
                raise InputError("another training is running in it") from None
        try:
            yield
        finally:
            with suppress(OSError):
                file.unlink()
            lock.release()
            with suppress(OSError):
                for folder in new:
                    folder.rmdir()

    def check(self, settings: Mapping[str, Any]) -> None:
        """Refuse unless the folder is unused, or holds a training that agrees with these settings."""
        if (stored := self._settings()) is not None:
            refuse_if_different(
                f"{self.path} holds a training with other settings",
                {key: stored.get(key) for key in settings},
                json.loads(json.dumps(settings)),
                "Repeat its settings to go on with it, or train into a new folder.",
            )

    def check_sources(self) -> None:
        """Refuse if a checkpoint that the training started from has changed."""
        stored = self._settings() or {}
        with reading(self.path):
            noted = stored.get("sources", stored.get(_OLD_SOURCES, {}))
            for name, record in TypeAdapter(dict[str, SourceRecord]).validate_python(noted).items():
                if record.has_changed(stored.get(name, "")):
                    raise InputError(
                        f"its {name}, {record.source}, has changed since it was trained; train into a new "
                        "folder"
                    )

    def begin(self, settings: Mapping[str, Any], sources: Mapping[str, Checkpoint]) -> None:
        """Write `training.json`. `settings` must hold each source's identity, under the source's name."""
        self.check(settings)
        noted = {
            name: {
                "source": one.source,
                "revision": one.asked_revision,
                "files": [] if one.revision else one.used,
            }
            for name, one in sources.items()
        }
        with filling(self.path) as draft:
            (draft / _SETTINGS).write_text(
                json.dumps({"format": _FORMAT, **settings, "sources": noted}, indent=1)
            )

    def step_folder(self, step: int) -> Path:
        """Return where the checkpoint of a step in `--keep` goes."""
        return self.path / f"step-{step}"

    def save_step(self, step: int, save: Callable[[Path], None]) -> None:
        """Write the checkpoint of a step in `--keep`."""
        with filling(self.path, merge=True) as draft:
            (folder := draft / self.step_folder(step).name).mkdir()
            save(folder)

    def finish(self, save: Callable[[Path], None], losses: Mapping[int, float]) -> None:
        """Write the final checkpoint and the losses, and remove what only a resume needs."""
        with filling(self.path, last=_LOSSES, merge=True) as draft:
            save(draft)
            (draft / _LOSSES).write_text("step,loss\n" + "".join(f"{k},{v:.6g}\n" for k, v in losses.items()))
        for name in (_STATES, _OLD_DRAFT):
            shutil.rmtree(self.path / name, ignore_errors=True)

    def _settings(self) -> dict[str, Any] | None:
        """Return the settings of the training in the folder, or None if it is unused."""
        with reading(self.path):
            if not (self.path / _SETTINGS).exists():
                names = {one.name for one in self.path.iterdir()} if self.path.exists() else set()
                if any(not name.startswith(DRAFT_PREFIX) for name in names - {_OLD_DRAFT, _LOCK}):
                    raise InputError("it holds other files; train into a new folder")
                return None
            settings = TypeAdapter(dict[str, Any]).validate_json((self.path / _SETTINGS).read_bytes())
            if (found := settings.get("format", _FORMAT)) != _FORMAT:
                raise InputError(f"format {found} is not {_FORMAT}; a newer vlaprobe may go on with it")
        return settings
