"""The data of the page's episode browser: an index to filter, and files that are loaded on demand.

An episode's number is its row in the index. The files are scripts, since a page on disk may not fetch.
"""

import json
import logging
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import Executor, Future
from functools import cache
from pathlib import Path
from threading import Semaphore
from typing import Any

import numpy as np

from vlaprobe.core.errors import InputError
from vlaprobe.core.trace import Trace
from vlaprobe.evaluate.trace import finite_prefix
from vlaprobe.results.analysis.cells import ROLES, Cell
from vlaprobe.results.formatting import Row
from vlaprobe.results.report import episode_view
from vlaprobe.results.run import Run

_EPISODES_IN_A_FILE = 500
_FROM_CELLS = (
    *("instruction", "template", "chore", "outcome", "cause", "carried_out", "failed_subgoal"),
    *(name.format(role) for role in ROLES for name in ("{}", "{}_words", "chosen_{}")),
)
_KIND = ("policy", "split", "outcome", "cause")
_PATH, _VIDEO = 1, 2  # in the column `media`


class Browser:
    """Collects the episodes of `runs`, whose policies go by these `labels` on the page."""

    def __init__(self, runs: Sequence[Run], labels_of_runs: Sequence[Mapping[str, str]]) -> None:
        self.runs = runs
        self._columns: dict[str, list[Any]] = {}
        self._stored: dict[int, tuple[Run, Row]] = {}  # by number; missing episodes have none
        self._sources = []
        for run, labels in zip(runs, labels_of_runs, strict=True):
            first = {}
            for (label, split), cell in run.cells.items():
                first[label, split] = len(self)
                for name, values in _columns(cell, labels[label], split):
                    self._columns.setdefault(name, []).extend(values)
            drawable = not run.settings.recorded
            self._sources += [
                {"name": name, "label": label, "folder": str(run.path), "drawable": drawable}
                for label, name in labels.items()
            ]
            kept = run.results.select(
                ["policy", "split", "index", "part", "row", "evidence", "basis", "steps", "skills"]
            )
            for row in kept.to_pylist():
                number = first[row["policy"], row["split"]] + row["index"]
                self._stored[number] = run, row | {"number": number}
        self._details = {
            number: {key: row[key] for key in ("evidence", "basis", "steps", "skills")}
            for number, (_, row) in self._stored.items()
        }
        self._media = [0] * len(self)
        self._videos: dict[int, Future[Row | None]] = {}
        self._problems: set[str] = set()  # why videos could not be rendered

    def __len__(self) -> int:
        return len(self._columns.get("outcome", ()))

    def render(self, folder: Path, videos: int, paths: int, pool: Executor) -> None:
        """Read the sampled traces. Their videos are under way in `pool` when this returns."""
        ranks = self._ranks()
        with_video = {number for number, rank in ranks.items() if rank < videos}
        appearance = cache(lambda run, split: run.settings.suite.describe(split).appearance)
        turns = cache(self._render_turns)
        for run, row, trace in self._traces(with_video):
            if turn := turns(run):
                file = folder / f"video-{row['number']}.jpg"
                self._videos[row["number"]] = pool.submit(self._write_video, turn, run, row, trace, file)
        for run, row, trace in self._traces(with_video.union(sorted(ranks, key=ranks.__getitem__)[:paths])):
            self._details[row["number"]]["story"] = episode_view.top_view(
                trace, appearance(run, row["split"])
            )
            self._media[row["number"]] = _PATH

    def _render_turns(self, run: Run) -> Semaphore | None:
        """Return a limit on the videos that this run renders at once, or None if it can render none."""
        try:
            return (
                None
                if run.settings.recorded
                else Semaphore(run.benchmark.spec(next(iter(run.plan))).max_envs or 99)
            )
        except InputError as error:
            self._problems.add(str(error).partition("\n")[0])
            return None

    def _write_video(self, turn: Semaphore, run: Run, row: Row, trace: Trace, file: Path) -> Row | None:
        try:
            with turn:
                return episode_view.write_video(run, row, trace, file)
        except InputError as error:
            self._problems.add(
                str(error).partition("\n")[0].replace(f"{row['split']}/{row['index']}", "an episode")
            )
            return None

    def write(self, folder: Path) -> Row:
        """Write the files, and return the index."""
        for number, video in self._videos.items():
            if layout := video.result():
                self._details[number]["video"], self._media[number] = layout, _VIDEO
        for problem in sorted(self._problems):
            logging.getLogger("vlaprobe").warning("The page lacks videos: %s", problem)
        for file, start in enumerate(range(0, len(self), _EPISODES_IN_A_FILE)):
            details = [self._details.get(number, {}) for number in range(start, start + _EPISODES_IN_A_FILE)]
            script = f"receiveEpisodes({file}, {json.dumps(details, separators=(',', ':'))});"
            (folder / f"episodes-{file}.js").write_text(script, encoding="ascii")
        return {
            "count": len(self),
            "perFile": _EPISODES_IN_A_FILE,
            "sources": self._sources,
            "columns": {name: _coded(values) for name, values in self._columns.items()},
            "media": self._media,
        }

    def _ranks(self) -> dict[int, int]:
        """Return each episode's turn within its policy, split and cause, so that a sample has every cause."""
        seen: Counter[tuple[str | None, ...]] = Counter()
        ranks = {}
        for number in sorted(self._stored):
            policy, split, outcome, cause = (self._columns[key][number] for key in _KIND)
            kind = policy, split, outcome, None if outcome == "error" else cause  # messages may all differ
            ranks[number] = seen[kind]
            seen[kind] += 1
        return ranks

    def _traces(self, numbers: set[int]) -> Iterator[tuple[Run, Row, Trace]]:
        by_run: dict[Run, list[Row]] = {}
        for run, row in map(self._stored.__getitem__, sorted(numbers)):
            by_run.setdefault(run, []).append(row)
        for run, rows in by_run.items():
            yield from ((run, row, finite_prefix(trace)) for row, trace in run.traces(rows))


def _columns(cell: Cell, policy: str, split: str) -> Iterator[tuple[str, list[Any]]]:
    """Yield every key that a link's `where` may have."""
    yield from (("policy", [policy] * len(cell)), ("split", [split] * len(cell)))
    yield "index", list(range(len(cell)))
    yield from ((name, cell[name].tolist()) for name in _FROM_CELLS)
    yield "chose_wrongly", cell.chose_wrongly().tolist()
    for role in ROLES:
        kinds = np.select([cell.unresolved(), *cell.trials(role)], ["unresolved", "right", "wrong"], "none")
        yield f"{role}_choice", kinds.tolist()
        yield f"due_{role}", cell.due(role).tolist()


def _coded(values: list[Any]) -> Row:
    codes = {value: code for code, value in enumerate(dict.fromkeys(values))}
    return {"values": list(codes), "codes": list(map(codes.__getitem__, values))}
