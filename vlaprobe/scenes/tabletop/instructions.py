"""Holds the words for entities, and fills templates with them to make instructions."""

import itertools
import math
from collections.abc import Mapping
from typing import Annotated

import numpy as np
from pydantic import AfterValidator, Field

from vlaprobe.core.task import Instruction
from vlaprobe.records import Record
from vlaprobe.scenes.tabletop.chores import Binding, Chore
from vlaprobe.scenes.tabletop.scene import Scene
from vlaprobe.scenes.tabletop.splits import SplitRule

_MIN_PER_CHORE = 60  # instructions in a split; they repeat, since a plan depends on the layout too


def _not_blank(text: str) -> str:
    if not text.strip():
        raise ValueError("it is blank")
    return text


_Text = Annotated[str, AfterValidator(_not_blank)]
Texts = Annotated[tuple[_Text, ...], Field(min_length=1)]


class Words(Record):
    """The words by which instructions refer to one entity."""

    names: Texts  # one is drawn for each instruction
    synonym: _Text | None = None  # held out of training
    keywords: tuple[_Text, ...] = ()  # the keyword parser needs all of them; by default, the first name

    @property
    def identifying_words(self) -> tuple[str, ...]:
        """The keywords that tell this entity from the others."""
        return self.keywords or self.names[:1]


def balanced_order(templates: int, pairs: int) -> list[tuple[int, int]]:
    """Return every (template, pair) once, such that in any prefix their counts differ by at most one."""
    # Neighbours in a file tend to be alike, so stride through it by the golden section.
    stride = next(s for s in itertools.count(round(templates * 0.618)) if math.gcd(s, templates) == 1)
    lap = math.lcm(templates, pairs)
    return [(k * stride % templates, (k + k // lap) % pairs) for k in range(templates * pairs)]


def chore_instructions(
    chores: Mapping[str, Chore], words: Mapping[str, Words], rule: SplitRule, scene: Scene, draw: int
) -> list[Instruction]:
    """Return a split's instructions, in which the chores take turns."""
    rng, lists = np.random.default_rng(draw), []
    for kind, chore in chores.items():
        templates, bindings = chore.templates[str(rule.templates)], chore.bindings(scene, rule.pairs)
        order = balanced_order(len(templates), len(bindings))
        lists.append([(chore, kind, templates[t], bindings[c]) for t, c in order])
    turns = range(max(_MIN_PER_CHORE, *map(len, lists)))
    return [_fill_template(*listed[turn % len(listed)], words, rng) for turn in turns for listed in lists]


def _fill_template(
    chore: Chore,
    kind: str,
    template: str,
    binding: Binding,
    words: Mapping[str, Words],
    rng: np.random.Generator,
) -> Instruction:
    values, used = {}, {}
    for role, identity in binding.items():
        names = words[identity].names
        values[role] = names[rng.integers(len(names))]
        values[f"{role}_synonym"] = words[identity].synonym or values[role]
        used[role] = values[f"{role}_synonym" if f"{{{role}_synonym}}" in template else role]
    task, (obj, place) = chore.task(kind, binding), chore.steps[0]
    return Instruction(template.format(**values), task.steps[0], template, used[obj], used[place], task)
