"""MuJoCo's batch, advanced one control step at a time at the pace that each slot needs.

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
class _Pace:
    timestep: float
    ramp: Floats  # (substeps, 1): the share of the move commanded so far
    settle_steps: int
    force_range: Floats


def _pace(period: float, longest_step: float, force_range: Floats) -> _Pace:
    substeps = max(2, math.ceil(period / longest_step - 1e-9))
    ramp_steps = int(substeps * _RAMP_SHARE)
    ramp = (1 - np.cos(np.linspace(0, np.pi, ramp_steps + 1)[1:, None])) / 2
    return _Pace(period / substeps, ramp, substeps - ramp_steps, force_range)


class Physics:
    """`fixed_step` replaces every pace, for checking that results do not depend on them."""

    def __init__(
        self, model: mujoco.MjModel, slots: int, period: float, threads: int, fixed_step: float | None
    ) -> None:
        from mujoco.batch import Batch  # older MuJoCo has none, and can still read run folders

        # Warnings become their episodes' errors, and need no MUJOCO_LOG.TXT in the working folder.
        logging = mujoco.MjLogConfig.get()
        logging.logto_file = False
        logging.set()

        self._raised: dict[int, str] = {}  # by slot
        self.batch = Batch(model, slots, threads, persistent=True)
        limits = model.actuator_forcerange
        # MuJoCo limits a servo's force as estimated at the start of a step, which a long step overstates.
        # With nothing in the way, the limit has no other effect.
        paces = [(model.opt.timestep, limits), (_CARRYING_STEP, limits * 100), (_FREE_STEP, limits * 100)]
        if fixed_step:
            paces = [(fixed_step, limits)] * len(paces)
        self._paces = [_pace(period, *pace) for pace in paces]
        self._ctrl, self._qpos = self.batch.bind("ctrl"), self.batch.bind("qpos")
        self._timestep = self.batch.expand("opt.timestep")
        self._force_range = self.batch.expand("actuator_forcerange")

    def reset(self, slots: Ints) -> None:
        self.batch.reset(slots, stage=mujoco.mjtStage.mjSTAGE_NONE)
        self._raised = {slot: message for slot, message in self._raised.items() if slot not in slots}

    def forward(self, slots: Ints, stage: mujoco.mjtStage) -> None:
        with self._noting_errors():
            self.batch.forward(slots, stage)

    def advance(self, slots: Ints, change: Floats, clear: Bools, holding: Bools) -> None:
        """Move the servos' set points smoothly by `change`, over one control step."""
        for pace, rows in zip(self._paces, (~clear, clear & holding, clear & ~holding), strict=True):
            if (ids := slots[rows]).size:
                self._timestep[ids], self._force_range[ids] = pace.timestep, pace.force_range
                controls = self._ctrl[ids, None] + pace.ramp * change[rows, None]
                with self._noting_errors():
                    self.batch.rollout(len(pace.ramp), controls, record=(), ids=ids)
                with self._noting_errors():
                    self.batch.step(ids, pace.settle_steps, mujoco.mjtStage.mjSTAGE_VEL)

    def faults(self, slots: Ints) -> dict[int, str]:
        """The slots whose state cannot be trusted. After a warning, MuJoCo may have reset them silently."""
        lost = slots[~np.isfinite(self._qpos[slots]).all(axis=1)]
        faults = dict.fromkeys(lost.tolist(), "unstable physics (a position is not finite)")
        for row, kind in np.argwhere(self.batch.warning[slots, :, 1]):
            faults[int(slots[row])] = f"unstable physics ({mujoco.mjtWarning(kind).name})"
        return faults | {slot: message for slot, message in self._raised.items() if slot in slots}

    @contextmanager
    def _noting_errors(self) -> Iterator[None]:
        """The slots in which MuJoCo raised keep their state, and the others have run to the end."""
        try:
            yield
        except mujoco.batch.SimulationError as error:
            for slot in error.ids.tolist():
                self._raised.setdefault(slot, f"MuJoCo failed: {self.batch.error(slot)}")
