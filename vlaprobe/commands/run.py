"""`run` evaluates policies on a benchmark, and stores the results."""

import os
from collections.abc import Sequence

import numpy as np

from vlaprobe.adapters.loading import Named
from vlaprobe.commands.session import Session, open_session
from vlaprobe.core.benchmark import Benchmark
from vlaprobe.evaluate.evaluator import episodes_of
from vlaprobe.evaluate.job_queue import JobQueue
from vlaprobe.results.run import Run
from vlaprobe.results.storage.conflicts import check_can_join, join, refuse_conflicts
from vlaprobe.results.storage.folder import EpisodeIndex, RunFolder
from vlaprobe.scenes.registry import SuiteSource


def run(
    policies: Named | Sequence[Named],
    suite: SuiteSource = "cubes",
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
    """Roll out, judge and store whichever of these episodes `out` has no result for, and open the folder.

    Args:
        policies: One or several names, such as "oracle" or "octo:FOLDER", `Policy` objects or functions.
        suite: The name of a benchmark, a suite's file, or a `Benchmark`.
        episodes: The count in each split. The default is one for each instruction.
        seed: Picks the layouts, as `draw` picks the wording.
        batch: The most episodes in one call of a policy, and `timeout` the most seconds.
        workers: The number of cores to use.
        shard: `(i, n)` takes every n-th episode from the i-th.
        gpus: Spreads the run over so many GPUs, as `ray` does over the cluster at an address.
        assume_same_policy: Reuses stored episodes without checking that the policy repeats a sample of them.
        any_mujoco: Lets LIBERO run on a version of MuJoCo that changes its scenes.

    Example:
        >>> print(vp.run(["oracle", "keyword"], "cubes", out="runs/first", episodes=20))
    """
    with open_session(**{name: value for name, value in locals().items() if name != "out"}) as session:
        errors, reused = _fill(RunFolder(out), session)
    # One that was named can be loaded again, and would otherwise keep its simulators running.
    return Run(
        out, errors, reused=reused, benchmark=session.benchmark if isinstance(suite, Benchmark) else None
    )


def _fill(folder: RunFolder, session: Session) -> tuple[int, int]:
    """Roll out what the folder lacks, and return the numbers of new errors and of reused episodes."""
    setup, config, stored = session.evaluator.setup, session.config, folder.index()
    _check_stored(folder, session, stored)
    join(folder, setup.settings, setup.policies, stored.with_results())
    instructions = setup.settings.suite.instructions(config.draw)
    counts = session.episode_counts(
        {name: config.episodes or len(instructions[name]) for name in setup.splits}
    )
    folder.add_plan(counts)

    wanted, (first, stride) = {}, config.shard
    for split, count in counts.items():  # shards count on through the splits
        wanted[split] = session.benchmark.rollout_order(split, np.arange(first, count, stride))
        first = (first - count) % stride
    errors = reused = 0
    for label in setup.policies:
        queue = JobQueue(
            {("", split): stored.unfinished(label, split, some) for split, some in wanted.items()}
        )
        found = sum(map(len, wanted.values())) - len(queue)
        errors += session.complete(label, queue, episodes_of, {"": folder}, found)
        reused += found
    return errors, reused


def _check_stored(folder: RunFolder, session: Session, stored: EpisodeIndex) -> None:
    """Refuse unless the folder's results, and its probes', are of these settings and these policies."""
    setup, baseline = session.evaluator.setup, folder.experiment("baseline")
    in_run, in_probes = stored.with_results(), baseline.index().with_results()
    joining = (setup.policies.keys() - in_run) & in_probes
    if joining or not folder.exists():
        refuse_conflicts(baseline, setup.settings, {label: setup.policies[label] for label in joining})
    check_can_join(folder, setup.settings, setup.policies, in_run)
    for label in setup.policies:
        if label in in_run | in_probes:
            session.check_reuse(label, {"": folder if label in in_run else baseline}, episodes_of)
