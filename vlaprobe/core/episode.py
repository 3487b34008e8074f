"""The specification of an episode, from which any environment starts it in the same way."""

import zlib
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from vlaprobe.core.arrays import Floats
from vlaprobe.core.edits import Edit, SwapObjects
from vlaprobe.core.task import Instruction, Task

_NO_LAYOUT = np.zeros((0, 3))
_LAYOUT_STREAM, _POLICY_STREAM = 1, 2


@dataclass(frozen=True)
class EpisodeSpec:
    """One episode, before it is rolled out. It follows from the suite, the seed and its name."""

    split: str
    index: int
    seed: int
    instruction: Instruction
    objects: tuple[str, ...]  # all that its scene has
    destinations: tuple[str, ...]
    # Each object's x, y and yaw. It has no rows where the environment places the objects itself.
    layout: Floats = field(default_factory=lambda: _NO_LAYOUT)
    layout_seed: int | None = None  # asks for a new layout, in place of the benchmark's own for this index
    options: Mapping[str, Any] = field(default_factory=dict)  # whatever else the benchmark's `reset` needs
    edits: tuple[Edit | SwapObjects, ...] = ()  # made before the policy's first step
    max_steps: int | None = None  # a limit of its own, below the run's
    experiment: str = ""  # set in a probe
    training: bool = False  # set in a demonstration, whose random numbers no evaluation shares
    memory: dict[Any, Any] | None = None  # becomes `obs.memory`, for a caller that reads it afterwards

    @property
    def task(self) -> Task:
        """The predicates that it asks for."""
        return self.instruction.task or Task.placing(self.instruction.goal)

    def layout_rng(self) -> np.random.Generator:
        """Return the generator from which an environment should place the objects."""
        return np.random.default_rng(
            [self.seed, self.index] if self.layout_seed is None else self.layout_seed
        )

    def policy_rng(self) -> np.random.Generator:
        """Return the generator that becomes `obs.rng`, which is independent of the layout's."""
        if self.training:
            return training_rng(self.seed, self.index, _POLICY_STREAM)
        return np.random.default_rng([self.seed, self.index, 1, zlib.crc32(self.split.encode())])


def training_rng(seed: int, index: int, stream: int = _LAYOUT_STREAM) -> np.random.Generator:
    """Return a generator for a demonstration. Evaluations use no spawn key, so none draws its numbers."""
    return np.random.default_rng(np.random.SeedSequence([seed, index], spawn_key=[stream]))
