"""A run folder on disk. Every file is renamed into place and has one writer, so no lock is needed.

run.json     the format version, and the settings that all episodes share
policies/    one JSON file for each label: what the policy was
plans/       JSON files of episodes asked for in each split; the largest count stands
episodes/    Parquet parts, one row an episode
verdicts/    Parquet revisions: the verdicts that `attribute` changed
warnings/    one JSON file for each warning that arose while a policy was loaded or run
probes/      a run folder for each experiment
tasks/       in a recorded folder, in place of plans: see task_index.py
"""

import json
import logging
import os
import time
import uuid
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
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
from vlaprobe.evaluate.settings import PolicyRecord, Settings
from vlaprobe.outputs import write_file
from vlaprobe.records import Record, reading
from vlaprobe.results.storage import parquet, parts
from vlaprobe.results.storage.task_index import TaskIndex

FORMAT = 1
PROBES = "probes"
_CONFIG_HASH = b"vlaprobe.stamp"  # in a part's metadata
_REVISED = b"vlaprobe.parts"  # in a revision's: the parts that it went through
_PLAN = TypeAdapter(dict[str, NonNegativeInt])


class _Warning(Record):
    policy: str
    stamp: str  # the config hash
    message: str


@dataclass(frozen=True)
class EpisodeIndex:
    """The keys and outcomes of the episodes that a folder holds."""

    rows: pa.Table

    def indices(self, label: str, split: str, *, errors: bool = False) -> Ints:
        """Return the indices that have a result, or else those that have only errors."""
        wanted = (pc.field("policy") == label) & (pc.field("split") == split)
        wanted &= (pc.field("outcome") == "error") == errors
        return np.asarray(self.rows.filter(wanted)["index"].to_numpy())

    def unfinished(self, label: str, split: str, wanted: Ints) -> Ints:
        """Return those never tried, and then the errors, shuffled so that lasting ones hold up no retry."""
        wanted = wanted[~np.isin(wanted, self.indices(label, split))]
        again = np.isin(wanted, self.indices(label, split, errors=True))
        return np.concatenate([wanted[~again], np.random.default_rng().permutation(wanted[again])])

    def with_results(self) -> set[str]:
        """Return the labels that have an episode which is not an error."""
        return set(self.rows.filter(pc.field("outcome") != "error")["policy"].unique().to_pylist())


