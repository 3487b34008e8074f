"""`suite` puts a benchmark's splits through every check, and lays out the result."""

import math
import os
import textwrap
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from PIL import Image, ImageDraw, ImageFont

from vlaprobe.adapters.scripted import ScriptedPolicy
from vlaprobe.core.benchmark import Benchmark, Problem
from vlaprobe.core.episode import EpisodeSpec
from vlaprobe.core.task import NO_GOAL, TRAINING_SPLIT, Instruction, Training
from vlaprobe.evaluate.attribution.dispatch import judge
from vlaprobe.evaluate.compatibility import obstacle
from vlaprobe.evaluate.config import RunConfig
from vlaprobe.evaluate.rollout.resets import first_views
from vlaprobe.evaluate.rollout.runner import rollout
from vlaprobe.outputs import save_image
from vlaprobe.results.formatting import Row, Table, fraction
from vlaprobe.results.tables.formats import render
from vlaprobe.results.video import contact_sheet
from vlaprobe.scenes.registry import SuiteSource, load_benchmark

_EPISODES = 50
_TILES, _COLUMNS = 12, 4
_TILE, _CAPTION, _GAP = (300, 400), 62, 8  # pixels
_CAPTION_LETTERS = 54


@dataclass(frozen=True)
class Audit:
    """What each split of a suite holds, and what would spoil its results."""

    name: str
    rows: list[Row]
    audited: Sequence[str] = ()  # the faults that were looked for, beside goals that the oracle cannot reach

    def table(self) -> list[Row]:
        """Return one dict for each split."""
        return self.rows

    @property
    def problems(self) -> list[Row]:
        """One dict for each, with its `split`, `kind` and `text`."""
        return [{"split": row["split"]} | problem for row in self.rows for problem in row["problems"]]

    def report(self, format: str = "table") -> str:
        """Return the tables as `table`, `md`, `csv`, `latex` or `json`."""
        tables = [self._splits(), self._examples(), self._problems()]
        return render([table for table in tables if table.rows], self.rows, format)

    def __str__(self) -> str:
        return self.report()

    def _splits(self) -> Table:
        counts = ("instructions", "templates", "pairs")
        clean = (
            f"No {', '.join(self.audited)} or unreachable goal was found."
            if self.audited
            else "The oracle failed in no episode. This benchmark has no check for leaks or hidden targets."
        )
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
                "Scenes are checked on each split's first episodes.",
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
    source: SuiteSource = "cubes",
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
    benchmark = load_benchmark(source, robot=robot, renderer=renderer, meshes=meshes)
    splits, sampled = benchmark.suite.choose_splits(split), {}
    benchmark.prepare(splits, cameras=image is not None)
    for name in splits:
        usual = (
            _EPISODES if benchmark.spec(name).shared_scene else len(benchmark.suite.instructions(draw)[name])
        )
        count = min(episodes or usual, benchmark.max_episodes(name) or math.inf)
        sampled[name] = list(benchmark.suite.episodes([(name, i) for i in range(int(count))], seed, draw))
    if image is not None:
        each = max(1, _TILES // len(sampled))
        tiles = [tile for some in sampled.values() for tile in _tiles(benchmark, some[:each])]
        save_image(contact_sheet(tiles, _COLUMNS, _GAP, "white"), image)
    rows = [_audit(benchmark, name, some, draw) for name, some in sampled.items()]
    return Audit(benchmark.suite.name, rows, benchmark.audited)


def _audit(benchmark: Benchmark, split: str, episodes: Sequence[EpisodeSpec], draw: int) -> Row:
    suite, info = benchmark.suite, benchmark.suite.describe(split)
    said, problems = suite.instructions(draw)[split], list(benchmark.audit(split, episodes, draw))
    oracle = ScriptedPolicy()
    fits = not obstacle(benchmark, split, oracle)
    tried = [one for one in episodes if fits and one.instruction.goal != NO_GOAL]  # it only picks and places
    traces = rollout(benchmark, oracle, tried) if tried else []
    if failures := [(one, trace) for one, trace in zip(tried, traces, strict=True) if not trace.success]:
        first, trace = failures[0]
        example = f"first in {first.index}, {' to '.join(first.instruction.goal)}: {judge(trace).cause}"
        problems.append(
            Problem("unreachable", f"the oracle fails {len(failures)} of {len(tried)} episodes, {example}")
        )
    return {
        "split": split,
        "differs_in": _differences(benchmark, split, said, suite.training(draw)),
        "instructions": len(said),
        "templates": len({one.template for one in said}),
        "pairs": len({one.meaning for one in said}),
        "objects": list(info.targets),
        "destinations": list(info.destinations),
        "example": episodes[0].instruction.text,
        "checked": len(tried),
        "oracle_success": len(tried) - len(failures),
        "problems": [problem._asdict() for problem in problems],
    }


def _differences(
    benchmark: Benchmark, split: str, said: Sequence[Instruction], training: Training
) -> list[str]:
    if split == TRAINING_SPLIT or not (taught := training.instructions):
        return []
    familiar, known_goals = (
        {*training.object_keywords, *training.destination_keywords},
        {one.meaning for one in taught},
    )
    changes = {
        "wording": not {one.template for one in said if one.goal != NO_GOAL}
        <= {one.template for one in taught},
        "pairs": any(one.meaning not in known_goals and familiar >= {*one.goal} for one in said),
    }
    return [key for key, changed in changes.items() if changed] + benchmark.differences(split)


def _tiles(benchmark: Benchmark, episodes: Sequence[EpisodeSpec]) -> Iterator[Image.Image]:
    """Yield each episode's first frame, over its name, goal and instruction."""
    font, camera = ImageFont.load_default(14), benchmark.spec(episodes[0].split).cameras[:1]
    for episode, (view,) in zip(episodes, first_views(benchmark, episodes, _TILE[0], camera), strict=True):
        tile = Image.new("RGB", (_TILE[1], _TILE[0] + _CAPTION), "white")
        tile.paste(Image.fromarray(view))
        pen, said = ImageDraw.Draw(tile), episode.instruction
        heading = f"{episode.split}/{episode.index}: {', '.join(map(' to '.join, episode.task.steps))}"
        pen.text((0, _TILE[0] + 4), " ".join(heading.split()), "#666666", font)
        pen.text((0, _TILE[0] + 22), textwrap.fill(said.text, _CAPTION_LETTERS, max_lines=2), "black", font)
        yield tile
