"""Successful episodes of the expert, kept as states, from which any policy's view of them is drawn."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from vlaprobe.core.arrays import Bools, Floats, Ints
from vlaprobe.core.episode import EpisodeSpec
from vlaprobe.core.policy import Observation, Policy
from vlaprobe.core.trace import Trace, heading
from vlaprobe.evaluate.progress import progress_bar
from vlaprobe.evaluate.rollout.buffer import TrajectoryBuffer
from vlaprobe.evaluate.rollout.observations import EpisodeState, Observer, make_painter
from vlaprobe.evaluate.rollout.runner import play
from vlaprobe.scenes.tabletop.demonstrator import DisturbedExpert, Expert
from vlaprobe.scenes.tabletop.scene import Scene
from vlaprobe.scenes.tabletop.suite import TRAINING_SPLIT, Suite
from vlaprobe.train.episodes import FAILURES_ALLOWED, refuse_if_hopeless, training_episodes

CONTROL_HZ = DisturbedExpert.control_hz
STATE_FIELDS = ("hand", "opening", "joints", "object_poses")
_MOST_STEPS = 75  # three times the usual; a longer episode is mostly fumbling
_ADVICE = "lower the noise, or see whether `vlaprobe suite` finds the objects graspable"


@dataclass(frozen=True)
class Demonstrations:
    """Each array has a row for each frame, episode after episode: the state, then what was done in it."""

    scene: Scene
    episodes: Sequence[EpisodeSpec]
    lengths: Ints  # (episodes,)
    hand: Floats  # these four are as in a trace
    opening: Floats
    joints: Floats
    object_poses: Floats
    actions: Floats  # the expert's, which a model should learn
    disturbances: Floats  # what was added to them before they ran

    def __len__(self) -> int:
        return len(self.actions)

    def locate(self, rows: Ints) -> tuple[Ints, Ints]:
        """Each row's place in `episodes`, and its step."""
        ends = np.cumsum(self.lengths)
        numbers = np.searchsorted(ends, rows, side="right")
        return numbers, rows - (ends - self.lengths)[numbers]

    def chunks(self, rows: Ints, horizon: int) -> tuple[Floats, Bools]:
        """`(n, horizon, 7)` actions from each row on, and which are real: the last one pads the rest."""
        numbers, steps = self.locate(rows)
        ahead, left = np.arange(horizon), (self.lengths[numbers] - steps)[:, None]
        return self.actions[rows[:, None] + np.minimum(ahead, left - 1)], ahead < left


class Viewer:
    """Shows a policy the demonstrations through the evaluator's own observer, so that it sees the same."""

    def __init__(self, demonstrations: Demonstrations, policy: Policy) -> None:
        self._shown, self._policy = demonstrations, policy
        self._paint = make_painter(demonstrations.scene, policy) if policy.cameras else None

    def observe(self, rows: Ints) -> Observation:
        shown, slots = self._shown, np.arange(len(rows))
        numbers, steps = shown.locate(rows)
        log = TrajectoryBuffer(shown.scene, len(rows), steps.max() + 1)
        log.last[:] = steps
        window = np.maximum(steps[:, None] - np.arange(self._policy.frame_window), 0)
        for field in STATE_FIELDS:
            earlier = getattr(shown, field)[(rows - steps)[:, None] + window]
            getattr(log, field)[slots[:, None], window] = earlier
        unused = np.random.default_rng(0)
        views = [EpisodeState(shown.episodes[number], unused) for number in numbers]
        return Observer(shown.scene, self._policy, log, self._paint, map).observe(slots, views)


def demonstrate(
    suite: Suite,
    count: int,
    *,
    split: str = TRAINING_SPLIT,
    seed: int = 0,
    draw: int = 0,
    noise: float = 1.0,
    workers: int | None = None,
    progress: bool = True,
) -> Demonstrations:
    """The first `count` episodes in which the expert succeeds despite the noise."""
    suite.refuse_chores("motions are demonstrated for one object and one destination")
    scene, episodes = training_episodes(suite, split, seed, draw)
    expert, tried = Expert(scene), 0
    kept: list[tuple[EpisodeSpec, Trace]] = []
    with progress_bar("demonstrations", count, shown=progress) as show:

        def keep(finished: list[tuple[EpisodeSpec, Trace]], _under_way: float) -> None:
            kept.extend(pair for pair in finished if pair[1].success)
            show(len(kept), 0)

        while wanted := count - len(kept):
            refuse_if_hopeless(len(kept), tried, _ADVICE)
            wanted = min(wanted, 10 * (tried + FAILURES_ALLOWED))  # so that a hopeless scene is found early
            some, policy = itertools.islice(episodes, wanted), DisturbedExpert(expert, noise)
            play(policy, scene, some, wanted, keep, max_steps=_MOST_STEPS, workers=workers)
            tried += wanted
    kept.sort(key=lambda pair: pair[0].index)
    return _labelled(scene, expert, kept)


def _labelled(scene: Scene, expert: Expert, played: Sequence[tuple[EpisodeSpec, Trace]]) -> Demonstrations:
    def joined(field: str) -> Floats:
        return np.concatenate([getattr(trace, field)[: trace.steps] for _, trace in played])

    actions = np.concatenate([_corrections(expert, trace) for _, trace in played])
    return Demonstrations(
        scene=scene,
        episodes=[episode for episode, _ in played],
        lengths=np.array([trace.steps for _, trace in played]),
        actions=actions,
        disturbances=joined("actions") - actions,
        **{field: joined(field) for field in STATE_FIELDS},
    )


def _corrections(expert: Expert, trace: Trace) -> Floats:
    """What the expert would do at each step of a trace."""
    (goal,), steps = trace.goal, trace.steps
    where = trace.object_poses[:steps, trace.objects.index(goal.object)].astype(float)
    poses = np.column_stack([where[:, :3], heading(where[:, 3:])]).tolist()
    states = zip(trace.hand[:steps].tolist(), trace.opening[:steps].tolist(), poses, strict=True)
    return np.array([expert.action(goal, *state) for state in states], np.float32)
