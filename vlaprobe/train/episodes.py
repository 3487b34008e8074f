"""The episodes that a model may learn from: no held-out words or goals, and no layout of an evaluation."""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from vlaprobe.core.episode import EpisodeSpec
from vlaprobe.core.errors import InputError
from vlaprobe.core.task import Goal
from vlaprobe.scenes.tabletop.scene import Scene
from vlaprobe.scenes.tabletop.suite import TRAINING_SPLIT, Instruction, Suite

_LAYOUTS, _NOISE = 1, 2
FAILURES_ALLOWED = 50  # of the expert, beyond one for each success


def training_rng(seed: int, index: int, stream: int = _LAYOUTS) -> np.random.Generator:
    """Evaluations seed theirs without a spawn key, so none of them can draw the same numbers."""
    return np.random.default_rng(np.random.SeedSequence([seed, index], spawn_key=[stream]))


@dataclass(frozen=True)
class _TrainingEpisode(EpisodeSpec):
    def policy_rng(self) -> np.random.Generator:
        return training_rng(self.seed, self.index, _NOISE)


def training_episodes(
    suite: Suite, split: str = TRAINING_SPLIT, seed: int = 0, draw: int = 0
) -> tuple[Scene, Iterator[EpisodeSpec]]:
    """The split's scene, and endless episodes in it. Refuses a split that says what training does not."""
    taught = suite.training(draw).instructions
    if not taught:
        raise InputError(f"the suite {suite.name} has no split named {TRAINING_SPLIT!r} to learn from")
    scene, instructions = (
        (suite.scene, taught)
        if split == TRAINING_SPLIT
        else (suite.scene_of(split), tuple(suite.instructions(draw)[split]))
    )
    said = {(instruction.text, instruction.goal) for instruction in taught}
    for instruction in instructions:
        if leak := _held_out(instruction, said, suite):
            raise InputError(f"split {split} cannot be demonstrated: {leak} is held out of training")

    def episode(index: int, instruction: Instruction) -> EpisodeSpec:
        layout, open_box = scene.start_of(instruction.task, training_rng(seed, index))
        if split in suite.splits:  # "the leftmost cube" must be true of this layout
            instruction = suite.situated(split, instruction, layout, index)
        return _TrainingEpisode(split, index, instruction, layout, seed, open_box=open_box)

    return scene, itertools.starmap(episode, enumerate(itertools.cycle(instructions)))


def refuse_if_hopeless(kept: int, tried: int, advice: str) -> None:
    if tried > 2 * kept + FAILURES_ALLOWED:
        raise InputError(f"the expert succeeded in only {kept} of {tried} episodes: {advice}")


def _held_out(instruction: Instruction, said: set[tuple[str, Goal]], suite: Suite) -> str | None:
    if instruction.goal in suite.held_out_pairs:
        return f"the pair {instruction.goal.object}, {instruction.goal.destination}"
    return None if (instruction.text, instruction.goal) in said else f"the wording {instruction.text!r}"
