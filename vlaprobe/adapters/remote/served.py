"""What `vlaprobe serve` puts in openpi's free-form maps, written and read in one place."""

import json
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from vlaprobe.adapters.identity import digest, identify
from vlaprobe.core.errors import InputError
from vlaprobe.core.policy import NO_PARSE, Intent, Observation, Policy, Window
from vlaprobe.core.task import Goal
from vlaprobe.records import Record
from vlaprobe.scenes.tabletop.suite import Training

METADATA_KEY = "vlaprobe"
_SHAPES = {"ee_pos": (3,), "ee_rpy": (3,), "gripper": (), "joints": (-1,), "libero_state": (8,), "real": ()}
_KEYS = {name: f"observation/{name}" for name in _SHAPES} | {"step": "step", "memory": "step"}
_MOST_IN_FLIGHT = 64


class ServerMetadata(Record):
    """What the server declares. It runs `prepare_frame`, `execute_steps` and ensembling itself."""

    cameras: dict[str, tuple[int, int]]
    goal_image: bool
    frame_window: int
    action_space: str
    robot: str | None
    control_hz: float
    max_batch: int
    one_at_a_time: bool
    identity: str  # a hash, since a policy's arguments are not for its clients
    training: str | None  # a hash of what it studied, if it studies

    @classmethod
    def of(cls, policy: Policy, training: Training) -> Self:
        """Describe a policy that has studied `training`."""
        values = {name: getattr(policy, name) for name in DECLARATIONS}
        values["max_batch"] = min(policy.max_batch or _MOST_IN_FLIGHT, _MOST_IN_FLIGHT)
        return cls(
            **values,
            identity=digest(json.dumps(identify(policy), sort_keys=True)),
            training=None if type(policy).study is Policy.study else training_digest(training),
        )


DECLARATIONS = [name for name in ServerMetadata.model_fields if name not in ("identity", "training")]


def image_key(camera: str, group: str = "observation") -> str:
    """Return the key of a camera's image, as in openpi's LIBERO example."""
    return f"{group}/image" if camera == "main" else f"{group}/{camera}_image"


def training_digest(training: Training) -> str:
    """Return a hash of what a policy may study."""
    return digest(repr(training))


def write_request(obs: Observation, i: int) -> dict[str, Any]:
    """Return episode `i`'s request. A `frame_window` above 1 is the first axis of each observation."""
    window = obs.window
    row = (i, 0) if window.real.shape[1] == 1 else (i,)
    request = {"prompt": obs.instruction[i], "step": obs.step[i]}
    request |= {image_key(camera): frames[row] for camera, frames in window.images.items()}
    request |= {image_key(camera, "goal"): frames[i] for camera, frames in obs.goal_images.items()}
    state = {name: getattr(window, name) for name in _SHAPES}
    request |= {_KEYS[name]: values[row] for name, values in state.items() if values is not None}
    if obs.step[i] == 0:
        request["rng"] = json.dumps(obs.rng[i].bit_generator.state)  # msgpack has no 128-bit integers
    return request


