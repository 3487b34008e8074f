"""Starts episodes in a vector environment, with their edits."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing

import numpy as np

from vlaprobe.core.arrays import Floats, Ints, Pixels
from vlaprobe.core.benchmark import Benchmark, env_for_rendering
from vlaprobe.core.edits import Edit, MoveObject, RemoveObject, SwapObjects
from vlaprobe.core.env import Faults, VectorEnv
from vlaprobe.core.episode import EpisodeSpec
from vlaprobe.core.errors import InputError
from vlaprobe.core.geometry import heading
from vlaprobe.evaluate.rollout.buffer import TrajectoryBuffer


def start_episodes(env: VectorEnv, episodes: Mapping[int, EpisodeSpec]) -> Faults:
    """Reset each environment to its episode, make that episode's edits, and return any faults."""
    faults = env.reset(np.array(list(episodes)), list(episodes.values()))
    for env_id, episode in episodes.items():
        for edit in episode.edits:
            if env_id not in faults:
                faults |= apply_edit(env, env_id, edit)
    return faults


def apply_edit(env: VectorEnv, env_id: int, edit: Edit | SwapObjects) -> Faults:
    """Make one edit in one environment, and return its fault if it has one."""
    for part in list(_moves(env, env_id, edit)) if isinstance(edit, SwapObjects) else [edit]:
        if faults := env.apply(np.array([env_id]), part):
            return faults
    return {}


def _moves(env: VectorEnv, env_id: int, swap: SwapObjects) -> Iterator[Edit]:
    """Yield edits that give each object the other's place, yaw and supporting height."""
    (scene,), (poses,) = env.describe(np.array([env_id])), env.observe(np.array([env_id])).object_poses
    rows = [scene.objects.index(name) for name in (swap.first, swap.second)]
    heights, yaws = scene.object_sizes[:, 2], heading(poses[:, 3:])
    # A simulator may let the scene settle after each move, so the second object first gets out of the way.
    yield RemoveObject(swap.second)
    for own, other in (rows, rows[::-1]):
        x, y, z = poses[other, :3].tolist()
        yield MoveObject(
            scene.objects[own], (x, y, z + (heights[own] - heights[other]) / 2), yaws[other] - yaws[own]
        )


def first_views(
    benchmark: Benchmark, episodes: Sequence[EpisodeSpec], height: int, cameras: Sequence[str]
) -> Iterator[list[Pixels]]:
    """Yield what these cameras show at the start of each of these episodes of one split."""
    split, one = episodes[0].split, np.zeros(1, int)
    spec = benchmark.spec(split)
    with closing(env_for_rendering(benchmark, split)) as env:
        for episode in episodes:
            for fault in start_episodes(env, {0: episode}).values():
                raise InputError(f"cannot start {split}/{episode.index}: {fault.splitlines()[0]}")
            size = height, round(height * spec.aspect)
            yield [env.render(one, camera, size, render_state(env, one))[0] for camera in cameras]


def render_state(env: VectorEnv, ids: Ints) -> Floats:
    """Return the present render states of these environments, as a trace would store them."""
    buffer, rows = TrajectoryBuffer.empty(len(ids), 1), np.arange(len(ids))
    buffer.start(rows, env.observe(ids))
    return buffer.render_states(rows)
