"""The one interface between a policy and the evaluator."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self, cast

from numpy.typing import ArrayLike

from vlaprobe.core.actions import ACTION_SPACES
from vlaprobe.core.arrays import Bools, Pixels
from vlaprobe.core.observation import Observation
from vlaprobe.core.task import Intent, Training


@dataclass(frozen=True)
class Reply:
    """Actions, with one entry per episode in each of the optional fields."""

    actions: ArrayLike
    done: Sequence[bool] | Bools | None = None  # end the episode after these actions
    intent: Sequence[Intent] | None = None  # the goal it understood; None states nothing


class Configured:
    """Remembers its constructor's arguments, so that a run folder can tell two settings of a class apart."""

    label: str | None = None  # the name in tables; by default the class's
    _arguments: tuple[tuple[object, ...], dict[str, object]]

    def __new__(cls, *args: Any, **kwargs: Any) -> Self:
        self = super().__new__(cls)
        self._arguments = (args, kwargs)
        return self


class _RateOfActionSpace:
    """The default of `Policy.control_hz`, which a class or an instance may simply assign over."""

    def __get__(self, policy: "Policy | None", kind: "type[Policy]") -> float:
        name = (kind if policy is None else policy).action_space
        return ACTION_SPACES.get(name, ACTION_SPACES["bridge"]).control_hz


class Policy(Configured, ABC):
    """The base class of policies. Write `act`; the attributes declare what the evaluator does around it.

    Example:
        >>> class Still(vp.Policy):
        ...     cameras = {"main": (224, 224)}
        ...
        ...     def act(self, obs):
        ...         return np.tile([0, 0, 0, 0, 0, 0, 1], (len(obs), 1))
    """

    cameras: Mapping[str, tuple[int, int]] = {}  # a camera, such as "main" -> (height, width) to render
    privileged: bool = False  # adds obs.poses and obs.goal, and reports say so
    goal_image: bool = False  # fills obs.goal_images
    action_space: str = "bridge"  # or "libero", "droid", "absolute"
    robot: str | None = None  # the one it was made for, which a run takes in place of the suite's
    control_hz: float = cast(float, _RateOfActionSpace())  # 5, but 20 for "libero" and 15 for "droid"
    frame_window: int = 1  # control steps in obs.window
    execute_steps: int | None = None  # rows of a chunk to run before asking again; None runs all
    ensemble_decay: float | None = None  # ask every step; the j-th oldest chunk weighs exp(-decay * j)
    max_batch: int | None = None  # episodes in one call, unless the user sets `--batch`
    one_at_a_time: bool = False  # never two episodes under way, for a model with state outside obs.memory

    @abstractmethod
    def act(self, obs: Observation) -> ArrayLike | Reply:
        """Return `(n, 7)` actions `(dx, dy, dz, droll, dpitch, dyaw, grip)`, or chunks `(n, steps, 7)`.

        Another `action_space` has columns of its own: see docs/robots.md.
        """

    def study(self, training: Training) -> None:
        """Learn from the part of the suite that is not held out. This is called before a run."""

    def prepare_frame(self, camera: str, frame: Pixels) -> Pixels:
        """Turn one rendered frame into the one in `obs`, of any fixed size.

        It runs once a frame, on several threads, while `act` works on other episodes.
        """
        return frame

    def provenance(self) -> Mapping[str, object]:
        """Return JSON values that decide this policy's behaviour, such as a checkpoint's hash.

        The run folder records them, and refuses to resume when they differ.
        """
        return {}
