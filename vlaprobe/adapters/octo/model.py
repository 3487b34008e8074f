"""Octo without the simulator: NumPy in, unnormalised actions out."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from vlaprobe import records
from vlaprobe.adapters import checkpoints
from vlaprobe.adapters.action_statistics import Statistics
from vlaprobe.adapters.octo import storage
from vlaprobe.adapters.octo.architecture import Architecture
from vlaprobe.adapters.octo.config import DiffusionHead, OctoConfig
from vlaprobe.adapters.octo.normalization import Normalization
from vlaprobe.adapters.octo.query import Backend, Episodes, Query, check_cameras, checked
from vlaprobe.adapters.octo.text import TextTokenizer, find_tokenizer
from vlaprobe.core.arrays import Floats, Ints, Pixels
from vlaprobe.core.errors import InputError, UnknownNameError

BACKENDS = ("torch", "jax")


@dataclass(frozen=True)
class Octo:
    """An Octo checkpoint, ready to predict.

    Example:
        octo = Octo.load("rail-berkeley/octo-small-1.5")
        actions = octo.predict({"primary": frames}, ["put the spoon on the towel"])
    """

    checkpoint: checkpoints.Checkpoint
    step: int
    architecture: Architecture
    normalization: Normalization
    tokenizer: TextTokenizer | None
    backend: Backend

    @classmethod
    def load(
        cls,
        source: str | os.PathLike[str],
        dtype: str = "float32",
        *,
        device: str | None = None,
        backend: str = "torch",
        revision: str | None = None,
        step: int | None = None,
        tokenizer: str | os.PathLike[str] | None = None,
        normalization: str | None = None,
    ) -> "Octo":
        """Load a folder or a hub id. `docs/octo.md` describes the settings."""
        if backend not in BACKENDS:
            raise UnknownNameError("backend", backend, BACKENDS)
        if backend == "torch":
            from vlaprobe.adapters.octo.torch_backend import TorchBackend as Runner
        else:
            from vlaprobe.adapters.octo.jax_backend import JaxBackend as Runner  # type: ignore[assignment]

        checkpoint = checkpoints.Checkpoint.open(str(source).removeprefix("hf://"), revision)
        config = _read_config(checkpoint)
        scaling = Normalization.read(checkpoint, normalization)
        example_file = checkpoint.path("example_batch.msgpack")
        example = storage.read_msgpack(example_file)
        folder = storage.choose_step(checkpoint, step)
        weights = storage.read_weights(checkpoint, folder)
        with checkpoints.parsing(example_file):
            architecture = Architecture.bind(config.model, example, weights)
        runner = Runner(checkpoint, architecture, weights, dtype, device)

        text_tokenizer = None
        if text := architecture.text:
            if config.text_processor is None:
                raise InputError(f"{checkpoint.source} reads text, but its config.json has no text_processor")
            file = find_tokenizer(checkpoint, config.text_processor.tokenizer_name, tokenizer)
            text_tokenizer = TextTokenizer(file, text.tokens, text.t5.vocab_size)
        return cls(checkpoint, int(folder), architecture, scaling, text_tokenizer, runner)

    def predict(
        self,
        frames: Mapping[str, ArrayLike],
        instructions: Sequence[str | None],
        dataset: str | None = None,
        real_frames: ArrayLike | None = None,
        goal_images: Mapping[str, ArrayLike] | None = None,
        noise: ArrayLike | None = None,
        *,
        proprio: ArrayLike | None = None,
        real_cameras: Mapping[str, ArrayLike] | None = None,
        episodes: Episodes | None = None,
    ) -> Floats:
        """Return `(n, horizon, dim)` actions in the units of `dataset`.

        Args:
            frames: camera -> `(n, window, height, width, 3)` uint8 at the model's size, oldest first.
            instructions: a text each, or None where there is only a goal image.
            dataset: whose statistics to use; by default the only ones, or else Bridge's.
            real_frames: `(n, window)`, False on history padding.
            goal_images: camera -> `(n, height, width, 3)`, all zeros in a row that has none.
            noise: `(n, 1 + diffusion steps, horizon * dim)`, the initial draw first; by default fresh.
            proprio: `(n, window, size)`, not normalised, for a checkpoint that reads it.
            real_cameras: camera -> `(n, window)`, False where that camera gave no frame.
            episodes: each row's own generator and memory, when called step after step.
        """
        query = self.query(
            frames, instructions, dataset, real_frames, goal_images, noise, proprio, real_cameras, episodes
        )
        statistics = self.action_statistics(dataset)
        if not len(query):
            return np.empty((0, self.architecture.head.action_horizon, len(statistics)), np.float32)
        return self.normalization.unnormalize(self.backend.sample(query), statistics)

    def query(
        self,
        frames: Mapping[str, ArrayLike],
        instructions: Sequence[str | None],
        dataset: str | None = None,
        real_frames: ArrayLike | None = None,
        goal_images: Mapping[str, ArrayLike] | None = None,
        noise: ArrayLike | None = None,
        proprio: ArrayLike | None = None,
        real_cameras: Mapping[str, ArrayLike] | None = None,
        episodes: Episodes | None = None,
    ) -> Query:
        """Check, tokenise and normalise the arguments of `predict`."""
        texts = np.array(instructions, dtype=object)
        if texts.ndim != 1 or not all(isinstance(text, str | None) for text in texts):
            raise InputError("instructions should be a list with a text, or None, for each row")
        statistics = self.action_statistics(dataset)
        pixels = self._frames(frames, len(instructions))
        steps = next(iter(pixels.values())).shape[:2]
        everywhere = np.ones(steps, bool)
        masks = {**dict.fromkeys(pixels, everywhere), **(real_cameras or {})}
        if unknown := masks.keys() - pixels.keys():
            raise UnknownNameError("camera in real_cameras", min(unknown), pixels)
        real_frames = everywhere if real_frames is None else real_frames
        goals = self._goal_images(goal_images or {}, pixels)
        text_ids, text_mask = self._text(instructions, goals)
        return Query(
            frames=pixels,
            goal_images=goals,
            real_frames=checked("real_frames", real_frames, steps, bool),
            real_cameras={key: checked(f"real_cameras[{key!r}]", masks[key], steps, bool) for key in pixels},
            proprio=self._proprio(proprio, steps, dataset),
            text_ids=text_ids,
            text_mask=text_mask,
            has_text=np.array([text is not None for text in instructions]),
            action_dim=len(statistics),
            noise=self._noise(noise, len(instructions)),
            episodes=episodes,
        )

    def action_statistics(self, dataset: str | None = None) -> Statistics:
        """Return a dataset's action statistics, or refuse them if the head is too narrow."""
        statistics, most = self.normalization.statistics(dataset), self.architecture.head.action_dim
        if len(statistics) > most:
            raise InputError(
                f"the actions of {statistics.dataset!r} are meant for another robot: they have "
                f"{len(statistics)} dimensions, and the checkpoint's head has {most}"
            )
        return statistics

    def proprio_statistics(self, dataset: str | None = None) -> Statistics:
        """Return a dataset's state statistics, or refuse them if their size is wrong."""
        statistics, group = self.normalization.statistics(dataset, "proprio"), self.architecture.proprio
        if group and len(statistics) != group.tokens:
            raise InputError(f"the proprio statistics have {len(statistics)} dimensions, not {group.tokens}")
        return statistics

    def _frames(self, frames: Mapping[str, ArrayLike], n: int) -> dict[str, Pixels]:
        if not isinstance(frames, Mapping):
            raise InputError("frames should map a camera's name to its frames, as {'primary': array}")
        check_cameras(self.architecture, frames)
        shape = np.shape(next(iter(frames.values())))
        window = shape[1] if len(shape) == 5 else self.architecture.window
        if not 1 <= window <= (longest := self.architecture.config.max_horizon):
            raise InputError(f"the window should be from 1 to {longest} frames, not {window}")
        sizes = self.architecture.cameras
        return {
            camera: checked(f"frames[{camera!r}]", pixels, (n, window, *sizes[camera], 3), np.uint8)
            for camera, pixels in frames.items()
        }

    def _goal_images(self, goals: Mapping[str, ArrayLike], frames: Mapping[str, Pixels]) -> dict[str, Pixels]:
        valid = [camera for camera in self.architecture.goal_cameras if camera in frames]
        if unknown := goals.keys() - valid:
            raise UnknownNameError("camera for a goal image", min(unknown), valid)
        return {
            camera: checked(f"goal_images[{camera!r}]", pixels, frames[camera][:, 0].shape, np.uint8)
            for camera, pixels in goals.items()
        }

    def _text(self, instructions: Sequence[str | None], goals: Mapping[str, Pixels]) -> tuple[Ints, Ints]:
        if not goals and any(text is None for text in instructions):
            raise InputError("a row without an instruction needs a goal image")
        if self.tokenizer is not None:
            return self.tokenizer([text or "" for text in instructions])
        if any(text is not None for text in instructions):
            raise InputError("this checkpoint reads no text: give None as each instruction, and goal images")
        nothing = np.empty((len(instructions), 0), np.int32)
        return nothing, nothing

    def _proprio(
        self, values: ArrayLike | None, steps: tuple[int, ...], dataset: str | None
    ) -> Floats | None:
        group = self.architecture.proprio
        if group is None:
            if values is not None:
                raise InputError("this checkpoint reads no proprio")
            return None
        shape = (*steps, group.tokens)
        if values is None:
            raise InputError(f"this checkpoint needs proprio, of shape {shape}")
        statistics = self.proprio_statistics(dataset)
        return self.normalization.normalize(checked("proprio", values, shape, np.float32), statistics)

    def _noise(self, noise: ArrayLike | None, n: int) -> Floats | None:
        head = self.architecture.head
        if noise is None:
            return None
        if not isinstance(head, DiffusionHead):
            raise InputError(f"this checkpoint's {head.name} takes no noise")
        return checked("noise", noise, (n, 1 + head.diffusion_steps, head.size), np.float32)


def _read_config(checkpoint: checkpoints.Checkpoint) -> OctoConfig:
    if "config.json" not in checkpoint.files and checkpoint.name.isdecimal():
        raise InputError(
            f"{checkpoint.source} is one training step: name the folder above it, with step={checkpoint.name}"
        )
    path, settings = checkpoint.path("config.json"), checkpoint.json("config.json")
    if "model" not in settings:
        raise InputError(f"{path} has no key 'model', so this is not an Octo checkpoint")
    with records.reading(path):
        return OctoConfig.model_validate(settings)
