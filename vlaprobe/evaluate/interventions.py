"""Makes the episodes of a probe: a run's with one thing changed, and with the same random stream."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import tee

import numpy as np

from vlaprobe.core.benchmark import Benchmark
from vlaprobe.core.edits import MoveObject, PlaceInGripper, RemoveObject, SwapObjects
from vlaprobe.core.episode import EpisodeSpec
from vlaprobe.core.suite import Suite
from vlaprobe.core.task import Goal, Instruction
from vlaprobe.evaluate.evaluator import episodes_of
from vlaprobe.evaluate.job_queue import Job
from vlaprobe.evaluate.settings import Settings

ON_EVERY_SPLIT = ("baseline", "object_word", "destination_word")
ON_FIRST_SPLIT = ("blank", "nonsense", "swapped", "alone", "held")
EXPERIMENTS = ON_EVERY_SPLIT + ON_FIRST_SPLIT

_NON_WORDS = ("blicket", "toma", "fep", "zorb", "wug", "modi", "gazzer", "kiv", "tulver", "snarp", "pimwit")
_SAMPLE = 64  # episodes from which it is seen what a split allows


def plan_experiments(benchmark: Benchmark, counts: Mapping[str, int]) -> dict[str, dict[str, int]]:
    """Return the count of episodes in each split, for each experiment that the split allows."""
    possible, plans = {split: _possible(benchmark, split, count) for split, count in counts.items()}, {}
    for name in EXPERIMENTS:
        allowed = [(split, count) for split, count in counts.items() if name in possible[split]]
        # Splits share their layouts, so a second split would add little to the experiments on the scene.
        plans[name] = dict(allowed if name in ON_EVERY_SPLIT else allowed[:1])
    return {name: plan for name, plan in plans.items() if plan}


def _possible(benchmark: Benchmark, split: str, count: int) -> set[str]:
    suite, names = benchmark.suite, {"baseline", "blank", "nonsense"}
    if not any(one.instruction.single_step for one in suite.episodes((split, i) for i in range(count))):
        return set()
    # An edit would change the meaning of words that name an object by its place.
    edits = () if suite.describe(split).relational else benchmark.spec(split).edits
    for episode in suite.episodes((split, index) for index in range(_SAMPLE)):
        for role in Goal._fields if episode.instruction.single_step else ():
            others = suite.alternatives(episode, role)
            if any(other.instruction.text != episode.instruction.text for other in others):
                names.add(f"{role}_word")
            if role == "object" and others and RemoveObject in edits:
                names |= {"alone", "swapped"} if MoveObject in edits else {"alone"}
    return names | {"held"} if PlaceInGripper in edits else names


def trials_of(settings: Settings, jobs: Iterable[Job]) -> Iterator[EpisodeSpec]:
    """Yield the episodes of a probe's jobs. One that an experiment cannot change stays as it is."""
    turns = {
        split: list(_turns(listed)) for split, listed in settings.suite.instructions(settings.draw).items()
    }
    named, same = tee(jobs)
    for (experiment, _, _), base in zip(named, episodes_of(settings, same), strict=True):
        lap, position = divmod(base.index, len(turns[base.split]))
        if base.instruction.single_step:
            base = _changed(settings.suite, experiment, base, turns[base.split][position] + lap)
        yield replace(base, experiment=experiment)


def _changed(suite: Suite, experiment: str, base: EpisodeSpec, turn: int) -> EpisodeSpec:
    said = base.instruction

    def alternative(role: str) -> EpisodeSpec:
        others = suite.alternatives(base, role) or [base]
        return others[turn % len(others)]  # each goal takes the others in turn

    match experiment:
        case "object_word" | "destination_word":
            return alternative(experiment.removesuffix("_word"))
        case "blank" | "nonsense":
            words = np.random.default_rng([base.seed, base.index, 2]).choice(
                _NON_WORDS, len(said.text.split())
            )
            text = " ".join(words) if experiment == "nonsense" else ""
            return replace(base, instruction=Instruction(text, said.goal, "", "", "", said.task))
        case "swapped" if (other := alternative("object").instruction.goal.object) != said.goal.object:
            return replace(base, edits=(SwapObjects(said.goal.object, other),))
        case "alone":
            return replace(
                base, edits=tuple(RemoveObject(name) for name in base.objects if name not in said.goal)
            )
        case "held":
            return replace(base, edits=(PlaceInGripper(said.goal.object),))
    return base


def _turns(instructions: Sequence[Instruction]) -> Iterator[int]:
    """Yield, for each instruction, how many before it have its goal."""
    seen: Counter[Goal] = Counter()
    for instruction in instructions:
        yield seen[instruction.goal]
        seen[instruction.goal] += 1
