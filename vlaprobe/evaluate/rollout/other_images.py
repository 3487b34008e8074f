"""A control for planners: the images are those of another episode, while the scene is the real one."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from vlaprobe.adapters.planner import Expert
from vlaprobe.core.episode import EpisodeSpec
from vlaprobe.core.observation import Observation
from vlaprobe.evaluate.rollout.batch import BatchRollout
from vlaprobe.evaluate.rollout.observations import EpisodeState

_OTHER_LAYOUTS = 3  # a stream apart from an episode's layout, its policy's and the probes'
_IMAGES = "other images"  # a key of `obs.memory`, which a planner's own `plan` never sees


class OtherImagesRollout(BatchRollout):
    """Before its k-th skill, a planner sees what the expert saw before its own k-th, or its last.

    The expert had the same instruction in another layout. So the images are as usual, but tell nothing.
    """

    def observe(self, ids: Sequence[int], states: Sequence[EpisodeState]) -> Observation:
        obs = super().observe(ids, states)
        if new := [state for state in states if _IMAGES not in state.memory]:
            others = [self._other(state.episode) for state in new]
            self._run_expert(others)
            for state, other in zip(new, others, strict=True):
                state.memory[_IMAGES] = (other.memory or {})[_IMAGES]
        shown = [left.pop(0) if left[1:] else left[0] for left in (state.memory[_IMAGES] for state in states)]
        return replace(
            obs, images={camera: np.array([one[camera] for one in shown]) for camera in obs.images}
        )

    def _other(self, episode: EpisodeSpec) -> EpisodeSpec:
        rng = np.random.default_rng([episode.seed, episode.index, _OTHER_LAYOUTS])
        (other,) = self._benchmark.suite.episodes(
            [(episode.split, episode.index)], episode.seed, layouts=lambda _: rng
        )
        return replace(other, instruction=episode.instruction, memory={})

    def _run_expert(self, episodes: Sequence[EpisodeSpec]) -> None:
        """Leave the images that the expert sees in each episode's memory."""
        expert = Expert()
        expert.cameras = self._policy.cameras

        def act(obs: Observation) -> object:
            for i, memory in enumerate(obs.memory):
                memory.setdefault(_IMAGES, []).append(
                    {camera: seen[i] for camera, seen in obs.images.items()}
                )
            return expert.act(obs)

        rollout = BatchRollout(
            self._benchmark, episodes[0].split, expert, len(episodes), max_steps=self._max_steps, act=act
        )
        rollout.start(dict(enumerate(episodes)))
        while rollout.advance() is not None:
            pass
        rollout.close()
