"""How a finished training can tell, without loading it, that a checkpoint it started from has changed."""

import os
from pathlib import Path
from typing import Self

from vlaprobe.adapters.checkpoints import Checkpoint
from vlaprobe.core.errors import InputError
from vlaprobe.records import Record


class Footprint(Record):
    source: str  # these two as the user gave them
    revision: str | None
    files: dict[str, tuple[int, int]]  # the size and time of each that was read; none on the hub

    @classmethod
    def of(cls, checkpoint: Checkpoint) -> Self:
        local = [] if checkpoint.revision else checkpoint.used
        stats = {name: (checkpoint.folder / name).stat() for name in local}
        return cls(
            source=checkpoint.source,
            revision=checkpoint.asked_revision,
            files={name: (stat.st_size, stat.st_mtime_ns) for name, stat in stats.items()},
        )

    def has_changed(self, identity: str) -> bool:
        """Whether the source's identity is now another. One that is gone or out of reach has not changed."""
        if self.files and not Path(os.path.expanduser(self.source)).is_dir():
            return False
        try:
            now = Checkpoint.open(self.source, self.revision)
        except InputError:
            return False
        if not now.files.issuperset(self.files):
            return True
        now.paths(self.files)
        if self.files and self.of(now) == self:  # hashing may take a minute, so only if they were touched
            return False
        return now.identity() != identity
