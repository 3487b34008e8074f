"""A suite: a scene, the words for what is in it, and the splits of its instructions."""

import itertools
import os
import tomllib
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Self

import numpy as np
from pydantic import Field, model_validator

from vlaprobe.assets import ASSETS
from vlaprobe.core.arrays import Floats
from vlaprobe.core.errors import InputError, UnknownNameError
from vlaprobe.core.task import Goal
from vlaprobe.plugins import load_plugin, plugins
from vlaprobe.records import Record, added, reading, refuse_if_huge
from vlaprobe.scenes import libero
from vlaprobe.scenes.tabletop import spreadsheet
from vlaprobe.scenes.tabletop.chores import Binding, Chore, slots_in
from vlaprobe.scenes.tabletop.instructions import Instruction as Instruction
from vlaprobe.scenes.tabletop.instructions import Texts, Words, balanced_order, chore_instructions
from vlaprobe.scenes.tabletop.instructions import Training as Training
from vlaprobe.scenes.tabletop.relations import ROBOT, describe
from vlaprobe.scenes.tabletop.scene import Scene
from vlaprobe.scenes.tabletop.splits import SceneChange, SplitRule

TRAINING_SPLIT = "train"
_SLOTS = ("object", "destination", "object_synonym", "destination_synonym")


class Suite(Record):
    name: str
    description: str = ""
    held_out_pairs: tuple[Goal, ...] = ()
    scene: Scene
    words: dict[str, Words]
    templates: dict[str, Texts] = {}
    chores: dict[str, Chore] = added({})  # tasks of several steps, in place of the pairs and templates
    splits: Annotated[dict[str, SplitRule], Field(min_length=1)]
    study: SplitRule | None = None  # what policies learn from, if it is not a split to be played

    @property
    def training_rule(self) -> SplitRule | None:
        return self.study or self.splits.get(TRAINING_SPLIT)

    def instructions(self, draw: int = 0) -> dict[str, list[Instruction]]:
        """Each split's instructions, in the order that episodes take them. `draw` picks the names.

        A split of relations is worded for the layouts of seed 0; `situated` words it for another.
        """
        named = zip(self.splits, self._named(self.splits.values(), draw), strict=True)
        return {split: self._at_seed_0(split, listed) for split, listed in named}

    def refuse_chores(self, why: str) -> None:
        """For whatever needs each instruction to be one object and one destination."""
        if self.chores:
            raise InputError(f"{why}, and the goals of {self.name} have several steps")

    def situated(self, split: str, instruction: Instruction, layout: Floats, index: int) -> Instruction:
        """The instruction as it is said at this layout, which matters only in a split of relations."""
        if not (relations := self.splits[split].relations):
            return instruction
        scene = self.scene_of(split)
        marks = {name: " ".join(self.words[name].marks) for name in scene.objects}
        words = describe(relations, instruction.goal.object, scene, layout, marks, index)
        slots = {
            slot: words if slot.startswith("object") else instruction.destination_words for slot in _SLOTS
        }
        return replace(instruction, text=instruction.template.format(**slots), object_words=words)

    def reworded(self, instruction: Instruction, goal: Goal) -> Instruction:
        """The same template about `goal`. Names keep their place in the list: red block, blue block."""
        used = instruction.object_words, instruction.destination_words
        names = (self.words[identity].names for identity in instruction.goal)
        picks = [
            listed.index(words) if words in listed else 0 for listed, words in zip(names, used, strict=True)
        ]
        return self._word(instruction.template, goal, picks)

    def training(self, draw: int = 0) -> Training:
        taught = next(self._named([self.study], draw)) if self.study else []
        if TRAINING_SPLIT in self.splits:
            named = zip(self.splits, self._named(self.splits.values(), draw), strict=True)
            taught = next(
                self._at_seed_0(split, listed) for split, listed in named if split == TRAINING_SPLIT
            )
        return Training(
            instructions=tuple(taught),
            object_keywords={name: self.words[name].marks for name in self.scene.objects},
            destination_keywords={name: self.words[name].marks for name in self.scene.destinations},
        )

    def scene_of(self, split: str) -> Scene:
        """The scene in which a split's episodes are played."""
        if split not in self.splits:
            raise UnknownNameError("split", split, self.splits)
        return self.splits[split].scene.apply(self.scene)

    def by_scene(self, splits: Iterable[str]) -> list[tuple[Scene, list[str]]]:
        """These splits, with those that share a scene together."""
        groups: dict[str, tuple[Scene, list[str]]] = {}
        for split in splits:
            scene = self.scene_of(split)
            groups.setdefault(scene.model_dump_json(), (scene, []))[1].append(split)
        return list(groups.values())

    def with_options(self, **options: object) -> Self:
        """The same suite with these keys of its scene replaced. None leaves one as it is."""
        given = {key: value for key, value in options.items() if value is not None}
        with reading("invalid option"):
            return self.model_copy(update={"scene": Scene.model_validate(dict(self.scene) | given)})

    def choose_splits(self, names: str | Sequence[str] | None) -> list[str]:
        """The named splits in the suite's order, or all of them."""
        return chosen_splits(self.splits, names)

    def pairs(self, rule: SplitRule) -> list[Goal]:
        """The goals that fill a split's templates."""
        scene = rule.scene.apply(self.scene)
        # A new thing is held out with whatever the one whose place it takes was.
        roles = (self.scene.objects, scene.objects), (self.scene.destinations, scene.destinations)
        heirs = {old: new for both in roles for old, new in zip(*both, strict=False) if old in scene.absent}
        held_out = [Goal(*(heirs.get(name, name) for name in goal)) for goal in self.held_out_pairs]
        every = list(itertools.starmap(Goal, itertools.product(scene.objects, scene.destinations)))
        pairs = {"all": every, "held_out": held_out, "train": [one for one in every if one not in held_out]}
        targets = rule.targets or scene.objects
        return [goal for goal in pairs[rule.pairs] if goal in every and goal.object in targets]

    def _at_seed_0(self, split: str, listed: list[Instruction]) -> list[Instruction]:
        if not self.splits[split].relations:
            return listed
        scene = self.scene_of(split)
        return [self.situated(split, one, scene.layout_of(0, i), i) for i, one in enumerate(listed)]

    def _named(self, rules: Iterable[SplitRule], draw: int) -> Iterator[list[Instruction]]:
        """Splits with the same templates and pairs draw the same names, so that only their scenes differ."""
        rng = np.random.default_rng(draw)
        drawn: dict[object, list[list[list[int]]]] = {}
        for rule in rules:
            if rule.templates is None:
                yield [Instruction(one.text, one.goal, one.text, *one.goal) for one in rule.instructions]
            elif self.chores:
                yield chore_instructions(self.chores, self.words, rule, rule.scene.apply(self.scene), draw)
            else:
                templates, pairs = self.templates[rule.templates], self.pairs(rule)
                if (key := (rule.templates, rule.pairs, len(pairs))) not in drawn:
                    counts = [[len(self.words[identity].names) for identity in goal] for goal in pairs]
                    drawn[key] = [
                        [[int(rng.integers(n)) for n in both] for both in counts] for _ in templates
                    ]
                order = balanced_order(len(templates), len(pairs))
                yield [self._word(templates[t], pairs[p], drawn[key][t][p]) for t, p in order]

    def _word(self, template: str, goal: Goal, picks: Sequence[int]) -> Instruction:
        slots, used = {}, []
        for role, identity, pick in zip(Goal._fields, goal, picks, strict=True):
            words = self.words[identity]
            slots[role] = words.names[pick % len(words.names)]
            slots[f"{role}_synonym"] = words.synonym or slots[role]
            used.append(slots[f"{role}_synonym" if f"{{{role}_synonym}}" in template else role])
        return Instruction(template.format(**slots), goal, template, used[0], used[1])

    @model_validator(mode="after")
    def _check_references(self) -> Self:
        for goal in self.held_out_pairs:
            goal.check(self.scene.objects, self.scene.destinations)
        for template in itertools.chain(*self.templates.values()):
            with reading(f"template {template!r}"):
                _check_slots(template)
        if TRAINING_SPLIT in self.splits and self.study:
            raise InputError(f"`study` is for a suite with no split named {TRAINING_SPLIT!r}")
        if self.training_rule and self.training_rule.scene != SceneChange():
            raise InputError("training takes [scene] as it is; other splits may change it")
        self._check_words(self.scene)
        if self.chores and (self.templates or self.held_out_pairs):
            raise InputError("each chore has its own templates and held_out; remove the suite's")
        for kind, chore in self.chores.items():
            with reading(f"chore {kind!r}"):
                chore.check(self.scene)
                chore.check_held_out(self.scene)
        for split, rule in [*self.splits.items(), *([("study", self.study)] if self.study else [])]:
            with reading(f"split {split!r}"):
                check_split_name(split)
                self._check_split(rule)
        return self

    def _check_words(self, scene: Scene) -> None:
        for identity in [*scene.objects, *scene.destinations]:
            if identity not in self.words:
                raise InputError(f"[words] has no entry for {identity!r}")

    def _check_split(self, rule: SplitRule) -> None:
        scene = rule.scene.apply(self.scene)
        self._check_words(scene)
        if self.chores:
            for kind, chore in self.chores.items():
                with reading(f"chore {kind!r}"):
                    self._check_chore(chore, rule, scene)
            return
        if scene.boxes:
            raise InputError("a scene with lids needs [chores]")
        for listed in rule.instructions:
            listed.goal.check(scene.objects, scene.destinations)
        for target in rule.targets:
            if target not in scene.objects:
                raise UnknownNameError("target", target, scene.objects)
        for relation in rule.relations:
            if relation.landmark not in (None, ROBOT, *scene.destinations):
                raise UnknownNameError("landmark", relation.landmark, [ROBOT, *scene.destinations])
        if rule.relations and (scene.clutter or len(scene.objects) < 2):
            raise InputError("relations need two or more objects, and no clutter")
        if rule.templates is None:
            return
        if rule.templates not in self.templates:
            raise UnknownNameError("list of templates", rule.templates, self.templates)
        if not (pairs := self.pairs(rule)):
            raise InputError("it has no pairs: see held_out_pairs")
        for template, goal in itertools.product(self.templates[rule.templates], pairs):
            self._check_synonyms(template, goal._asdict())

    def _check_chore(self, chore: Chore, rule: SplitRule, scene: Scene) -> None:
        if rule.templates is None or rule.targets or rule.relations:
            raise InputError("a split of chores takes templates, pairs and scene alone")
        if rule.templates not in chore.templates:
            raise UnknownNameError("list of templates", rule.templates, chore.templates)
        chore.check(scene)
        if not (bindings := chore.bindings(scene, rule.pairs)):
            raise InputError("it has no goals: see held_out")
        for template, binding in itertools.product(chore.templates[rule.templates], bindings):
            self._check_synonyms(template, binding)

    def _check_synonyms(self, template: str, binding: Binding) -> None:
        for role, identity in binding.items():
            if f"{{{role}_synonym}}" in template and not self.words[identity].synonym:
                raise InputError(f"{template!r} needs a synonym for {identity!r} in [words]")


