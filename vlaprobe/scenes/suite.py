"""A suite: a scene, the words for what is in it, and the splits of its instructions."""

import itertools
import math
import string
import tomllib
from collections.abc import Sequence
from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import Annotated, Literal, Self

import numpy as np
from pydantic import Field, model_validator

from vlaprobe.assets import ASSETS
from vlaprobe.errors import InputError, UnknownNameError
from vlaprobe.plugins import load_plugin, plugins
from vlaprobe.records import Record, reading
from vlaprobe.scenes.goal import Goal
from vlaprobe.scenes.scene import Scene

TRAINING_SPLIT = "train"
_SLOTS = ("object", "destination", "object_synonym", "destination_synonym")
_Texts = Annotated[tuple[str, ...], Field(min_length=1)]


class Words(Record):
    names: _Texts  # one is drawn for each instruction
    synonym: str  # held out of training
    keywords: _Texts  # the keyword parser needs all of them


class SplitRule(Record):
    templates: str
    pairs: Literal["train", "held_out", "all"]


@dataclass(frozen=True)
class Instruction:
    text: str
    goal: Goal
    template: str
    object_words: str  # how the text names each half of the goal
    destination_words: str


@dataclass(frozen=True)
class Training:
    """All that a policy may learn from a suite before it is tested: nothing in here is held out."""

    instructions: tuple[Instruction, ...]
    object_keywords: dict[str, tuple[str, ...]]
    destination_keywords: dict[str, tuple[str, ...]]


class Suite(Record):
    name: str
    description: str = ""
    held_out_pairs: tuple[Goal, ...] = ()
    scene: Scene
    words: dict[str, Words]
    templates: dict[str, _Texts]
    splits: Annotated[dict[str, SplitRule], Field(min_length=1)]

    def instructions(self, draw: int = 0) -> dict[str, list[Instruction]]:
        """Each split's instructions, in the order that episodes take them. `draw` picks the names."""
        rng = np.random.default_rng(draw)
        splits = {}
        for split, rule in self.splits.items():
            templates, pairs = self.templates[rule.templates], self._pairs(rule)
            grid = [[self._word(template, goal, rng) for goal in pairs] for template in templates]
            splits[split] = [grid[row][column] for row, column in _balanced_order(len(templates), len(pairs))]
        return splits

    def training(self, draw: int = 0) -> Training:
        return Training(
            instructions=tuple(self.instructions(draw).get(TRAINING_SPLIT, ())),
            object_keywords={name: self.words[name].keywords for name in self.scene.objects},
            destination_keywords={name: self.words[name].keywords for name in self.scene.destinations},
        )

    def scene_of(self, split: str) -> Scene:
        """The scene in which a split's episodes are played."""
        return self.scene

    def with_options(self, **options: object) -> Self:
        """The same suite with these keys of its scene replaced. None leaves one as it is."""
        given = {key: value for key, value in options.items() if value is not None}
        with reading("invalid option"):
            return self.model_copy(update={"scene": Scene.model_validate(dict(self.scene) | given)})

    def choose_splits(self, names: str | Sequence[str] | None) -> list[str]:
        """The named splits in the suite's order, or all of them."""
        wanted = [names] if isinstance(names, str) else names or self.splits
        for name in wanted:
            if name not in self.splits:
                raise UnknownNameError("split", name, self.splits)
        return [name for name in self.splits if name in wanted]

    def _pairs(self, rule: SplitRule) -> list[Goal]:
        if rule.pairs == "held_out":
            return list(self.held_out_pairs)
        every = itertools.starmap(Goal, itertools.product(self.scene.objects, self.scene.destinations))
        return [goal for goal in every if rule.pairs == "all" or goal not in self.held_out_pairs]

    def _word(self, template: str, goal: Goal, rng: np.random.Generator) -> Instruction:
        slots, used = {}, {}
        for role, identity in goal._asdict().items():
            words = self.words[identity]
            slots[role] = words.names[rng.integers(len(words.names))]
            slots[f"{role}_synonym"] = words.synonym
            used[role] = words.synonym if f"{{{role}_synonym}}" in template else slots[role]
        return Instruction(template.format(**slots), goal, template, used["object"], used["destination"])

    @model_validator(mode="after")
    def _check_references(self) -> Self:
        objects, destinations = self.scene.objects, self.scene.destinations
        if shared := objects.keys() & destinations.keys():
            raise InputError(f"{min(shared)!r} is both an object and a destination")
        for identity in [*objects, *destinations]:
            if identity not in self.words:
                raise InputError(f"[words] has no entry for {identity!r}")
        for goal in self.held_out_pairs:
            goal.check(objects, destinations)
        for template in itertools.chain(*self.templates.values()):
            for _, slot, _, _ in string.Formatter().parse(template):
                if slot is not None and slot not in _SLOTS:
                    raise UnknownNameError("template slot", slot, _SLOTS)
        for split, rule in self.splits.items():
            if rule.templates not in self.templates:
                raise UnknownNameError("list of templates", rule.templates, self.templates)
            if not self._pairs(rule):
                raise InputError(f"split {split!r} has no pairs: see held_out_pairs")
        return self


def _balanced_order(templates: int, pairs: int) -> list[tuple[int, int]]:
    """Every (template, pair) once, such that in any prefix the counts of each differ by at most one."""
    # Neighbours in a file tend to be alike, so stride through it by the golden section.
    stride = next(s for s in itertools.count(round(templates * 0.618)) if math.gcd(s, templates) == 1)
    lap = math.lcm(templates, pairs)
    return [(k * stride % templates, (k + k // lap) % pairs) for k in range(templates * pairs)]


def built_in_suites() -> dict[str, Path]:
    return {path.stem: path for path in sorted((ASSETS / "suites").glob("*.toml"))}


def load_suite(source: str | PathLike[str] | Suite) -> Suite:
    """A built-in suite by name, or a TOML file."""
    if isinstance(source, Suite):
        return source
    if source not in built_in_suites() and source in plugins("suites"):
        if not isinstance(offered := load_plugin("suites", str(source)), Path | Suite):
            raise InputError(f"the plugin {source} is neither a pathlib.Path nor a Suite")
        return load_suite(offered)
    built_in = built_in_suites()
    path = built_in.get(str(source), Path(source))
    if not path.suffix and not path.is_file():
        raise UnknownNameError("suite", str(source), [*built_in, "or a .toml file"])
    with reading(source):
        return Suite.model_validate(tomllib.loads(path.read_text(encoding="utf-8-sig")))
