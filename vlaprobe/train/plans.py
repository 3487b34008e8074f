"""The expert's plans for a suite's training split, as a planner sees them."""

import itertools
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import get_args

from vlaprobe.adapters.planner import Hint, Planner, PlanObservation
from vlaprobe.core.arrays import Pixels
from vlaprobe.core.task import Task
from vlaprobe.evaluate.compatibility import check_compatibility
from vlaprobe.evaluate.rollout.runner import rollout
from vlaprobe.scenes.registry import SuiteSource, load_benchmark
from vlaprobe.train.episodes import refuse_if_hopeless, training_episodes

_AT_ONCE = 64  # episodes whose frames are held in memory


@dataclass(frozen=True)
class PlanStep:
    """What there was to see, and the skill that the expert then chose."""

    images: Mapping[str, Pixels]  # camera -> (height, width, 3) RGB
    caption: str
    affordances: Sequence[str]
    skill: str


@dataclass(frozen=True)
class PlanDemonstration:
    """One plan. It ends with the skill that meets the goal, as an evaluation's episode does."""

    instruction: str
    task: Task  # its `kind` names the chore
    skills: Sequence[str]  # all that the scene has
    steps: Sequence[PlanStep]

    def without_images(self) -> "PlanDemonstration":
        """Return the same plan without its images, to save memory."""
        return replace(self, steps=[replace(step, images={}) for step in self.steps])


class _Demonstrator(Planner):
    uses = get_args(Hint)

    def __init__(self, cameras: Mapping[str, tuple[int, int]]) -> None:
        self.cameras = cameras
        self.skills: Sequence[str] = ()

    def plan(self, obs: PlanObservation) -> Sequence[str]:
        (self.skills, *_), chosen = obs.skills, obs.expert
        for i, told in enumerate(zip(obs.caption, obs.affordances, chosen, strict=True)):
            images = {camera: frames[i].copy() for camera, frames in obs.images.items()}
            obs.memory[i].setdefault("steps", []).append(PlanStep(images, *told))
        return chosen


def demonstrate_plans(
    suite: SuiteSource,
    count: int,
    *,
    seed: int = 0,
    draw: int = 0,
    cameras: Mapping[str, tuple[int, int]] = Planner.cameras,
) -> Iterator[PlanDemonstration]:
    """Yield the first `count` plans that succeed in physics. A smaller count gives the first of the same."""
    benchmark, expert = load_benchmark(suite), _Demonstrator(cameras)
    episodes = training_episodes(benchmark.suite, seed=seed, draw=draw)
    check_compatibility(benchmark, {"the expert": expert}, split=benchmark.suite.first_split)
    kept = tried = 0
    while kept < count:
        refuse_if_hopeless(kept, tried, "see what `vlaprobe suite` finds")
        some = list(itertools.islice(episodes, min(count - kept, _AT_ONCE)))
        traces = rollout(benchmark, expert, some, batch=len(some), workers=1)
        shown = [
            PlanDemonstration(
                one.instruction.text, one.task, expert.skills, (one.memory or {})["episode"].memory["steps"]
            )
            for one, trace in zip(some, traces, strict=True)
            if trace.success
        ]
        kept, tried = kept + len(shown), tried + len(some)
        yield from shown
