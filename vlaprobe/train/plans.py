"""The expert's plans for a suite's training split, as a planner sees them."""

import itertools
import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import get_args

from vlaprobe.adapters.execution import check_declarations
from vlaprobe.adapters.planner import Hint, Planner, PlanObservation
from vlaprobe.core.arrays import Pixels
from vlaprobe.core.episode import EpisodeSpec
from vlaprobe.core.task import Task
from vlaprobe.core.trace import Trace
from vlaprobe.evaluate.rollout.runner import play
from vlaprobe.scenes.tabletop.scene import Scene
from vlaprobe.scenes.tabletop.suite import Suite, load_suite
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
    """It ends with the skill that meets the goal, as an evaluation's episode does: none says "done"."""

    instruction: str
    task: Task  # its `kind` names the chore
    skills: Sequence[str]  # all that the scene has
    steps: Sequence[PlanStep]

    def without_images(self) -> "PlanDemonstration":
        return replace(self, steps=[replace(step, images={}) for step in self.steps])


class _Demonstrator(Planner):
    uses = get_args(Hint)

    def __init__(self, cameras: Mapping[str, tuple[int, int]]) -> None:
        self.cameras = cameras
        self.skills: Sequence[str] = ()
        self.steps: dict[int, list[PlanStep]] = {}  # by the episode's position

    def plan(self, obs: PlanObservation) -> Sequence[str]:
        (self.skills, *_), chosen = obs.skills, obs.expert
        for i, told in enumerate(zip(obs.caption, obs.affordances, chosen, strict=True)):
            images = {camera: frames[i].copy() for camera, frames in obs.images.items()}
            # All start together, and the first call has them in order.
            position = obs.memory[i].setdefault("position", len(self.steps))
            self.steps.setdefault(position, []).append(PlanStep(images, *told))
        return chosen


def demonstrate_plans(
    suite: str | os.PathLike[str] | Suite,
    count: int,
    *,
    seed: int = 0,
    draw: int = 0,
    cameras: Mapping[str, tuple[int, int]] = Planner.cameras,
) -> Iterator[PlanDemonstration]:
    """The first `count` that succeed in physics, on one core. A smaller count gives the first of the same."""
    scene, episodes = training_episodes(load_suite(suite), seed=seed, draw=draw)
    check_declarations(_Demonstrator(cameras))
    kept = tried = 0
    while kept < count:
        refuse_if_hopeless(kept, tried, "see what `vlaprobe suite` finds")
        some = list(itertools.islice(episodes, min(count - kept, _AT_ONCE)))
        shown = _played(scene, some, _Demonstrator(cameras))
        kept, tried = kept + len(shown), tried + len(some)
        yield from shown


def _played(scene: Scene, episodes: Sequence[EpisodeSpec], expert: _Demonstrator) -> list[PlanDemonstration]:
    ended: list[tuple[EpisodeSpec, Trace]] = []
    count = len(episodes)
    play(expert, scene, iter(episodes), count, lambda new, _: ended.extend(new), batch=count, workers=1)
    succeeded = {episode.index for episode, trace in ended if trace.success}
    return [
        PlanDemonstration(episode.instruction.text, episode.task, expert.skills, expert.steps[position])
        for position, episode in enumerate(episodes)
        if episode.index in succeeded
    ]
