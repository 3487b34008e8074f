"""`check`: a few seconds of a policy, to find a wrong setting before a long run does."""

import itertools
import os
import time
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np
from PIL import Image

from vlaprobe.adapters.execution import Schedule
from vlaprobe.adapters.loading import Named, load_all
from vlaprobe.adapters.replies import read_reply
from vlaprobe.core.actions import GRIP_OPENS_ABOVE
from vlaprobe.core.arrays import Floats, Pixels
from vlaprobe.core.episode import EpisodeSpec, make_episodes
from vlaprobe.core.policy import Observation, Policy
from vlaprobe.core.trace import Trace
from vlaprobe.evaluate.compatibility import stage
from vlaprobe.evaluate.config import RunConfig
from vlaprobe.evaluate.rollout.runner import default_batch, play, step_limit
from vlaprobe.evaluate.rollout.watchdog import Watchdog
from vlaprobe.outputs import save_image
from vlaprobe.results.preflight import Preflight
from vlaprobe.scenes.action_conversion import ACTION_SPACES
from vlaprobe.scenes.tabletop.suite import Suite, load_suite

_EPISODES = 4
_TRIAL_SECONDS = 0.7  # trials are cut to about this long, but have at least one query
_TIMED_QUERIES = 3


class _PolicyBrokeError(Exception):
    """An episode of a trial was an error."""


@dataclass
class _Trial:
    traces: list[Trace] = field(default_factory=list)  # in the order of the episodes
    images: dict[str, Pixels] = field(default_factory=dict)  # of the first call
    chunk: Floats = field(default_factory=lambda: np.zeros((1, 7)))  # one episode's, from the last call
    seconds_per_step: float = 0.0  # of one episode, once warm


def check(
    policy: Named,
    suite: str | os.PathLike[str] | Suite = "cubes",
    *,
    robot: str | None = None,
    renderer: str | None = None,
    meshes: bool | None = None,
    image: str | os.PathLike[str] | None = None,
    batch: int | None = None,
    workers: int | None = None,
) -> Preflight:
    """Play the start of a few episodes in several ways. `image` is where to save what the policy sees."""
    RunConfig.check_as_given(batch=batch, workers=workers)
    suite = load_suite(suite).with_options(renderer=renderer, meshes=meshes)
    ((label, loaded),) = load_all(policy).items()
    suite, _ = stage(suite, {label: loaded}, robot=robot, split=next(iter(suite.splits)))
    try:
        return Preflight(
            label, _Examiner(loaded, suite, batch or default_batch(loaded), workers).examine(image)
        )
    except _PolicyBrokeError as error:
        return Preflight(label, {}, error=str(error).strip())


