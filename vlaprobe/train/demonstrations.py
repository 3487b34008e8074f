"""Successful episodes of the expert, kept as states, from which any policy's view of them is rendered."""

import itertools
import tempfile
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from vlaprobe.core.arrays import Bools, Floats, Ints, Pixels
from vlaprobe.core.benchmark import Benchmark
from vlaprobe.core.env import SceneInfo, Size, positions
from vlaprobe.core.episode import EpisodeSpec
from vlaprobe.core.errors import InputError, UnknownNameError
from vlaprobe.core.observation import Observation
from vlaprobe.core.policy import Policy
from vlaprobe.core.task import TRAINING_SPLIT
from vlaprobe.evaluate.compatibility import obstacle
from vlaprobe.evaluate.progress import progress_bar
from vlaprobe.evaluate.rollout.batch import Finished
from vlaprobe.evaluate.rollout.buffer import TrajectoryBuffer
from vlaprobe.evaluate.rollout.observations import (
    EpisodeState,
    ObservationBuilder,
    Render,
)
from vlaprobe.evaluate.rollout.runner import stream
from vlaprobe.evaluate.trace import render_states
from vlaprobe.scenes.expert import expert_of
from vlaprobe.scenes.registry import SuiteSource, load_benchmark
from vlaprobe.train.episodes import FAILURES_ALLOWED, refuse_if_hopeless, training_episodes
from vlaprobe.train.noisy_expert import LABELS, ORIGIN, NoisyExpert

CONTROL_HZ = NoisyExpert.control_hz
_MOST_STEPS = 75  # for a feedback law: three times the usual, and a longer episode is mostly fumbling
_ADVICE = "lower the noise, or see whether `vlaprobe suite` finds the objects graspable"


@dataclass(frozen=True)
class Demonstrations:
    """Each array has a row for each frame, episode after episode: the state, then what was done in it.

    Where episodes have scenes of different sizes, the rows of the smaller ones are padded with zeros.
    """

    benchmark: Benchmark
    episodes: Sequence[EpisodeSpec]
    lengths: Ints  # (episodes,)
    hand: Floats  # these four are as in a trace, but in the frame that policies see
    opening: Floats
    joints: Floats
    object_poses: Floats
    actions: Floats  # the expert's, which a model should learn
    disturbances: Floats  # what was added to them before they ran
    render_states: Floats | None = None  # unless they are just the joints and the object poses above
    state_sizes: Ints | None = None  # (episodes,): the length of those without padding

    def __len__(self) -> int:
        return len(self.actions)

    def locate(self, rows: Ints) -> tuple[Ints, Ints]:
        """Return each row's place in `episodes`, and its step."""
        ends = np.cumsum(self.lengths)
        numbers = np.searchsorted(ends, rows, side="right")
        return numbers, rows - (ends - self.lengths)[numbers]

    def rows_of(self, number: int) -> slice:
        """Return the rows of one episode."""
        end = int(self.lengths[: number + 1].sum())
        return slice(end - int(self.lengths[number]), end)

    def states(self, rows: slice) -> Floats:
        """Return the render states of these rows."""
        stored = self.render_states
        return positions(self.joints[rows], self.object_poses[rows]) if stored is None else stored[rows]

    def render(self, number: int, cameras: Mapping[str, Size]) -> dict[str, Pixels]:
        """Return each camera's images of one episode."""
        episode, states = self.episodes[number], self.states(self.rows_of(number))
        if self.state_sizes is not None:
            states = states[:, : self.state_sizes[number]]
        renderer = self.benchmark.renderer(episode)
        return {camera: renderer.draw(camera, size, states) for camera, size in cameras.items()}

    def chunks(self, rows: Ints, horizon: int) -> tuple[Floats, Bools]:
        """Return `(n, horizon, 7)` actions from each row on, and which are real and not padding."""
        numbers, steps = self.locate(rows)
        ahead, left = np.arange(horizon), (self.lengths[numbers] - steps)[:, None]
        return self.actions[rows[:, None] + np.minimum(ahead, left - 1)], ahead < left


