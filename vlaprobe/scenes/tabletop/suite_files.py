"""Reads a tabletop suite from a TOML or CSV file."""

import os
import tomllib
from pathlib import Path

from vlaprobe.assets import ASSETS
from vlaprobe.core.errors import InputError
from vlaprobe.core.task import TRAINING_SPLIT
from vlaprobe.records import reading, refuse_if_huge
from vlaprobe.scenes.tabletop import spreadsheet
from vlaprobe.scenes.tabletop.splits import SplitRule
from vlaprobe.scenes.tabletop.suite import TabletopSuite


def built_in_suites() -> dict[str, Path]:
    """Return the files of the built-in suites by name, with the default first."""
    paths = sorted((ASSETS / "suites").glob("*.toml"), key=lambda path: (path.stem != "cubes", path.stem))
    return {path.stem: path for path in paths}


def read_suite(source: str | os.PathLike[str]) -> TabletopSuite:
    """Read a TOML file, or a CSV file of instructions on the `cubes` scene."""
    path = Path(os.path.expanduser(source))
    with reading(source):
        refuse_if_huge(path)
        if path.suffix.lower() in spreadsheet.SUFFIXES:
            return _from_spreadsheet(path)
        if path.suffix.lower() in (".xlsx", ".xls", ".ods", ".numbers"):
            raise InputError('save the sheet as "CSV UTF-8" first')
        content = tomllib.loads(path.read_text(encoding="utf-8-sig"))
        return TabletopSuite.model_validate(content, context={"folder": path.parent})


def _from_spreadsheet(path: Path) -> TabletopSuite:
    """With no `train` rows of its own, policies study those of `cubes`."""
    cubes = read_suite(built_in_suites()["cubes"])
    splits = spreadsheet.read_splits(path, cubes.scene, known_splits=[TRAINING_SPLIT])
    return TabletopSuite(
        name=path.stem,
        scene=cubes.scene,
        words=cubes.words,
        templates={TRAINING_SPLIT: cubes.templates[TRAINING_SPLIT]},
        splits={name: SplitRule(instructions=tuple(rows)) for name, rows in splits.items()},
        study=None if TRAINING_SPLIT in splits else cubes.splits[TRAINING_SPLIT],
        held_out_pairs=() if TRAINING_SPLIT in splits else cubes.held_out_pairs,
    )