@dataclass(frozen=True)
class InferenceRequest:
    """A request that has been checked."""

    prompt: str
    step: int | None
    rng: str | None
    images: dict[str, NDArray[Any]]  # (window, height, width, 3)
    goal_images: dict[str, NDArray[Any]]
    state: dict[str, NDArray[Any]]  # (window, ...), for those that were sent

    @classmethod
    def read(cls, request: Mapping[str, Any], policy: Policy) -> Self:
        """Check a client's request against what the policy declares."""
        window = () if policy.frame_window == 1 else (policy.frame_window,)
        prompt, step = request.get("prompt"), request.get("step")
        if not isinstance(prompt := prompt.decode() if isinstance(prompt, bytes) else prompt, str):
            raise InputError("the request needs the instruction as `prompt`")
        if step is not None and not (isinstance(step, int) and step >= 0):
            raise InputError(f"`step` counts an episode's control steps from 0, so it cannot be {step!r}")
        images, goal_images = {}, {}
        for camera, size in policy.cameras.items():
            frames = _array(request, image_key(camera), (*window, *size, 3), np.uint8)
            images[camera] = frames if window else frames[None]
            if policy.goal_image:
                goal_images[camera] = _array(request, image_key(camera, "goal"), (*size, 3), np.uint8)
        state = {} if window else {"real": np.ones(1, bool)}
        for name, shape in _SHAPES.items():
            if _KEYS[name] in request:
                values = _array(request, _KEYS[name], (*window, *shape), bool if name == "real" else float)
                state[name] = values if window else values[None]
        return cls(prompt, step, request.get("rng"), images, goal_images, state)

    @property
    def batch_key(self) -> object:
        """Return a value that is equal for requests that can share a batch."""
        return self.step is None, {name: values.shape for name, values in self.state.items()}

    def new_rng(self) -> np.random.Generator:
        """Return the episode's generator, unseeded if the client sent none."""
        rng = np.random.default_rng()
        if self.rng is not None:
            rng.bit_generator.state = json.loads(self.rng)
        return rng


def _array(request: Mapping[str, Any], key: str, shape: tuple[int, ...], dtype: type) -> NDArray[Any]:
    """Return a checked array; -1 in `shape` is any length. Images are never converted to uint8."""
    if key not in request:
        raise InputError(f"the request needs `{key}`, of shape {shape}")
    values = np.asarray(request[key], None if dtype is np.uint8 else dtype)
    fits = values.ndim == len(shape) and all(n in (-1, m) for n, m in zip(shape, values.shape, strict=True))
    if not fits or values.dtype != dtype:
        raise InputError(
            f"`{key}` must be {np.dtype(dtype)} of shape {shape}, not {values.dtype} of shape {values.shape}"
        )
    return values


class _Partial:
    """Has only the fields that the client sent. Reading another is an error, never a made-up value."""

    def __init__(self, **fields: object) -> None:
        vars(self).update(fields)

    def __getattr__(self, name: str) -> Any:
        if name in _KEYS:
            raise InputError(f"the policy reads obs.{name}, so each request needs `{_KEYS[name]}`")
        return object.__getattribute__(self, name)


class _PartialObservation(_Partial, Observation): ...


class _PartialWindow(_Partial, Window): ...


def collate(
    batch: Sequence[InferenceRequest],
    memories: Sequence[dict[Any, Any]],
    rngs: Sequence[np.random.Generator],
    prepare: Callable[[str, Any], Any],
) -> Observation:
    """Return one observation from requests that have the same `batch_key`."""
    first = batch[0]
    images = {
        camera: np.array([[prepare(camera, frame.copy()) for frame in one.images[camera]] for one in batch])
        for camera in first.images
    }
    state = {name: np.array([one.state[name] for one in batch]) for name in first.state}
    # Without `step` there is no telling where one episode ends and the next begins.
    episodic = (
        {} if first.step is None else {"step": np.array([one.step for one in batch]), "memory": memories}
    )
    return _PartialObservation(
        instruction=[one.prompt for one in batch],
        images={camera: np.ascontiguousarray(frames[:, -1]) for camera, frames in images.items()},
        goal_images={
            camera: np.array([prepare(camera, one.goal_images[camera].copy()) for one in batch])
            for camera in first.goal_images
        },
        window=_PartialWindow(images=images, **state),
        rng=rngs,
        **{name: values[:, -1].copy() for name, values in state.items() if name != "real"},
        **episodic,
    )


def write_intent(intent: Intent) -> object:
    """Encode an intent for msgpack."""
    return NO_PARSE.value if intent is NO_PARSE else intent


def read_intent(written: Any) -> Intent:
    """Decode what `write_intent` wrote."""
    if written is None:
        return None
    return NO_PARSE if written == NO_PARSE.value else Goal(*written)
