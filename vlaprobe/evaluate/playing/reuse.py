"""Shows that a policy is the one that played a folder's episodes, before those are reused.

Its class and arguments cannot show that: weights change in place, imports are edited, and servers restart
with other models. So it plays a sample of the episodes again, and must do the same.
"""

import math
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import chain, zip_longest

import numpy as np
import pyarrow.compute as pc

from vlaprobe.errors import InputError
from vlaprobe.evaluate.episodes import Episode
from vlaprobe.evaluate.playing.backlog import Backlog, Job
from vlaprobe.evaluate.playing.players import Design, Player
from vlaprobe.evaluate.progress import progress_bar
from vlaprobe.evaluate.storage.folder import RunFolder
from vlaprobe.evaluate.storage.parts import Judged
from vlaprobe.evaluate.storage.settings import Settings
from vlaprobe.evaluate.tables.content import Row
from vlaprobe.evaluate.trace import Trace
from vlaprobe.scenes.goal import Goal

TOLERANCE = 1e-4  # metres and radians; actions that differ by less are the same, but for rounding
_SAME_STATE = 1e-6  # once rounding has moved the scene further, later actions may rightly differ
_FIRST_STEPS = 128  # the most instructions whose first step is played again
_WHOLE_EPISODES = 16  # the most that are played to their end, and no more than a third of those stored
_REMEDY = (
    "If the policy has changed, give it its own label=, or choose another --out. If it is the same and "
    "merely noisy, as a server that samples its actions is, add --assume-same-policy "
    "(assume_same_policy=True in Python)."
)
_IF_BROKEN = "Once it works, the same command goes on. --assume-same-policy skips this check."

_Name = tuple[str, int]  # an episode's split and index


def refuse_unless_same(
    player: Player, label: str, folder: RunFolder, experiment: str, design: Design, *, progress: bool
) -> None:
    """Refuse unless the policy repeats a sample of the episodes that `folder` holds under its label."""
    results = folder.results().filter((pc.field("policy") == label) & (pc.field("outcome") != "error"))
    columns = results.select(["split", "index", "instruction", "outcome", "part", "row"])
    sample = _varied(columns.sort_by("index").to_pylist())[:_FIRST_STEPS]
    whole = set(map(_name, sample[: min(_WHOLE_EPISODES, math.ceil(len(results) / 3))]))
    stored = {_name(row): trace for row, trace in folder.traces(sample)}
    indices = defaultdict(list)
    for row in sorted(sample, key=lambda row: row["instruction"]):  # LIBERO builds a scene for each task
        indices[experiment, row["split"]].append(row["index"])
    replayed: dict[_Name, Trace] = {}

    def keep(episodes: list[Judged], under_way: float, _warnings: list[str]) -> None:
        for episode, trace, _ in episodes:
            replayed[name := (episode.split, episode.index)] = trace
            if difference := _difference(stored[name], trace, whole=name in whole):
                raise _refusal(folder, label, f"in {episode.split}/{episode.index} {difference}", _REMEDY)
        show(len(replayed), under_way)

    with progress_bar(f"checking {label}", len(sample), shown=progress) as show:
        backlog = Backlog({group: np.array(some) for group, some in indices.items()})
        player.play(label, backlog, partial(_shortened, design, whole), keep)
    errors = [trace.error for trace in replayed.values() if trace.error]
    if all(name not in replayed or replayed[name].error for name in whole):
        raise _refusal(folder, label, "it broke with " + errors[0].partition("\n")[0], _IF_BROKEN)


def _name(row: Row) -> _Name:
    return row["split"], row["index"]


def _varied(rows: Sequence[Row]) -> list[Row]:
    """Return one episode for each instruction and outcome. Splits, and successes and failures, take turns."""
    groups: dict[tuple[str, bool], dict[str, Row]] = defaultdict(dict)
    for row in rows:
        groups[row["split"], row["outcome"] == "success"].setdefault(row["instruction"], row)
    return list(filter(None, chain(*zip_longest(*(group.values() for group in groups.values())))))


def _shortened(
    design: Design, whole: Collection[_Name], settings: Settings, jobs: Iterable[Job]
) -> Iterator[Episode]:
    for episode in design(settings, jobs):
        yield episode if (episode.split, episode.index) in whole else replace(episode, max_steps=1)


def _difference(stored: Trace, again: Trace, *, whole: bool) -> str | None:
    """Say how an episode went differently the second time, if it did."""
    steps = min(stored.steps, again.steps)
    moved = np.abs(stored.hand[:steps] - again.hand[:steps]).max(axis=1, initial=0)
    shifted = np.abs(stored.object_poses[:steps] - again.object_poses[:steps]).max(axis=(1, 2), initial=0)
    comparable = np.maximum.accumulate(np.maximum(moved, shifted)) <= _SAME_STATE
    changes = np.abs(stored.actions[:steps] - again.actions[:steps]).max(axis=1, initial=0) * comparable
    if (changed := np.flatnonzero(changes > TOLERANCE)).size:
        return f"its action at step {changed[0]} differs by {changes[changed[0]]:.2g}"
    if again.error:
        return None
    if stored.intent != again.intent and (whole or isinstance(again.intent, Goal)):
        return "it stated another goal"
    if stored.attempts[: len(again.attempts)] != again.attempts and comparable.all():
        return "it chose other skills"
    if whole and (stored.success != again.success or (stored.steps != again.steps and comparable.all())):
        return "it ended differently"
    return None


def _refusal(folder: RunFolder, label: str, finding: str, remedy: str) -> InputError:
    return InputError(
        f"{folder.path} holds results labelled {label!r}, and this policy is not shown to be the one that "
        f"gave them. When some of those episodes were played again, {finding}.\n{remedy}"
    )
