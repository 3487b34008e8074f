"""Puts a suite's splits through every check, and lays out the result."""

import os
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from vlaprobe.core.episode import EpisodeSpec, make_episodes
from vlaprobe.evaluate.config import RunConfig
from vlaprobe.results.tables.content import Row, Table, fraction
from vlaprobe.results.tables.formats import render
from vlaprobe.scenes.tabletop.audit import goals, views, wording
from vlaprobe.scenes.tabletop.audit.problems import Problem
from vlaprobe.scenes.tabletop.splits import SceneChange
from vlaprobe.scenes.tabletop.suite import TRAINING_SPLIT, Instruction, Suite, load_suite

_EPISODES = 50


@dataclass(frozen=True)
class Audit:
    name: str
    rows: list[Row]

    def table(self) -> list[Row]:
        """One dict for each split."""
        return self.rows

    @property
    def problems(self) -> list[Row]:
        """One dict for each, with its `split`, `kind` and `text`."""
        return [{"split": row["split"]} | problem for row in self.rows for problem in row["problems"]]

    def report(self, format: str = "table") -> str:
        """The tables as `table`, `md`, `csv`, `latex` or `json`."""
        tables = [self._splits(), self._examples(), self._problems()]
        return render([table for table in tables if table.rows], self.rows, format)

    def __str__(self) -> str:
        return self.report()

    def _splits(self) -> Table:
        counts = ("instructions", "templates", "pairs")
        clean = "No leak, ambiguity, collision, hidden target or unreachable goal was found."
        return Table(
            f"Suite {self.name}",
            ["split", "differs from training in", "instruc-\ntions", "templates", "pairs", "oracle"],
            [
                [
                    row["split"],
                    ", ".join(row["differs_in"]) or "-",
                    *(str(row[key]) for key in counts),
                    fraction(row["oracle_success"], row["checked"]),
                ]
                for row in self.rows
            ],
            [
                "Views and the oracle are checked on each split's first episodes.",
                *[clean] * (not self.problems),
            ],
            group_columns=0,
        )

    def _examples(self) -> Table:
        rows = [[row["split"], row["example"]] for row in self.rows]
        return Table("First instructions", ["split", "instruction"], rows, group_columns=0)

    def _problems(self) -> Table:
        """A problem of a scene is told once, with all the splits that have it."""
        splits: dict[tuple[str, str], list[str]] = {}
        for problem in self.problems:
            splits.setdefault((problem["kind"], problem["text"]), []).append(problem["split"])
        rows = [[kind, ", ".join(names), text] for (kind, text), names in sorted(splits.items())]
        return Table("Problems", ["kind", "splits", "problem"], rows, text_columns=3, group_columns=0)


def suite(
    source: str | os.PathLike[str] | Suite = "cubes",
    *,
    image: str | os.PathLike[str] | None = None,
    split: str | Sequence[str] | None = None,
    episodes: int | None = None,
    seed: int = 0,
    draw: int = 0,
    robot: str | None = None,
    renderer: str | None = None,
    meshes: bool | None = None,
) -> Audit:
    """Describe and audit a suite, on `episodes` of each split. `image` is where to save a contact sheet."""
    RunConfig.check_as_given(episodes=episodes, seed=seed, draw=draw)
    loaded = load_suite(source).with_options(robot=robot, renderer=renderer, meshes=meshes)
    played = {
        name: list(make_episodes(loaded, [(name, i) for i in range(episodes or _EPISODES)], seed, draw))
        for name in loaded.choose_splits(split)
    }
    if image is not None:
        each = max(1, views.SHEET_TILES // len(played))
        views.save_contact_sheet(
            [(loaded.scene_of(name), some[:each]) for name, some in played.items()], image
        )
    instructions, taught = loaded.instructions(draw), loaded.training(draw).instructions
    return Audit(
        loaded.name, [_audit(loaded, name, instructions[name], taught, some) for name, some in played.items()]
    )


def _audit(
    suite: Suite,
    split: str,
    said: Sequence[Instruction],
    taught: Sequence[Instruction],
    episodes: Sequence[EpisodeSpec],
) -> Row:
    scene = suite.scene_of(split)
    problems = [
        *wording.leaks(suite, split, said, taught),
        *wording.ambiguities(suite, split, said),
        *goals.overlaps(scene, episodes),
        *goals.collisions(scene, episodes),
        *views.hidden(scene, np.array([episode.layout for episode in episodes])),
        *goals.obstacles(scene),
    ]
    if failures := goals.oracle_failures(scene, episodes):
        first, cause = failures[0]
        example = f"first in {first.index}, {' to '.join(first.instruction.goal)}: {cause}"
        problems.append(
            Problem("unreachable", f"the oracle fails {len(failures)} of {len(episodes)} episodes, {example}")
        )
    return {
        "split": split,
        "differs_in": _differences(suite, split, said, taught),
        "instructions": len(said),
        "templates": len({one.template for one in said}),
        "pairs": len({one.meaning for one in said}),
        "objects": list(scene.objects),
        "destinations": list(scene.destinations),
        "example": episodes[0].instruction.text,
        "checked": len(episodes),
        "oracle_success": len(episodes) - len(failures),
        "problems": [problem._asdict() for problem in problems],
    }


def _differences(
    suite: Suite, split: str, said: Sequence[Instruction], taught: Sequence[Instruction]
) -> list[str]:
    if split == TRAINING_SPLIT or not taught:
        return []
    scene, known_goals = suite.scene_of(split), {one.meaning for one in taught}
    familiar = suite.scene.objects | suite.scene.destinations
    changes = {
        "wording": not {one.template for one in said} <= {one.template for one in taught},
        "pairs": any(one.meaning not in known_goals and familiar.keys() >= {*one.goal} for one in said),
        "relations": bool(suite.splits[split].relations),
    }
    changes |= {key: getattr(scene, key) != getattr(suite.scene, key) for key in SceneChange.model_fields}
    changes["clutter"] |= changes.pop("clutter_layout")
    return [key for key, changed in changes.items() if changed]
