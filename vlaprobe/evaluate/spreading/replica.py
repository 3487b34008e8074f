"""What runs in a worker's process, which holds one copy of the policies and never touches the run folder."""

import os
import sys
from dataclasses import dataclass, replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Self

from vlaprobe.adapters.credentials import redact
from vlaprobe.adapters.loading import Named, load, user_file
from vlaprobe.adapters.policy import Policy
from vlaprobe.errors import InputError
from vlaprobe.evaluate.playing.backlog import Job
from vlaprobe.evaluate.playing.players import Design, Lineup, LocalPlayer, Request
from vlaprobe.evaluate.storage.parts import Judged
from vlaprobe.records import reading

_player: LocalPlayer
_scratch: TemporaryDirectory[str]


@dataclass(frozen=True)
class Parcel:
    """A policy's name, with its file if it has one, for a machine that may lack that file."""

    name: str
    file: str | None = None
    source: bytes = b""

    @classmethod
    def pack(cls, policy: Named) -> Self:
        if not isinstance(policy, str):
            raise InputError("each replica loads its own policy, so give its name, as in 'mine.py:Mine'")
        if not (file := user_file(policy)):
            return cls(policy)
        with reading(file):
            return cls(policy, file, Path(os.path.expanduser(file)).read_bytes())

    def unpack(self, folder: Path) -> Policy:
        if self.file is None:
            return load(self.name)
        own = Path(os.path.expanduser(self.file))
        if own.is_file() and own.read_bytes() == self.source:
            return load(self.name)  # in place, it can import its neighbours
        folder.mkdir()
        (folder / own.name).write_bytes(self.source)
        policy = load(name := self.name.replace(self.file, str(folder / own.name), 1))
        if policy.label == redact(name):
            policy.label = redact(self.name)
        return policy


def start(request: Request, parcels: list[Parcel]) -> Lineup | str:
    """Load the policies. A refusal comes back as its message, to tell it from the loss of the worker."""
    global _player, _scratch
    _scratch, sys.stdout = TemporaryDirectory(), sys.stderr
    try:
        policies = [parcel.unpack(Path(_scratch.name, str(n))) for n, parcel in enumerate(parcels)]
        _player = LocalPlayer(replace(request, policies=policies))
    except InputError as error:
        return str(error)
    return _player.lineup


def play(label: str, design: Design, jobs: list[Job]) -> list[Judged]:
    """The jobs share a scene."""
    judged: list[Judged] = []
    episodes = design(_player.lineup.settings, jobs)
    _player.play_episodes(label, jobs[0][1], episodes, len(jobs), lambda ended, _: judged.extend(ended))
    return judged
