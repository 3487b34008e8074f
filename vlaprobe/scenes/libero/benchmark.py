"""LIBERO as a benchmark: its suites with three splits each, run in LIBERO's own interpreter."""

import itertools
import logging
import os
import sys
from collections.abc import Sequence
from typing import Any

import numpy as np

from vlaprobe.core.arrays import Ints
from vlaprobe.core.benchmark import Benchmark, Fingerprint
from vlaprobe.core.edits import EDITS
from vlaprobe.core.env import EnvSpec, VectorEnv
from vlaprobe.core.episode import EpisodeSpec
from vlaprobe.core.errors import InputError, SimulatorError
from vlaprobe.core.task import TRAINING_SPLIT
from vlaprobe.scenes.expert import ExpertControllers
from vlaprobe.scenes.libero import CONTROL_HZ, PROTOCOL, STEP_LIMITS, variations
from vlaprobe.scenes.libero.expert import LiberoPickAndPlace
from vlaprobe.scenes.libero.problems import BddlProblem
from vlaprobe.scenes.libero.versions import mujoco_error, mujoco_problem
from vlaprobe.scenes.robots import panda
from vlaprobe.scenes.subprocess_env import EnvProcesses, SubprocessVectorEnv
from vlaprobe.scenes.task_suite import TaskSpec, TaskSuite

INSTALL_STEPS = """\
LIBERO needs MuJoCo 3.3.2, so give it an environment of its own:
  python3.11 -m venv libero-env
  libero-env/bin/pip install hf-libero==0.1.6 mujoco==3.3.2
  export LIBERO_PYTHON=$PWD/libero-env/bin/python
It downloads its assets from the Hugging Face hub when it builds its first scene.
It needs OpenGL: set MUJOCO_GL=egl, or without a GPU MUJOCO_GL=osmesa (Debian's libosmesa6)."""
_MAX_ENVS = 2  # in a batch, by default: each is a process of about 2 GB


class LiberoSuite(TaskSuite):
    """LIBERO's own tasks as `train`, their paraphrases, and the same scenes with other targets."""

    _problems: dict[str, BddlProblem] = {}

    @classmethod
    def of(cls, name: str, problems: Sequence[BddlProblem]) -> "LiberoSuite":
        """Return the suite of these problems."""
        tasks = [problem.task() for problem in problems]
        splits = {
            TRAINING_SPLIT: tasks,
            "paraphrase": variations.paraphrases(tasks),
            "retarget": variations.retargeted(problems),
        }
        suite = cls(
            name=name,
            simulator="LIBERO",
            splits={split: tuple(listed) for split, listed in splits.items() if listed},
            words={
                one: variations.keywords(one) for task in tasks for one in task.objects + task.destinations
            },
        )
        suite._problems = {problem.name: problem for problem in problems}
        return suite

    def _candidates(self, episode: EpisodeSpec) -> Sequence[TaskSpec]:
        """Add the episode's problem with its other targets, in the episode's own wording."""
        problem = self._problems[episode.options["source"]]
        targets = [problem.task(), *variations.with_other_objects(problem)]
        worded = [*targets, *variations.paraphrases(targets)]
        wordings = (worded[start : start + len(targets)] for start in range(0, len(worded), len(targets)))
        same = (
            tasks for tasks in wordings if any(task.instruction == episode.instruction.text for task in tasks)
        )
        return [*self.splits[episode.split], *next(same, [])]