class _Examiner:
    def __init__(self, policy: Policy, suite: Suite, batch: int, workers: int | None) -> None:
        self._policy, self._suite, self._batch, self._workers = policy, suite, batch, workers
        self._act = Watchdog(policy.act, None)
        self._instructions = suite.instructions()
        self._total = sum(map(len, self._instructions.values()))

    def examine(self, image: str | os.PathLike[str] | None) -> dict[str, object]:
        policy, episodes = self._policy, self._episodes(_EPISODES)
        first = self._try(episodes, steps=1)
        if image is not None and first.images:
            _save_views(first.images, image)
        steps_per_query = len(Schedule(policy).take(first.chunk))
        seconds_per_step, batch = self._time(steps_per_query)
        limit = step_limit(policy, self._suite.scene, None)
        steps = int(np.clip(_TRIAL_SECONDS / (seconds_per_step * _EPISODES), steps_per_query, limit))

        base = self._try(episodes, steps).traces
        others = episodes[1:] + episodes[:1]
        variants = {
            "repeated": self._try(episodes, steps),
            "unbatched": self._try(episodes, steps, batch=1),
            "other_layout": self._try(
                [replace(one, layout=other.layout) for one, other in zip(episodes, others, strict=True)],
                steps,
            ),
            "other_instruction": self._try([self._reworded(one) for one in episodes], steps),
        }
        actions = np.concatenate([trace.actions[: trace.steps] for trace in base]).astype(float)
        return {
            "images": {camera: list(frames.shape[1:]) for camera, frames in first.images.items()},
            "image_file": str(image) if image is not None and first.images else None,
            "frame_window": policy.frame_window,
            "privileged": bool(policy.privileged),
            "chunk": list(first.chunk.shape),
            "steps_per_query": steps_per_query,
            "control_hz": policy.control_hz,
            "episodes_tried": len(episodes),
            "steps_tried": steps,
            **_sizes("translation", actions[:, :3]),
            **_sizes("rotation", actions[:, 3:6]),
            "action_space": policy.action_space,
            "grip_range": [actions[:, 6].min(), actions[:, 6].max()],
            "grip_open_share": (actions[:, 6] > GRIP_OPENS_ABOVE).mean(),
            "grip_closes_at_once": all(trace.actions[0, 6] <= GRIP_OPENS_ABOVE for trace in base),
            "action_change": {name: _largest_change(base, trial.traces) for name, trial in variants.items()},
            "timed_batch": batch,
            "batch": self._batch,
            "run_episodes": self._total,
            "run_steps": limit,
            "run_seconds": self._total * limit * seconds_per_step,
        }

    def _time(self, steps_per_query: int) -> tuple[float, int]:
        """Seconds for one step of one episode, at the largest batch that is quick enough to try."""
        batch, largest = min(self._batch, 2), min(self._batch, -(-self._total // 2))
        while True:
            steps = _TIMED_QUERIES * steps_per_query
            seconds = self._try(self._episodes(2 * batch), steps, batch, self._workers).seconds_per_step
            if batch >= largest or seconds * steps * 2 * batch > _TRIAL_SECONDS * 2:
                return seconds, batch
            batch = min(batch * 4, largest)

    def _episodes(self, count: int) -> list[EpisodeSpec]:
        names = zip(itertools.repeat(next(iter(self._instructions))), range(count))
        return list(make_episodes(self._suite, names, seed=0, draw=0))

    def _reworded(self, episode: EpisodeSpec) -> EpisodeSpec:
        """The same episode with an instruction about another object, where the split has one."""
        choices = self._instructions[episode.split]
        other = max(choices, key=lambda one: one.goal.object != episode.instruction.goal.object)
        return replace(episode, instruction=other)

    def _try(
        self,
        episodes: Sequence[EpisodeSpec],
        steps: int,
        batch: int | None = None,
        workers: int | None = None,
    ) -> _Trial:
        trial, traces = _Trial(), {}
        progress: list[tuple[float, float]] = []  # (time, steps done)

        def act(obs: Observation) -> object:
            trial.images = trial.images or {camera: frames.copy() for camera, frames in obs.images.items()}
            returned = self._act(obs)
            trial.chunk = read_reply(
                returned, len(obs), ACTION_SPACES[self._policy.action_space].size
            ).chunks[0]
            return returned

        def collect(ended: list[tuple[EpisodeSpec, Trace]], under_way: float) -> None:
            for episode, trace in ended:
                if trace.error is not None:
                    raise _PolicyBrokeError(trace.error)
                traces[episode.index] = trace
            progress.append((time.perf_counter(), under_way * steps + sum(t.steps for t in traces.values())))

        started = time.perf_counter()
        options = {"max_steps": steps, "batch": batch or self._batch, "workers": workers or self._workers}
        scene = self._suite.scene_of(episodes[0].split)
        play(self._policy, scene, iter(episodes), len(episodes), collect, act=act, **options)
        trial.traces = [traces[episode.index] for episode in episodes]
        # The first query pays for loading and compiling, so count from the second where there is one.
        warm = len(Schedule(self._policy).take(trial.chunk)) * len(episodes) / 2
        (end, done), marks = progress[-1], [mark for mark in progress if warm <= mark[1] < progress[-1][1]]
        start, before = marks[0] if marks else (started, 0.0)
        trial.seconds_per_step = (end - start) / (done - before)
        return trial


def _sizes(name: str, deltas: Floats) -> dict[str, float]:
    lengths = np.linalg.norm(deltas, axis=1)
    return {f"{name}_mean": float(lengths.mean()), f"{name}_max": float(lengths.max())}


def _largest_change(base: Sequence[Trace], other: Sequence[Trace]) -> dict[str, float]:
    """Over the steps that both versions of each episode have."""
    pairs = [(a, b, min(a.steps, b.steps)) for a, b in zip(base, other, strict=True)]
    change = np.abs(np.concatenate([a.actions[:n].astype(float) - b.actions[:n] for a, b, n in pairs]))
    return {"translation": change[:, :3].max(), "rotation": change[:, 3:6].max(), "grip": change[:, 6].max()}


def _save_views(images: dict[str, Pixels], file: str | os.PathLike[str]) -> None:
    """The first episode's cameras, side by side and pixel for pixel."""
    views = [frames[0] for frames in images.values()]
    height = max(len(view) for view in views)
    padded = [np.pad(view, ((0, height - len(view)), (0, 0), (0, 0))) for view in views]
    save_image(Image.fromarray(np.hstack(padded)), file)
