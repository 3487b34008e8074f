"""The episodes that a policy has yet to roll out, and when to stop trying."""

from collections import Counter, deque
from collections.abc import Collection, Iterable, Iterator, Mapping

import numpy as np

from vlaprobe.core.arrays import Ints

Group = tuple[str, str]  # the experiment, which is "" in a run, and the split
Job = tuple[str, str, int]  # the same, and the index
ERRORS_TO_GIVE_UP = 32


class JobQueue:
    """Hands out jobs. Groups take turns, so that an interrupted run or probe holds some of each.

    A group is passed over after a streak of errors, until an episode that is still under way gives a result.
    """

    def __init__(self, indices: Mapping[Group, Ints]) -> None:
        self._indices = dict(indices)
        self._streaks: Counter[Group] = Counter()

    def __len__(self) -> int:
        return sum(map(len, self._indices.values()))

    @property
    def splits(self) -> list[str]:
        """The splits that it was given jobs of."""
        return list(dict.fromkeys(split for _, split in self._indices))

    def ready(self, splits: Collection[str]) -> int:
        """Return how many jobs of these splits may start now."""
        return sum(len(self._indices[group]) for group in self._indices if self._is_open(group, splits))

    def take(self, splits: Collection[str]) -> Iterator[Job]:
        """Yield jobs of these splits. Each leaves the queue only when it is yielded."""
        turns = deque(sorted(self._indices, key=lambda group: -len(self._indices[group])))
        while turns:
            if self._is_open(group := turns.popleft(), splits):
                index, self._indices[group] = self._indices[group][0], self._indices[group][1:]
                turns.append(group)
                yield (*group, int(index))

    def put_back(self, jobs: Iterable[Job]) -> None:
        """Put jobs back at the end, so that an episode that kills its worker holds up no others."""
        for experiment, split, index in jobs:
            self._indices[experiment, split] = np.append(self._indices[experiment, split], index)

    def note(self, group: Group, *, error: bool) -> None:
        """Count an episode that has ended toward its group's streak of errors."""
        self._streaks[group] = self._streaks[group] + 1 if error else 0

    def _is_open(self, group: Group, splits: Collection[str]) -> bool:
        return (
            group[1] in splits and len(self._indices[group]) > 0 and self._streaks[group] < ERRORS_TO_GIVE_UP
        )
