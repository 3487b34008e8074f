"""`run`: policies on a suite, judged and stored."""

import os
import time
from collections.abc import Sequence

from vlaprobe.adapters.loading import Named, load_all
from vlaprobe.adapters.policy import Policy
from vlaprobe.evaluate import parts
from vlaprobe.evaluate.admission import admit, current_settings
from vlaprobe.evaluate.attribution import Verdict, judge
from vlaprobe.evaluate.episodes import Episode, make_episodes
from vlaprobe.evaluate.folder import RunFolder
from vlaprobe.evaluate.limits import Limits
from vlaprobe.evaluate.progress import progress_bar
from vlaprobe.evaluate.results import Run
from vlaprobe.evaluate.runner import play
from vlaprobe.evaluate.staging import stage
from vlaprobe.evaluate.trace import Trace
from vlaprobe.scenes.suite import Suite, load_suite

_SAVE_EVERY_SECONDS = 3.0


def run(
    policies: Named | Sequence[Named],
    suite: str | os.PathLike[str] | Suite = "cubes",
    *,
    out: str | os.PathLike[str],
    split: str | Sequence[str] | None = None,
    robot: str | None = None,
    renderer: str | None = None,
    meshes: bool | None = None,
    episodes: int | None = None,
    max_steps: int | None = None,
    seed: int = 0,
    draw: int = 0,
    batch: int | None = None,
    workers: int | None = None,
    shard: tuple[int, int] = (0, 1),
    progress: bool = True,
) -> Run:
    """Play, judge and store whichever of these episodes `out` has no result for, and open the folder.

    `episodes` is per split, by default one for each instruction. `draw` picks the wording, `workers` is the
    number of cores, and `shard=(i, n)` takes every n-th episode from the i-th.
    """
    limits = Limits.check(
        episodes=episodes,
        max_steps=max_steps,
        seed=seed,
        draw=draw,
        batch=batch,
        workers=workers,
        shard=shard,
    )
    suite = load_suite(suite).with_options(renderer=renderer, meshes=meshes)
    suite.choose_splits(split)  # refused before a checkpoint takes minutes to load
    by_label = load_all(policies)
    suite, splits = stage(suite, by_label, robot=robot, split=split, draw=limits.draw)
    instructions = suite.instructions(limits.draw)
    plan = {name: limits.episodes or len(instructions[name]) for name in splits}
    names = [(name, index) for name, count in plan.items() for index in range(count)]
    names = names[limits.shard[0] :: limits.shard[1]]

    folder = RunFolder(out)
    finished = folder.finished()
    settings = current_settings(suite, limits.seed, limits.draw, limits.max_steps)
    admit(folder, settings, by_label, with_results={label for label, _, _ in finished})
    folder.add_plan(plan)

    errors = 0
    for label, policy in by_label.items():
        if todo := [name for name in names if (label, *name) not in finished]:
            errors += _play_into(folder, label, policy, todo, limits, progress)
    return Run(folder.path, new_errors=errors)


def _play_into(
    folder: RunFolder, label: str, policy: Policy, todo: list[tuple[str, int]], limits: Limits, progress: bool
) -> int:
    """Returns the number of errors."""
    suite = folder.settings.suite
    unsaved: list[tuple[Episode, Trace, Verdict]] = []
    done, errors, saved_at = 0, 0, time.monotonic()

    def save() -> None:
        nonlocal saved_at
        if unsaved:
            folder.add_part(parts.to_table(label, unsaved))
            unsaved.clear()
            saved_at = time.monotonic()

    def collect(ended: list[tuple[Episode, Trace]], under_way: float) -> None:
        nonlocal done, errors
        unsaved.extend((episode, trace, judge(trace)) for episode, trace in ended)
        done += len(ended)
        errors += sum(trace.ending == "error" for _, trace in ended)
        show(done, under_way)
        if time.monotonic() - saved_at > _SAVE_EVERY_SECONDS:
            save()

    with progress_bar(label, len(todo), shown=progress) as show:
        try:
            for scene, splits in suite.by_scene(dict.fromkeys(split for split, _ in todo)):
                names = [name for name in todo if name[0] in splits]
                play(
                    policy,
                    scene,
                    make_episodes(suite, names, limits.seed, limits.draw),
                    len(names),
                    collect,
                    max_steps=limits.max_steps,
                    batch=limits.batch,
                    workers=limits.workers,
                )
        finally:
            save()
    return errors
