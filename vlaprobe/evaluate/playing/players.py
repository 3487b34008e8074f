"""Loaded policies that play episodes: the part that `run` and `probe`, here or on other machines, share."""

import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Protocol, Self

from vlaprobe.adapters.loading import Named, load_all
from vlaprobe.evaluate.attribution import judge
from vlaprobe.evaluate.episodes import Episode
from vlaprobe.evaluate.libero.venue import Venue, refuse_options
from vlaprobe.evaluate.limits import Limits
from vlaprobe.evaluate.playing.backlog import Backlog, Job
from vlaprobe.evaluate.playing.runner import default_batch, play
from vlaprobe.evaluate.playing.staging import stage
from vlaprobe.evaluate.playing.watchdog import Watchdog
from vlaprobe.evaluate.storage.admission import current_settings, describe
from vlaprobe.evaluate.storage.parts import Judged
from vlaprobe.evaluate.storage.settings import PolicyRecord, Settings
from vlaprobe.evaluate.trace import Trace
from vlaprobe.scenes import libero
from vlaprobe.scenes.libero.catalogue import Catalogue
from vlaprobe.scenes.suite import Suite, load_suite

Design = Callable[[Settings, Iterable[Job]], Iterator[Episode]]  # takes each job only when it is needed
Keep = Callable[[list[Judged], float], None]  # finished episodes, and the progress of those under way


@dataclass(frozen=True)
class Request:
    """What was asked for, checked as far as it can be before a checkpoint takes minutes to load."""

    policies: Named | Sequence[Named]
    suite: Suite | Catalogue
    split: str | Sequence[str] | None
    robot: str | None
    limits: Limits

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
        **numbers: object,
    ) -> Self:
        limits = Limits.check(**numbers)
        if isinstance(suite, str) and suite in libero.STEP_LIMITS:
            refuse_options(suite, robot=robot, renderer=renderer, meshes=meshes, draw=limits.draw)
            catalogue = Catalogue.read(suite)
            catalogue.suite.choose_splits(split)
            return cls(policies, catalogue, split, robot, limits)
        suite = load_suite(suite).with_options(renderer=renderer, meshes=meshes)
        suite.choose_splits(split)
        return cls(policies, suite, split, robot, limits)


@dataclass(frozen=True)
class Lineup:
    """What is settled once the policies are loaded."""

    settings: Settings
    splits: list[str]
    policies: dict[str, PolicyRecord]
    batches: dict[str, int]  # by label
    one_at_a_time: frozenset[str]  # labels
    most_episodes: dict[str, int]  # for the splits that have only so many starts

    def scenes(self) -> list[list[str]]:
        """The splits that share each scene, and so can share a batch."""
        if not isinstance(suite := self.settings.suite, Suite):
            return [[split] for split in self.splits]
        return [list(splits) for _, splits in suite.by_scene(self.splits)]


class Player(Protocol):
    lineup: Lineup

    def play(self, label: str, backlog: Backlog, design: Design, keep: Keep) -> None:
        """Play until the backlog has nothing ready."""


class LocalPlayer:
    def __init__(self, request: Request) -> None:
        self._limits = limits = request.limits
        self._policies = policies = load_all(request.policies)
        self._libero: Venue | None = None
        most_episodes = {}
        if isinstance(request.suite, Catalogue):
            self._libero = Venue(request.suite, policies, limits)
            settings, splits = self._libero.settings, request.suite.suite.choose_splits(request.split)
            most_episodes = {split: request.suite.distinct_episodes(split) for split in splits}
        else:
            suite, splits = stage(
                request.suite, policies, robot=request.robot, split=request.split, draw=limits.draw
            )
            settings = current_settings(suite, limits.seed, limits.draw, limits.max_steps)
        batch = self._libero.batch if self._libero else default_batch
        self._acts = {label: Watchdog(policy.act, limits.timeout) for label, policy in policies.items()}
        self.lineup = Lineup(
            settings,
            splits,
            {label: describe(label, policy) for label, policy in policies.items()},
            {label: limits.batch or batch(policy) for label, policy in policies.items()},
            frozenset(label for label, policy in policies.items() if policy.one_at_a_time),
            most_episodes,
        )

    def play(self, label: str, backlog: Backlog, design: Design, keep: Keep) -> None:
        for splits in self.lineup.scenes():
            while count := backlog.ready(splits):
                episodes = design(self.lineup.settings, backlog.take(splits))
                self.play_episodes(label, splits[0], episodes, count, keep)

    def play_episodes(
        self, label: str, split: str, episodes: Iterator[Episode], count: int, keep: Keep
    ) -> None:
        """On the scene of `split`."""

        def sink(ended: list[tuple[Episode, Trace]], under_way: float) -> None:
            keep([(one, trace, judge(trace)) for one, trace in ended], under_way)

        if self._libero:
            self._libero.play(self._policies[label], episodes, count, sink, self._acts[label])
            return
        play(
            self._policies[label],
            self.lineup.settings.own_suite.scene_of(split),
            episodes,
            count,
            sink,
            max_steps=self._limits.max_steps,
            batch=self._limits.batch,
            workers=self._limits.workers,
            act=self._acts[label],
        )
