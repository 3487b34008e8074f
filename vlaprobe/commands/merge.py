"""Implements `merge`, which copies run folders that were filled apart, such as shards, into one."""

import os
from pathlib import Path

from vlaprobe.core.errors import InputError
from vlaprobe.evaluate.settings import PolicyRecord
from vlaprobe.records import reading
from vlaprobe.results.storage.conflicts import join, refuse_conflicts, refuse_other_backends
from vlaprobe.results.storage.folder import RunFolder


def merge(*folders: str | os.PathLike[str], out: str | os.PathLike[str]) -> list[Path]:
    """Copy these folders' episodes, revisions and probes into `out`, and return the run folders written.

    Different settings, or different policies under one label, are refused before anything is written.
    """
    if not folders:
        raise InputError("name a run folder")
    merged = RunFolder(out)
    sources: dict[Path, list[RunFolder]] = {}
    for root in map(RunFolder, folders):
        for folder in root.with_experiments() or [root]:  # `_check` refuses a root with no run.json
            sources.setdefault(merged.path / folder.path.relative_to(root.path), []).append(folder)
    _check([*merged.with_experiments(), *(one for group in sources.values() for one in group)])
    for target, group in sources.items():
        for source in group:
            _copy(source, RunFolder(target))
    return list(sources)


def _check(folders: list[RunFolder]) -> None:
    known: dict[str, PolicyRecord] = {}
    for folder in folders:
        if folder.settings.recorded:
            raise InputError(
                f"{folder.path} was recorded, and numbers its own episodes. Recorders can share one folder, "
                "and `report` and `compare` take several."
            )
        refuse_conflicts(folder, folders[0].settings, known, remedy="Such folders cannot be merged.")
        known |= folder.policies()
    records = (record for folder in folders for record in folder.policies().values())
    refuse_other_backends(records, "these folders hold pictures")


def _copy(source: RunFolder, target: RunFolder) -> None:
    """Copy what `target` lacks. Files keep their names, since revisions refer to parts by name."""
    files, records = source.part_files(), source.policies()
    join(target, source.settings, records, with_results=records)
    target.add_plan(source.plan())
    new = [file for file in files if not (target.path / "episodes" / file.name).exists()]
    for file, table in source.usable_parts(new):
        if (label := table["policy"][0].as_py()) not in records:
            raise InputError(
                f"{file} is of {label}, which {source.path}/policies lacks; copy the whole folder"
            )
        target.add_episodes(label, table, file.name)
    for label, messages in source.warnings().items():
        target.add_warnings(label, messages)
    source.warn_of_skipped_parts()
    for file in source.revision_files():
        with reading(file):
            target.write(f"verdicts/{file.name}", file.read_bytes())
