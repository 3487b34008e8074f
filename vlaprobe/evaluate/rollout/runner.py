"""Plays episodes with a policy, on as many cores as asked."""

import math
import operator
import os
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from functools import partial

from threadpoolctl import threadpool_limits

from vlaprobe.adapters.planner import Planner
from vlaprobe.core.episode import EpisodeSpec
from vlaprobe.core.policy import Observation, Policy
from vlaprobe.core.trace import Trace
from vlaprobe.evaluate.rollout.batch import BatchRollout
from vlaprobe.evaluate.rollout.dispatcher import Dispatcher
from vlaprobe.evaluate.rollout.observations import ParallelMap, make_painter
from vlaprobe.evaluate.rollout.other_images import MisleadingTabletop
from vlaprobe.evaluate.rollout.simulation import Opener, Simulation
from vlaprobe.evaluate.rollout.tabletop import Tabletop
from vlaprobe.scenes.tabletop.env import World
from vlaprobe.scenes.tabletop.scene import Scene

_BATCH = 128
_TOO_FEW_TO_HALVE = 16  # episodes; two lanes would pay each step's fixed cost twice, for little overlap
_BATCH_PIXELS = 2**24  # keeps a default batch of large pictures to about 50 MB
_BATCH_FRAMES = 2**23  # keeps the traces under way in a lane to about 1.5 GB

# Takes the episodes that just ended, and the progress of those under way, in episodes.
Sink = Callable[[list[tuple[EpisodeSpec, Trace]], float], None]


def available_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def step_limit(policy: Policy, scene: Scene, max_steps: int | None) -> int:
    return max_steps or math.ceil(scene.seconds * policy.control_hz)


def default_batch(policy: Policy) -> int:
    pixels = policy.frame_window * sum(height * width for height, width in policy.cameras.values())
    return policy.max_batch or max(1, min(_BATCH, _BATCH_PIXELS // max(pixels, 1)))


def tabletops(policy: Policy, scene: Scene, max_steps: int, physics_step: float | None = None) -> Opener:
    """Opens the built-in world for this policy."""
    paint = make_painter(scene, policy) if policy.cameras else None
    kind = MisleadingTabletop if isinstance(policy, Planner) and policy.other_images else Tabletop

    def open_world(slots: int, threads: int, parallel_map: ParallelMap) -> Simulation:
        world = World(scene, slots, policy.control_hz, threads, physics_step)
        return kind(scene, policy, world, max_steps=max_steps, paint=paint, parallel_map=parallel_map)

    return open_world


def play(
    policy: Policy,
    scene: Scene,
    episodes: Iterator[EpisodeSpec],
    count: int,
    sink: Sink,
    *,
    max_steps: int | None = None,
    batch: int | None = None,
    workers: int | None = None,
    physics_step: float | None = None,
    act: Callable[[Observation], object] | None = None,
) -> None:
    """`play_in` the built-in world."""
    steps = step_limit(policy, scene, max_steps)
    open_world = tabletops(policy, scene, steps, physics_step)
    play_in(open_world, policy, episodes, count, sink, max_steps=steps, batch=batch, workers=workers, act=act)


def play_in(
    open_simulation: Opener,
    policy: Policy,
    episodes: Iterator[EpisodeSpec],
    count: int,
    sink: Sink,
    *,
    max_steps: int,
    batch: int | None,
    workers: int | None,
    act: Callable[[Observation], object] | None,
) -> None:
    """Play `count` episodes, in no fixed order. The policy is called in this thread alone.

    With more than one worker there are two lanes, which share the cores: one simulates and draws while the
    other waits for the policy. `act` stands in for `policy.act`, for callers that watch it.
    The lanes take turns at `episodes` and `sink`, so that nothing finished waits for a slow policy.
    """
    workers = workers or available_cores()
    count = 1 if policy.one_at_a_time else count  # from here on, the most that may be under way
    batch = batch or default_batch(policy)
    overlaps = workers > 1 and count > min(batch, _TOO_FEW_TO_HALVE)
    lane_threads = [(workers + 1) // 2, workers // 2] if overlaps else [workers]
    slots = min(batch, math.ceil(count / len(lane_threads)))
    slots = max(1, min(slots, _BATCH_FRAMES // max_steps))
    dispatcher = Dispatcher()
    call: Callable[..., object] = dispatcher.call if len(lane_threads) > 1 else operator.call
    turn = threading.Lock()
    under_way = [0.0] * len(lane_threads)

    def next_episode() -> EpisodeSpec | None:
        with turn:
            return next(episodes, None)

    def run_lane(number: int) -> None:
        threads = lane_threads[number]
        with ExitStack() as stack:
            parallel_map = stack.enter_context(ThreadPoolExecutor(threads)).map if threads > 1 else map
            lane = BatchRollout(
                policy,
                open_simulation(slots, threads, parallel_map),
                max_steps=max_steps,
                act=partial(call, act or policy.act),
                next_episode=next_episode,
            )
            while (finished := lane.advance()) is not None:
                under_way[number] = lane.under_way()
                with turn:
                    sink(finished, sum(under_way))

    with threadpool_limits(workers):
        if len(lane_threads) == 1:
            run_lane(0)
        else:
            dispatcher.serve([partial(run_lane, number) for number in range(len(lane_threads))])