def check_split_name(split: str) -> None:
    if "/" in split or not split.strip():
        raise InputError("a split needs a name without '/', since episodes are named split/index")


def chosen_splits(splits: Collection[str], names: str | Sequence[str] | None) -> list[str]:
    wanted = [names] if isinstance(names, str) else names or splits
    for name in wanted:
        if name not in splits:
            raise UnknownNameError("split", name, splits)
    return [name for name in splits if name in wanted]


def _check_slots(template: str) -> None:
    for slot in slots_in(template):
        if slot not in _SLOTS:
            raise UnknownNameError("template slot", slot, _SLOTS)


def built_in_suites() -> dict[str, Path]:
    """The default comes first."""
    paths = sorted((ASSETS / "suites").glob("*.toml"), key=lambda path: (path.stem != "cubes", path.stem))
    return {path.stem: path for path in paths}


def load_suite(source: str | os.PathLike[str] | Suite) -> Suite:
    """A built-in suite by name, a TOML file, or a CSV file of instructions on the `cubes` scene."""
    if isinstance(source, Suite):
        return source
    if source in libero.STEP_LIMITS:
        raise InputError(f"{source} is played by LIBERO itself, and only `run` takes it")
    if source not in built_in_suites() and source in plugins("suites"):
        if not isinstance(offered := load_plugin("suites", str(source)), Path | Suite):
            raise InputError(f"the plugin {source} is neither a pathlib.Path nor a Suite")
        return load_suite(offered)
    built_in = built_in_suites()
    path = built_in.get(str(source), Path(os.path.expanduser(source)))
    if not path.suffix and not path.is_file():
        raise UnknownNameError(
            "suite", str(source), [*built_in, *libero.STEP_LIMITS, "or a .toml or .csv file"]
        )
    with reading(source):
        refuse_if_huge(path)
        if path.suffix.lower() in spreadsheet.SUFFIXES:
            return _from_spreadsheet(path)
        if path.suffix.lower() in (".xlsx", ".xls", ".ods", ".numbers"):
            raise InputError('save the sheet as "CSV UTF-8" first')
        content = tomllib.loads(path.read_text(encoding="utf-8-sig"))
        return Suite.model_validate(content, context={"folder": path.parent})


def _from_spreadsheet(path: Path) -> Suite:
    """With no `train` rows of its own, policies study those of `cubes`."""
    cubes = load_suite("cubes")
    splits = spreadsheet.read_splits(path, cubes.scene, known_splits=[TRAINING_SPLIT])
    return Suite(
        name=path.stem,
        scene=cubes.scene,
        words=cubes.words,
        templates={TRAINING_SPLIT: cubes.templates[TRAINING_SPLIT]},
        splits={name: SplitRule(instructions=tuple(rows)) for name, rows in splits.items()},
        study=None if TRAINING_SPLIT in splits else cubes.splits[TRAINING_SPLIT],
        held_out_pairs=() if TRAINING_SPLIT in splits else cubes.held_out_pairs,
    )
