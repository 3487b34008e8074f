"""`run`: policies on a suite, judged and stored."""

import logging
import os
from collections.abc import Iterable, Iterator, Mapping, Sequence

import numpy as np

from vlaprobe.adapters.loading import Named
from vlaprobe.evaluate.episodes import Episode, make_episodes
from vlaprobe.evaluate.playing.backlog import Backlog, Job, still_to_play
from vlaprobe.evaluate.playing.players import Lineup
from vlaprobe.evaluate.playing.session import Session, open_session
from vlaprobe.evaluate.results import Run
from vlaprobe.evaluate.storage.admission import admit, refuse_conflicts
from vlaprobe.evaluate.storage.folder import Ledger, RunFolder
from vlaprobe.evaluate.storage.settings import Settings
from vlaprobe.scenes.suite import Suite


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
    gpus: int | None = None,
    ray: str | None = None,
    timeout: float | None = None,
    progress: bool = True,
) -> Run:
    """Play, judge and store whichever of these episodes `out` has no result for, and open the folder.

    `episodes` is per split, by default one for each instruction. `draw` picks the wording, `workers` is the
    number of cores, and `shard=(i, n)` takes every n-th episode from the i-th. `timeout` is the seconds
    that one call of a policy may take. `gpus`, a count, and `ray`, an address, spread the run over replicas.
    """
    with open_session(
        policies,
        suite,
        split=split,
        robot=robot,
        renderer=renderer,
        meshes=meshes,
        episodes=episodes,
        max_steps=max_steps,
        seed=seed,
        draw=draw,
        batch=batch,
        workers=workers,
        shard=shard,
        gpus=gpus,
        ray=ray,
        timeout=timeout,
        progress=progress,
    ) as session:
        errors = _fill(RunFolder(out), session)
    return Run(out, new_errors=errors)


def episodes_of(settings: Settings, jobs: Iterable[Job]) -> Iterator[Episode]:
    return make_episodes(settings.suite, (job[1:] for job in jobs), settings.seed, settings.draw)


def _fill(folder: RunFolder, session: Session) -> int:
    """Returns the number of errors."""
    lineup, limits = session.player.lineup, session.limits
    instructions = lineup.settings.suite.instructions(limits.draw)
    plan = {name: limits.episodes or len(instructions[name]) for name in lineup.splits}
    ledger = folder.ledger()
    _refuse_other_probes(folder, lineup, ledger)
    admit(folder, lineup.settings, lineup.policies, ledger.with_results())
    plan = _without_repeats(plan, lineup.most_episodes, folder.plan())
    folder.add_plan(plan)

    # Shards count on through the splits.
    wanted, (first, stride) = {}, limits.shard
    for split, count in plan.items():
        wanted[split], first = np.arange(first, count, stride), (first - count) % stride
        if not isinstance(lineup.settings.suite, Suite):  # task by task, since each has a scene to build
            templates = [one.template for one in instructions[split]]
            tasks = np.array(list(map(templates.index, templates)))[wanted[split] % len(templates)]
            wanted[split] = wanted[split][np.argsort(tasks, kind="stable")]
    errors = 0
    for label in lineup.policies:
        todo = {
            ("", split): still_to_play(indices, ledger, label, split) for split, indices in wanted.items()
        }
        errors += session.complete(label, Backlog(todo), episodes_of, {"": folder})
    return errors


def _refuse_other_probes(folder: RunFolder, lineup: Lineup, ledger: Ledger) -> None:
    """Probes are read beside the run, so a run or a policy that comes after them must be theirs."""
    baseline = folder.experiment("baseline")
    joining = (lineup.policies.keys() - ledger.with_results()) & baseline.ledger().with_results()
    if joining or not folder.exists():
        refuse_conflicts(baseline, lineup.settings, {label: lineup.policies[label] for label in joining})


def _without_repeats(
    asked: Mapping[str, int], most: Mapping[str, int], planned: Mapping[str, int]
) -> dict[str, int]:
    """Intervals would count a repeat as new evidence. Those `planned` stay, so that a folder resumes."""
    plan = dict(asked)
    for split, distinct in most.items():
        if asked[split] > distinct:
            plan[split] = min(asked[split], max(distinct, planned.get(split, 0)))
            outcome = "it stops there"
            if plan[split] > distinct:
                outcome = "this folder holds repeats, and its intervals for these instructions are too narrow"
            logging.getLogger("vlaprobe").warning(
                "%s has initial states for only %d episodes, so %s.", split, distinct, outcome
            )
    return plan