class RunFolder:
    """Reads and writes the files of one run folder."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path = Path(os.path.expanduser(path))
        self.skipped: dict[Path, str] = {}  # the parts that reading has skipped, and why
        self.joined_hashes: dict[
            str, str
        ] = {}  # for each label that this process joined under, its config hash
        self.rules: dict[str, str] = {}  # for each part in `results`, the rules that judged it last

    def exists(self) -> bool:
        """Return whether a run has been started here."""
        return (self.path / "run.json").is_file()

    def experiment(self, name: str) -> "RunFolder":
        """Return the folder of one experiment of this folder's probes."""
        return RunFolder(self.path / PROBES / name)

    def with_experiments(self) -> list["RunFolder"]:
        """Return this folder and its probes' experiments, as far as they exist."""
        experiments = [RunFolder(file.parent) for file in sorted(self.path.glob(f"{PROBES}/*/run.json"))]
        return [self, *experiments] if self.exists() else experiments

    @cached_property
    def settings(self) -> Settings:
        """The settings that all its episodes share."""
        file = self.path / "run.json"
        if not self.exists():
            raise InputError(f"{self.path} is not a run folder: it has no run.json")
        with reading(file):
            content = TypeAdapter(dict[str, Any]).validate_json(file.read_bytes())
            if (found := content.pop("format", None)) != FORMAT:
                raise ValueError(f"format {found} is not {FORMAT}; a newer vlaprobe may open it")
            return Settings.model_validate(content)

    def settings_with_tasks(self) -> Settings:
        """Return the settings, in which a recorded folder's suite holds the tasks of its episodes so far."""
        if not self.settings.recorded:
            return self.settings
        suite = self.settings.suite.model_copy(update={"splits": TaskIndex(self.path).splits()})
        return self.settings.model_copy(update={"suite": suite})

    def policies(self) -> dict[str, PolicyRecord]:
        """Return each label's policy, in the order in which they joined."""
        records = self._read_all(
            "policies/*.json", lambda f: PolicyRecord.model_validate_json(f.read_bytes())
        )
        return {record.label: record for record in sorted(records, key=lambda record: record.joined)}

    def plan(self) -> dict[str, int]:
        """Return the count of episodes that is asked for in each split, for every policy."""
        if self.settings.recorded:
            return {split: len(tasks) for split, tasks in TaskIndex(self.path).splits().items()}
        plans = list(self._read_all("plans/*.json", lambda file: _PLAN.validate_json(file.read_bytes())))
        counts = {
            split: max((p.get(split, 0) for p in plans), default=0) for split in self.settings.suite.splits
        }
        return {split: count for split, count in counts.items() if count}

    def warnings(self) -> dict[str, list[str]]:
        """Return each label's warnings, without those of a policy that has since given up the label."""
        hashes, found = self.config_hashes(), defaultdict(list)
        for one in self._read_all("warnings/*.json", lambda f: _Warning.model_validate_json(f.read_bytes())):
            if one.stamp == hashes.get(one.policy):
                found[one.policy].append(one.message)
        return {label: sorted(messages) for label, messages in found.items()}

    def part_files(self) -> list[Path]:
        """Return the files of episodes, oldest first."""
        return sorted(self.path.glob("episodes/*.parquet"))

    def read_part(self, file: Path) -> pa.Table:
        """Read a whole file of episodes, or refuse a damaged one."""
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
        """Yield the parts that are whole and of this folder's settings and policies, and skip the others."""
        hashes = self.config_hashes()
        for file in files:
            try:
                with reading("it is damaged"):
                    table = parquet.read(file, columns, parts.ADDED)
            except InputError as error:
                self.skipped[file] = str(error)
                continue
            config_hash = _metadata(table, _CONFIG_HASH)
            if not config_hash or config_hash == hashes.get(table["policy"][0].as_py(), config_hash):
                yield file, table
            elif not _errors(table).all():  # a mended policy has taken over from one that only broke
                self.skipped[file] = "it was played with other settings, or by another policy"

    def warn_of_skipped_parts(self) -> None:
        """Log each part that reading has skipped."""
        for file, why in self.skipped.items():
            logging.getLogger("vlaprobe").warning("%s is left out, as %s", file, why)

    def config_hashes(self) -> dict[str, str]:
        """Return, for each label, a hash of the settings and the policy as they are on disk now."""
        if not (records := self.policies()):
            return {}
        with reading(file := self.path / "run.json"):
            settings = json.loads(file.read_bytes())
        return {label: digest(json.dumps([settings, one.identity])) for label, one in records.items()}

    def revision_files(self) -> list[Path]:
        """Return the files of revised verdicts, oldest first."""
        return sorted(self.path.glob("verdicts/*.parquet"))

    def results(self, revision: int | None = None) -> pa.Table:
        """Return one summary row for each episode, with the `part` and `row` that hold its trace.

        Where an episode was run twice, its first result stands, or else its last error.
        Verdicts are those of the first `revision` revisions, by default all.
        """
        found = self._deduplicated(parts.SUMMARY)
        for file in self.revision_files()[:revision]:
            with reading(f"damaged revision {file} (move it away, and run `attribute` again)"):
                table = parquet.read(file, parts.REVISION.names, parts.ADDED)
                found = revised(found, table)
                self.rules |= dict.fromkeys(
                    json.loads(_metadata(table, _REVISED) or "[]"), _metadata(table, parts.RULES)
                )
        return found

    def index(self) -> EpisodeIndex:
        """Return which episodes it holds."""
        return EpisodeIndex(self._deduplicated(pa.schema([*parts.KEY, parts.VERDICT.field("outcome")])))

    def create(self, settings: Settings) -> None:
        """Write the settings."""
        self._write_json("run.json", {"format": FORMAT} | settings.model_dump(mode="json"))

    def add_policy(self, record: PolicyRecord) -> None:
        """Write what a label stands for."""
        self._write_json(f"policies/{digest(record.label)}.json", record.model_dump(mode="json"))

    def add_plan(self, counts: Mapping[str, int]) -> None:
        """Write the count of episodes that is asked for in each split."""
        self._write_json(f"plans/{digest(json.dumps(counts))}.json", counts)

    def add_warnings(self, label: str, messages: Iterable[str]) -> None:
        """Write warnings to show beside a policy's score."""
        for message in messages:
            text = _Warning(policy=label, stamp=self.joined_hashes[label], message=message).model_dump_json()
            self.write(f"warnings/{digest(text)}.json", text.encode())

    def add_episodes(self, label: str, table: pa.Table, name: str | None = None) -> None:
        """Write episodes, tagged with the hash of their settings and policy in case another process races."""
        if self.config_hashes().get(label) != self.joined_hashes[label]:
            raise InputError(
                f"another process has given {self.path} other settings, or another policy labelled {label!r}"
            )
        metadata = {_CONFIG_HASH: self.joined_hashes[label], parts.RULES: _metadata(table, parts.RULES)}
        self._add_table("episodes", table.replace_schema_metadata(metadata), name)

    def add_revision(self, table: pa.Table, rules: str) -> None:
        """Store the verdicts that change when every part of `results` is judged by these rules."""
        metadata = {parts.RULES: rules, _REVISED: json.dumps(list(self.rules))}
        self._add_table("verdicts", table.replace_schema_metadata(metadata))

    def _deduplicated(self, columns: pa.Schema) -> pa.Table:
        tables = [pa.unify_schemas([columns, parts.LOCATION]).empty_table()]
        for file, table in self.usable_parts(self.part_files(), columns.names):
            self.rules[file.name] = _metadata(table, parts.RULES)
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

    def write(self, name: str, content: bytes) -> None:
        """Write one of its files, whole or not at all."""
        write_file(self.path / name, content)

    def _write_json(self, name: str, content: object) -> None:
        self.write(name, json.dumps(content, indent=1).encode())

    def _read_all(self, pattern: str, read: Callable[[Path], Any]) -> Iterator[Any]:
        for file in sorted(self.path.glob(pattern)):
            with reading(file):
                yield read(file)


def _metadata(table: pa.Table, key: bytes) -> str:
    return str((table.schema.metadata or {}).get(key, b"").decode())


def _errors(table: pa.Table) -> Bools:
    return np.asarray(pc.equal(table["outcome"], "error").to_numpy(), bool)


def _keys(table: pa.Table, key: pa.Schema) -> Iterator[tuple[Any, ...]]:
    return zip(*(table[name].to_pylist() for name in key.names), strict=True)


def revised(results: pa.Table, revision: pa.Table) -> pa.Table:
    """Return the results with the verdicts of a revision in place of their own."""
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
