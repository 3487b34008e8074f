"""Inference by upstream's own `octo` package, on weights that were read and checked here."""

import dataclasses
import functools
import tempfile
from collections.abc import Mapping
from typing import Any

import numpy as np

from vlaprobe.adapters.checkpoints import Checkpoint, check_tensors, shapes_of
from vlaprobe.adapters.octo.architecture import Architecture
from vlaprobe.adapters.octo.query import Query
from vlaprobe.adapters.octo.storage import Arrays
from vlaprobe.core.arrays import Floats
from vlaprobe.core.errors import InputError

try:
    import jax
    from flax import serialization, traverse_util
    from octo.model.octo_model import OctoModel
    from octo.model.octo_module import OctoModule
    from transformers import FlaxT5EncoderModel, T5Config  # type: ignore[attr-defined]  # noqa: F401
except (ImportError, AttributeError, RuntimeError) as error:  # the last two: versions that do not fit
    raise InputError(
        f"backend=jax needs upstream's octo package, which did not import: {error}. Install it by the steps "
        "at https://github.com/octo-models/octo (the PyPI project named octo is unrelated)"
    ) from error


class JaxBackend:
    """Samples actions with upstream's `OctoModel`, one row at a time."""

    settings: Mapping[str, object]
    max_batch = 1  # upstream draws a whole batch's noise from one key, and compiles again for each size

    def __init__(
        self,
        checkpoint: Checkpoint,
        architecture: Architecture,
        weights: Arrays,
        dtype: str,
        device: str | None,
    ) -> None:
        if dtype not in ("auto", "float32") or device is not None:
            raise InputError(
                "backend=jax runs in float32 on JAX's default device: leave out dtype and device"
            )
        config = checkpoint.json("config.json")
        example = serialization.msgpack_restore(checkpoint.path("example_batch.msgpack").read_bytes())
        _rename(config["model"]["heads"]["action"]["kwargs"], "pred_horizon", "action_horizon")
        _rename(example, "tasks", "task")
        _rename(example["observation"], "pad_mask", "timestep_pad_mask")
        _use_upstreams_classes(config["model"])

        if text := architecture.text:
            # Upstream reads T5's sizes from the folder or hub name given here, at every compilation.
            self._t5_folder = tempfile.TemporaryDirectory(prefix="t5")
            T5Config(**dataclasses.asdict(text.t5)).save_pretrained(self._t5_folder.name)
            config["model"]["task_tokenizers"][text.name]["kwargs"]["encoder"] = self._t5_folder.name
        else:
            config["model"]["task_tokenizers"] = {}
        module = OctoModule.create(**config["model"])
        inputs = example["observation"], example["task"], example["observation"]["timestep_pad_mask"]
        expected = jax.eval_shape(functools.partial(module.init, train=False), jax.random.PRNGKey(0), *inputs)
        parameters = traverse_util.flatten_dict(expected["params"], sep="/")
        check_tensors(shapes_of(parameters), shapes_of(weights), checkpoint.source)
        self._reads_text = text is not None
        self._model = OctoModel(
            module=module,
            text_processor=None,
            config=config,
            params=jax.device_put(traverse_util.unflatten_dict(weights, sep="/")),
            example_batch=jax.device_put(example),
            dataset_statistics=None,
        )
        self.settings = {"backend": "jax", "dtype": "float32", "device": jax.default_backend()}

    def sample(self, query: Query) -> Floats:
        if query.noise is not None:
            raise InputError("backend=jax draws its own noise")
        inputs = self._inputs(query)
        # These statistics change no value, and tell the sampler how many dimensions the robot has.
        unit = {"mean": np.zeros(query.action_dim, np.float32), "std": np.ones(query.action_dim, np.float32)}
        chunks = []
        for row, rng in enumerate(query.generators()):
            observation, task = jax.tree_util.tree_map(lambda array, row=row: array[row : row + 1], inputs)
            key = jax.random.PRNGKey(rng.integers(2**31))
            chunks.append(self._model.sample_actions(observation, task, unit, rng=key))
        return np.concatenate(chunks)

    def _inputs(self, query: Query) -> tuple[dict[str, Any], dict[str, Any]]:
        def by_key(by_camera: Mapping[str, Any]) -> dict[str, Any]:
            return {f"image_{camera}": array for camera, array in by_camera.items()}

        observation = by_key(query.frames)
        observation |= {"timestep_pad_mask": query.real_frames, "pad_mask_dict": by_key(query.real_cameras)}
        if query.proprio is not None:
            observation["proprio"] = query.proprio
        task = by_key(query.goal_images)
        if self._reads_text:
            task["language_instruction"] = {"input_ids": query.text_ids, "attention_mask": query.text_mask}
            task["pad_mask_dict"] = {"language_instruction": query.has_text}
        return observation, task


def _use_upstreams_classes(model: dict[str, Any]) -> None:
    """Pin each module, since upstream imports any that a config names. Class names are already checked."""
    for tokenizer in [*model["observation_tokenizers"].values(), *model["task_tokenizers"].values()]:
        tokenizer["module"] = "octo.model.components.tokenizers"
        if tokenizer["name"] == "ImageTokenizer":
            tokenizer["kwargs"]["encoder"]["module"] = "octo.model.components.vit_encoders"
    model["heads"]["action"]["module"] = "octo.model.components.action_heads"


def _rename(entries: dict[str, Any], version_1_0: str, name: str) -> None:
    if version_1_0 in entries:
        entries[name] = entries.pop(version_1_0)
