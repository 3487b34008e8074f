"""MuJoCo's batch, advanced one control step at a time with the time step that each environment needs.

Making and breaking a contact needs the model's own short step. A hand that is clear of everything does not,
and most control steps are like that.
"""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import mujoco
import numpy as np

from vlaprobe.core.arrays import Bools, Floats, Ints

_CARRYING_STEP = 0.01  # any longer, and a cube held by its edges slips
_FREE_STEP = 0.02
_RAMP_SHARE = 0.75  # of a control step; the servos settle in the rest, so a policy sees its action done


@dataclass(frozen=True)
class _Stepping:
    timestep: float
    ramp: Floats  # (substeps, 1): the share of the move commanded so far
    settle_steps: int
    force_range: Floats


def _stepping(period: float, longest_step: float, force_range: Floats) -> _Stepping:
    substeps = max(2, math.ceil(period / longest_step - 1e-9))
    ramp_steps = int(substeps * _RAMP_SHARE)
    ramp = (1 - np.cos(np.linspace(0, np.pi, ramp_steps + 1)[1:, None])) / 2
    return _Stepping(period / substeps, ramp, substeps - ramp_steps, force_range)


class Physics:
    """Steps the batch. `fixed_step` replaces every time step, to check that results do not depend on them."""

    def __init__(
        self, model: mujoco.MjModel, num_envs: int, period: float, threads: int, fixed_step: float | None
    ) -> None:
        from mujoco.batch import Batch  # older MuJoCo has none, and can still read run folders

        # Warnings become their episodes' errors, and need no MUJOCO_LOG.TXT in the working folder.
        logging = mujoco.MjLogConfig.get()
        logging.logto_file = False
        logging.set()

        self._raised: dict[int, str] = {}  # by environment
        self.batch = Batch(model, num_envs, threads, persistent=True)
        limits = model.actuator_forcerange
        # MuJoCo limits a servo's force as estimated at the start of a step, which a long step overstates.
        # With nothing in the way, the limit has no other effect.
        steppings = [(model.opt.timestep, limits), (_CARRYING_STEP, limits * 100), (_FREE_STEP, limits * 100)]
        if fixed_step:
            steppings = [(fixed_step, limits)] * len(steppings)
        self._steppings = [_stepping(period, *stepping) for stepping in steppings]
        self._ctrl, self._qpos = self.batch.bind("ctrl"), self.batch.bind("qpos")
        self._timestep = self.batch.expand("opt.timestep")
        self._force_range = self.batch.expand("actuator_forcerange")

    def reset(self, ids: Ints) -> None:
        self.batch.reset(ids, stage=mujoco.mjtStage.mjSTAGE_NONE)
        self._raised = {env: message for env, message in self._raised.items() if env not in ids}

    def forward(self, ids: Ints, stage: mujoco.mjtStage) -> None:
        with self._noting_errors():
            self.batch.forward(ids, stage)

    def advance(self, ids: Ints, change: Floats, clear: Bools, holding: Bools) -> None:
        """Move the servos' set points smoothly by `change`, over one control step."""
        for stepping, rows in zip(self._steppings, (~clear, clear & holding, clear & ~holding), strict=True):
            if (some := ids[rows]).size:
                self._timestep[some], self._force_range[some] = stepping.timestep, stepping.force_range
                controls = self._ctrl[some, None] + stepping.ramp * change[rows, None]
                with self._noting_errors():
                    self.batch.rollout(len(stepping.ramp), controls, record=(), ids=some)
                with self._noting_errors():
                    self.batch.step(some, stepping.settle_steps, mujoco.mjtStage.mjSTAGE_VEL)

    def faults(self, ids: Ints) -> dict[int, str]:
        """Return the environments that cannot be trusted. After a warning, MuJoCo may have reset them."""
        lost = ids[~np.isfinite(self._qpos[ids]).all(axis=1)]
        faults = dict.fromkeys(lost.tolist(), "unstable physics (a position is not finite)")
        for row, kind in np.argwhere(self.batch.warning[ids, :, 1]):
            faults[int(ids[row])] = f"unstable physics ({mujoco.mjtWarning(kind).name})"
        return faults | {env: message for env, message in self._raised.items() if env in ids}

    @contextmanager
    def _noting_errors(self) -> Iterator[None]:
        """The environments in which MuJoCo raised keep their state, and the others have run to the end."""
        try:
            yield
        except mujoco.batch.SimulationError as error:
            for env in error.ids.tolist():
                self._raised.setdefault(env, f"MuJoCo failed: {self.batch.error(env)}")
