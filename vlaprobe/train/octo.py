"""Fine-tunes Octo with upstream's losses, into a checkpoint of upstream's format."""

import json
import tempfile
from pathlib import Path
from typing import Annotated, Any

import numpy as np
import torch
from pydantic import Field, PositiveInt

from vlaprobe.adapters.action_statistics import FINE_TUNE
from vlaprobe.adapters.octo import Octo, OctoPolicy, config, storage
from vlaprobe.adapters.octo.architecture import Architecture
from vlaprobe.adapters.octo.heads import DiffusionHead
from vlaprobe.adapters.octo.network import Network
from vlaprobe.adapters.octo.policy import read_proprio
from vlaprobe.adapters.octo.query import Query, shown_groups
from vlaprobe.adapters.octo.text import TOKENIZER_FILE
from vlaprobe.adapters.octo.torch_backend import TorchBackend
from vlaprobe.adapters.octo.transformer import Group
from vlaprobe.core.actions import ACTION_SIZE
from vlaprobe.core.arrays import Bools, Floats, Ints
from vlaprobe.core.errors import InputError, UnknownNameError
from vlaprobe.core.observation import Window
from vlaprobe.train.dataset.statistics import describe
from vlaprobe.train.demonstrations import Demonstrations
from vlaprobe.train.finetune import CachingViewer, describe_actions, window_rows
from vlaprobe.train.module import Batch, TrainConfig, TrainContext, TrainModule

_QUANTILES = {"p01": 0.01, "p99": 0.99}
_PROPRIO_LAYOUTS = {7: "pose", 8: "padded_pose"}  # those that the adapter takes unasked
_ERRORS = {"mse": torch.square, "l1": torch.abs}


class OctoTrainModule(TrainModule):
    """Trains all of Octo but its text encoder. `docs/training.md` describes the options."""

    defaults = TrainConfig(episodes=1000, steps=50_000, batch=256, learning_rate=3e-4)
    divisible = True

    def __init__(
        self,
        source: str,
        *,
        window: PositiveInt | None = None,
        wrist: bool | None = None,
        noise_draws: Annotated[int, Field(ge=1, le=1024)] | None = None,
        revision: str | None = None,
        step: int | None = None,
        tokenizer: str | None = None,
    ) -> None:
        super().__init__()
        self._source, self._window, self._wrist, self._draws = source, window, wrist, noise_draws
        self._loading: dict[str, Any] = {"revision": revision, "step": step, "tokenizer": tokenizer}

    def prepare(self, context: TrainContext) -> None:
        self._start_from(Octo.load(self._source, device="cpu", **self._loading), context)
        # Through a saved folder, so that the policy in training is the one that `run` will load.
        with tempfile.TemporaryDirectory() as folder:
            self.save(Path(folder))
            self.policy = OctoPolicy(folder, dtype="float32", device=context.device.type)
        self.network, self._architecture = _network_of(self.policy.model), self.policy.model.architecture
        for name, weights in self.network.named_parameters():
            weights.requires_grad_(".hf_model." not in name)
        self._viewer = CachingViewer(self._demos, self.policy, context.workers)

    def _start_from(self, source: Octo, context: TrainContext) -> None:
        """Take the source's weights, and make the other files of the fine-tune."""
        architecture, checkpoint = source.architecture, source.checkpoint
        _check_trainable(architecture, self._window, self._wrist, self._draws)
        settings = checkpoint.json("config.json")
        head = settings["model"]["heads"]["action"]
        kind = head["kwargs"].get("loss_type", "l1" if head["name"] == "L1ActionHead" else "mse")
        if kind not in _ERRORS:
            raise UnknownNameError("loss_type of the checkpoint's head", kind, _ERRORS)
        self._error, self._draws = _ERRORS[kind], self._draws or head["kwargs"].get("n_diffusion_samples", 1)
        self.network, self._demos = _network_of(source), context.demonstrations()

        had_wrist = FINE_TUNE in source.normalization.entries and "wrist" in architecture.shown_cameras
        cameras = {"primary", "wrist"} if (had_wrist if self._wrist is None else self._wrist) else {"primary"}
        window = self._window or architecture.window
        example = storage.read_msgpack(checkpoint.path("example_batch.msgpack"))
        self._example = _example_batch(example, window, {one: one in cameras for one in architecture.cameras})
        documents = {
            "config.json": settings,
            "dataset_statistics.json": _statistics(self._demos, architecture),
            "finetune_config.json": {"dataset_kwargs": {"action_proprio_normalization_type": "normal"}},
        }
        self._files = {name: json.dumps(content, indent=1).encode() for name, content in documents.items()}
        assert source.tokenizer is not None
        self._files[TOKENIZER_FILE] = source.tokenizer.file.read_bytes()
        self.sources, self._tokenizer_identity = {"source": checkpoint}, source.tokenizer.identity

    def batch(self, rng: np.random.Generator, size: int) -> Batch:
        rows = rng.integers(len(self._demos), size=size)
        query = self.policy.model.query(**self.policy.inputs(self._viewer.observe(rows)))
        actions, real = self._chunks(rows, query.real_frames)
        head = self._architecture.head
        # Upstream's mean over the real values, times the head's dimensions.
        arrays: dict[str, Any] = {
            "actions": actions,
            "weights": (real * head.action_dim / real.sum()).astype(np.float32),
        }
        if isinstance(head, config.DiffusionHead):
            draws = (*query.real_frames.shape, self._draws or 1)
            arrays["times"] = rng.integers(head.diffusion_steps, size=draws)
            arrays["noise"] = rng.standard_normal((*draws, head.size), np.float32)
        return {name: torch.tensor(array) for name, array in (arrays | self._inputs(query)).items()}

    def _chunks(self, rows: Ints, real_frames: Bools) -> tuple[Floats, Bools]:
        """Return the normalised chunk at each step of the windows, `(n, window, size)`, and its mask."""
        model, head = self.policy.model, self._architecture.head
        windows = window_rows(self._demos, rows, real_frames.shape[1])
        chunks, within = self._demos.chunks(windows.ravel(), head.action_horizon)
        actions = np.zeros((len(chunks), head.action_horizon, head.action_dim), np.float32)
        actions[..., :ACTION_SIZE] = model.normalization.normalize(chunks, model.action_statistics())
        real = (within & real_frames.reshape(-1, 1))[..., None] & (np.arange(head.action_dim) < ACTION_SIZE)
        return actions.reshape(*windows.shape, -1), real.reshape(*windows.shape, -1)

    def _inputs(self, query: Query) -> dict[str, Any]:
        inputs = {"text_ids": query.text_ids, "text_mask": query.text_mask, "real_frames": query.real_frames}
        for group in shown_groups(self._architecture, query.frames):
            inputs[f"pixels/{group.name}"] = np.concatenate(query.stem_images(group), axis=-1)
        return inputs if query.proprio is None else inputs | {"proprio": query.proprio}

    def forward(self, batch: Batch) -> torch.Tensor:
        readouts, head = self._readouts(batch).flatten(0, 1), self.network.heads_action
        actions, weights = batch["actions"].flatten(0, 1), batch["weights"].flatten(0, 1)
        if isinstance(head, DiffusionHead):
            times, noise = batch["times"].flatten(0, 1), batch["noise"].flatten(0, 1)
            errors = self._error(head.guess_noise(readouts, actions, times, noise) - noise).mean(dim=1)
        else:
            errors = self._error(head.forward(readouts).flatten(1) - actions)
        loss: torch.Tensor = (weights * errors).sum()
        return loss

    def _readouts(self, batch: Batch) -> torch.Tensor:
        """Return the transformer's readout tokens, `(n, window, tokens, width)`."""
        backbone, architecture = self.network.octo_transformer, self._architecture
        real, observations = batch["real_frames"].cpu(), {}
        for group in architecture.images:
            if (pixels := batch.get(f"pixels/{group.name}")) is not None:
                tokens = backbone.embed_frames(group.name, pixels.flatten(0, 1))
                observations[group.name] = Group(tokens.view(*real.shape, *tokens.shape[1:]), real)
        if proprio := architecture.proprio:
            observations[proprio.name] = Group(backbone.embed_proprio(proprio.name, batch["proprio"]), real)
        assert architecture.text is not None
        words = backbone.embed_text(architecture.text.name, batch["text_ids"], batch["text_mask"])
        text = Group(words, torch.ones(len(real), dtype=torch.bool))
        return backbone.forward(text, observations, every_step=True)

    def save(self, folder: Path) -> None:
        for name, content in self._files.items():
            (folder / name).write_bytes(content)
        storage.write_msgpack(folder / "example_batch.msgpack", self._example)
        (item := folder / str(self.steps_done) / "default").mkdir(parents=True)
        weights = {
            name.replace(".", "/"): one.cpu().numpy() for name, one in self.network.state_dict().items()
        }
        storage.write_msgpack(item / "checkpoint", weights)

    def provenance(self) -> dict[str, object]:
        return {**super().provenance(), "tokenizer": self._tokenizer_identity}


