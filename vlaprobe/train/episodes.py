"""The episodes that a model may learn from: no held-out words or goals, and no layout of an evaluation."""

import itertools
from collections.abc import Iterator
from dataclasses import replace
from functools import partial

from vlaprobe.core.episode import EpisodeSpec, training_rng
from vlaprobe.core.errors import InputError
from vlaprobe.core.suite import Suite
from vlaprobe.core.task import NO_GOAL, TRAINING_SPLIT

FAILURES_ALLOWED = 50  # of the expert, beyond one for each success


def training_episodes(
    suite: Suite, split: str = TRAINING_SPLIT, seed: int = 0, draw: int = 0
) -> Iterator[EpisodeSpec]:
    """Return endless episodes of a split. A split that says what training does not is refused."""
    if not (taught := suite.training(draw).instructions):
        raise InputError(f"the suite {suite.name} has no split named {TRAINING_SPLIT!r} to learn from")
    instructions = (
        taught if split == TRAINING_SPLIT else suite.instructions(draw)[suite.choose_splits(split)[0]]
    )
    said, held_out = (
        {(one.text, one.goal) for one in taught},
        suite.describe(suite.first_split).held_out,
    )
    for one in instructions:
        if one.goal in held_out or (one.text, one.goal) not in said:
            leak = f"the pair {', '.join(one.goal)}" if one.goal in held_out else f"the wording {one.text!r}"
            raise InputError(f"split {split} cannot be demonstrated: {leak} is held out of training")
    names = zip(itertools.repeat(split), itertools.count())
    episodes = suite.episodes(names, seed, draw, partial(training_rng, seed))
    return (replace(one, training=True, memory={}) for one in episodes if one.instruction.goal != NO_GOAL)


def refuse_if_hopeless(kept: int, tried: int, advice: str) -> None:
    """Refuse to go on once the expert has failed in most episodes."""
    if tried > 2 * kept + FAILURES_ALLOWED:
        raise InputError(f"the expert succeeded in only {kept} of {tried} episodes: {advice}")
