"""Checks what a policy declares, and picks the actions that run: shorter execution and ensembling."""

import difflib
from collections import deque
from collections.abc import Iterator, Mapping
from numbers import Integral, Real
from typing import Annotated, Literal, Self

import numpy as np
from pydantic import Field, PositiveInt, model_validator

from vlaprobe.adapters.planner import Hint, Planner
from vlaprobe.adapters.policy import Policy
from vlaprobe.arrays import MAX_IMAGE_SIDE, Floats
from vlaprobe.records import Record, reading
from vlaprobe.scenes.action_spaces import ActionSpaceName
from vlaprobe.scenes.robots import RobotName
from vlaprobe.scenes.scene import CameraName

_Side = Annotated[int, Field(ge=1, le=MAX_IMAGE_SIDE)]
_TYPES: dict[str, type] = {
    "cameras": Mapping,
    **dict.fromkeys(("privileged", "goal_image", "one_at_a_time"), bool),
    **dict.fromkeys(("action_space", "robot"), str),
    **dict.fromkeys(("control_hz", "ensemble_decay"), Real),
    **dict.fromkeys(("frame_window", "execute_steps", "max_batch"), Integral),
}
_PLANNER_TYPES: dict[str, type] = {"uses": tuple, "noise_mm": Real, "other_images": bool}


class _Declarations(Record):
    cameras: dict[CameraName, tuple[_Side, _Side]]
    action_space: ActionSpaceName
    robot: RobotName | None
    control_hz: Annotated[float, Field(ge=0.1, le=1000)]
    frame_window: Annotated[int, Field(ge=1, le=1000)]
    execute_steps: PositiveInt | None
    ensemble_decay: float | None
    max_batch: PositiveInt | None

    @model_validator(mode="after")
    def _check_schedule(self) -> Self:
        if self.ensemble_decay is not None and self.execute_steps is not None:
            raise ValueError("give execute_steps or ensemble_decay, not both: an ensemble asks at every step")
        return self


class _PlannerDeclarations(_Declarations):
    """The actions are the controller's, and a skill runs whole."""

    uses: list[Hint]
    other_images: bool
    noise_mm: Annotated[float, Field(ge=0)]
    action_space: Literal["bridge"]
    control_hz: Literal[5]
    frame_window: Literal[1]
    execute_steps: None
    ensemble_decay: None
    goal_image: Literal[False]


def check_declarations(policy: Policy) -> None:
    """Refuse a declaration that is out of range, or whose name is misspelt."""
    kind = _PlannerDeclarations if isinstance(policy, Planner) else _Declarations
    with reading(policy.label or type(policy).__name__):
        kind.model_validate({name: getattr(policy, name) for name in kind.model_fields})
        for name, meant in _misspelt_declarations(policy):
            raise ValueError(
                f"{name} declares nothing, and looks like a misspelling of {meant}. Correct it or, if it is "
                f"an attribute of your own, also set {meant} = {getattr(policy, meant)!r}."
            )


def _misspelt_declarations(policy: Policy) -> Iterator[tuple[str, str]]:
    """Yield each attribute that has nearly the name, and the type, of a declaration left at its default."""
    classes = [kind for kind in type(policy).__mro__[::-1] if not kind.__module__.startswith("vlaprobe.")]
    own = {name: value for holder in [*classes, policy] for name, value in vars(holder).items()}
    types = _TYPES | _PLANNER_TYPES if isinstance(policy, Planner) else _TYPES
    unset = [name for name in types if name not in own]
    for name, value in own.items():
        near = [] if name.startswith("_") else difflib.get_close_matches(name.lower(), unset, 1, cutoff=0.85)
        if near and isinstance(value, types[near[0]]):
            yield name, near[0]


class Schedule:
    """Which rows of one episode's chunks are executed."""

    def __init__(self, policy: Policy) -> None:
        self._steps, self._decay = policy.execute_steps, policy.ensemble_decay
        self._unspent: deque[Floats] = deque()  # earlier chunks' rows for now and later, oldest chunk first

    def take(self, chunk: Floats) -> Floats:
        """The actions to run before the policy is asked again."""
        if self._decay is None:
            return chunk[: self._steps]
        self._unspent.append(chunk)
        exponents = -self._decay * np.arange(len(self._unspent))
        weights = np.exp(exponents - exponents.max())  # so that a negative decay cannot overflow
        action: Floats = np.average([rows[:1] for rows in self._unspent], axis=0, weights=weights)
        self._unspent = deque(rows[1:] for rows in self._unspent if len(rows) > 1)
        return action
