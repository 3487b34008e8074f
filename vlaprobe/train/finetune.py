"""What the fine-tuning of Octo and OpenVLA share: large pictures in time, and new statistics."""

import functools
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
import psutil

from vlaprobe.core.arrays import Ints, Pixels
from vlaprobe.core.policy import Observation, Policy
from vlaprobe.train.dataset.statistics import describe
from vlaprobe.train.demonstrations import Demonstrations, Viewer
from vlaprobe.train.module import TrainContext

_SHARE_OF_MEMORY = 0.25


class KeepingViewer(Viewer):
    """Draws on every core, and keeps the prepared pictures that fit in a quarter of the free memory."""

    def __init__(self, demonstrations: Demonstrations, policy: Policy, course: TrainContext) -> None:
        super().__init__(demonstrations, policy)
        self._workers, paint = course.workers, self._paint
        assert paint is not None
        largest = max(frames.nbytes for frames in super().observe(np.zeros(1, int)).images.values())
        in_a_batch = course.plan.batch * policy.frame_window * len(policy.cameras)
        room = int(_SHARE_OF_MEMORY * psutil.virtual_memory().available) // largest

        @functools.lru_cache(max(room, in_a_batch))
        def picture(camera: str, dtype: str, positions: bytes) -> Pixels:
            return paint(camera, np.frombuffer(positions, dtype)[None])[0]

        self._paint = lambda camera, rows: [picture(camera, row.dtype.str, row.tobytes()) for row in rows]

    def observe(self, rows: Ints) -> Observation:
        if (workers := min(self._workers, len(rows))) > 1:
            with ThreadPoolExecutor(workers) as pool:
                list(pool.map(super().observe, np.array_split(rows, workers)))
        return super().observe(rows)


def describe_actions(shown: Demonstrations, quantiles: Mapping[str, float]) -> dict[str, Any]:
    """A dataset's entry. As with Bridge, the grip is left as it is."""
    mask = [True] * (shown.actions.shape[1] - 1) + [False]
    return {
        "action": describe(shown.actions, quantiles) | {"mask": mask},
        "num_transitions": len(shown),
        "num_trajectories": len(shown.episodes),
    }
