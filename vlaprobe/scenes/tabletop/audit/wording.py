"""Finds leaks from a held-out split into training, and words that have two meanings."""

import itertools
import unicodedata
from collections.abc import Iterator, Sequence

from vlaprobe.core.benchmark import Problem
from vlaprobe.core.task import TRAINING_SPLIT, Goal, Instruction
from vlaprobe.scenes.tabletop.suite import TabletopSuite

# With one of these, an instruction may name one entity in order to mean another.
_RELATING = {
    "not",
    "isn",
    "but",
    "except",
    "other",
    "near",
    "nearest",
    "closest",
    "farthest",
    "furthest",
    "beside",
}


def leaks(
    suite: TabletopSuite, split: str, instructions: Sequence[Instruction], training: Sequence[Instruction]
) -> Iterator[Problem]:
    """Yield each pair, goal, sentence, word or object that a split holds out and training has too."""
    if split == TRAINING_SPLIT:
        texts = _leaked_pairs(suite.held_out_pairs, training)
    else:
        rule = suite.splits[split]
        texts = itertools.chain(
            _leaked_pairs(suite.pairs(rule) if rule.pairs == "held_out" else (), training),
            _leaked_tasks(instructions if rule.pairs == "held_out" else (), training),
            _leaked_sentences(suite, split, instructions, training),
            _leaked_words(suite, split, instructions, training),
            _leaked_scene(suite, split),
        )
    return (Problem("leak", text) for text in texts)


def _leaked_pairs(held_out: Sequence[Goal], training: Sequence[Instruction]) -> Iterator[str]:
    for goal in held_out:
        if example := next((one for one in training if one.goal == goal), None):
            yield f"the held-out pair {_pair(goal)} is taught, in {example.text!r}"


def _leaked_tasks(held_out: Sequence[Instruction], training: Sequence[Instruction]) -> Iterator[str]:
    """Yield the held-out goals that training has. The same objects in another order are another goal."""
    examples = {one.meaning: one.text for one in training if one.task}
    for meaning, text in {one.meaning: one.text for one in held_out}.items():
        if meaning in examples:
            yield f"the held-out goal of {text!r} is taught, in {examples[meaning]!r}"


def _leaked_sentences(
    suite: TabletopSuite, split: str, instructions: Sequence[Instruction], training: Sequence[Instruction]
) -> Iterator[str]:
    """Yield training's sentences, unless the split changes the scene, pairs or names and so keeps them."""
    rule, base = suite.splits[split], suite.training_rule
    if rule.templates is None and suite.scene_of(split) == suite.scene:
        known = {_plain(one.text) for one in training}
        for text in dict.fromkeys(one.text for one in instructions if _plain(one.text) in known):
            yield f"{text!r} is a training instruction"
    elif rule.templates is not None and base and rule.templates != base.templates:
        known = {_plain(one.template) for one in training}
        lists = [chore.templates for chore in suite.chores.values()] or [suite.templates]
        for template in itertools.chain(*(named[rule.templates] for named in lists)):
            if _plain(template) in known:
                yield f"{template!r} is a training template"


def _leaked_words(
    suite: TabletopSuite, split: str, instructions: Sequence[Instruction], training: Sequence[Instruction]
) -> Iterator[str]:
    vocabulary = {word for one in training for word in _words(one.text)}
    familiar = suite.scene.objects | suite.scene.destinations
    held_out: dict[str, str] = {}
    for one in instructions:
        for role, identity in one.goal._asdict().items():
            words = suite.words[identity]
            if identity not in familiar:
                held_out[" ".join(words.identifying_words)] = identity
            elif words.synonym and f"{{{role}_synonym}}" in one.template:
                held_out[words.synonym] = identity
        for identity in itertools.chain(*one.task.steps) if one.task else ():
            if (
                (synonym := suite.words[identity].synonym)
                and "_synonym}" in one.template
                and synonym in one.text
            ):
                held_out[synonym] = identity
    for phrase, identity in held_out.items():
        if vocabulary.issuperset(_words(phrase)):
            yield f"{phrase!r} is held out for {identity}, but training has every word of it"


def _leaked_scene(suite: TabletopSuite, split: str) -> Iterator[str]:
    scene, training = suite.scene_of(split), suite.scene
    for name, obj in scene.objects.items():
        twin = next((other for other, seen in training.movables.items() if seen == obj), None)
        if twin and name not in training.objects:
            yield f"the new object {name} is in training's scene, as {twin}"
    new, old = scene.layout.areas, training.layout.areas
    if [(a.x, a.y) for a in new] != [(a.x, a.y) for a in old] and any(
        a.overlaps(b) for a in new for b in old
    ):
        yield "its objects may start where training's do"


def ambiguities(suite: TabletopSuite, split: str, instructions: Sequence[Instruction]) -> Iterator[Problem]:
    """Yield the names and instructions of a split that could mean more than one goal."""
    texts = itertools.chain(_shared_names(suite, split), _mislabelled(suite, split))
    if not suite.splits[split].relations:  # a relation's meaning goes with the layout
        texts = itertools.chain(texts, _two_goals(instructions))
    return (Problem("ambiguous", text) for text in texts)


def _shared_names(suite: TabletopSuite, split: str) -> Iterator[str]:
    scene = suite.scene_of(split)
    for first, second in itertools.combinations([*scene.objects, *scene.destinations], 2):
        ours, theirs = (
            {_plain(name) for name in (*suite.words[one].names, suite.words[one].synonym) if name}
            for one in (first, second)
        )
        for name in sorted(ours & theirs):
            yield f"{name!r} names both {first} and {second}"
    if not suite.splits[split].relations:
        for first, second in itertools.combinations(scene.movables, 2):
            if first in scene.objects and scene.movables[first] == scene.movables[second]:
                yield f"{first} and {second} look the same"


def _two_goals(instructions: Sequence[Instruction]) -> Iterator[str]:
    """Yield, for each template, one instruction that is labelled with two different goals."""
    meanings: dict[str, Instruction] = {}
    found: dict[str, str] = {}
    for one in instructions:
        if (first := meanings.setdefault(_plain(one.text), one)).meaning != one.meaning:
            both = (", ".join(map(_pair, it.task.steps if it.task else [it.goal])) for it in (first, one))
            found.setdefault(one.template, f"{one.text!r} means both {' and '.join(both)}")
    yield from found.values()


def _mislabelled(suite: TabletopSuite, split: str) -> Iterator[str]:
    """Yield the written-out instructions that name one entity alone, and are labelled with another."""
    scene = suite.scene_of(split)
    for one in suite.splits[split].instructions:
        words = set(_words(one.text))
        for label, options in zip(one.goal, ([*scene.objects], [*scene.destinations]), strict=True):
            named = [
                name
                for name in options
                if words.issuperset(_words(" ".join(suite.words[name].identifying_words)))
            ]
            if len(named) == 1 and label not in named and not words & _RELATING:
                yield f"{one.text!r} names {named[0]}, and is labelled {label}"


def _words(text: str) -> list[str]:
    """Return the words without case or punctuation. Vowel signs and emoji stay, as they tell texts apart."""

    def is_punctuation(char: str) -> bool:
        return not char.isalnum() if char.isascii() else unicodedata.category(char).startswith("P")

    folded = unicodedata.normalize("NFKC", text).casefold()
    return "".join(" " if is_punctuation(char) else char for char in folded).split()


def _plain(text: str) -> str:
    return " ".join(_words(text))


def _pair(goal: Goal) -> str:
    return f"{goal.object} to {goal.destination}"
