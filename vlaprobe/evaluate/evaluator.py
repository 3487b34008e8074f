"""Loads policies and rolls out jobs. `run` and `probe` use it, here and in replicas on other machines."""

import os
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from importlib.metadata import version
from typing import Protocol

from vlaprobe.adapters import warning_log
from vlaprobe.adapters.identity import identify
from vlaprobe.adapters.loading import Named, built_in_entry, load, load_all, may_have_cameras
from vlaprobe.adapters.scrubbing import without_keys
from vlaprobe.core.benchmark import Benchmark
from vlaprobe.core.episode import EpisodeSpec
from vlaprobe.core.policy import Policy
from vlaprobe.evaluate.compatibility import check_compatibility
from vlaprobe.evaluate.config import RunConfig
from vlaprobe.evaluate.job_queue import Job, JobQueue
from vlaprobe.evaluate.rollout.batch import Finished
from vlaprobe.evaluate.rollout.runner import default_batch, stream
from vlaprobe.evaluate.rollout.watchdog import Watchdog
from vlaprobe.evaluate.settings import PolicyRecord, Settings
from vlaprobe.evaluate.trace import storable

MakeEpisodes = Callable[[Settings, Iterable[Job]], Iterator[EpisodeSpec]]  # takes each job only when needed
# Takes finished episodes, the progress of those under way, and the warnings so far.
OnFinished = Callable[[Finished, float, list[str]], None]


@dataclass(frozen=True)
class RunRequest:
    """What was asked for, before any policy is loaded."""

    policies: Sequence[Named]
    benchmark: Benchmark
    split: str | Sequence[str] | None
    robot: str | None
    config: RunConfig


@dataclass(frozen=True)
class RunSetup:
    """What is known once the policies are loaded."""

    settings: Settings
    splits: list[str]
    policies: dict[str, PolicyRecord]
    batches: dict[str, int]  # by label
    one_at_a_time: frozenset[str]  # labels
    warnings: dict[str, list[str]]  # by label, from loading


class Evaluator(Protocol):
    """Rolls out jobs with policies that are already loaded."""

    setup: RunSetup

    def run(self, label: str, queue: JobQueue, make_episodes: MakeEpisodes, on_finished: OnFinished) -> None:
        """Roll out jobs until the queue has none ready."""


class LocalEvaluator:
    """An `Evaluator` that holds the policies in this process."""

    def __init__(self, request: RunRequest) -> None:
        self._config = config = request.config
        named, benchmark = request.policies, request.benchmark
        with warning_log.collecting() as shared_warnings:
            # A broken simulator is found before a checkpoint takes minutes to load.
            cameras = os.environ.get("MUJOCO_GL") != "disable" and any(map(may_have_cameras, named))
            benchmark.prepare(benchmark.suite.choose_splits(request.split), cameras)
            loaded = list(map(load, named))
            self._policies = policies = load_all(loaded)
            self.benchmark, splits, opengl = check_compatibility(
                benchmark, policies, robot=request.robot, split=request.split, draw=config.draw
            )
        entries = dict(zip(map(id, loaded), map(built_in_entry, named), strict=True))
        self._acts = {label: Watchdog(policy.act, config.timeout) for label, policy in policies.items()}
        spec = self.benchmark.spec(splits[0])
        self.setup = RunSetup(
            Settings.of(self.benchmark, config.seed, config.draw, config.max_steps),
            splits,
            {
                label: PolicyRecord(
                    label=label,
                    privileged=policy.privileged,
                    identity=identify(policy),
                    vlaprobe=version("vlaprobe"),
                    joined=time.time_ns(),
                    opengl=opengl if policy.cameras else None,
                    known_by_checkpoint=bool((entry := entries[id(policy)]) and entry.loads_checkpoint),
                )
                for label, policy in policies.items()
            },
            {
                label: config.batch or default_batch(policy, spec, config.workers)
                for label, policy in policies.items()
            },
            frozenset(label for label, policy in policies.items() if policy.one_at_a_time),
            {
                label: _scrubbed([*shared_warnings, *warning_log.attached(policy)], policy)
                for label, policy in policies.items()
            },
        )

    def run(self, label: str, queue: JobQueue, make_episodes: MakeEpisodes, on_finished: OnFinished) -> None:
        for splits in self.benchmark.group_splits(queue.splits):
            while count := queue.ready(splits):
                episodes = make_episodes(self.setup.settings, queue.take(splits))
                self.run_episodes(label, splits[0], episodes, count, on_finished)

    def run_episodes(
        self, label: str, split: str, episodes: Iterator[EpisodeSpec], count: int, on_finished: OnFinished
    ) -> None:
        """Roll out these episodes in the scene of `split`."""
        policy, options = (
            self._policies[label],
            self._config.model_dump(include={"max_steps", "batch", "workers"}),
        )

        def sink(finished: Finished, progress: float) -> None:
            on_finished(finished, progress, _scrubbed(warnings, policy) if finished else [])

        with warning_log.collecting() as warnings:
            stream(self.benchmark, split, policy, episodes, count, sink, act=self._acts[label], **options)


def episodes_of(settings: Settings, jobs: Iterable[Job]) -> Iterator[EpisodeSpec]:
    """Yield the episodes of a run's jobs."""
    return settings.suite.episodes((job[1:] for job in jobs), settings.seed, settings.draw)


def _scrubbed(warnings: Sequence[str], policy: Policy) -> list[str]:
    return [storable(without_keys(message, policy)) for message in warnings]
