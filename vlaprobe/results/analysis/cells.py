"""Holds the episodes of one policy on one split as columns, with a row for each that was planned."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from vlaprobe.core.arrays import Bools, Ints
from vlaprobe.core.errors import InputError, UnknownNameError
from vlaprobe.core.task import Instruction
from vlaprobe.evaluate.settings import Settings

ROLES = ("object", "destination")
MEASURES = ("success", *ROLES, "carried_out")
_TASK = ("instruction", "template", *ROLES, "object_words", "destination_words", "chore")
_VERDICT: tuple[str, ...] = ("outcome", "cause", "chosen_object", "chosen_destination", "carried_out")
_VERDICT += ("failed_subgoal", "due_object", "due_destination")


class Hits(NamedTuple):
    """For each episode of a cell, whether it is a hit, and whether the measure counts it."""

    hit: Bools
    counted: Bools


@dataclass(frozen=True)
class Cell:
    """The episodes of one policy on one split. A missing one has its task, and None or NaN for results."""

    columns: Mapping[str, NDArray[Any]]

    def __len__(self) -> int:
        return len(self["outcome"])

    def __getitem__(self, column: str) -> NDArray[Any]:
        return self.columns[column]

    def known(self, column: str) -> Bools:
        """Return a mask of the episodes that have a value in a column."""
        return np.asarray(self[column] != np.array(None))

    def due(self, role: str) -> NDArray[Any]:
        """Return each episode's right choice: the named one, or with several subgoals the verdict's."""
        return np.where(self.known(f"due_{role}"), self[f"due_{role}"], self[role])

    def unresolved(self) -> Bools:
        """Return a mask of the errors and missing episodes, which say nothing about the policy."""
        return np.asarray((self["outcome"] == "error") | (self["outcome"] == "missing"))

    def trials(self, measure: str) -> Hits:
        """Return the hits on one of the `MEASURES`, and the episodes that it counts."""
        if measure == "success":
            return Hits(self["outcome"] == "success", ~self.unresolved())
        if measure == "carried_out":
            return Hits(self[measure].astype(bool), self.known(measure))
        if measure in ROLES:
            return Hits(self[f"chosen_{measure}"] == self.due(measure), self.known(f"chosen_{measure}"))
        raise UnknownNameError("measure", measure, MEASURES)

    def trials_if(self, measure: str, *, unresolved_are_hits: bool) -> Hits:
        """Return the trials as they would be if every error and missing episode had ended the same way."""
        (hit, counted), unknown = self.trials(measure), self.unresolved()
        return Hits(np.where(unknown, unresolved_are_hits, hit & counted), counted | unknown)

    def chose_wrongly(self) -> Bools:
        """Return a mask of the episodes that showed a wrong object or destination."""
        return np.asarray(np.any([shown & ~right for right, shown in map(self.trials, ROLES)], axis=0))

    def by_template(self, marked: Bools) -> list[int]:
        """Return how many marked episodes each template has, in an order that all cells of a suite share."""
        numbers = self["template_number"]
        return list(np.bincount(numbers[marked], minlength=numbers.max(initial=0) + 1).tolist())

    def groups(self, *columns: str) -> Iterator[tuple[tuple[str, ...], "Cell"]]:
        """Yield the part of the cell for each value of these columns, in alphabetical order."""
        rows = defaultdict(list)
        for row, key in enumerate(zip(*(self[column].tolist() for column in columns), strict=True)):
            rows[key].append(row)
        for key in sorted(rows):
            yield key, Cell(_LazyRows(self, np.array(rows[key])))


class _LazyRows(dict[str, NDArray[Any]]):
    """Some rows of a cell. A column is copied when it is first used, as a breakdown needs few."""

    def __init__(self, cell: Cell, rows: Ints) -> None:
        self._cell, self._rows = cell, rows

    def __missing__(self, name: str) -> NDArray[Any]:
        return self.setdefault(name, self._cell[name][self._rows])


def make_cells(
    results: pa.Table, settings: Settings, labels: Collection[str], plan: Mapping[str, int]
) -> dict[tuple[str, str], Cell]:
    """Return a cell for each policy and split, from a folder's results. Row i is the episode of index i."""
    suite = settings.suite
    instructions = suite.instructions(settings.draw)
    templates = sorted({one.template for said in instructions.values() for one in said})
    # A probe's folder holds texts that are no template of the suite's.
    templates += sorted(set(results["template"].unique().to_pylist()) - set(templates))
    numbers = {template: number for number, template in enumerate(templates)}
    stored = {name: _values(results[name]) for name in ("policy", "split", "index", *_TASK, *_VERDICT)}
    # Errors may hold the choices made before they struck; they count in no metric.
    for name in ("chosen_object", "chosen_destination", "carried_out"):
        stored[name] = np.where(stored["outcome"] == "error", np.array(None), stored[name].astype(object))

    in_split = {split: (stored["split"] == split) & (stored["index"] < n) for split, n in plan.items()}
    infos = {split: suite.describe(split) for split in plan}
    cells, unlisted = {}, np.ones(len(results), bool)
    for label in labels:
        of_policy = stored["policy"] == label
        for split, planned in plan.items():
            rows = np.flatnonzero(of_policy & in_split[split])
            unlisted[rows] = False
            columns: dict[str, NDArray[Any]] = {name: np.full(planned, None) for name in _TASK + _VERDICT}
            columns["outcome"][:] = "missing"
            for name, column in columns.items():
                column[stored["index"][rows]] = stored[name][rows]
            missing = np.flatnonzero(columns["outcome"] == "missing")
            for name, values in _tasks(settings, split, instructions[split], missing.tolist()).items():
                columns[name][missing] = values
            columns["template_number"] = np.array([numbers[one] for one in columns["template"].tolist()], int)
            if infos[split].destination_centres is not None:
                shape = (len(infos[split].objects), 3)
                layouts = results["layout"].take(rows).combine_chunks().flatten().to_numpy()
                columns["layout"] = np.full((planned, *shape), np.nan, np.float32)
                columns["layout"][stored["index"][rows]] = layouts.reshape(-1, *shape)
            cells[label, split] = Cell(columns)
    if unlisted.any():
        policy, split, index = (stored[name][unlisted.argmax()] for name in ("policy", "split", "index"))
        raise InputError(
            f"the folder holds {policy}'s {split}/{index}, which its policies/ and plans/ do not list; "
            "copy the whole folder"
        )
    return cells


def _values(column: pa.ChunkedArray) -> NDArray[Any]:
    """Return a column as an array in which equal texts share one object, to save memory in a large run."""
    if column.type != pa.string():
        return np.asarray(column.to_numpy())
    coded = column.combine_chunks().dictionary_encode(null_encoding="encode")
    return np.asarray(np.array(coded.dictionary.to_pylist(), object)[coded.indices.to_numpy()])


def _tasks(
    settings: Settings, split: str, listed: list[Instruction], indices: list[int]
) -> dict[str, list[Any]]:
    """Return the task columns of missing episodes, which have a template and a pair too."""
    if indices and settings.suite.describe(split).relational:  # they may be worded for their layouts
        episodes = settings.suite.episodes([(split, i) for i in indices], settings.seed, settings.draw)
        said = [episode.instruction for episode in episodes]
    else:
        said = [listed[index % len(listed)] for index in indices]
    fields = [
        vars(one) | one.goal._asdict() | {"instruction": one.text, "chore": one.task and one.task.kind}
        for one in said
    ]
    return {name: [one[name] for one in fields] for name in _TASK}
