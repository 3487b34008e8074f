"""The one interface through which every command reaches a simulator."""

import hashlib
import inspect
import sys
import weakref
from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np

from vlaprobe.core.arrays import Floats, Ints, Pixels
from vlaprobe.core.env import Env, EnvSpec, Size, VectorEnv
from vlaprobe.core.episode import EpisodeSpec
from vlaprobe.core.errors import InputError, SimulatorError
from vlaprobe.core.sources import source_files
from vlaprobe.core.suite import Suite


class Fingerprint(NamedTuple):
    """What decides the episodes, apart from the suite. Results that differ in it are never mixed."""

    world: str  # a version or a hash of the scenes and the physics
    mujoco: str | None = None
    menagerie: str | None = None  # the version that gave the robots' meshes, if they are rendered
    protocol: str | None = None  # how episodes are started, where a benchmark has had several ways


class Problem(NamedTuple):
    """A fault of a suite that would spoil its results."""

    kind: str  # leak, ambiguous, collision, hidden or unreachable
    text: str


class Renderer(ABC):
    """Renders stored states in the scene of one episode."""

    @abstractmethod
    def draw(self, camera: str, size: Size, states: Floats) -> Pixels:
        """Return `(n, height, width, 3)` RGB images of `n` render states."""

    def show(self, camera: str, states: Floats, step_seconds: float) -> None:
        """Loop the states in a window until it is closed."""
        raise InputError("this benchmark has no viewer; write a file with --out")


class Benchmark(ABC):
    """A suite of tasks, and the simulator in which they are rolled out.

    Set `suite`, and write `spec` and `make_env`. The constructor's keyword arguments are the options that
    users may give. Its module must import without the simulator, and an instance must be picklable.
    """

    suite: Suite
    robots: Sequence[str] = ()  # those that `with_robot` can choose from
    audited: Sequence[str] = ()  # the faults that `audit` looks for, in words

    @abstractmethod
    def spec(self, split: str) -> EnvSpec:
        """Return what the environments of this split offer."""

    @abstractmethod
    def make_env(
        self, split: str, num_envs: int, action_space: str, control_hz: float, threads: int
    ) -> VectorEnv:
        """Return environments for this split's episodes, which may use so many threads."""

    def fingerprint(self) -> Fingerprint:
        """Return what decides the episodes.

        The default is a hash of this object's numbers and strings, and of the source of its class, of the
        environments that it imports, and of their own modules. Write your own to add assets or a version.
        """
        imported = vars(sys.modules[type(self).__module__]).values()
        classes = [one for one in imported if inspect.isclass(one) and issubclass(one, (Env, VectorEnv))]
        names = {one.__module__ for one in [*type(self).__mro__, *classes] if one not in (ABC, object)}
        modules = [sys.modules[name] for name in names if not name.startswith("vlaprobe.")]
        if not all(Path(getattr(module, "__file__", "")).is_file() for module in modules):
            raise InputError(f"{type(self).__name__} is in no file, so it needs its own `fingerprint`")
        sources = sorted({file.read_bytes() for module in modules for file in source_files(module)})
        options = sorted(pair for pair in vars(self).items() if isinstance(pair[1], str | int | float))
        return Fingerprint(hashlib.sha256(b"".join([*sources, repr(options).encode()])).hexdigest()[:16])

    @property
    def robot_name(self) -> str:
        """The robot of its first split."""
        return self.spec(self.suite.first_split).robot

    def expert(self, split: str) -> Any:
        """Return the `ExpertControllers` behind `oracle` and `demos`, or None for the usual ones."""
        return None

    def prepare(self, splits: Sequence[str], cameras: bool) -> str | None:
        """Refuse if the simulator cannot run here, and return the OpenGL backend if `cameras` use one."""
        return None

    def with_robot(self, robot: str | None) -> Self:
        """Return the benchmark with one of its `robots`. None leaves it as it is."""
        return self

    def group_splits(self, splits: Sequence[str]) -> list[list[str]]:
        """Group the splits whose episodes can share a vector environment."""
        return [[split] for split in splits]

    def rollout_order(self, split: str, indices: Ints) -> Ints:
        """Return these episodes' indices in the order that is quickest to roll out."""
        return indices

    def max_episodes(self, split: str) -> int | None:
        """Return how many episodes a split has before they repeat, or None if they never do."""
        return None

    def renderer(self, episode: EpisodeSpec, plain: bool = False) -> Renderer:
        """Return a renderer for this episode's scene. `plain` asks for one that any machine can run."""
        return _EnvRenderer(env_for_rendering(self, episode.split), episode)

    def goal_state(self, episode: EpisodeSpec) -> Floats | None:
        """Return the render state in which the goal is met, or None if there are no goal images."""
        return None

    def mjcf(self, episode: EpisodeSpec) -> str | None:
        """Return the start of an episode as MJCF, or None if the simulator is not MuJoCo."""
        return None

    def audit(self, split: str, episodes: Sequence[EpisodeSpec], draw: int) -> Iterable[Problem]:
        """Yield the faults that only this benchmark can find in a split."""
        return ()

    def differences(self, split: str) -> list[str]:
        """Return what sets a split apart from training, beyond its wording and its goals."""
        return []


def env_for_rendering(benchmark: Benchmark, split: str) -> VectorEnv:
    """Return one environment that will run no action, so that any action space and rate will do."""
    spec = benchmark.spec(split)
    return benchmark.make_env(split, 1, spec.action_spaces[0], spec.control_hz or 5.0, 1)


class _EnvRenderer(Renderer):
    def __init__(self, env: VectorEnv, episode: EpisodeSpec) -> None:
        self._env = env
        weakref.finalize(self, env.close)
        for fault in env.reset(np.zeros(1, int), [episode]).values():
            raise InputError(f"cannot build the scene of {episode.split}/{episode.index}: {fault}")

    def draw(self, camera: str, size: Size, states: Floats) -> Pixels:
        try:
            return self._env.render(np.zeros(len(states), int), camera, size, states)
        except SimulatorError as error:
            raise InputError(f"the simulator cannot render: {str(error).splitlines()[0]}") from error
