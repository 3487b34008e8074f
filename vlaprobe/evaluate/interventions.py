"""The probes' episodes: a run's, with one thing changed, and with the same name and random stream."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from vlaprobe.core.arrays import Floats
from vlaprobe.core.episode import EpisodeSpec
from vlaprobe.core.task import Goal
from vlaprobe.scenes.robots.registry import ROBOTS
from vlaprobe.scenes.tabletop.suite import Instruction, Suite

ON_EVERY_SPLIT = ("baseline", "object_word", "destination_word")
ON_FIRST_SPLIT = ("blank", "nonsense", "swapped", "alone", "held")
EXPERIMENTS = ON_EVERY_SPLIT + ON_FIRST_SPLIT

# Absent objects are far behind the robot, where no camera sees them, so obs.poses still has every name.
_FAR_AWAY = -100.0
_NON_WORDS = ("blicket", "toma", "fep", "zorb", "wug", "modi", "gazzer", "kiv", "tulver", "snarp", "pimwit")


@dataclass(frozen=True, kw_only=True)
class Trial(EpisodeSpec):
    experiment: str


def plan_experiments(suite: Suite, counts: Mapping[str, int]) -> dict[str, dict[str, int]]:
    """The episodes in each split, for each experiment that the split allows."""
    plans = {}
    for name in EXPERIMENTS:
        allowed = [(split, count) for split, count in counts.items() if name not in _ruled_out(suite, split)]
        # Splits share their layouts, so a second split would add little to the experiments on the scene.
        plans[name] = dict(allowed if name in ON_EVERY_SPLIT else allowed[:1])
    return {name: plan for name, plan in plans.items() if plan}


def _ruled_out(suite: Suite, split: str) -> set[str]:
    scene, rule = suite.scene_of(split), suite.splits[split]
    ruled_out: set[str] = set()
    if len(scene.objects) == 1:
        ruled_out |= {"object_word", "swapped", "alone"}
    if len(scene.destinations) == 1:
        ruled_out.add("destination_word")
    if any(
        thing.extents[:2].min() >= 2 * ROBOTS[scene.robot].finger_travel for thing in scene.objects.values()
    ):
        ruled_out.add("held")
    if rule.instructions:  # they have no slots
        ruled_out |= {"object_word", "destination_word"}
    if rule.relations:  # moving the objects would change what the words mean
        ruled_out |= {"swapped", "alone", "held"}
    return ruled_out


class Designer:
    def __init__(self, suite: Suite, draw: int) -> None:
        self._suite = suite
        self._scenes = {split: suite.scene_of(split) for split in suite.splits}
        self._turns = {split: list(_turns(listed)) for split, listed in suite.instructions(draw).items()}

    def trial(self, experiment: str, base: EpisodeSpec) -> Trial:
        same, goal = Trial(**vars(base), experiment=experiment), base.instruction.goal
        match experiment:
            case "object_word":
                changed = goal._replace(object=self._foil(base, "object"))
                return replace(same, instruction=self._reworded(base, changed))
            case "destination_word":
                changed = goal._replace(destination=self._foil(base, "destination"))
                return replace(same, instruction=self._reworded(base, changed))
            case "blank":
                return replace(same, instruction=Instruction("", goal, "", "", ""))
            case "nonsense":
                return replace(same, instruction=Instruction(_nonsense(base), goal, "", "", ""))
            case "swapped":
                return replace(same, layout=self._swapped(base))
            case "alone":
                return replace(same, layout=self._cleared(base))
        return replace(same, held=experiment == "held")

    def _foil(self, base: EpisodeSpec, role: str) -> str:
        """Another object or destination than the named one. Each goal takes the others in turn."""
        scene, turns = self._scenes[base.split], self._turns[base.split]
        names = scene.objects if role == "object" else scene.destinations
        others = [name for name in names if name not in base.instruction.goal]
        lap, position = divmod(base.index, len(turns))
        return others[(turns[position] + lap) % len(others)]

    def _reworded(self, base: EpisodeSpec, goal: Goal) -> Instruction:
        return self._suite.situated(
            base.split, self._suite.reworded(base.instruction, goal), base.layout, base.index
        )

    def _swapped(self, base: EpisodeSpec) -> Floats:
        names, layout = list(self._scenes[base.split].things), base.layout.copy()
        rows = [names.index(base.instruction.goal.object), names.index(self._foil(base, "object"))]
        layout[rows] = layout[rows[::-1]]
        return layout

    def _cleared(self, base: EpisodeSpec) -> Floats:
        layout = base.layout.copy()
        for row, name in enumerate(self._scenes[base.split].things):
            if name != base.instruction.goal.object:
                layout[row] = (_FAR_AWAY, row, 0)
        return layout


def _turns(instructions: Sequence[Instruction]) -> Iterator[int]:
    """For each instruction, how many before it have its goal."""
    seen: Counter[Goal] = Counter()
    for instruction in instructions:
        yield seen[instruction.goal]
        seen[instruction.goal] += 1


def _nonsense(base: EpisodeSpec) -> str:
    rng = np.random.default_rng([base.seed, base.index, 2])
    return " ".join(rng.choice(_NON_WORDS, len(base.instruction.text.split())))
