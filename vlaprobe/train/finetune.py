"""What the fine-tuning of Octo and OpenVLA share: a cache of rendered images, and new action statistics."""

import copy
import dataclasses
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
import psutil

from vlaprobe.core.arrays import Ints, Pixels
from vlaprobe.core.policy import Observation, Policy
from vlaprobe.train.dataset.statistics import describe
from vlaprobe.train.demonstrations import Demonstrations, Viewer

_SHARE_OF_MEMORY = 0.25


class CachingViewer:
    """A `Viewer` that renders on every core, and caches images in up to a quarter of the free memory."""

    def __init__(self, demos: Demonstrations, policy: Policy, workers: int) -> None:
        blind, single_frame = copy.copy(policy), copy.copy(policy)
        blind.cameras, single_frame.frame_window = {}, 1
        self._states, self._frames = Viewer(demos, blind), Viewer(demos, single_frame)
        self._demos, self._policy, self._workers = demos, policy, workers
        size = sum(image.nbytes for image in self._render(np.zeros(1, int))[0].values())
        self._cached_rows = _SHARE_OF_MEMORY * psutil.virtual_memory().available / size
        self._cache: dict[int, dict[str, Pixels]] = {}

    def observe(self, rows: Ints) -> Observation:
        """Return what the policy would observe at these rows of the demonstrations."""
        obs, windows = self._states.observe(rows), window_rows(self._demos, rows, self._policy.frame_window)
        found = {row: self._cache.get(row, {}) for row in windows.ravel().tolist()}
        missing = [row for row, images in found.items() if not images]
        with ThreadPoolExecutor(self._workers) as pool:
            for rendered in pool.map(self._render, filter(len, np.array_split(missing, self._workers))):
                found |= rendered
        # Rows are sampled evenly, so the first ones are as good to keep as any.
        self._cache |= {row: found[row] for row in missing if row < self._cached_rows}
        images = {
            camera: np.array([[found[row][camera] for row in window] for window in windows.tolist()])
            for camera in self._policy.cameras
        }
        latest = {camera: np.ascontiguousarray(window[:, -1]) for camera, window in images.items()}
        return dataclasses.replace(obs, images=latest, window=dataclasses.replace(obs.window, images=images))

    def _render(self, rows: Ints) -> dict[int, dict[str, Pixels]]:
        images = self._frames.observe(rows).images  # copied, since a view would keep all the rows alive
        return {row: {name: images[name][i].copy() for name in images} for i, row in enumerate(rows.tolist())}


def window_rows(demos: Demonstrations, rows: Ints, window: int) -> Ints:
    """Return the `(n, window)` rows that end at `rows`. An episode's first row pads a short history."""
    return rows[:, None] - np.minimum(np.arange(window)[::-1], demos.locate(rows)[1][:, None])


def describe_actions(demos: Demonstrations, quantiles: Mapping[str, float]) -> dict[str, Any]:
    """Return an entry of `dataset_statistics.json`. As with Bridge, the gripper is not normalised."""
    mask = [True] * (demos.actions.shape[1] - 1) + [False]
    return {
        "action": describe(demos.actions, quantiles) | {"mask": mask},
        "num_transitions": len(demos),
        "num_trajectories": len(demos.episodes),
    }
