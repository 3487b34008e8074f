"""Varies LIBERO's tasks, with other words or with another object of the scene as the target."""

import re
from collections import Counter
from collections.abc import Sequence

from vlaprobe.scenes.libero.problems import BddlProblem
from vlaprobe.scenes.task_suite import TaskSpec

# Each wording is a template, and replacements that are made in one pass. Objects keep their names.
_WORDINGS = (
    (
        "{}",
        {"pick up": "grab", "place it": "put it", "put": "place", "open": "pull open", "push": "slide"}
        | {"turn on": "switch on", "close": "shut", "next to": "beside"},
    ),
    (
        "could you please {}",
        {"pick up": "take", "place it": "set it", "put": "set", "push": "nudge", "turn on": "light"}
        | {"on top of": "atop", "next to": "near"},
    ),
    (
        "your task is to {}",
        {"pick up": "lift", "place it": "leave it", "put": "leave", "open": "slide out", "push": "shove"}
        | {"turn on": "start", "next to": "by", "from table center": "in the middle of the table"},
    ),
)
_SPOKEN = {
    "akita_black_bowl": "black bowl",
    "glazed_rim_porcelain_ramekin": "ramekin",
    "cookies": "cookie box",
    "porcelain_mug": "white mug",
    "red_coffee_mug": "red mug",
    "white_yellow_mug": "yellow and white mug",
}
_FIRST_OBJECT = re.compile(r"pick up the (.+?) and place it|put(?: both)? the (.+?) (?:and the|on|in) ")
_ROOMY = re.compile(r"(basket_\d+_contain_region|cook_region|top_side)$")  # takes an object of any shape
_UNSPOKEN = {"region", "contain", "cook", "flat", "wooden", "side", "main"}


def paraphrases(tasks: Sequence[TaskSpec]) -> list[TaskSpec]:
    """Return every task in the first wording, then in the second, and so on."""
    return [
        task.model_copy(update={"instruction": template.format(_replaced(task.instruction, words))})
        for template, words in _WORDINGS
        for task in tasks
    ]


def retargeted(problems: Sequence[BddlProblem]) -> list[TaskSpec]:
    """Return the problems that can be asked of another object without becoming another of the suite."""
    tasks = []
    for turn, problem in enumerate(problems):
        taken = {other.task().conditions for other in problems if other.movable == problem.movable}
        if options := [task for task in with_other_objects(problem) if task.conditions not in taken]:
            tasks.append(options[turn % len(options)])
    return tasks


def keywords(name: str) -> tuple[str, ...]:
    """Return the words by which instructions call an entity."""
    kind = re.sub(r"_\d+", "", name)
    return tuple(word for word in _SPOKEN.get(kind, kind).replace("_", " ").split() if word not in _UNSPOKEN)


def _replaced(text: str, words: dict[str, str]) -> str:
    return re.sub(rf"\b({'|'.join(words)})\b", lambda found: words[found[0]], text)


def with_other_objects(problem: BddlProblem) -> list[TaskSpec]:
    """Return the problem with each other object that could be its first target."""
    task, phrase = problem.task(), _FIRST_OBJECT.match(problem.prompt)
    if not task.goal or not phrase:
        return []
    (predicate, target, destination), *others = problem.conditions
    start, end = phrase.span(phrase.lastindex or 0)
    names_target = keywords(target)[-1] in problem.prompt[start:end]
    if not names_target or not (problem.is_dish(destination) or _ROOMY.search(destination)):
        return []
    kinds = Counter(problem.movable.values())
    in_goal = {name for goal in task.goal for name in goal}
    covered = {condition[-1] for condition in problem.start if condition[0] == "on"}
    return [
        problem.task(
            problem.prompt[:start] + " ".join(keywords(name)) + problem.prompt[end:],
            [(predicate, name, destination), *others],
        )
        for name in task.objects
        # A twin has no name of its own, and fingers cannot get under a plate.
        if name not in in_goal | covered and kinds[problem.movable[name]] == 1 and "plate" not in name
    ]
