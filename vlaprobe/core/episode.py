"""Which episodes a run holds. Each follows from the suite, the seed, the draw and its own name."""

import zlib
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cache

import numpy as np

from vlaprobe.core.arrays import Floats
from vlaprobe.core.task import Task
from vlaprobe.scenes.tabletop.suite import Instruction, Suite
from vlaprobe.scenes.task_suite import TaskSuite

NO_LAYOUT = np.zeros((0, 3))


@dataclass(frozen=True)
class EpisodeSpec:
    split: str
    index: int
    instruction: Instruction
    layout: Floats  # (things, 3): x, y, yaw; no rows in another simulator
    seed: int
    held: bool = False  # the named object starts in the hand
    open_box: str | None = None  # the one that starts so
    max_steps: int | None = None  # a limit of its own, below the run's
    experiment = ""  # a probe's episodes name theirs

    @property
    def task(self) -> Task:
        return self.instruction.task or Task((self.instruction.goal,))

    def policy_rng(self) -> np.random.Generator:
        """A stream of the episode's own, apart from the one that drew its layout."""
        return np.random.default_rng([self.seed, self.index, 1, zlib.crc32(self.split.encode())])


def make_episodes(
    suite: Suite | TaskSuite, names: Iterable[tuple[str, int]], seed: int, draw: int
) -> Iterator[EpisodeSpec]:
    """The episodes with these (split, index) names. Splits share layouts, index for index."""
    if isinstance(suite, TaskSuite):
        yield from (EpisodeSpec(*name, suite.task(*name).said, NO_LAYOUT, seed) for name in names)
        return
    instructions, scene_of = suite.instructions(draw), cache(suite.scene_of)
    for split, index in names:
        said = instructions[split][index % len(instructions[split])]
        layout, open_box = scene_of(split).start_of(said.task, np.random.default_rng([seed, index]))
        yield EpisodeSpec(
            split, index, suite.situated(split, said, layout, index), layout, seed, open_box=open_box
        )
