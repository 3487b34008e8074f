"""What runs in a worker's process, which holds one copy of the policies and never touches the run folder."""

import os
import sys
from dataclasses import dataclass, replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Self

from vlaprobe.adapters.credentials import redact
from vlaprobe.adapters.loading import Named, load, user_file
from vlaprobe.core.errors import InputError
from vlaprobe.evaluate.evaluator import LocalEvaluator, MakeEpisodes, RunRequest, RunSetup
from vlaprobe.evaluate.job_queue import Job
from vlaprobe.evaluate.rollout.batch import Finished
from vlaprobe.records import reading

_evaluator: LocalEvaluator
_scratch: TemporaryDirectory[str]


@dataclass(frozen=True)
class PolicyPayload:
    """A policy's name, with its file if it has one, for a machine that may lack that file."""

    name: str
    file: str | None = None
    source: bytes = b""

    @classmethod
    def pack(cls, policy: Named) -> Self:
        """Return the payload of a policy's name."""
        if not isinstance(policy, str):
            raise InputError("each replica loads its own policy, so give its name, as in 'mine.py:Mine'")
        if not (file := user_file(policy)):
            return cls(policy)
        with reading(file):
            return cls(policy, file, Path(os.path.expanduser(file)).read_bytes())

    def unpack(self, folder: Path) -> Named:
        """Return the name, or the policy as loaded from a copy of its file in `folder`."""
        if self.file is None:
            return self.name
        own = Path(os.path.expanduser(self.file))
        if own.is_file() and own.read_bytes() == self.source:
            return self.name  # in resources, it can import its neighbours
        folder.mkdir()
        (folder / own.name).write_bytes(self.source)
        policy = load(name := self.name.replace(self.file, str(folder / own.name), 1))
        if policy.label == redact(name):
            policy.label = redact(self.name)
        return policy


def start(request: RunRequest, payloads: list[PolicyPayload]) -> RunSetup | str:
    """Load the policies. A refusal comes back as its message, to tell it from the loss of the worker."""
    global _evaluator, _scratch
    _scratch, sys.stdout = TemporaryDirectory(), sys.stderr
    try:
        policies = [payload.unpack(Path(_scratch.name, str(n))) for n, payload in enumerate(payloads)]
        _evaluator = LocalEvaluator(replace(request, policies=policies))
    except InputError as error:
        return str(error)
    return _evaluator.setup


def run(label: str, make_episodes: MakeEpisodes, jobs: list[Job]) -> tuple[Finished, list[str]]:
    """Roll out jobs that share a scene, and return their episodes and the warnings that arose."""
    finished: Finished = []
    warnings: set[str] = set()

    def on_finished(ended: Finished, _under_way: float, so_far: list[str]) -> None:
        finished.extend(ended)
        warnings.update(so_far)

    _evaluator.run_episodes(
        label, jobs[0][1], make_episodes(_evaluator.setup.settings, jobs), len(jobs), on_finished
    )
    return finished, sorted(warnings)