class Viewer:
    """Shows a policy the demonstrations through the evaluator's own code, so that it sees the same.

    Where each episode has a scene to build, its images are rendered when first needed and kept on disk.
    """

    def __init__(self, demonstrations: Demonstrations, policy: Policy) -> None:
        self._shown = shown = demonstrations
        benchmark, first = shown.benchmark, shown.episodes[0]
        for camera in policy.cameras.keys() - (known := benchmark.spec(first.split).cameras):
            raise UnknownNameError("camera", camera, known)
        self._arrays: dict[str, Any] = {
            "ee_pose": shown.hand,
            "gripper": shown.opening,
            "joints": shown.joints,
        }
        self._arrays |= {"object_poses": shown.object_poses}
        self._scene = SceneInfo((), np.zeros((0, 3)), (), np.zeros((0, 6)))  # with the origin at zero
        self._kept: dict[str, tuple[Pixels, set[int]]] = {}
        if benchmark.spec(first.split).shared_scene:
            self._arrays["render_state"] = shown.states(slice(None))
            render: Render = lambda _ids, *request: benchmark.renderer(first).draw(*request)  # noqa: E731
        else:
            self._arrays["render_state"], render = np.arange(len(shown)), self._kept_images
        self._observations = ObservationBuilder(benchmark, first.split, policy, render)

    def observe(self, rows: Ints) -> Observation:
        """Return what the policy would have seen at these rows."""
        numbers, steps = self._shown.locate(rows)
        unused = np.random.default_rng(0)
        states = [EpisodeState(self._shown.episodes[number], self._scene, unused) for number in numbers]
        return self._observations.build(
            TrajectoryBuffer(rows - steps, rows, self._arrays), np.arange(len(rows)), states
        )

    def _kept_images(self, _ids: Ints, camera: str, size: Size, rows: Any) -> Pixels:
        if camera not in self._kept:
            file = tempfile.TemporaryFile()  # noqa: SIM115 (it lasts as long as the map)
            self._kept[camera] = np.memmap(file, np.uint8, "w+", shape=(len(self._shown), *size, 3)), set()
        images, rendered = self._kept[camera]
        for number in set(self._shown.locate(rows)[0].tolist()) - rendered:
            images[self._shown.rows_of(number)] = self._shown.render(number, {camera: size})[camera]
            rendered.add(number)
        return np.array(images[rows])


def demonstrate(
    source: SuiteSource,
    count: int,
    *,
    split: str = TRAINING_SPLIT,
    seed: int = 0,
    draw: int = 0,
    noise: float = 1.0,
    workers: int | None = None,
    progress: bool = True,
) -> Demonstrations:
    """Return the first `count` episodes in which the expert succeeds despite the noise."""
    benchmark, policy = load_benchmark(source), NoisyExpert(noise)
    suite = benchmark.suite
    episodes = training_episodes(suite, split, seed, draw)
    if suite.describe(suite.first_split).task_kinds:
        suite.require_single_step("motions are demonstrated for one object and one destination")
    if why := obstacle(benchmark, split, policy):
        raise InputError(f"the expert{why}")
    benchmark.prepare([split] if split in suite.splits else list(suite.splits)[:1], cameras=False)
    max_steps, tried = _MOST_STEPS if expert_of(benchmark, split).feedback else None, 0
    kept: Finished = []
    errors: list[str] = []
    with progress_bar("demonstrations", count, shown=progress) as show:

        def keep(finished: Finished, _under_way: float) -> None:
            kept.extend(pair for pair in finished if pair[1].success)
            errors.extend(trace.error.splitlines()[0] for _, trace in finished if trace.error)
            show(len(kept), 0)

        while wanted := count - len(kept):
            refuse_if_hopeless(
                len(kept), tried, errors[0] if 2 * len(errors) > tried - len(kept) else _ADVICE
            )
            wanted = min(wanted, 10 * (tried + FAILURES_ALLOWED))  # so that a hopeless scene is found early
            some = {episode.index: episode for episode in itertools.islice(episodes, wanted)}
            ordered = map(some.__getitem__, benchmark.rollout_order(split, np.array(list(some))).tolist())
            stream(benchmark, split, policy, ordered, wanted, keep, max_steps=max_steps, workers=workers)
            tried += wanted
    by_index = {episode.index: (episode, trace) for episode, trace in kept}
    return _labelled(
        benchmark, [by_index[i] for i in benchmark.rollout_order(split, np.array(sorted(by_index)))]
    )


def _labelled(benchmark: Benchmark, finished: Finished) -> Demonstrations:
    def joined(arrays: Sequence[Any]) -> Floats:
        arrays = [array[:length] for array, length in zip(arrays, lengths, strict=True)]
        if len(shapes := {array.shape[1:] for array in arrays}) > 1:
            widest = np.max(list(shapes), axis=0)
            arrays = [np.pad(one, [(0, 0), *((0, gap) for gap in widest - one.shape[1:])]) for one in arrays]
        return np.concatenate(arrays).astype(np.float32)

    def from_origins(poses: Sequence[Floats]) -> Floats:
        pairs = zip(poses, origins, strict=True)
        return joined([one - np.append(origin, np.zeros(one.shape[-1] - 3)) for one, origin in pairs])

    memories, traces = [episode.memory or {} for episode, _ in finished], [trace for _, trace in finished]
    actions, origins = np.concatenate([one[LABELS] for one in memories]), [one[ORIGIN] for one in memories]
    lengths = np.array([trace.steps for trace in traces])
    shown = Demonstrations(
        benchmark=benchmark,
        episodes=[replace(episode, memory=None) for episode, _ in finished],
        lengths=lengths,
        hand=from_origins([trace.hand for trace in traces]),
        opening=joined([trace.opening for trace in traces]),
        joints=joined([trace.joints for trace in traces]),
        object_poses=from_origins([trace.object_poses for trace in traces]),
        actions=actions,
        disturbances=joined([trace.policy_actions for trace in traces]) - actions,
    )
    states: list[Any] = [render_states(trace) for trace in traces]
    sizes, padded = np.array([one.shape[1] for one in states]), joined(states)
    if np.ptp(sizes) == 0 and np.array_equal(padded, shown.states(slice(None))):
        return shown
    return replace(shown, render_states=padded, state_sizes=sizes)
