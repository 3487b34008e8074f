"""What a run folder says of how its episodes were played, and by whom."""

from typing import Annotated, Any

from pydantic import Discriminator, Tag

from vlaprobe.core.errors import InputError
from vlaprobe.records import Record, added
from vlaprobe.scenes.tabletop.suite import Suite
from vlaprobe.scenes.task_suite import TaskSuite


def _kind_of(suite: object) -> str:
    external = "simulator" in suite if isinstance(suite, dict) else isinstance(suite, TaskSuite)
    return "external" if external else "own"


_AnySuite = Annotated[
    Annotated[Suite, Tag("own")] | Annotated[TaskSuite, Tag("external")], Discriminator(_kind_of)
]


class Settings(Record):
    """What must be equal for two episodes of the same name to be the same episode."""

    seed: int
    draw: int
    max_steps: int | None  # None is the default time limit, at each policy's own rate
    mujoco: str
    world: str  # a hash of the robot's and the room's MJCF
    suite: _AnySuite  # with the run's robot and looks in its scene
    menagerie: str | None = None  # the version that gave the robots' meshes, if they were drawn
    protocol: str | None = added(None)  # how another simulator's episodes are started

    @property
    def own_suite(self) -> Suite:
        """For work that needs the scene itself."""
        if isinstance(self.suite, TaskSuite):
            raise InputError(
                f"{self.suite.name} is of another simulator, whose scenes vlaprobe does not have"
            )
        return self.suite

    @property
    def recorded(self) -> bool:
        return isinstance(self.suite, TaskSuite) and self.suite.recorded


class PolicyRecord(Record):
    label: str
    privileged: bool
    identity: dict[str, Any]
    vlaprobe: str
    joined: int  # nanoseconds since 1970; orders the tables
    opengl: str | None = added(None)  # the backend that drew its pictures, if OpenGL did
    # Whether `identity` holds the hash of all its weights. One passed as an object may have been changed.
    known_by_checkpoint: bool = added(False)

    @property
    def planner_uses(self) -> str | None:
        """What a planner takes from the scene, which may be nothing. None for any other policy."""
        return " ".join(self.identity["planner"]["uses"]) if "planner" in self.identity else None

    @property
    def is_oracle(self) -> bool:
        """The scripted controller, told the goal and free of noise, under whatever label."""
        arguments = self.identity.get("arguments", {})
        scripted = self.identity.get("class") == "ScriptedPolicy"
        return scripted and arguments.get("parser") is None and not arguments.get("noise_mm")

    def what_counts(self) -> dict[str, Any]:
        """Two policies are the same if this is."""
        return self.identity | {"privileged": self.privileged}
