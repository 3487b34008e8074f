"""The probes' episodes: a run's, with one thing changed, and with the same name and random stream."""

import itertools
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from vlaprobe.arrays import Floats
from vlaprobe.evaluate.episodes import Episode
from vlaprobe.scenes.goal import Goal
from vlaprobe.scenes.robots import ROBOTS
from vlaprobe.scenes.scene import Scene
from vlaprobe.scenes.suite import Instruction, Suite

ROLES = Goal._fields
ON_EVERY_SPLIT = ("baseline", "object_word", "destination_word")
ON_FIRST_SPLIT = ("blank", "nonsense", "swapped", "alone", "held")
EXPERIMENTS = ON_EVERY_SPLIT + ON_FIRST_SPLIT

# Absent objects are far behind the robot, where no camera sees them, so obs.poses still has every name.
_FAR_AWAY = -100.0
_NON_WORDS = ("blicket", "toma", "fep", "zorb", "wug", "modi", "gazzer", "kiv", "tulver", "snarp", "pimwit")


@dataclass(frozen=True, kw_only=True)
class Trial(Episode):
    experiment: str


def plan_experiments(scene: Scene, counts: Mapping[str, int]) -> dict[str, dict[str, int]]:
    """The episodes in each split, for each experiment that the scene allows."""
    ruled_out: set[str] = set()
    if len(scene.objects) == 1:
        ruled_out |= {"object_word", "swapped", "alone"}
    if len(scene.destinations) == 1:
        ruled_out.add("destination_word")
    if any(cube.size >= 2 * ROBOTS[scene.robot].finger_travel for cube in scene.objects.values()):
        ruled_out.add("held")
    # Splits share their layouts, so a second split would add little to the experiments on the scene.
    first = dict(itertools.islice(counts.items(), 1))
    return {
        name: dict(counts) if name in ON_EVERY_SPLIT else first
        for name in EXPERIMENTS
        if name not in ruled_out
    }


class Designer:
    def __init__(self, suite: Suite, draw: int) -> None:
        self._suite = suite
        self._turns = {split: list(_turns(listed)) for split, listed in suite.instructions(draw).items()}

    def trial(self, experiment: str, base: Episode) -> Trial:
        same, goal = Trial(**vars(base), experiment=experiment), base.instruction.goal
        match experiment:
            case "object_word":
                changed = goal._replace(object=self._foil(base, "object"))
                return replace(same, instruction=self._reworded(base.instruction, changed))
            case "destination_word":
                changed = goal._replace(destination=self._foil(base, "destination"))
                return replace(same, instruction=self._reworded(base.instruction, changed))
            case "blank":
                return replace(same, instruction=Instruction("", goal, "", "", ""))
            case "nonsense":
                return replace(same, instruction=Instruction(_nonsense(base), goal, "", "", ""))
            case "swapped":
                return replace(same, layout=self._swapped(base))
            case "alone":
                return replace(same, layout=self._cleared(base))
        return replace(same, held=experiment == "held")

    def _foil(self, base: Episode, role: str) -> str:
        """Another object or destination than the named one. Each goal takes the others in turn."""
        scene, turns = self._suite.scene, self._turns[base.split]
        names = scene.objects if role == "object" else scene.destinations
        others = [name for name in names if name not in base.instruction.goal]
        lap, position = divmod(base.index, len(turns))
        return others[(turns[position] + lap) % len(others)]

    def _reworded(self, instruction: Instruction, goal: Goal) -> Instruction:
        """The same sentence about `goal`. Names keep their place in the list: red block, blue block."""
        counts = (range(len(self._suite.words[identity].names)) for identity in instruction.goal)
        picks = next(
            picks
            for picks in itertools.product(*counts)
            if self._worded(instruction.template, instruction.goal, picks) == instruction
        )
        return self._worded(instruction.template, goal, picks)

    def _worded(self, template: str, goal: Goal, picks: Sequence[int]) -> Instruction:
        slots: dict[str, str] = {}
        used = []
        for role, identity, pick in zip(ROLES, goal, picks, strict=True):
            words = self._suite.words[identity]
            slots |= {role: words.names[pick % len(words.names)], f"{role}_synonym": words.synonym}
            used.append(words.synonym if f"{{{role}_synonym}}" in template else slots[role])
        return Instruction(template.format(**slots), goal, template, *used)

    def _swapped(self, base: Episode) -> Floats:
        names, layout = list(self._suite.scene.objects), base.layout.copy()
        rows = [names.index(base.instruction.goal.object), names.index(self._foil(base, "object"))]
        layout[rows] = layout[rows[::-1]]
        return layout

    def _cleared(self, base: Episode) -> Floats:
        layout = base.layout.copy()
        for row, name in enumerate(self._suite.scene.objects):
            if name != base.instruction.goal.object:
                layout[row] = (_FAR_AWAY, row, 0)
        return layout


def _turns(instructions: Sequence[Instruction]) -> Iterator[int]:
    """For each instruction, how many before it have its goal."""
    seen: Counter[Goal] = Counter()
    for instruction in instructions:
        yield seen[instruction.goal]
        seen[instruction.goal] += 1


def _nonsense(base: Episode) -> str:
    rng = np.random.default_rng([base.seed, base.index, 2])
    return " ".join(rng.choice(_NON_WORDS, len(base.instruction.text.split())))
