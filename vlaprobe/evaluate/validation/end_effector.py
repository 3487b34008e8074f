"""An end effector that moves like a network's: at its own pace, on curves, shaking, drifting and pausing.

Points on the table are complex numbers, x + iy, in metres. The heights suit the `cubes` suite.
"""

import cmath
import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Self

import numpy as np

from vlaprobe.scenes.controller import OPEN
from vlaprobe.scenes.robots.end_effector import EE_START_POSE

Setpoint = tuple[float, ...]  # the pose to be at, then the grip
Setpoints = Iterator[Setpoint]

CUBE_TOP = 0.03
A_LITTLE_HIGH = CUBE_TOP + 0.025  # the highest that commits
WELL_ABOVE = CUBE_TOP + 0.05  # the lowest that clearly does not
HOME = complex(*EE_START_POSE[:2])
MAX_OFFSET = 0.015  # the most that noise takes the end effector from its plan
FOREVER = 1000  # steps, well past the limit

_SERVO_SAG = 0.003
_NOISE_MEMORY = 0.8
_TURN = 0.2  # radians a step
_ARRIVED = 0.004
_PATH_POINTS = 12


@dataclass
class MotionParams:
    """The speed, noise and heights of one episode. Each family samples them, and its fault may alter them."""

    speed: float  # metres a step
    slowdown: float  # the distance from a stop within which it slows
    white_noise: float
    slow_noise: float
    drift: complex  # metres a step
    wobble: float  # radians of tilt
    inertia: float  # 0 follows the plan at once; towards 1 it trails and overshoots
    grip_delay: int
    curve: float  # a path's bulge, as a share of its length
    glide: float  # the ground covered while descending: 0 is straight down
    cruise: float  # the height on the way to an object
    carry: float  # the height on the way to a destination
    pausing: float  # the chance a step
    aim_error: float
    yaw_error: float
    grasp_height: float
    release_height: float

    @classmethod
    def sample(cls, rng: np.random.Generator) -> Self:
        """Return random parameters for an episode without a fault."""

        def sometimes(chance: float, low: float, high: float, otherwise: float = 0.0) -> float:
            return rng.uniform(low, high) if rng.random() < chance else otherwise

        return cls(
            speed=0.005 + 0.035 * rng.random() ** 1.3,
            slowdown=sometimes(0.5, 0.02, 0.06),
            white_noise=sometimes(0.8, 0, 0.0025),
            slow_noise=sometimes(0.8, 0, 0.004),
            drift=sometimes(0.4, 0, 0.0001) * direction(rng),
            wobble=sometimes(0.6, 0, 0.08),
            inertia=sometimes(0.3, 0.1, 0.35),
            grip_delay=0,
            curve=sometimes(0.7, 0.05, 0.22),
            glide=sometimes(0.7, 0.02, 0.12),
            cruise=rng.uniform(WELL_ABOVE + 0.006, 0.16),
            carry=rng.uniform(0.06, 0.15),
            pausing=sometimes(0.5, 0.01, 0.08),
            aim_error=sometimes(0.25, 0.006, 0.018, rng.uniform(0, 0.006)),
            yaw_error=sometimes(0.3, -0.8, 0.8, rng.normal(0, 0.08)),
            grasp_height=sometimes(0.15, 0.024, 0.045, rng.uniform(0.01, 0.022)),
            release_height=sometimes(0.15, 0.05, 0.1, rng.uniform(0.02, 0.045)),
        )


def direction(rng: np.random.Generator) -> complex:
    """Return a random unit vector on the table."""
    return cmath.rect(1, rng.uniform(0, math.tau))


