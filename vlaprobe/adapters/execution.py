"""Checks what a policy declares, and picks the actions that run: shorter execution and ensembling."""

import difflib
import logging
from collections import deque
from collections.abc import Iterator, Sequence
from typing import Annotated, Literal, Self

import numpy as np
from pydantic import AfterValidator, Field, PositiveInt, TypeAdapter, ValidationError, model_validator

from vlaprobe.adapters.planner import Hint, Planner
from vlaprobe.core.actions import ACTION_SPACES
from vlaprobe.core.arrays import MAX_IMAGE_SIDE, Floats
from vlaprobe.core.errors import UnknownNameError
from vlaprobe.core.policy import Policy
from vlaprobe.records import Record, reading

_SIMILAR = 0.85  # control_dt is no misspelling of control_hz
_Side = Annotated[int, Field(ge=1, le=MAX_IMAGE_SIDE)]


def _known_action_space(name: str) -> str:
    if name not in ACTION_SPACES:
        raise UnknownNameError("action space", name, ACTION_SPACES)
    return name


class _Declarations(Record):
    cameras: dict[str, tuple[_Side, _Side]]
    action_space: Annotated[str, AfterValidator(_known_action_space)]
    robot: str | None
    control_hz: Annotated[float, Field(ge=0.1, le=1000)]
    frame_window: Annotated[int, Field(ge=1, le=1000)]
    execute_steps: PositiveInt | None
    ensemble_decay: float | None
    max_batch: PositiveInt | None
    privileged: bool
    goal_image: bool
    one_at_a_time: bool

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
    """Refuse a declaration that is out of range, or whose name is misspelt.

    A near name whose value would be invalid for the declaration may be the policy's own, and only warns.
    """
    kind = _PlannerDeclarations if isinstance(policy, Planner) else _Declarations
    with reading(label := policy.label or type(policy).__name__):
        declared = {name: getattr(policy, name) for name in kind.model_fields}
        kind.model_validate(declared)
        for name, meant in _near_names(policy, [*declared, "prepare_frame", "provenance"]):
            problem = f"{name} declares nothing, and looks like a misspelling of {meant}."
            if meant in declared and _is_valid(kind, meant, getattr(policy, name)):
                raise ValueError(
                    f"{problem} Correct it or, if it is an attribute of your own, also set {meant} = "
                    f"{declared[meant]!r}."
                )
            if name not in vars(policy):
                logging.getLogger("vlaprobe").warning("%s: %s", label, problem)


def _near_names(policy: Policy, known: Sequence[str]) -> Iterator[tuple[str, str]]:
    """Yield each attribute of the user's whose name is nearly a known one that is left at its default."""
    classes = [kind for kind in type(policy).__mro__[::-1] if not kind.__module__.startswith("vlaprobe.")]
    own = {name: value for holder in [*classes, policy] for name, value in vars(holder).items()}
    for meant in (name for name in known if name not in own):
        is_method = callable(getattr(policy, meant))
        for name in (name for name in own if not name.startswith("_") and callable(own[name]) == is_method):
            similar = difflib.SequenceMatcher(None, meant, name.lower()).ratio() >= _SIMILAR
            if similar or sorted(name) == sorted(meant):
                yield name, meant


def _is_valid(kind: type[Record], name: str, value: object) -> bool:
    try:
        TypeAdapter(kind.model_fields[name].rebuild_annotation()).validate_python(value)
    except ValidationError:
        return False
    return value is not None


class Schedule:
    """Chooses the rows of one episode's chunks that are executed."""

    def __init__(self, policy: Policy) -> None:
        self._steps, self._decay = policy.execute_steps, policy.ensemble_decay
        self._unspent: deque[Floats] = deque()  # earlier chunks' rows for now and later, oldest chunk first

    def take(self, chunk: Floats) -> Floats:
        """Return the actions to run before the policy is asked again."""
        if self._decay is None:
            return chunk[: self._steps]
        self._unspent.append(chunk)
        exponents = -self._decay * np.arange(len(self._unspent))
        weights = np.exp(exponents - exponents.max())  # so that a negative decay cannot overflow
        action: Floats = np.average([rows[:1] for rows in self._unspent], axis=0, weights=weights)
        self._unspent = deque(rows[1:] for rows in self._unspent if len(rows) > 1)
        return action
