"""The suites of the tabletop, whose instructions are made from templates."""

import itertools
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cache
from typing import Annotated, Self

import numpy as np
from pydantic import Field, model_validator

from vlaprobe.core.arrays import Floats
from vlaprobe.core.episode import EpisodeSpec
from vlaprobe.core.errors import InputError, UnknownNameError
from vlaprobe.core.suite import LayoutRng, SplitInfo, Suite, check_split_name
from vlaprobe.core.task import TRAINING_SPLIT, Goal, Instruction, Training
from vlaprobe.records import Record, added, reading
from vlaprobe.scenes.tabletop.chores import Binding, Chore, placeholders_in
from vlaprobe.scenes.tabletop.instructions import Texts, Words, balanced_order, chore_instructions
from vlaprobe.scenes.tabletop.placement import sample_start
from vlaprobe.scenes.tabletop.relations import ROBOT, describe
from vlaprobe.scenes.tabletop.scene import Scene
from vlaprobe.scenes.tabletop.splits import SceneChange, SplitRule

_SLOTS = ("object", "destination", "object_synonym", "destination_synonym")


class TabletopSuite(Record, Suite):
    """A tabletop scene, the words for what is in it, and the rules that make each split."""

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
        """The rule for what policies learn from."""
        return self.study or self.splits.get(TRAINING_SPLIT)

    def instructions(self, draw: int = 0) -> dict[str, list[Instruction]]:
        """Return each split's instructions. A split of relations is worded for the layouts of seed 0."""
        return {split: self._at_seed_0(split, listed) for split, listed in self._by_split(draw)}

    def training(self, draw: int = 0) -> Training:
        return Training(
            instructions=tuple(self._at_seed_0(TRAINING_SPLIT, self._listed(TRAINING_SPLIT, draw))),
            object_keywords={name: self.words[name].identifying_words for name in self.scene.objects},
            destination_keywords={
                name: self.words[name].identifying_words for name in self.scene.destinations
            },
        )

    def episodes(
        self, names: Iterable[tuple[str, int]], seed: int = 0, draw: int = 0, layouts: LayoutRng | None = None
    ) -> Iterator[EpisodeSpec]:
        """Yield these episodes. Splits share their layouts, index for index."""

        @cache
        def of_split(split: str) -> tuple[Scene, list[Instruction], tuple[str, ...], tuple[str, ...]]:
            scene = self.scene_of(split)
            return scene, self._listed(split, draw), tuple(scene.movables), tuple(scene.destinations)

        for split, index in names:
            scene, listed, objects, destinations = of_split(split)
            said = listed[index % len(listed)]
            rng = np.random.default_rng([seed, index]) if layouts is None else layouts(index)
            layout, open_box = sample_start(scene, rng, said.task)
            said = self._at_layout(split, said, layout, index)
            yield EpisodeSpec(
                split, index, seed, said, objects, destinations, layout, options={"open": open_box}
            )

    def alternatives(self, episode: EpisodeSpec, role: str) -> list[EpisodeSpec]:
        said, split = episode.instruction, episode.split
        names = self.scene_of(split).objects if role == "object" else episode.destinations
        goals = [said.goal._replace(**{role: name}) for name in names if name not in said.goal]
        if self.splits[split].instructions or said.task:  # these have no placeholders to fill anew
            return [replace(episode, instruction=replace(said, goal=goal)) for goal in goals]
        # Names keep their place in the list, so that the red block becomes the blue block.
        lists = zip(
            (self.words[name].names for name in said.goal),
            (said.object_words, said.destination_words),
            strict=True,
        )
        picks = [listed.index(words) if words in listed else 0 for listed, words in lists]
        reworded = (self._word(said.template, goal, picks) for goal in goals)
        return [
            replace(episode, instruction=self._at_layout(split, one, episode.layout, episode.index))
            for one in reworded
        ]

    def describe(self, split: str, episodes: int | None = None) -> SplitInfo:
        scene, rule = self.scene_of(split), self.splits[split]
        return SplitInfo(
            objects=list(scene.movables),
            targets=list(scene.objects),
            destinations=list(scene.destinations),
            object_choices=len(rule.targets or scene.objects),
            destination_choices=len(scene.destinations),
            relational=bool(rule.relations),
            held_out=self.held_out_pairs,
            only_held_out=rule.pairs == "held_out",
            task_kinds=list(self.chores),
            destination_centres=np.array([place.centre for place in scene.destinations.values()]),
            appearance={name: one.appearance for name, one in scene.movables.items()},
        )

    def options(self) -> Mapping[str, object]:
        return self.scene.model_dump(include={"robot", "renderer", "meshes"})

    def require_single_step(self, why: str) -> None:
        if self.chores:
            raise InputError(f"{why}, and the goals of {self.name} have several steps")

    def scene_of(self, split: str) -> Scene:
        """Return the scene of a split's episodes."""
        if split not in self.splits and not (split == TRAINING_SPLIT and self.study):
            raise UnknownNameError("split", split, self.splits)
        return self.splits[split].scene.apply(self.scene) if split in self.splits else self.scene

    def by_scene(self, splits: Iterable[str]) -> list[tuple[Scene, list[str]]]:
        """Group these splits by their scenes."""
        groups: dict[str, tuple[Scene, list[str]]] = {}
        for split in splits:
            scene = self.scene_of(split)
            groups.setdefault(scene.model_dump_json(), (scene, []))[1].append(split)
        return list(groups.values())

    def with_options(self, **options: object) -> Self:
        """Return the same suite with these keys of its scene replaced. None leaves one as it is."""
        given = {key: value for key, value in options.items() if value is not None}
        with reading("invalid option"):
            return self.model_copy(update={"scene": Scene.model_validate(dict(self.scene) | given)})

    def pairs(self, rule: SplitRule) -> list[Goal]:
        """Return the goals that fill a split's templates."""
        scene = rule.scene.apply(self.scene)
        # A new thing is held out with whatever the one whose place it takes was.
        roles = (self.scene.objects, scene.objects), (self.scene.destinations, scene.destinations)
        heirs = {old: new for both in roles for old, new in zip(*both, strict=False) if old in scene.absent}
        held_out = [Goal(*(heirs.get(name, name) for name in goal)) for goal in self.held_out_pairs]
        every = list(itertools.starmap(Goal, itertools.product(scene.objects, scene.destinations)))
        pairs = {"all": every, "held_out": held_out, "train": [one for one in every if one not in held_out]}
        targets = rule.targets or scene.objects
        return [goal for goal in pairs[rule.pairs] if goal in every and goal.object in targets]

    def _by_split(self, draw: int) -> Iterator[tuple[str, list[Instruction]]]:
        return zip(self.splits, self._named(self.splits.values(), draw), strict=True)

    def _listed(self, split: str, draw: int) -> list[Instruction]:
        if split == TRAINING_SPLIT and self.study:
            return next(self._named([self.study], draw))
        return next((listed for name, listed in self._by_split(draw) if name == split), [])

    def _at_layout(self, split: str, instruction: Instruction, layout: Floats, index: int) -> Instruction:
        """Return the instruction as it is said at this layout, which matters only in a split of relations."""
        if split not in self.splits or not (relations := self.splits[split].relations):
            return instruction
        scene = self.scene_of(split)
        marks = {name: " ".join(self.words[name].identifying_words) for name in scene.objects}
        words = describe(relations, instruction.goal.object, scene, layout, marks, index)
        slots = {
            slot: words if slot.startswith("object") else instruction.destination_words for slot in _SLOTS
        }
        return replace(instruction, text=instruction.template.format(**slots), object_words=words)

    def _at_seed_0(self, split: str, listed: list[Instruction]) -> list[Instruction]:
        if split not in self.splits or not self.splits[split].relations:
            return listed
        scene = self.scene_of(split)
        layouts = (sample_start(scene, np.random.default_rng([0, i]))[0] for i in itertools.count())
        return [self._at_layout(split, one, next(layouts), i) for i, one in enumerate(listed)]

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


def _check_slots(template: str) -> None:
    for slot in placeholders_in(template):
        if slot not in _SLOTS:
            raise UnknownNameError("template slot", slot, _SLOTS)