class Libero(Benchmark):
    """One of LIBERO's suites. `any_mujoco` lets it run on a version of MuJoCo that changes its scenes."""

    suite: LiberoSuite

    def __init__(self, name: str, robot: str = "panda", any_mujoco: bool = False) -> None:
        if robot != "panda":
            raise InputError(f"{name} has LIBERO's own Panda, so it takes no --robot")
        self._python = os.path.expanduser(os.environ.get("LIBERO_PYTHON") or sys.executable)
        self._processes = EnvProcesses("vlaprobe.scenes.libero.env:LiberoEnv", self._python)
        self._any_mujoco, self._mujoco_checked = any_mujoco, False
        self._found = self._ask("catalogue", name)
        if missing := self._found.get("missing"):
            raise InputError(
                f"this LIBERO lists the task {missing}, but has no file or initial states for it. It may "
                "be a variant such as LIBERO-Plus or LIBERO-PRO, which `run` does not play: use "
                "vp.record_libero in that benchmark's own script."
            )
        self.suite = LiberoSuite.of(
            name, list(itertools.starmap(BddlProblem, self._found["problems"].items()))
        )

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.suite.name, "panda", self._any_mujoco)  # another machine has its own LIBERO

    def spec(self, split: str) -> EnvSpec:
        return EnvSpec(
            robot="panda",
            joints=panda.JOINTS,
            seconds=STEP_LIMITS[self.suite.name] / CONTROL_HZ,
            cameras=("main", "wrist"),
            action_spaces=("libero", "bridge", "absolute"),
            control_hz=CONTROL_HZ,
            state_keys=("libero",),
            edits=EDITS,
            aspect=1.0,
            max_envs=_MAX_ENVS,
        )

    def make_env(
        self, split: str, num_envs: int, action_space: str, control_hz: float, threads: int
    ) -> VectorEnv:
        return SubprocessVectorEnv(self._processes, num_envs, action_space, control_hz, threads)

    def fingerprint(self) -> Fingerprint:
        return Fingerprint(self._found["world"], self._found["mujoco"], protocol=PROTOCOL)

    def expert(self, split: str) -> ExpertControllers:
        return ExpertControllers(LiberoPickAndPlace)

    def prepare(self, splits: Sequence[str], cameras: bool) -> str | None:
        if (problem := mujoco_problem(self._found["mujoco"])) and not self._mujoco_checked:
            if not self._any_mujoco:
                raise InputError(mujoco_error(problem, "--any-mujoco to `run`, `probe` or `check`"))
            logging.getLogger("vlaprobe").warning("%s", problem)
        self._mujoco_checked = True
        backend = self._start_opengl() if cameras else None
        # Missing assets are a refusal now, and not an error in every episode.
        self._ask("build", self.suite.name, self.suite.splits[splits[0]][0].source)
        return backend

    def rollout_order(self, split: str, indices: Ints) -> Ints:
        """Order the episodes task by task, since each task has a scene to build."""
        sources = [task.source for task in self.suite.splits[split]]
        tasks = np.array(list(map(sources.index, sources)))[indices % len(sources)]
        return indices[np.argsort(tasks, kind="stable")]

    def max_episodes(self, split: str) -> int:
        episodes = self.suite.episodes(zip(itertools.repeat(split), itertools.count()))
        return next(
            one.index
            for one in episodes
            if one.options["trial"] >= self._found["states"][one.options["source"]]
        )

    def mjcf(self, episode: EpisodeSpec) -> str:
        return str(self._ask("mjcf", episode))

    def _start_opengl(self) -> str:
        try:
            with self._processes.borrowed() as process:
                return str(process.call("opengl"))
        except SimulatorError as error:
            cause, backend = str(error).partition("\n")[0], os.environ.get("MUJOCO_GL") or "unset"
            raise InputError(
                f"OpenGL does not start in LIBERO's environment, where MUJOCO_GL is {backend}: {cause}\n"
                "Set MUJOCO_GL=egl with a GPU, or MUJOCO_GL=osmesa without one (Debian's libosmesa6). "
                "For policies that have no cameras, MUJOCO_GL=disable skips this check."
            ) from error

    def _ask(self, method: str, *arguments: object) -> Any:
        """Call LIBERO outside any episode, where a failure is a refusal with the steps to install it."""
        try:
            with self._processes.borrowed() as process:
                return process.call(method, *arguments)
        except SimulatorError as error:
            which = "LIBERO_PYTHON" if os.environ.get("LIBERO_PYTHON") else "LIBERO_PYTHON is not set"
            cause = str(error).partition("\n")[0]
            raise InputError(
                f"{self._python} ({which}) cannot run LIBERO: {cause}\n{INSTALL_STEPS}"
            ) from error
