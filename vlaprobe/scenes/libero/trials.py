"""Starts any trial of a task as the published scripts do, without running the trials before it.

They seed NumPy once for a task, and each trial's reset then places the fixtures from that one stream.
"""

from contextlib import suppress
from typing import Any

import numpy as np
from robosuite.utils.errors import RandomizationError

_ATTEMPTS = 100  # LIBERO's own wrapper retries for ever


class TrialResetter:
    """Resets a new environment to any trial. Build it with `hard_reset=False`, which is far quicker."""

    def __init__(self, inner: Any) -> None:
        self._inner, self._joint_samplers = inner, list(inner.object_property_initializers)
        self._before: dict[int, list[tuple[Any, int]]] = {}  # by seed and trial: NumPy's state, and rebuilds

    def reset(self, seed: int, trial: int) -> None:
        """Reset the environment to the state that this trial has in a script with this seed."""
        before = self._before.setdefault(seed, [(np.random.RandomState(seed).get_state(), 0)])
        for number in range(min(trial, len(before) - 1), trial + 1):
            state, rebuilds = before[number]
            np.random.set_state(state)
            rebuilds = self._reset(rebuilds)
            if number + 1 == len(before):
                before.append((np.random.get_state(), rebuilds))

    def _reset(self, rebuilds: int) -> int:
        """Do what a reset that rebuilds the scene does, and return how many there have then been."""
        inner = self._inner
        model, gripper = inner.sim.model._model, inner.robots[0].gripper
        for count in range(rebuilds + 1, rebuilds + 1 + _ATTEMPTS):
            for fixture in inner.fixtures:  # objects that start on one are placed before it has moved
                body, built = model.body(fixture.root_body), fixture.get_obj()
                body.pos = np.array(built.get("pos", "0 0 0").split(), float)
                body.quat = np.array(built.get("quat", "1 0 0 0").split(), float)
            gripper.current_action = np.zeros(gripper.dof)
            # Each rebuild adds the samplers of drawers and knobs again, and every copy draws a number.
            inner.object_property_initializers = self._joint_samplers * (1 + count)
            with suppress(RandomizationError):
                inner.reset()
                return count
        raise RandomizationError(f"the objects could not be placed in {_ATTEMPTS} attempts")
