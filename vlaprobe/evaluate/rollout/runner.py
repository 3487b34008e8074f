"""Rolls out episodes with a policy, on as many cores as asked."""

import math
import operator
import os
import threading
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from functools import partial
from typing import Any

from threadpoolctl import threadpool_limits

from vlaprobe.adapters.planner import Planner
from vlaprobe.core.benchmark import Benchmark
from vlaprobe.core.env import EnvSpec
from vlaprobe.core.episode import EpisodeSpec
from vlaprobe.core.observation import Observation
from vlaprobe.core.policy import Policy
from vlaprobe.core.trace import Trace
from vlaprobe.evaluate.rollout.batch import BatchRollout, Finished
from vlaprobe.evaluate.rollout.dispatcher import Dispatcher
from vlaprobe.evaluate.rollout.other_images import OtherImagesRollout

_BATCH = 128
_TOO_FEW_TO_HALVE = 16  # episodes; two batches would pay each step's fixed cost twice, for little overlap
_BATCH_PIXELS = 2**24  # keeps a default batch of large images to about 50 MB
_BATCH_FRAMES = 2**23  # keeps the traces under way in a batch to about 2 GB

# Takes the episodes that just ended, and the progress of those under way, in episodes.
Sink = Callable[[Finished, float], None]


def available_cores() -> int:
    """Return how many cores this process may use."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def step_limit(policy: Policy, spec: EnvSpec) -> int:
    """Return the time limit in the policy's steps. A simulator's own limit in steps is never passed."""
    steps = round(spec.seconds * policy.control_hz, 6)
    return max(1, math.floor(steps) if spec.control_hz else math.ceil(steps))


def default_batch(policy: Policy, spec: EnvSpec, workers: int | None) -> int:
    """Return how many episodes go into one call of the policy, unless the user says."""
    pixels = policy.frame_window * sum(height * width for height, width in policy.cameras.values())
    batch = policy.max_batch or max(1, min(_BATCH, _BATCH_PIXELS // max(pixels, 1)))
    return (
        min(batch, spec.max_envs, math.ceil((workers or available_cores()) / 2)) if spec.max_envs else batch
    )


def rollout(
    benchmark: Benchmark, policy: Policy, episodes: Sequence[EpisodeSpec], **options: Any
) -> list[Trace]:
    """Return the traces of these episodes of one split, in order. The options are those of `stream`."""
    traces: dict[int, Trace] = {}

    def keep(finished: Finished, _progress: float) -> None:
        traces.update((id(episode), trace) for episode, trace in finished)

    stream(benchmark, episodes[0].split, policy, episodes, len(episodes), keep, **options)
    return [traces[id(episode)] for episode in episodes]


def stream(
    benchmark: Benchmark,
    split: str,
    policy: Policy,
    episodes: Iterable[EpisodeSpec],
    count: int,
    sink: Sink,
    *,
    max_steps: int | None = None,
    batch: int | None = None,
    workers: int | None = None,
    act: Callable[[Observation], object] | None = None,
) -> None:
    """Roll out `count` episodes in the scene of `split`, and hand each to `sink` when it ends.

    With more than one worker there are two batches, which share the cores: one simulates and renders while
    the other waits for the policy. The policy is called in this thread alone, through `act` if that is given.
    """
    spec, waiting, workers = benchmark.spec(split), iter(episodes), workers or available_cores()
    steps, batch = max_steps or step_limit(policy, spec), batch or default_batch(policy, spec, workers)
    count = 1 if policy.one_at_a_time else count  # from here on, the most that may be under way
    overlaps = workers > 1 and count > min(batch, _TOO_FEW_TO_HALVE)
    thread_counts = [(workers + 1) // 2, workers // 2] if overlaps else [workers]
    num_envs = max(1, min(batch, math.ceil(count / len(thread_counts)), _BATCH_FRAMES // steps))
    kind = OtherImagesRollout if isinstance(policy, Planner) and policy.other_images else BatchRollout
    dispatcher, turn, progress = Dispatcher(), threading.Lock(), [0.0] * len(thread_counts)
    call: Callable[..., object] = dispatcher.call if overlaps else operator.call

    def next_episode() -> EpisodeSpec | None:
        with turn:
            return next(waiting, None)

    def run_batch(number: int) -> None:
        threads = thread_counts[number]
        with ExitStack() as stack:
            rolling = kind(
                *(benchmark, split, policy, num_envs),
                max_steps=steps,
                act=partial(call, act or policy.act),
                next_episode=next_episode,
                threads=threads,
                parallel_map=stack.enter_context(ThreadPoolExecutor(threads)).map if threads > 1 else map,
            )
            stack.enter_context(closing(rolling))
            while (finished := rolling.advance()) is not None:
                progress[number] = rolling.progress()
                with turn:
                    sink(finished, sum(progress))

    with threadpool_limits(workers):
        if overlaps:
            dispatcher.serve([partial(run_batch, number) for number in range(len(thread_counts))])
        else:
            run_batch(0)
