"""A run folder on disk. Every file is renamed into place and has one writer, so no lock is needed.

run.json     the format version, and the settings that all episodes share
policies/    one JSON file for each label: what the policy was
plans/       JSON files of episodes asked for in each split; the largest count stands
episodes/    Parquet parts, one row an episode
verdicts/    Parquet revisions: the verdicts that `attribute` changed
warnings/    one JSON file for each warning that arose while a policy was loaded or played
probes/      a run folder for each experiment
tasks/       in a recorded folder, in place of plans: see register.py
"""

import json
import logging
import os
import time
import uuid
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pydantic import NonNegativeInt, TypeAdapter

from vlaprobe.adapters.identity import digest
from vlaprobe.core.arrays import Bools, Ints
from vlaprobe.core.errors import InputError
from vlaprobe.core.trace import Trace
from vlaprobe.evaluate.attribution import rules_in_force
from vlaprobe.evaluate.settings import PolicyRecord, Settings
from vlaprobe.records import Record, reading, writing
from vlaprobe.results.storage import parquet, parts
from vlaprobe.results.storage.task_index import TaskIndex

FORMAT = 1
PROBES = "probes"
_STAMP = b"vlaprobe.stamp"  # in a part's metadata
_REVISED = b"vlaprobe.parts"  # in a revision's: the parts that it went through
_PLAN = TypeAdapter(dict[str, NonNegativeInt])


class _Warning(Record):
    policy: str
    stamp: str
    message: str


@dataclass(frozen=True)
class EpisodeIndex:
    """Which episodes a folder holds."""

    rows: pa.Table

    def indices(self, label: str, split: str, *, errors: bool = False) -> Ints:
        """Those with a result, or else those with only errors."""
        wanted = (pc.field("policy") == label) & (pc.field("split") == split)
        wanted &= (pc.field("outcome") == "error") == errors
        return np.asarray(self.rows.filter(wanted)["index"].to_numpy())

    def with_results(self) -> set[str]:
        return set(self.rows.filter(pc.field("outcome") != "error")["policy"].unique().to_pylist())


