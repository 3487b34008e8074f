"""A run on one of LIBERO's suites: what it refuses, its settings, and its workers."""

import logging
import math
import os
from collections.abc import Callable, Iterator, Mapping, Sequence

from vlaprobe.adapters.loading import Named, built_in_entry, load
from vlaprobe.adapters.planner import Planner
from vlaprobe.core.episode import EpisodeSpec
from vlaprobe.core.errors import InputError
from vlaprobe.core.policy import Observation, Policy
from vlaprobe.evaluate.compatibility import prepare
from vlaprobe.evaluate.config import RunConfig
from vlaprobe.evaluate.libero.simulation import LiberoSimulation
from vlaprobe.evaluate.rollout.observations import ParallelMap
from vlaprobe.evaluate.rollout.runner import Sink, available_cores, default_batch, play_in
from vlaprobe.evaluate.settings import Settings
from vlaprobe.scenes.libero import CONTROL_HZ, PROTOCOL, STEP_LIMITS
from vlaprobe.scenes.libero.benchmark import Catalogue, folder_of
from vlaprobe.scenes.libero.versions import mujoco_problem, mujoco_refusal
from vlaprobe.scenes.subprocess_env import Process, WorkerError, required

_MOST_SLOTS = 2  # in a lane, by default: each is a process of about 2 GB


def refuse_options(name: str, **options: object) -> None:
    for option, value in options.items():
        if value and (option, value) != ("robot", "panda"):
            raise InputError(f"{name} has LIBERO's own Panda, pictures and words, so it takes no --{option}")


class Venue:
    """Checks LIBERO's installation before the `named` policies take minutes to load. Call `prepare` after."""

    def __init__(
        self, catalogue: Catalogue, named: Sequence[Named], limits: RunConfig, any_mujoco: bool
    ) -> None:
        self._catalogue, self._limits, suite = catalogue, limits, catalogue.suite
        if problem := mujoco_problem(catalogue.mujoco):
            if not any_mujoco:
                raise InputError(mujoco_refusal(problem, "--any-mujoco"))
            logging.getLogger("vlaprobe").warning("%s", problem)
        self._idle = [Process()]
        self._opengl: str | None = None
        if os.environ.get("MUJOCO_GL") != "disable" and any(map(_may_have_cameras, named)):
            self._opengl = self._start_opengl()
        self.settings = Settings(
            seed=limits.seed,
            draw=limits.draw,
            max_steps=limits.max_steps,
            mujoco=catalogue.mujoco,
            world=catalogue.world,
            suite=suite,
            protocol=PROTOCOL,
        )

    def prepare(self, policies: Mapping[str, Policy]) -> str | None:
        """Check that the policies fit LIBERO, and return the OpenGL backend if any of them has cameras."""
        catalogue = self._catalogue
        for label, policy in policies.items():
            prepare(policy, catalogue.suite.training())
            _check_fit(label, policy)
        backend = None
        if any(policy.cameras for policy in policies.values()):
            backend = self._opengl or self._start_opengl()
        with required():  # missing assets are a refusal now, not an error in every episode
            self._idle[0].call(
                "build", folder_of(catalogue.suite.name), next(iter(catalogue.problems)), bool(backend)
            )
        return backend

    def _start_opengl(self) -> str:
        try:
            return str(self._idle[0].call("opengl"))
        except WorkerError as error:
            cause, backend = str(error).partition("\n")[0], os.environ.get("MUJOCO_GL") or "unset"
            raise InputError(
                f"OpenGL does not start in LIBERO's environment, where MUJOCO_GL is {backend}: {cause}\n"
                "Set MUJOCO_GL=egl with a GPU, or MUJOCO_GL=osmesa without one (Debian's libosmesa6). "
                "For policies that have no cameras, MUJOCO_GL=disable skips this check."
            ) from error

    def batch(self, policy: Policy) -> int:
        cores = self._limits.workers or available_cores()
        return self._limits.batch or min(default_batch(policy), math.ceil(cores / 2), _MOST_SLOTS)

    def play(
        self,
        policy: Policy,
        episodes: Iterator[EpisodeSpec],
        count: int,
        sink: Sink,
        act: Callable[[Observation], object],
    ) -> None:
        """Workers are kept for the next call, unless this one is cut short with a question unanswered."""
        spare, self._idle = self._idle, []
        used: list[Process] = []

        def open_lane(slots: int, _threads: int, parallel_map: ParallelMap) -> LiberoSimulation:
            processes = [_take(spare) for _ in range(slots)]
            used.extend(processes)
            return LiberoSimulation(self._catalogue, policy, processes, parallel_map)

        seconds = STEP_LIMITS[self._catalogue.suite.name] / CONTROL_HZ
        max_steps = self._limits.max_steps or max(1, math.floor(round(seconds * policy.control_hz, 6)))
        batch, workers = self.batch(policy), self._limits.workers
        play_in(
            open_lane,
            policy,
            episodes,
            count,
            sink,
            max_steps=max_steps,
            batch=batch,
            workers=workers,
            act=act,
        )
        self._idle = spare + used


def _may_have_cameras(named: Named) -> bool:
    if isinstance(named, str):
        entry = built_in_entry(named)
        return entry is None or entry.extra is not None  # the scripted baselines need no extra
    return bool(load(named).cameras)


def _take(spare: list[Process]) -> Process:
    """Lanes open at once, each on its own thread."""
    try:
        return spare.pop()
    except IndexError:
        return Process()


def _check_fit(label: str, policy: Policy) -> None:
    steps = CONTROL_HZ / policy.control_hz
    if isinstance(policy, Planner):
        raise InputError(f"{label} is a planner, and LIBERO has no controller for its skills")
    if policy.action_space == "droid":
        raise InputError(f"{label}'s actions are joint velocities, but LIBERO's controller moves the hand")
    if policy.goal_image:
        raise InputError(f"{label} needs pictures of the goal, which LIBERO does not have")
    if steps != 1 and (policy.action_space == "libero" or not math.isclose(steps, round(steps))):
        rates = "" if policy.action_space == "libero" else ", or a whole fraction of it"
        raise InputError(f"{label} acts at {policy.control_hz:g} Hz, but LIBERO takes {CONTROL_HZ} Hz{rates}")