def _network_of(model: Octo) -> Network:
    assert isinstance(model.backend, TorchBackend)
    return model.backend.network.train()


def _check_trainable(
    architecture: Architecture, window: int | None, wrist: bool | None, draws: int | None
) -> None:
    head, proprio = architecture.head, architecture.proprio
    if architecture.text is None:
        raise InputError("this checkpoint reads no text, so it cannot learn instructions")
    if head.action_dim < ACTION_SIZE:
        raise InputError(f"this checkpoint's actions have {head.action_dim} dimensions, not {ACTION_SIZE}")
    if proprio and proprio.tokens not in _PROPRIO_LAYOUTS:
        raise InputError(
            f"this checkpoint reads {proprio.tokens} numbers of proprio; this robot gives 7 or 8"
        )
    if wrist and "wrist" not in architecture.cameras:
        raise InputError("this checkpoint has no wrist camera; leave out wrist=true")
    if window and window > (longest := architecture.config.max_horizon):
        raise InputError(f"the window should be from 1 to {longest} frames, not {window}")
    if draws and not isinstance(head, config.DiffusionHead):
        raise InputError(f"this checkpoint's {head.name} takes no noise; leave out noise_draws")


def _example_batch(source: dict[str, Any], window: int, shown: dict[str, bool]) -> dict[str, Any]:
    """Return the source's example batch, changed to record the window and the cameras of this training."""
    example = dict(source)
    for path, leaf in source.items():
        if path.startswith("observation/") or (path.startswith("action") and np.ndim(leaf) == 4):
            example[path] = leaf[:1, -1:].repeat(window, axis=1)
    for camera, real in shown.items():
        example[f"observation/pad_mask_dict/image_{camera}"] = np.full((1, window), real)
    return example


def _statistics(demos: Demonstrations, architecture: Architecture) -> dict[str, Any]:
    entry = describe_actions(demos, _QUANTILES)
    if architecture.proprio:
        real = np.ones(len(demos), bool)
        states = Window(
            images={},
            ee_pos=demos.hand[:, :3],
            ee_rpy=demos.hand[:, 3:],
            gripper=demos.opening,
            joints=demos.joints,
            real=real,
        )
        layout = _PROPRIO_LAYOUTS[architecture.proprio.tokens]
        entry["proprio"] = describe(read_proprio(layout, states), _QUANTILES)
    return entry