class RunFolder:
    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path = Path(os.path.expanduser(path))
        self.set_aside: dict[Path, str] = {}  # the parts that reading has passed over, and why
        self.claims: dict[str, str] = {}  # for each label that this process was admitted under, its stamp
        self.rules: dict[str, str] = {}  # for each part in `results`, the rules that judged it last

    def exists(self) -> bool:
        return (self.path / "run.json").is_file()

    def experiment(self, name: str) -> "RunFolder":
        """Where one experiment of this folder's probes is kept."""
        return RunFolder(self.path / PROBES / name)

    def with_experiments(self) -> list["RunFolder"]:
        """This folder and its probes' experiments, as far as they exist."""
        experiments = [RunFolder(file.parent) for file in sorted(self.path.glob(f"{PROBES}/*/run.json"))]
        return [self, *experiments] if self.exists() else experiments

    @cached_property
    def settings(self) -> Settings:
        file = self.path / "run.json"
        if not self.exists():
            raise InputError(f"{self.path} is not a run folder: it has no run.json")
        with reading(file):
            content = TypeAdapter(dict[str, Any]).validate_json(file.read_bytes())
            if (found := content.pop("format", None)) != FORMAT:
                raise ValueError(f"format {found} is not {FORMAT}; a newer vlaprobe may open it")
            return Settings.model_validate(content)

    def settings_with_tasks(self) -> Settings:
        """A recorded folder's suite holds the tasks of its episodes so far."""
        if not self.settings.recorded:
            return self.settings
        suite = self.settings.suite.model_copy(update={"splits": TaskIndex(self).splits()})
        return self.settings.model_copy(update={"suite": suite})

    def policies(self) -> dict[str, PolicyRecord]:
        records = self._read_all(
            "policies/*.json", lambda f: PolicyRecord.model_validate_json(f.read_bytes())
        )
        return {record.label: record for record in sorted(records, key=lambda record: record.joined)}

    def plan(self) -> dict[str, int]:
        """Episodes in each split, for every policy."""
        if self.settings.recorded:
            return {split: len(tasks) for split, tasks in TaskIndex(self).splits().items()}
        plans = list(self._read_all("plans/*.json", lambda file: _PLAN.validate_json(file.read_bytes())))
        counts = {
            split: max((p.get(split, 0) for p in plans), default=0) for split in self.settings.suite.splits
        }
        return {split: count for split, count in counts.items() if count}

    def warnings(self) -> dict[str, list[str]]:
        """Return each label's warnings, without those of a policy that has since given up the label."""
        stamps, found = self.stamps(), defaultdict(list)
        for one in self._read_all("warnings/*.json", lambda f: _Warning.model_validate_json(f.read_bytes())):
            if one.stamp == stamps.get(one.policy):
                found[one.policy].append(one.message)
        return {label: sorted(messages) for label, messages in found.items()}

    def part_files(self) -> list[Path]:
        """Oldest first."""
        return sorted(self.path.glob("episodes/*.parquet"))

    def read_part(self, file: Path) -> pa.Table:
        with reading(f"damaged part {file} (move it away to run its episodes again)"):
            return parquet.read(file, optional=parts.ADDED)

    def traces(self, rows: Iterable[dict[str, Any]]) -> Iterator[tuple[dict[str, Any], Trace]]:
        """Yield these rows of `results` with their traces, part by part."""
        by_part = defaultdict(list)
        for row in rows:
            by_part[row["part"]].append(row)
        for name, some in sorted(by_part.items()):
            part = self.read_part(self.path / "episodes" / name)
            traces = parts.to_traces(part.take(pa.array([row["row"] for row in some])))
            yield from zip(map(dict, some), traces, strict=True)

    def usable_parts(
        self, files: Iterable[Path], columns: list[str] | None = None
    ) -> Iterator[tuple[Path, pa.Table]]:
        """Those that are whole, and of this folder's settings and policies. The others are `set_aside`."""
        stamps = self.stamps()
        for file in files:
            try:
                with reading("it is damaged"):
                    table = parquet.read(file, columns, parts.ADDED)
            except InputError as error:
                self.set_aside[file] = str(error)
                continue
            stamp = _note(table, _STAMP)
            if not stamp or stamp == stamps.get(table["policy"][0].as_py(), stamp):
                yield file, table
            elif not _errors(table).all():  # a mended policy has taken over from one that only broke
                self.set_aside[file] = "it was played with other settings, or by another policy"

    def warn_of_parts_set_aside(self) -> None:
        for file, why in self.set_aside.items():
            logging.getLogger("vlaprobe").warning("%s is left out, as %s", file, why)

    def stamps(self) -> dict[str, str]:
        """For each label, a hash of the settings and the policy as they are on disk now."""
        if not (records := self.policies()):
            return {}
        with reading(file := self.path / "run.json"):
            settings = json.loads(file.read_bytes())
        return {label: digest(json.dumps([settings, one.identity])) for label, one in records.items()}

    def revision_files(self) -> list[Path]:
        """Oldest first."""
        return sorted(self.path.glob("verdicts/*.parquet"))

    def results(self, revision: int | None = None) -> pa.Table:
        """One summary row for each episode, with the `part` and `row` that hold its trace.

        Where an episode was played twice, its first result stands, or else its last error.
        Verdicts are those of the first `revision` revisions, by default all.
        """
        found = self._standing(parts.SUMMARY)
        for file in self.revision_files()[:revision]:
            with reading(f"damaged revision {file} (move it away, and run `attribute` again)"):
                table = parquet.read(file, parts.REVISION.names, parts.ADDED)
                found = revised(found, table)
                self.rules |= dict.fromkeys(
                    json.loads(_note(table, _REVISED) or "[]"), _note(table, parts.RULES)
                )
        return found

    def ledger(self) -> EpisodeIndex:
        return EpisodeIndex(self._standing(pa.schema([*parts.KEY, parts.VERDICT.field("outcome")])))

    def create(self, settings: Settings) -> None:
        self._write_json("run.json", {"format": FORMAT} | settings.model_dump(mode="json"))

    def add_policy(self, record: PolicyRecord) -> None:
        self._write_json(f"policies/{digest(record.label)}.json", record.model_dump(mode="json"))

    def add_plan(self, counts: Mapping[str, int]) -> None:
        self._write_json(f"plans/{digest(json.dumps(counts))}.json", counts)

    def add_warnings(self, label: str, messages: Iterable[str]) -> None:
        for message in messages:
            text = _Warning(policy=label, stamp=self.claims[label], message=message).model_dump_json()
            self.write(f"warnings/{digest(text)}.json", text.encode())

    def add_episodes(self, label: str, table: pa.Table, name: str | None = None) -> None:
        """With the stamp that tells them apart from those of a rival that was admitted at the same moment."""
        if self.stamps().get(label) != self.claims[label]:
            raise InputError(
                f"another process has given {self.path} other settings, or another policy labelled {label!r}"
            )
        notes = {_STAMP: self.claims[label], parts.RULES: _note(table, parts.RULES)}
        self.add_part(table.replace_schema_metadata(notes), name)

    def add_part(self, table: pa.Table, name: str | None = None) -> None:
        self._add_table("episodes", table, name)

    def add_revision(self, table: pa.Table) -> None:
        """The verdicts that change when every part of `results` is judged by the rules in force."""
        notes = {parts.RULES: rules_in_force(), _REVISED: json.dumps(list(self.rules))}
        self._add_table("verdicts", table.replace_schema_metadata(notes))

    def _standing(self, columns: pa.Schema) -> pa.Table:
        tables = [pa.unify_schemas([columns, parts.LOCATION]).empty_table()]
        for file, table in self.usable_parts(self.part_files(), columns.names):
            self.rules[file.name] = _note(table, parts.RULES)
            table = table.append_column("part", pa.repeat(file.name, len(table)))
            tables.append(table.append_column("row", pa.array(np.arange(len(table)))))
        found = pa.concat_tables(tables)
        count, rows = len(found), np.arange(len(found))
        ranked = found.select(parts.KEY.names)
        ranked = ranked.append_column("rank", pa.array(np.where(_errors(found), 2 * count - rows, rows)))
        best = ranked.group_by(parts.KEY.names, use_threads=False).aggregate([("rank", "min")])
        if len(best) == count:
            return found
        ranks = best["rank_min"].to_numpy()
        return found.take(np.where(ranks < count, ranks, 2 * count - ranks))

    def _add_table(self, subfolder: str, table: pa.Table, name: str | None = None) -> None:
        name = name or f"{time.time_ns()}-{uuid.uuid4().hex[:8]}.parquet"
        self.write(f"{subfolder}/{name}", parquet.encode(table))

    def write(self, name: str, content: bytes, if_absent: bool = False) -> None:
        target = self.path / name
        temporary = target.with_name(f".{uuid.uuid4().hex}.tmp")
        with writing(target):
            target.parent.mkdir(parents=True, exist_ok=True)
            try:
                with temporary.open("wb") as file:
                    file.write(content)
                    file.flush()
                    os.fsync(file.fileno())
                if if_absent:
                    with suppress(FileExistsError):
                        target.hardlink_to(temporary)
                else:
                    temporary.replace(target)
            finally:
                temporary.unlink(missing_ok=True)

    def _write_json(self, name: str, content: object) -> None:
        self.write(name, json.dumps(content, indent=1).encode())

    def _read_all(self, pattern: str, read: Callable[[Path], Any]) -> Iterator[Any]:
        for file in sorted(self.path.glob(pattern)):
            with reading(file):
                yield read(file)


def _note(table: pa.Table, key: bytes) -> str:
    return str((table.schema.metadata or {}).get(key, b"").decode())


def _errors(table: pa.Table) -> Bools:
    return np.asarray(pc.equal(table["outcome"], "error").to_numpy(), bool)


def _keys(table: pa.Table, key: pa.Schema) -> Iterator[tuple[Any, ...]]:
    return zip(*(table[name].to_pylist() for name in key.names), strict=True)


def revised(results: pa.Table, revision: pa.Table) -> pa.Table:
    newer = {key: len(results) + row for row, key in enumerate(_keys(revision, parts.LOCATION))}
    rows = pa.array(
        [newer.get(key, row) for row, key in enumerate(_keys(results, parts.LOCATION))], pa.int64()
    )
    verdicts = pa.concat_tables([table.select(parts.VERDICT.names) for table in (results, revision)]).take(
        rows
    )
    for name in parts.VERDICT.names:
        results = results.set_column(results.schema.get_field_index(name), name, verdicts[name])
    return results
