"""`check` runs a policy for a few seconds, to find a wrong setting before a long run does."""

import os
import time
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np
from PIL import Image

from vlaprobe.adapters.execution import Schedule
from vlaprobe.adapters.loading import Named, load_all
from vlaprobe.adapters.replies import read_reply
from vlaprobe.core.actions import ACTION_SPACES, GRIP_OPENS_ABOVE
from vlaprobe.core.arrays import Floats, Pixels
from vlaprobe.core.benchmark import Benchmark
from vlaprobe.core.episode import EpisodeSpec
from vlaprobe.core.observation import Observation
from vlaprobe.core.policy import Policy
from vlaprobe.core.suite import LayoutRng
from vlaprobe.core.trace import Trace
from vlaprobe.evaluate.compatibility import check_compatibility
from vlaprobe.evaluate.config import RunConfig
from vlaprobe.evaluate.rollout.batch import Finished
from vlaprobe.evaluate.rollout.runner import default_batch, step_limit, stream
from vlaprobe.evaluate.rollout.watchdog import Watchdog
from vlaprobe.outputs import save_image
from vlaprobe.results.preflight import Preflight
from vlaprobe.scenes.registry import SuiteSource, load_benchmark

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
    suite: SuiteSource = "cubes",
    *,
    robot: str | None = None,
    renderer: str | None = None,
    meshes: bool | None = None,
    image: str | os.PathLike[str] | None = None,
    batch: int | None = None,
    workers: int | None = None,
    any_mujoco: bool = False,
) -> Preflight:
    """Roll out the start of a few episodes in several ways. `image` is where to save what the policy sees."""
    RunConfig.check_as_given(batch=batch, workers=workers)
    benchmark = load_benchmark(suite, robot=robot, renderer=renderer, meshes=meshes, any_mujoco=any_mujoco)
    split = benchmark.suite.first_split
    benchmark.prepare([split], cameras=False)
    ((label, loaded),) = load_all(policy).items()
    benchmark, *_ = check_compatibility(benchmark, {label: loaded}, robot=robot, split=split)
    try:
        return Preflight(label, _Checker(loaded, benchmark, split, batch, workers).measure(image))
    except _PolicyBrokeError as error:
        return Preflight(label, {}, error=str(error).strip())


