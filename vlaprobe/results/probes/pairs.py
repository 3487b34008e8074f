"""Summarises each episode of a probe, and pairs it with its baseline."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NamedTuple, Self

import numpy as np

from vlaprobe.core.arrays import Floats
from vlaprobe.core.trace import Trace
from vlaprobe.results.formatting import Row

OTHER_ROLE = {"object": "destination", "destination": "object"}
_AT_ONCE_SECONDS = 0.5
_SAME_PLACE = 0.01  # metres; an object may settle a little after it is moved
_SAME_REACH = 1e-4  # metres; a smaller difference between two reaches is rounding


@dataclass(frozen=True)
class ProbeEpisode:
    """What an episode that was not an error showed. Roles are `object` and `destination`."""

    split: str
    layout: int  # its index, which it shares with episodes of other splits
    text: str
    named: Mapping[str, str]  # by role
    chosen: Mapping[str, str | None]
    reach: Mapping[str, Floats]  # by role: the gripper's mean x and y while it could show that choice
    places: Mapping[str, Floats]  # by name: the x and y at which each object and destination started
    outcome: str
    lifted: bool  # the named object
    let_go: bool  # it started with that object in the gripper, and released it at once

    @classmethod
    def of(cls, row: Row, trace: Trace) -> Self:
        """Summarise an episode from its row of results and its trace."""
        path, target = trace.hand[:, :2].astype(float), trace.objects.index(row["object"])
        touches = np.flatnonzero(trace.contacts.any(axis=(1, 2)))
        approach = path[: touches[0] + 1] if touches.size else path
        gripped, heights = np.asarray(trace.contacts[:, target].all(axis=1)), trace.object_poses[:, target, 2]
        off_table = gripped[0] | (heights - heights[0] > trace.object_sizes[target, 2] / 2)
        first_frames = 1 + math.ceil(_AT_ONCE_SECONDS / trace.step_seconds)
        starts = np.vstack([trace.regions[:, :2], trace.object_poses[0, :, :2]]).astype(float)
        return cls(
            split=row["split"],
            layout=row["index"],
            text=row["instruction"],
            named={role: row[role] for role in OTHER_ROLE},
            chosen={role: row[f"chosen_{role}"] for role in OTHER_ROLE},
            reach={"object": approach.mean(axis=0), "destination": path.mean(axis=0)},
            places=dict(zip(trace.destinations + trace.objects, starts, strict=True)),
            outcome=row["outcome"],
            lifted=bool((off_table & gripped).any()),
            let_go=bool(gripped[0] and not gripped[:first_frames][-1]),
        )

    @property
    def success(self) -> bool:
        """Whether the episode succeeded."""
        return self.outcome == "success"

    def right(self, role: str) -> bool:
        """Return whether the policy chose the named object or destination."""
        return self.chosen[role] == self.named[role]


class Pair(NamedTuple):
    """An episode of the baseline, and the same episode with one change."""

    base: ProbeEpisode
    varied: ProbeEpisode

    @property
    def layout(self) -> int:
        """The index of the layout that both episodes share."""
        return self.base.layout

    def shows(self, role: str) -> bool:
        """Return whether both episodes showed a choice for this role."""
        return all(one.chosen[role] is not None for one in self)

    def follows(self, role: str) -> bool:
        """Return whether both episodes chose what their instructions name."""
        return all(one.right(role) for one in self)

    def stays(self, role: str) -> bool:
        """Return whether both episodes made the same choice."""
        return self.base.chosen[role] == self.varied.chosen[role]

    def choice_shift(self, role: str) -> int:
        """Return 1 if the two choices favour what their own instructions name, -1 if the other's, else 0."""
        own = sum(one.right(role) for one in self)
        crossed = sum(one.chosen[role] == other.named[role] for one, other in (self, self[::-1]))
        return int(np.sign(own - crossed))

    def reach_shift(self, role: str) -> int:
        """Return 1 if the reach moved toward what is now named, -1 if away, else 0. A fixed bias cancels."""
        base, varied = self
        line = base.places[varied.named[role]] - base.places[base.named[role]]
        shift = float((varied.reach[role] - base.reach[role]) @ line)
        return int(np.sign(shift)) if abs(shift) > _SAME_REACH * np.linalg.norm(line) else 0

    def after_swap(self) -> int | None:
        """Return 1 for the same object after a swap, -1 for the same place, 0 for neither, or else None."""
        before, after = (one.chosen["object"] for one in self)
        if before is None or after is None:
            return None
        place = self.base.places[before]
        if math.dist(place, self.varied.places[before]) < _SAME_PLACE:
            return None
        return 1 if after == before else -int(math.dist(place, self.varied.places[after]) < _SAME_PLACE)


@dataclass
class Experiment:
    """One policy's episodes in one experiment."""

    plan: Mapping[str, int] = field(default_factory=dict)
    results: dict[tuple[str, int], ProbeEpisode] = field(default_factory=dict)
    errors: set[tuple[str, int]] = field(default_factory=set)
    unchanged: set[tuple[str, int]] = field(default_factory=set)  # multi-step tasks, which no claim counts

    def unresolved(self, *others: Self) -> list[tuple[str, int]]:
        """Return the names of its episodes that are an error or missing, here or in one of the `others`."""
        names = ((split, index) for split, count in self.plan.items() for index in range(count))
        every = (self, *others)
        varied = (name for name in names if not any(name in one.unchanged for one in every))
        return [name for name in varied if any(name not in one.results for one in every)]

    def against(self, base: Self) -> list[Pair]:
        """Return the pairs that have both results. Claims must allow for those that are `unresolved`."""
        return [
            Pair(base.results[name], one)
            for name, one in sorted(self.results.items())
            if name in base.results
        ]


Experiments = Mapping[str, Experiment]


def minimal_pairs(experiments: Experiments, role: str) -> list[Pair]:
    """Return the pairs whose instructions differ in the word for one role."""
    pairs = experiments[f"{role}_word"].against(experiments["baseline"])
    # A template may lack that placeholder.
    return [pair for pair in pairs if pair.base.text != pair.varied.text]
