"""A plain function of one episode's observation, as a policy."""

import inspect
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import numpy as np

from vlaprobe.adapters.identity import digest, source_digest, weights_in
from vlaprobe.adapters.replies import as_reply
from vlaprobe.core.errors import InputError, UnknownNameError
from vlaprobe.core.policy import Observation, Policy, Reply, Window

Function = Callable[..., Any]


class OneObservation:
    """One episode of an `Observation`: the same fields, without the leading `n`."""

    def __init__(self, batch: Observation | Window, index: int) -> None:
        self._batch, self._index = batch, index

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        value = getattr(self._batch, name)
        if isinstance(value, Window):
            return OneObservation(value, self._index)
        if isinstance(value, Mapping):
            return {camera: frames[self._index] for camera, frames in value.items()}
        return None if value is None else value[self._index]


class FunctionPolicy(Policy):
    """Calls `function(obs, **options)` for each episode. `declarations` are attributes of `Policy`."""

    cameras = {"main": (224, 224)}

    def __init__(
        self, function: Function, declarations: Mapping[str, object], options: Mapping[str, object]
    ) -> None:
        valid = [*inspect.get_annotations(Policy), "label"]
        for name in declarations:
            if name not in valid:
                raise UnknownNameError("declaration", name, valid)
        self.function, self.declarations, self._options = function, declarations, options
        self.label = getattr(self._bare(), "__name__", type(function).__name__)
        vars(self).update(declarations)
        try:
            inspect.signature(function).bind(None, **options)
        except TypeError as error:
            raise InputError(f"{self.label} cannot be called with one observation: {error}") from None

    def act(self, obs: Observation) -> Reply:
        returned = [self.function(OneObservation(obs, i), **self._options) for i in range(len(obs))]
        replies = [as_reply(one) for one in returned]
        for reply in replies:
            if np.ndim(reply.actions) not in (1, 2) and np.shape(reply.actions)[:-2] != (1,):
                got = "None" if reply.actions is None else f"shape {np.shape(reply.actions)}"
                raise ValueError(f"{self.label} returned {got}; expected one action, or a chunk of them")
        intents: list[Any] = [reply.intent for reply in replies]
        return Reply(
            np.array([np.array(reply.actions, ndmin=3)[0] for reply in replies]),
            done=np.array([bool(np.asarray(reply.done, bool).any()) for reply in replies]),
            intent=intents,
        )

    def provenance(self) -> Mapping[str, object]:
        """Return hashes of the source, and the settings that a `partial` or a closure holds."""
        bare, function = self._bare(), self.function
        closure = inspect.getclosurevars(bare).nonlocals if inspect.isfunction(bare) else {}
        settings = {name: value for name, value in closure.items() if np.isscalar(value)}
        return {
            "source": source_digest(bare if inspect.isroutine(bare) else type(bare)),
            "partial": [function.args, function.keywords] if isinstance(function, partial) else None,
            "weights": weights_in(self._options),
            "closure": digest(repr(settings)),  # any of them may be a key
        }

    def _bare(self) -> Function:
        return self.function.func if isinstance(self.function, partial) else self.function


def policy(**declarations: object) -> Callable[[Function], Policy]:
    """Decorate a function to declare what a `Policy` class would, such as `cameras` or `control_hz`.

    Example:
        @vp.policy(cameras={"main": (256, 256)}, control_hz=10)
        def mine(obs):
            return model(obs.images["main"], obs.instruction)
    """
    return lambda function: FunctionPolicy(function, declarations, {})
