"""Reads what a policy returns, in any of the forms that models give, as NumPy arrays."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from vlaprobe.adapters.planner import SkillReply
from vlaprobe.core.actions import ACTION_SIZE
from vlaprobe.core.arrays import Bools, Floats
from vlaprobe.core.policy import Reply
from vlaprobe.core.task import NO_PARSE, Goal, Intent
from vlaprobe.core.trace import Attempt

TOLERANCE = 1e-4  # metres and radians; actions that differ by less are the same, but for rounding
_ACTION_KEYS = ("actions", "action")  # openpi's and vla-eval's, then LeRobot's


@dataclass(frozen=True)
class ParsedReply:
    """A reply in one form."""

    chunks: Floats  # (n, steps, size), in the policy's action space
    done: Bools
    intents: list[Intent]
    lengths: Sequence[int] = ()  # of each chunk, if they differ
    attempts: Sequence[Attempt] = ()  # a planner's


def read_reply(returned: object, n: int, size: int = ACTION_SIZE) -> ParsedReply:
    """Return the reply to `n` episodes, or raise ValueError with what was expected."""
    reply = as_reply(returned)
    chunks = np.array(reply.actions, np.float64)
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
    return ParsedReply(
        chunks.reshape(n, -1, size), done, [read_intent(intent) for intent in intents], *skills
    )


def as_reply(returned: Any) -> Reply:
    """Turn actions, dicts with `actions`, or a `Reply` into a `Reply` that holds no tensor and no dict."""
    if isinstance(returned, list | tuple) and returned and isinstance(returned[0], Mapping):
        done, intents = ([one.get(key) for one in returned] for key in ("done", "intent"))
        returned = Reply(returned, [bool(one) for one in done], intents if any(intents) else None)
    elif isinstance(returned, Mapping):
        returned = Reply(_actions_in(returned), returned.get("done"), returned.get("intent"))
    if not isinstance(returned, Reply):
        return Reply(_for_numpy(returned))
    return replace(returned, actions=_for_numpy(returned.actions), done=_for_numpy(returned.done))


def read_intent(stated: object) -> Intent:
    """Return a stated intent. A pair of names will do for a goal; a text or a dict would not."""
    if stated is None or stated is NO_PARSE:
        return stated
    if not isinstance(stated, tuple | list | np.ndarray) or len(stated) != len(Goal._fields):
        raise ValueError(f"expected vp.Goal(object, destination), vp.NO_PARSE or None, not {stated!r}")
    return Goal(*stated)


def _for_numpy(value: Any) -> Any:
    """NumPy cannot read a torch tensor that has a gradient, is on a GPU or is in bfloat16."""
    if isinstance(value, list | tuple):
        return [item if isinstance(item, float) else _for_numpy(item) for item in value]
    if isinstance(value, Mapping):
        return _for_numpy(_actions_in(value))
    return value.detach().cpu().double().numpy() if hasattr(value, "detach") else value


def _actions_in(reply: Mapping[Any, Any]) -> Any:
    if key := next((key for key in _ACTION_KEYS if key in reply), None):
        return reply[key]
    raise ValueError(f"the policy returned a dict without the key 'actions'; its keys are {list(reply)}")