class _Checker:
    def __init__(
        self, policy: Policy, benchmark: Benchmark, split: str, batch: int | None, workers: int | None
    ) -> None:
        self._policy, self._benchmark, self._split, self._workers = policy, benchmark, split, workers
        self._spec, self._act = benchmark.spec(split), Watchdog(policy.act, None)
        self._batch = batch or default_batch(policy, self._spec, workers)
        self._total = sum(map(len, benchmark.suite.instructions().values()))

    def measure(self, image: str | os.PathLike[str] | None) -> dict[str, object]:
        policy, episodes = self._policy, self._episodes(_EPISODES)
        first = self._try(episodes, steps=1)
        if image is not None and first.images:
            _save_views(first.images, image)
        steps_per_query = len(Schedule(policy).take(first.chunk))
        seconds_per_step, batch = self._time(steps_per_query)
        limit = step_limit(policy, self._spec)
        steps = int(np.clip(_TRIAL_SECONDS / (seconds_per_step * _EPISODES), steps_per_query, limit))

        base = self._try(episodes, steps).traces
        moved = self._episodes(_EPISODES, lambda index: np.random.default_rng([0, index + 1]))
        variants = {
            "repeated": self._try(episodes, steps),
            "unbatched": self._try(episodes, steps, batch=1),
            "other_layout": self._try(moved, steps),
            "other_instruction": self._try([self._reworded(one) for one in episodes], steps),
        }
        actions = np.concatenate([_as_bridge(trace, policy) for trace in base])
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
            "action_change": {
                name: _largest_change(policy, base, trial.traces) for name, trial in variants.items()
            },
            "timed_batch": batch,
            "batch": self._batch,
            "run_episodes": self._total,
            "run_steps": limit,
            "run_seconds": self._total * limit * seconds_per_step,
        }

    def _time(self, steps_per_query: int) -> tuple[float, int]:
        """Return the seconds for one step of one episode, at the largest batch that is quick to try."""
        batch, largest = min(self._batch, 2), min(self._batch, -(-self._total // 2))
        while True:
            steps = _TIMED_QUERIES * steps_per_query
            seconds = self._try(self._episodes(2 * batch), steps, batch, self._workers).seconds_per_step
            if batch >= largest or seconds * steps * 2 * batch > _TRIAL_SECONDS * 2:
                return seconds, batch
            batch = min(batch * 4, largest)

    def _episodes(self, count: int, layouts: LayoutRng | None = None) -> list[EpisodeSpec]:
        """Return the first episodes, or where each task has a scene to build, those of the first task."""
        among = (
            count if self._spec.shared_scene else max(count, self._benchmark.max_episodes(self._split) or 0)
        )
        indices = self._benchmark.rollout_order(self._split, np.arange(among))[:count].tolist()
        return list(
            self._benchmark.suite.episodes([(self._split, index) for index in indices], layouts=layouts)
        )

    def _reworded(self, episode: EpisodeSpec) -> EpisodeSpec:
        """Return the same episode with another instruction, about another object where there is one."""
        suite, said = self._benchmark.suite, episode.instruction
        if self._spec.shared_scene:
            listed = suite.instructions()[self._split]
            return replace(
                episode, instruction=max(listed, key=lambda one: one.goal.object != said.goal.object)
            )
        others = [*suite.alternatives(episode, "object"), *suite.alternatives(episode, "destination")]
        # Another task's goal may not exist in this scene, but its words can be given all the same.
        text = max(
            (one.text for one in suite.instructions()[self._split]), key=lambda text: text != said.text
        )
        return others[0] if others else replace(episode, instruction=replace(said, text=text))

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

        def collect(ended: Finished, under_way: float) -> None:
            for episode, trace in ended:
                if trace.error is not None:
                    raise _PolicyBrokeError(trace.error)
                traces[episode.index] = trace
            progress.append((time.perf_counter(), under_way * steps + sum(t.steps for t in traces.values())))

        started = time.perf_counter()
        options = {"max_steps": steps, "batch": batch or self._batch, "workers": workers or self._workers}
        stream(
            self._benchmark, self._split, self._policy, episodes, len(episodes), collect, act=act, **options
        )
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


def _as_bridge(trace: Trace, policy: Policy) -> Floats:
    """Return the policy's actions as Bridge's. Some simulators give only the motion that they caused."""
    actions, own = trace.actions[: trace.steps].astype(float), trace.policy_actions
    if own is not None and not ACTION_SPACES[policy.action_space].normalised:
        columns = slice(None) if policy.action_space == "bridge" else slice(-1, None)
        actions[:, columns] = own[:, columns]
    return actions


def _largest_change(policy: Policy, base: Sequence[Trace], other: Sequence[Trace]) -> dict[str, float]:
    """Return the largest changes, over the steps that both versions of each episode have."""
    changes = []
    for one, two in zip(base, other, strict=True):
        steps = min(one.steps, two.steps)
        # The same action may cause another motion in another scene, which is no response of the policy's.
        differs = (np.asarray(one.policy_actions)[:steps] != np.asarray(two.policy_actions)[:steps]).any(
            axis=1
        )
        changes.append(
            np.abs(_as_bridge(one, policy)[:steps] - _as_bridge(two, policy)[:steps]) * differs[:, None]
        )
    change = np.concatenate(changes)
    return {"translation": change[:, :3].max(), "rotation": change[:, 3:6].max(), "grip": change[:, 6].max()}


def _save_views(images: dict[str, Pixels], file: str | os.PathLike[str]) -> None:
    """Save the first episode's cameras, side by side and pixel for pixel."""
    views = [frames[0] for frames in images.values()]
    height = max(len(view) for view in views)
    padded = [np.pad(view, ((0, height - len(view)), (0, 0), (0, 0))) for view in views]
    save_image(Image.fromarray(np.hstack(padded)), file)
