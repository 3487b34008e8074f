"""From what a policy declares and returns to the actions that run: checks, shorter execution, ensembling."""

import difflib
from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated, Any, Literal, Self

import numpy as np
from pydantic import Field, PositiveInt, model_validator

from vlaprobe.adapters.planner import Hint, Planner, SkillReply
from vlaprobe.adapters.policy import NO_PARSE, Intent, Policy, Reply
from vlaprobe.arrays import MAX_IMAGE_SIDE, Bools, Floats
from vlaprobe.records import Record, reading
from vlaprobe.scenes.action_spaces import ActionSpaceName
from vlaprobe.scenes.actions import ACTION_SIZE
from vlaprobe.scenes.goal import Goal
from vlaprobe.scenes.robots import RobotName
from vlaprobe.scenes.scene import CameraName
from vlaprobe.scenes.skills import Attempt

_Side = Annotated[int, Field(ge=1, le=MAX_IMAGE_SIDE)]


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
    kind = _PlannerDeclarations if isinstance(policy, Planner) else _Declarations
    with reading(policy.label or type(policy).__name__):
        kind.model_validate({name: getattr(policy, name) for name in kind.model_fields})


def misspelt_declarations(policy: Policy) -> dict[str, str]:
    """Settings of the user's classes that are nearly the name of a declaration left at its default."""
    own = {
        name: value
        for kind in type(policy).__mro__
        if not kind.__module__.startswith("vlaprobe.")
        for name, value in vars(kind).items()
    }
    unset = [name for name in Policy.__annotations__ if name not in own and name not in vars(policy)]
    return {
        name: near[0]
        for name, value in own.items()
        if not (name.startswith("_") or hasattr(value, "__get__"))
        and (near := difflib.get_close_matches(name, unset, 1, cutoff=0.85))
    }


@dataclass(frozen=True)
class Answer:
    """A reply in one form."""

    chunks: Floats  # (n, steps, size), in the policy's action space
    done: Bools
    intents: list[Intent]
    lengths: Sequence[int] = ()  # of each chunk, if they differ
    attempts: Sequence[Attempt] = ()  # a planner's


def read_reply(returned: object, n: int, size: int = ACTION_SIZE) -> Answer:
    """Raises ValueError, with what was expected, unless `returned` answers `n` episodes."""
    reply = returned if isinstance(returned, Reply) else Reply(returned)  # type: ignore[arg-type]
    chunks = np.asarray(reply.actions).astype(np.float64)
    if chunks.ndim not in (2, 3) or not chunks.size or (len(chunks), chunks.shape[-1]) != (n, size):
        got = "None" if reply.actions is None else f"shape {chunks.shape}"
        raise ValueError(f"act returned {got}; expected ({n}, {size}) or ({n}, steps, {size})")
    done = np.zeros(n, bool) if reply.done is None else np.asarray(reply.done, bool)
    intents: Sequence[Any] = [None] * n if reply.intent is None else reply.intent
    if done.shape != (n,):
        raise ValueError(f"Reply.done needs one entry for each of {n} episodes")
    if isinstance(intents, Goal) or intents is NO_PARSE or len(intents) != n:  # type: ignore[comparison-overlap]
        raise ValueError(f"Reply.intent needs one entry for each of {n} episodes")
    skills = (reply.lengths, reply.attempts) if isinstance(reply, SkillReply) else ((), ())
    return Answer(chunks.reshape(n, -1, size), done, [read_intent(intent) for intent in intents], *skills)


def read_intent(stated: object) -> Intent:
    """A pair of names will do for a goal. A text or a dict would unpack too, into nonsense."""
    if stated is None or stated is NO_PARSE:
        return stated
    if not isinstance(stated, tuple | list | np.ndarray) or len(stated) != len(Goal._fields):
        raise ValueError(f"expected vp.Goal(object, destination), vp.NO_PARSE or None, not {stated!r}")
    return Goal(*stated)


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
