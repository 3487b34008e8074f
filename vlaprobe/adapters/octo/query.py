"""One batch of inputs, checked against the checkpoint, as either backend takes it."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np
from numpy.typing import ArrayLike, NDArray

from vlaprobe.adapters.octo.architecture import Architecture, ImageGroup
from vlaprobe.core.arrays import Bools, Floats, Ints, Pixels
from vlaprobe.core.errors import InputError, UnknownNameError


@dataclass(frozen=True)
class Episodes:
    """Where the rows of a query come from, when each continues an episode."""

    rng: Sequence[np.random.Generator]
    memory: Sequence[dict[Any, Any]]


@dataclass(frozen=True)
class Query:
    """One batch of checked inputs."""

    frames: Mapping[str, Pixels]  # camera -> (n, window, height, width, 3)
    goal_images: Mapping[str, Pixels]  # camera -> (n, height, width, 3)
    real_frames: Bools  # (n, window)
    real_cameras: Mapping[str, Bools]  # camera -> (n, window), for every camera in `frames`
    proprio: Floats | None  # (n, window, size), normalised
    text_ids: Ints  # (n, tokens)
    text_mask: Ints
    has_text: Bools  # (n,)
    action_dim: int  # of the robot; the head's others are padding
    noise: Floats | None
    episodes: Episodes | None

    def __len__(self) -> int:
        return len(self.real_frames)

    def visible(self, group: ImageGroup) -> Bools:
        """Return where other tokens may read this group's, as `(n, window)`."""
        if not group.maskable:
            return self.real_frames
        shown: Bools = self.real_frames & np.any([self.real_cameras[name] for name in group.cameras], axis=0)
        return shown

    def stem_images(self, group: ImageGroup) -> list[Pixels]:
        """Return what a stem reads together, each shaped as frames. A missing goal is black, as upstream."""
        goals = [
            np.broadcast_to(
                self.goal_images[camera][:, None] if camera in self.goal_images else np.uint8(0),
                self.frames[camera].shape,
            )
            for camera in group.goal_cameras
        ]
        return [*(self.frames[camera] for camera in group.cameras), *goals]

    def generators(self) -> Sequence[np.random.Generator]:
        """Return each row's generator, unseeded outside an episode."""
        return self.episodes.rng if self.episodes else [np.random.default_rng()] * len(self)


class Backend(Protocol):
    """What runs the network: PyTorch, or upstream's JAX code."""

    settings: Mapping[str, object]  # what decides its arithmetic
    max_batch: int

    def sample(self, query: Query) -> Floats:
        """Return normalised actions, `(n, horizon, the head's dimensions)`."""


def checked(what: str, values: ArrayLike, shape: tuple[int, ...], dtype: type) -> NDArray[Any]:
    """Return `values` as an array, or refuse a wrong shape and values that do not suit `dtype`."""
    array = np.asarray(values)
    if array.shape != shape:
        raise InputError(f"{what} should have the shape {shape}, not {array.shape}")
    if dtype is np.uint8 and array.dtype != np.uint8:
        raise InputError(f"{what} should be uint8, from 0 to 255, not {array.dtype}")
    if dtype is np.float32 and not np.isfinite(array).all():
        raise InputError(f"{what} should be finite")
    return array.astype(dtype, copy=False)


def check_cameras(architecture: Architecture, cameras: Collection[str]) -> None:
    """Refuse unless these cameras make up whole groups of tokens."""
    if not cameras:
        raise InputError(f"Octo needs the frames of a camera: {', '.join(architecture.cameras)}")
    for camera in cameras:
        if camera not in architecture.cameras:
            raise UnknownNameError("camera", camera, architecture.cameras)
    for group in architecture.images:
        absent = [camera for camera in group.cameras if camera not in cameras]
        if absent and (absent != list(group.cameras) or not group.maskable):
            raise InputError(f"this checkpoint cannot run without the camera {absent[0]}")


def shown_groups(architecture: Architecture, cameras: Collection[str]) -> list[ImageGroup]:
    """Return the image groups that these cameras fill."""
    return [group for group in architecture.images if group.cameras[0] in cameras]
