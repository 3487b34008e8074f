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

from vlaprobe.core.errors import InputError
from vlaprobe.records import reading, writing
from vlaprobe.train.footprints import Footprint

_SETTINGS, _LOSSES, _STATES, _DRAFT, _LOCK = "training.json", "losses.csv", ".states", ".draft", ".lock"
_FORMAT = 1

Writer = Callable[[Path], None]


class TrainingFolder:
    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path = Path(os.path.expanduser(path))
        self.states = self.path / _STATES

    @property
    def finished(self) -> bool:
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
        if (earlier := self._settings()) is None:
            return
        for key, value in json.loads(json.dumps(settings)).items():
            if earlier.get(key) != value:
                raise InputError(
                    f"{self.path} holds a training with {key} {earlier.get(key)}, not {value}: give the same "
                    "to go on with it, or train into a new folder"
                )

    def check_sources(self) -> None:
        """Refuse if a checkpoint that the training started from has changed. Earlier releases noted none."""
        earlier = self._settings() or {}
        with reading(self.path):
            footprints = TypeAdapter(dict[str, Footprint]).validate_python(earlier.get("footprints", {}))
            for name, footprint in footprints.items():
                if footprint.has_changed(earlier.get(name, "")):
                    raise InputError(
                        f"its {name}, {footprint.source}, has changed since it was trained; train into a new "
                        "folder"
                    )

    def begin(self, settings: Mapping[str, Any], footprints: Mapping[str, Footprint]) -> None:
        self.check(settings)
        noted = {name: footprint.model_dump() for name, footprint in footprints.items()}
        text = json.dumps({"format": _FORMAT, **settings, "footprints": noted}, indent=1)
        self._place(lambda draft: (draft / _SETTINGS).write_text(text), self.path)

    def kept(self, step: int) -> Path:
        return self.path / f"step-{step}"

    def keep(self, step: int, save: Writer) -> None:
        self._place(save, self.kept(step))

    def finish(self, save: Writer, losses: list[tuple[int, float]]) -> None:
        self._place(save, self.path)
        text = "step,loss\n" + "".join(f"{step},{loss:.6g}\n" for step, loss in losses)
        self._place(lambda draft: (draft / _LOSSES).write_text(text), self.path)
        shutil.rmtree(self.states, ignore_errors=True)

    def _settings(self) -> dict[str, Any] | None:
        """Those of the training in it, or None if it is unused."""
        with reading(self.path):
            if not (self.path / _SETTINGS).exists():
                if self.path.exists() and any(one.name not in (_DRAFT, _LOCK) for one in self.path.iterdir()):
                    raise InputError("it holds other files; train into a new folder")
                return None
            settings = TypeAdapter(dict[str, Any]).validate_json((self.path / _SETTINGS).read_bytes())
            if (found := settings.get("format", _FORMAT)) != _FORMAT:
                raise InputError(f"format {found} is not {_FORMAT}; a newer vlaprobe may go on with it")
        return settings

    def _place(self, write: Callable[[Path], object], target: Path) -> None:
        """Files are written aside and then renamed, so that none is ever seen half written."""
        draft = self.path / _DRAFT
        with writing(target):
            shutil.rmtree(draft, ignore_errors=True)
            draft.mkdir(parents=True)
            write(draft)
            for file in [one for one in draft.rglob("*") if one.is_file()]:
                (moved := target / file.relative_to(draft)).parent.mkdir(parents=True, exist_ok=True)
                file.replace(moved)
            shutil.rmtree(draft)
