"""Shows that a policy is the one that played a folder's episodes, before those are reused.

Its class and arguments cannot show that: weights change in place, imports are edited, and servers restart
with other models. So it rolls out a sample of the episodes again, and must do the same.
"""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import chain, zip_longest

import numpy as np
import pyarrow.compute as pc

from vlaprobe.adapters.replies import TOLERANCE
from vlaprobe.core.episode import EpisodeSpec
from vlaprobe.core.errors import InputError
from vlaprobe.core.task import Goal
from vlaprobe.core.trace import Trace
from vlaprobe.evaluate.evaluator import Evaluator, MakeEpisodes
from vlaprobe.evaluate.job_queue import Job, JobQueue
from vlaprobe.evaluate.progress import progress_bar
from vlaprobe.evaluate.rollout.batch import Finished
from vlaprobe.evaluate.settings import Settings
from vlaprobe.results.analysis.cells import ROLES
from vlaprobe.results.formatting import Row
from vlaprobe.results.storage.folder import RunFolder

_SAME_STATE = 1e-6  # once rounding has moved the scene further, later actions may rightly differ
_FIRST_STEPS = 128  # the most instructions whose first step is played again
_WHOLE_EPISODES = 16  # the most that are played to their end
_ATTEMPTS = 2  # at an episode that is now an error, since a server may fail now and then
_REMEDY = (
    "If the policy has changed, give it its own label=, or choose another --out. If it is the same and "
    "merely noisy, as a server that samples its actions is, add --assume-same-policy "
    "(assume_same_policy=True in Python)."
)
_IF_BROKEN = (
    "Once it works again, the same command goes on. If it is the same policy and merely unreliable, add "
    "--assume-same-policy (assume_same_policy=True in Python)."
)

_Name = tuple[str, int]  # an episode's split and index


def refuse_unless_same(
    evaluator: Evaluator,
    label: str,
    folder: RunFolder,
    experiment: str,
    make_episodes: MakeEpisodes,
    *,
    progress: bool,
) -> None:
    """Refuse unless the policy repeats a sample of the episodes that `folder` holds under its label."""
    results = folder.results().filter((pc.field("policy") == label) & (pc.field("outcome") != "error"))
    columns = results.select(["split", "index", "instruction", "outcome", *ROLES, "part", "row"])
    varied = _varied(columns.sort_by("index").to_pylist())
    covering = _covering(varied)
    sample = [*covering, *(row for row in varied if row not in covering)][:_FIRST_STEPS]
    whole = set(map(_name, sample[: min(_WHOLE_EPISODES, max(len(covering), len(results) // 3))]))
    stored = {_name(row): trace for row, trace in folder.traces(sample)}
    replayed: dict[_Name, Trace] = {}

    def keep(episodes: Finished, under_way: float, _warnings: list[str]) -> None:
        for episode, trace in episodes:
            replayed[name := (episode.split, episode.index)] = trace
            if difference := _difference(stored[name], trace, whole=name in whole):
                raise _refusal(folder, label, f"in {episode.split}/{episode.index} {difference}", _REMEDY)
        show(len(replayed), under_way)

    with progress_bar(f"checking {label}", len(sample), shown=progress) as show:
        for _ in range(_ATTEMPTS):
            indices = defaultdict(list)
            for row in sorted(sample, key=lambda row: row["instruction"]):  # each may have a scene to build
                if _name(row) not in replayed or replayed[_name(row)].error:
                    indices[experiment, row["split"]].append(row["index"])
            queue = JobQueue({group: np.array(some) for group, some in indices.items()})
            evaluator.run(label, queue, partial(_shortened, make_episodes, whole), keep)
    for (split, index), trace in replayed.items():
        if trace.error:
            message = trace.error.partition("\n")[0]
            raise _refusal(folder, label, f"in {split}/{index} it broke with {message}", _IF_BROKEN)


def _name(row: Row) -> _Name:
    return row["split"], row["index"]


def _varied(rows: Sequence[Row]) -> list[Row]:
    """Return one episode for each instruction and outcome. Splits, and successes and failures, take turns."""
    groups: dict[tuple[str, bool], dict[str, Row]] = defaultdict(dict)
    for row in rows:
        groups[row["split"], row["outcome"] == "success"].setdefault(row["instruction"], row)
    return list(filter(None, chain(*zip_longest(*(group.values() for group in groups.values())))))


def _covering(rows: Sequence[Row]) -> list[Row]:
    """Return a few episodes that between them name every object and every destination."""
    chosen: list[Row] = []
    seen: set[tuple[str, str]] = set()
    for least_new in (2, 1):
        for row in rows:
            if len((names := {(role, row[role]) for role in ROLES}) - seen) >= least_new:
                chosen.append(row)
                seen |= names
    return chosen


def _shortened(
    make_episodes: MakeEpisodes, whole: Collection[_Name], settings: Settings, jobs: Iterable[Job]
) -> Iterator[EpisodeSpec]:
    for episode in make_episodes(settings, jobs):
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
