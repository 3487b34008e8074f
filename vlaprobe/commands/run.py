"""`run`: policies on a suite, judged and stored."""

import os
from collections.abc import Iterable, Iterator, Mapping, Sequence

import numpy as np

from vlaprobe.adapters.loading import Named
from vlaprobe.commands.session import Session, open_session
from vlaprobe.core.episode import EpisodeSpec, make_episodes
from vlaprobe.evaluate.job_queue import Job, JobQueue, still_to_play
from vlaprobe.evaluate.settings import Settings
from vlaprobe.results.run import Run
from vlaprobe.results.storage.conflicts import admit, check_admission, refuse_conflicts
from vlaprobe.results.storage.folder import EpisodeIndex, RunFolder
from vlaprobe.scenes.tabletop.suite import Suite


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
    assume_same_policy: bool = False,
    any_mujoco: bool = False,
    progress: bool = True,
) -> Run:
    """Play, judge and store whichever of these episodes `out` has no result for, and open the folder.

    `episodes` is per split, by default one for each instruction. `draw` picks the wording, `workers` is the
    number of cores, and `shard=(i, n)` takes every n-th episode from the i-th. `timeout` is the seconds
    that one call of a policy may take. `gpus`, a count, and `ray`, an address, spread the run over replicas.

    Stored episodes are reused only if the policy repeats a sample of them, or with `assume_same_policy`.
    `any_mujoco` lets LIBERO run on a version of MuJoCo that changes its scenes.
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
        assume_same_policy=assume_same_policy,
        any_mujoco=any_mujoco,
        progress=progress,
    ) as session:
        errors, reused = _fill(RunFolder(out), session)
    return Run(out, new_errors=errors, reused=reused)


def episodes_of(settings: Settings, jobs: Iterable[Job]) -> Iterator[EpisodeSpec]:
    return make_episodes(settings.suite, (job[1:] for job in jobs), settings.seed, settings.draw)


def _fill(folder: RunFolder, session: Session) -> tuple[int, int]:
    """Play what the folder lacks, and return the numbers of new errors and of reused episodes."""
    lineup, limits = session.player.lineup, session.limits
    instructions = lineup.settings.suite.instructions(limits.draw)
    plan = {name: limits.episodes or len(instructions[name]) for name in lineup.splits}
    ledger = folder.ledger()
    _check_stored(folder, session, ledger)
    admit(folder, lineup.settings, lineup.policies, ledger.with_results())
    plan = _without_repeats(plan, session)
    folder.add_plan(plan)

    # Shards count on through the splits.
    wanted, (first, stride) = {}, limits.shard
    for split, count in plan.items():
        wanted[split], first = np.arange(first, count, stride), (first - count) % stride
        if not isinstance(lineup.settings.suite, Suite):  # task by task, since each has a scene to build
            templates = [one.template for one in instructions[split]]
            tasks = np.array(list(map(templates.index, templates)))[wanted[split] % len(templates)]
            wanted[split] = wanted[split][np.argsort(tasks, kind="stable")]
    errors = reused = 0
    for label in lineup.policies:
        todo = {
            ("", split): still_to_play(indices, ledger, label, split) for split, indices in wanted.items()
        }
        stored = sum(map(len, wanted.values())) - len(backlog := JobQueue(todo))
        errors += session.complete(label, backlog, episodes_of, {"": folder}, stored)
        reused += stored
    return errors, reused


def _check_stored(folder: RunFolder, session: Session, ledger: EpisodeIndex) -> None:
    """Refuse unless the folder's results, and its probes', are of these settings and these policies."""
    lineup, baseline = session.player.lineup, folder.experiment("baseline")
    in_run, in_probes = ledger.with_results(), baseline.ledger().with_results()
    joining = (lineup.policies.keys() - in_run) & in_probes
    if joining or not folder.exists():
        refuse_conflicts(baseline, lineup.settings, {label: lineup.policies[label] for label in joining})
    check_admission(folder, lineup.settings, lineup.policies, in_run)
    for label in lineup.policies:
        if label in in_run | in_probes:
            session.check_reuse(label, {"": folder if label in in_run else baseline}, episodes_of)


def _without_repeats(asked: Mapping[str, int], session: Session) -> dict[str, int]:
    """Intervals would count a repeat as new evidence."""
    plan, lineup = dict(asked), session.player.lineup
    for split, distinct in lineup.most_episodes.items():
        if asked[split] > distinct:
            plan[split] = distinct
            session.warn(
                lineup.policies,
                f"{split} has initial states for only {distinct} episodes, so it stops there.",
            )
    return plan