class NoisyEndEffector:
    """Turns a plan, held in `xy`, `z` and `grip`, into setpoints with lag and noise."""

    def __init__(self, params: MotionParams, rng: np.random.Generator) -> None:
        self.xy, self.z, self.grip = HOME, float(EE_START_POSE[2]), OPEN
        self.target_yaw = 0.0
        self.max_offset = MAX_OFFSET
        self.steps = 0
        self.no_pause_until = 0
        self._params, self._rng = params, rng
        self._yaw = 0.0
        self._trailing, self._velocity = EE_START_POSE[:3].copy(), np.zeros(3)
        self._slow_noise = np.zeros(6)
        self._grip_changes: dict[int, float] = {}

    def set_grip(self, grip: float, after: int = 0) -> None:
        """Change the grip during whatever motion follows."""
        self._grip_changes[self.steps + after] = grip

    def actuate(self, grip: float) -> Setpoints:
        """Change the grip without moving on."""
        self._grip_changes.clear()
        self.set_grip(grip, self._params.grip_delay)
        yield from self.wait(self._params.grip_delay + int(self._rng.integers(1, 4)))

    def wait(self, steps: int = FOREVER) -> Setpoints:
        """Hold the plan still for some steps, by default to the end of the episode."""
        for _ in range(steps):
            yield self._setpoint()

    def move(self, xy: complex, z: float, *, over: float | None = None, stop: bool = True) -> Setpoints:
        """Travel to a point, by way of the height `over`. Without `stop` the next motion follows on."""
        params, rng = self._params, self._rng
        places, heights = self._path(xy, z, over)
        along = np.append(0, np.hypot(np.abs(np.diff(places)), np.diff(heights)).cumsum())
        covered, length = 0.0, float(along[-1])
        while covered < length:
            stride = params.speed * rng.uniform(0.7, 1.3)
            if stop and length - covered < params.slowdown:
                stride = max(0.005, stride * (length - covered) / params.slowdown)
            covered += stride
            self.xy = complex(np.interp(covered, along, places))
            self.z = float(np.interp(covered, along, heights))
            yield self._setpoint()
            may_pause = self.z > WELL_ABOVE + _SERVO_SAG and self.steps >= self.no_pause_until
            if may_pause and covered < length and rng.random() < params.pausing:
                yield from self.wait(int(rng.integers(2, 9)))
        while stop and math.dist(self._trailing, (xy.real, xy.imag, z)) > _ARRIVED:
            yield self._setpoint()

    def _path(self, xy: complex, z: float, over: float | None) -> tuple[np.ndarray, np.ndarray]:
        params, span = self._params, xy - self.xy
        knots = [(0.0, self.z), (1.0, z)]
        if over is not None:
            glide = params.glide / max(abs(span), 1e-6)
            if self.z < over:
                climb = min(glide / 2, 0.4)
                knots[1:1] = [(climb, over), (max(1 - glide, climb), over)]
            elif glide < 1:
                knots[1:1] = [(1 - glide, over)]
        pieces = np.linspace(0, len(knots) - 1, _PATH_POINTS * (len(knots) - 1) + 1)
        shares, heights = (
            np.interp(pieces, range(len(knots)), values) for values in zip(*knots, strict=True)
        )
        bulge = 0 if over is None else params.curve * self._rng.uniform(-1, 1)
        return self.xy + span * (shares + 1j * bulge * np.sin(np.pi * shares)), heights

    def _setpoint(self) -> Setpoint:
        params = self._params
        self.grip = self._grip_changes.pop(self.steps, self.grip)
        self.steps += 1
        self._yaw += max(-_TURN, min(_TURN, self.target_yaw - self._yaw))

        lowest = min(self.z, self._trailing[2])  # overshooting downwards could pass for a commitment
        gap = np.array([self.xy.real, self.xy.imag, self.z]) - self._trailing
        self._velocity = params.inertia * self._velocity + (1 - params.inertia) ** 2 * gap
        self._trailing += self._velocity
        self._trailing[2] = max(self._trailing[2], lowest)

        draws = self._rng.standard_normal(9)
        self._slow_noise = _NOISE_MEMORY * self._slow_noise + math.sqrt(1 - _NOISE_MEMORY**2) * draws[:6]
        dx, dy, dz = (params.slow_noise * self._slow_noise[:3] + params.white_noise * draws[6:]).tolist()
        roll, pitch, turn = (params.wobble * self._slow_noise[3:]).tolist()
        offset = complex(dx, dy) + params.drift * self.steps
        offset /= max(1, abs(offset) / self.max_offset)
        x, y, z = self._trailing.tolist()
        z = _same_side(z, z + dz)
        return x + offset.real, y + offset.imag, z, roll, pitch, self._yaw + turn, self.grip


def _same_side(planned: float, shaken: float) -> float:
    """Keep noise from taking a height that is clearly low or clearly high into the band between."""
    if planned >= WELL_ABOVE + _SERVO_SAG:
        return max(shaken, WELL_ABOVE + _SERVO_SAG)
    return min(shaken, A_LITTLE_HIGH) if planned <= A_LITTLE_HIGH else shaken
