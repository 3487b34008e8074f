"""A control for planners: the pictures are those of another episode, while the world is the real one."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from vlaprobe.adapters.planner import Expert
from vlaprobe.core.arrays import Ints, Pixels
from vlaprobe.core.episode import EpisodeSpec
from vlaprobe.core.policy import Observation, Policy
from vlaprobe.evaluate.rollout.batch import BatchRollout
from vlaprobe.evaluate.rollout.observations import EpisodeState, Painter, ParallelMap
from vlaprobe.evaluate.rollout.tabletop import Tabletop
from vlaprobe.scenes.tabletop.env import World
from vlaprobe.scenes.tabletop.scene import Scene

_OTHER_LAYOUTS = 3  # a stream apart from an episode's layout, its policy's and the probes'
Frames = Mapping[str, Pixels]  # by camera


class MisleadingTabletop(Tabletop):
    """Before its k-th skill, a planner sees what the expert saw before its own k-th, or its last.

    The expert had the same instruction in another layout. So the pictures are as usual, but tell nothing.
    """

    def __init__(
        self,
        scene: Scene,
        policy: Policy,
        world: World,
        *,
        max_steps: int,
        paint: Painter | None,
        parallel_map: ParallelMap,
    ) -> None:
        super().__init__(scene, policy, world, max_steps=max_steps, paint=paint, parallel_map=parallel_map)
        self._max_steps, self._paint = max_steps, paint
        self._to_show: dict[int, list[Frames]] = {}  # by slot

    def observe(self, slots: Ints, viewpoints: Sequence[EpisodeState]) -> Observation:
        obs = super().observe(slots, viewpoints)
        if new := np.flatnonzero(obs.step == 0).tolist():
            films = self._films([self._other(viewpoints[i].episode) for i in new])
            self._to_show.update(zip(slots[new].tolist(), films, strict=True))
        films = [self._to_show[slot] for slot in slots.tolist()]
        shown = [film.pop(0) if film[1:] else film[0] for film in films]
        return replace(
            obs, images={camera: np.array([one[camera] for one in shown]) for camera in obs.images}
        )

    def _other(self, episode: EpisodeSpec) -> EpisodeSpec:
        rng = np.random.default_rng([episode.seed, episode.index, _OTHER_LAYOUTS])
        layout, open_box = self._scene.start_of(episode.instruction.task, rng)
        return replace(episode, layout=layout, open_box=open_box)

    def _films(self, episodes: Sequence[EpisodeSpec]) -> list[list[Frames]]:
        expert, waiting = Expert(), iter(episodes)
        expert.cameras = self._policy.cameras
        films: dict[np.random.Generator, list[Frames]] = {}  # all start in the first call, in order

        def act(obs: Observation) -> object:
            for i, own in enumerate(obs.rng):
                films.setdefault(own, []).append({camera: seen[i] for camera, seen in obs.images.items()})
            return expert.act(obs)

        world, steps = World(self._scene, len(episodes), expert.control_hz, 1), self._max_steps
        tabletop = Tabletop(self._scene, expert, world, max_steps=steps, paint=self._paint, parallel_map=map)
        lane = BatchRollout(
            expert, tabletop, max_steps=steps, act=act, next_episode=lambda: next(waiting, None)
        )
        while lane.advance() is not None:
            pass
        return list(films.values())
