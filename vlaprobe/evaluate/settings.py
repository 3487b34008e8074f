"""What a run folder says of how its episodes were rolled out, and by which policies."""

from typing import Any, Self

from vlaprobe.core.benchmark import Benchmark
from vlaprobe.records import Record, added
from vlaprobe.scenes.registry import StoredSuite
from vlaprobe.scenes.task_suite import TaskSuite


class Settings(Record):
    """What must be equal for two episodes of the same name to be the same episode."""

    seed: int
    draw: int
    max_steps: int | None  # None is the default time limit, at each policy's own rate
    mujoco: str | None  # this, `world`, `menagerie` and `protocol` are the benchmark's fingerprint
    world: str
    suite: StoredSuite  # with the run's robot and renderer in its scene
    menagerie: str | None = None
    protocol: str | None = added(None)
    robot: str | None = added(None)  # where there is a choice that the suite does not hold

    @classmethod
    def of(cls, benchmark: Benchmark, seed: int, draw: int, max_steps: int | None) -> Self:
        """Return the settings of a run on this benchmark."""
        given = {"seed": seed, "draw": draw, "max_steps": max_steps, "suite": benchmark.suite}
        robot = benchmark.robot_name if benchmark.robots and isinstance(benchmark.suite, TaskSuite) else None
        return cls.model_validate(given | {"robot": robot} | benchmark.fingerprint()._asdict())

    @property
    def recorded(self) -> bool:
        """Whether the episodes come from a loop of the user's own."""
        return isinstance(self.suite, TaskSuite) and self.suite.recorded


class PolicyRecord(Record):
    """What a run folder knows of the policy behind a label."""

    label: str
    privileged: bool
    identity: dict[str, Any]
    vlaprobe: str
    joined: int  # nanoseconds since 1970; orders the tables
    opengl: str | None = added(None)  # the backend that rendered its images, if OpenGL did
    # Whether `identity` holds the hash of all its weights. One passed as an object may have been changed.
    known_by_checkpoint: bool = added(False)

    @property
    def planner_uses(self) -> str | None:
        """What a planner takes from the scene, which may be nothing. None for any other policy."""
        return " ".join(self.identity["planner"]["uses"]) if "planner" in self.identity else None

    @property
    def is_oracle(self) -> bool:
        """Whether it is the scripted controller, told the goal and free of noise."""
        arguments = self.identity.get("arguments", {})
        scripted = self.identity.get("class") == "ScriptedPolicy"
        return scripted and arguments.get("parser") is None and not arguments.get("noise_mm")

    def what_counts(self) -> dict[str, Any]:
        """Return the values that must be equal for two policies to be the same."""
        return self.identity | {"privileged": self.privileged}
