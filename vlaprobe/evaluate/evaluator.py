"""Loaded policies that play episodes: the part that `run` and `probe`, here or on other machines, share."""

import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Protocol, Self

from vlaprobe.adapters import warning_log
from vlaprobe.adapters.loading import Named, built_in_entry, listed, load, load_all
from vlaprobe.adapters.scrubbing import without_keys
from vlaprobe.core.episode import EpisodeSpec
from vlaprobe.core.errors import InputError
from vlaprobe.core.policy import Policy
from vlaprobe.core.trace import Trace
from vlaprobe.evaluate.attribution import judge
from vlaprobe.evaluate.compatibility import opengl_backend, stage
from vlaprobe.evaluate.config import RunConfig
from vlaprobe.evaluate.job_queue import Job, JobQueue
from vlaprobe.evaluate.libero.venue import Venue, refuse_options
from vlaprobe.evaluate.rollout.runner import default_batch, play
from vlaprobe.evaluate.rollout.simulation import storable
from vlaprobe.evaluate.rollout.watchdog import Watchdog
from vlaprobe.evaluate.settings import PolicyRecord, Settings
from vlaprobe.results.storage.conflicts import current_settings, describe
from vlaprobe.results.storage.parts import Judged
from vlaprobe.scenes import libero
from vlaprobe.scenes.libero.benchmark import Catalogue
from vlaprobe.scenes.tabletop.suite import Suite, load_suite

Design = Callable[[Settings, Iterable[Job]], Iterator[EpisodeSpec]]  # takes each job only when it is needed
# Takes finished episodes, the progress of those under way, and the warnings so far.
Keep = Callable[[list[Judged], float, list[str]], None]


@dataclass(frozen=True)
class Request:
    """What was asked for, checked as far as it can be before a checkpoint takes minutes to load."""

    policies: Named | Sequence[Named]
    suite: Suite | Catalogue
    split: str | Sequence[str] | None
    robot: str | None
    limits: RunConfig
    any_mujoco: bool = False

    @classmethod
    def check(
        cls,
        policies: Named | Sequence[Named],
        suite: str | os.PathLike[str] | Suite,
        *,
        split: str | Sequence[str] | None = None,
        robot: str | None = None,
        renderer: str | None = None,
        meshes: bool | None = None,
        any_mujoco: bool = False,
        **numbers: object,
    ) -> Self:
        limits = RunConfig.check(**numbers)
        if isinstance(suite, str) and suite in libero.STEP_LIMITS:
            refuse_options(suite, robot=robot, renderer=renderer, meshes=meshes, draw=limits.draw)
            catalogue = Catalogue.read(suite)
            catalogue.suite.choose_splits(split)
            return cls(policies, catalogue, split, robot, limits, any_mujoco)
        if any_mujoco:
            raise InputError("--any-mujoco is for LIBERO's suites alone")
        suite = load_suite(suite).with_options(renderer=renderer, meshes=meshes)
        suite.choose_splits(split)
        return cls(policies, suite, split, robot, limits)


@dataclass(frozen=True)
class RunSetup:
    """What is settled once the policies are loaded."""

    settings: Settings
    splits: list[str]
    policies: dict[str, PolicyRecord]
    batches: dict[str, int]  # by label
    one_at_a_time: frozenset[str]  # labels
    most_episodes: dict[str, int]  # for the splits that have only so many starts
    warnings: dict[str, list[str]]  # by label, from loading

    def scenes(self, splits: Sequence[str]) -> list[list[str]]:
        """Group these splits by the scene that they share, which lets them share a batch."""
        if not isinstance(suite := self.settings.suite, Suite):
            return [[split] for split in splits]
        return [list(group) for _, group in suite.by_scene(splits)]


class Evaluator(Protocol):
    lineup: RunSetup

    def play(self, label: str, backlog: JobQueue, design: Design, keep: Keep) -> None:
        """Play until the backlog has nothing ready."""


class LocalEvaluator:
    def __init__(self, request: Request) -> None:
        self._limits = limits = request.limits
        self._libero: Venue | None = None
        named, most_episodes = listed(request.policies), {}
        with warning_log.collecting() as shared_warnings:
            if isinstance(request.suite, Catalogue):
                self._libero = Venue(request.suite, named, limits, request.any_mujoco)
            loaded = list(map(load, named))
            self._policies = policies = load_all(loaded)
            if isinstance(request.suite, Suite):
                suite, splits = stage(
                    request.suite, policies, robot=request.robot, split=request.split, draw=limits.draw
                )
                settings = current_settings(suite, limits.seed, limits.draw, limits.max_steps)
                opengl = opengl_backend(suite)
            elif self._libero:
                opengl = self._libero.prepare(policies)
                settings, splits = self._libero.settings, request.suite.suite.choose_splits(request.split)
                most_episodes = {split: request.suite.distinct_episodes(split) for split in splits}
        from_checkpoints = {
            id(policy)
            for policy, entry in zip(loaded, map(built_in_entry, named), strict=True)
            if entry and entry.loads_checkpoint
        }
        batch = self._libero.batch if self._libero else default_batch
        self._acts = {label: Watchdog(policy.act, limits.timeout) for label, policy in policies.items()}
        self.lineup = RunSetup(
            settings,
            splits,
            {
                label: describe(
                    label, policy, opengl=opengl, known_by_checkpoint=id(policy) in from_checkpoints
                )
                for label, policy in policies.items()
            },
            {label: limits.batch or batch(policy) for label, policy in policies.items()},
            frozenset(label for label, policy in policies.items() if policy.one_at_a_time),
            most_episodes,
            {
                label: _scrubbed([*shared_warnings, *warning_log.attached(policy)], policy)
                for label, policy in policies.items()
            },
        )

    def play(self, label: str, backlog: JobQueue, design: Design, keep: Keep) -> None:
        for splits in self.lineup.scenes(backlog.splits):
            while count := backlog.ready(splits):
                episodes = design(self.lineup.settings, backlog.take(splits))
                self.play_episodes(label, splits[0], episodes, count, keep)

    def play_episodes(
        self, label: str, split: str, episodes: Iterator[EpisodeSpec], count: int, keep: Keep
    ) -> None:
        """On the scene of `split`."""
        policy = self._policies[label]

        def sink(ended: list[tuple[EpisodeSpec, Trace]], under_way: float) -> None:
            judged = [(one, trace, judge(trace)) for one, trace in ended]
            keep(judged, under_way, _scrubbed(warnings, policy) if ended else [])

        with warning_log.collecting() as warnings:
            if self._libero:
                self._libero.play(policy, episodes, count, sink, self._acts[label])
                return
            play(
                policy,
                self.lineup.settings.own_suite.scene_of(split),
                episodes,
                count,
                sink,
                max_steps=self._limits.max_steps,
                batch=self._limits.batch,
                workers=self._limits.workers,
                act=self._acts[label],
            )


def _scrubbed(warnings: Sequence[str], policy: Policy) -> list[str]:
    return [storable(without_keys(message, policy)) for message in warnings]
