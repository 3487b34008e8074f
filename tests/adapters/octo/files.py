"""Read the golden cases, and write checkpoints that differ from the fixtures."""

import contextlib
import json
import shutil
from pathlib import Path

import numpy as np
import tokenizers
import torch

from vlaprobe.adapters.octo import storage
from vlaprobe.adapters.octo.architecture import Architecture
from vlaprobe.adapters.octo.config import OctoConfig
from vlaprobe.adapters.octo.network import Network
from vlaprobe.adapters.octo.storage import write_msgpack

FIXTURES = Path(__file__).parent / "fixtures"
T5 = "octo_transformer/task_tokenizers_language/hf_model"
RELEASED = {"small": (384, 6, 1536), "base": (768, 12, 3072)}  # width, heads, MLP width


def golden_cases(name):
    with np.load(FIXTURES / name / "golden.npz") as arrays:
        return {
            case: {key.split("/")[1]: arrays[key] for key in arrays if key.startswith(f"{case}/")}
            for case in arrays["cases"].tolist()
        }


def copy_fixture(name, folder):
    return Path(shutil.copytree(FIXTURES / name, folder / name))


def weights_file(folder):
    return next(folder.glob("*/default/checkpoint"))


@contextlib.contextmanager
def editing(path):
    """The content of a JSON or msgpack file, which is written back."""
    if path.suffix == ".json":
        content = json.loads(path.read_text())
        yield content
        path.write_text(json.dumps(content))
    else:
        content = storage.read_msgpack(path)
        yield content
        write_msgpack(path, content)


def expected_shapes(folder, t5_weights):
    config = OctoConfig.model_validate_json((folder / "config.json").read_text())
    example = storage.read_msgpack(folder / "example_batch.msgpack")
    with torch.device("meta"):
        return Network(Architecture.bind(config.model, example, t5_weights)).shapes()


def random_weights(shapes):
    """Scaled so that activations keep a size of about one."""
    rng, weights = np.random.default_rng(0), {}
    for name, shape in shapes.items():
        values = rng.standard_normal(shape, np.float32)
        if name.endswith(("scale", "weight")):
            values = 1 + 0.1 * values
        elif name.endswith("kernel"):
            by_head = name.endswith(("query/kernel", "key/kernel", "value/kernel"))
            values /= np.float32(np.sqrt(shape[0] if by_head else np.prod(shape[:-1])))
            if name.endswith("/q/kernel"):  # T5 leaves the scores' scale to the weights
                values /= 8
        elif name.endswith("bias"):
            values *= 0.02
        weights[name] = values
    return weights


def refit(folder):
    """After a change to the configuration, drop the weights that it lacks and make up those that it adds."""
    with editing(weights_file(folder)) as weights:
        shapes = expected_shapes(folder, weights)
        kept = {name: array for name, array in weights.items() if shapes.get(name) == array.shape}
        weights.clear()
        weights.update(kept | random_weights({name: shapes[name] for name in shapes if name not in kept}))


def configure_full_size(folder, size):
    """Give a copy of `tiny` the released model's configuration, and return its parameters' shapes."""
    with editing(folder / "config.json") as config:
        model = config["model"]
        model["token_embedding_size"], heads, hidden = RELEASED[size]
        model["transformer_kwargs"].update(num_attention_heads=heads, mlp_dim=hidden)
        for tokenizer in model["observation_tokenizers"].values():
            tokenizer["kwargs"]["encoder"]["kwargs"] = {}
        for shrunk in ("hidden_dim", "time_dim"):
            del model["heads"]["action"]["kwargs"][shrunk]
    t5_base = {
        "shared/embedding": (32128, 768),
        "encoder/block/0/layer/0/SelfAttention/relative_attention_bias/embedding": (32, 12),
        "encoder/block/0/layer/0/SelfAttention/q/kernel": (768, 768),
        "encoder/block/0/layer/1/DenseReluDense/wi/kernel": (768, 3072),
    }
    outline = {f"{T5}/{name}": np.broadcast_to(0, shape) for name, shape in t5_base.items()}
    return expected_shapes(folder, storage.read_msgpack(weights_file(folder)) | outline)


def write_full_size(parent, size):
    folder = copy_fixture("tiny", parent)
    write_msgpack(weights_file(folder), random_weights(configure_full_size(folder, size)))
    return folder


def write_number_tokenizer(path):
    """A stand-in for T5's that needs no download: it reads a number as that id, and other words as 2."""
    numbers = tokenizers.Tokenizer(tokenizers.models.WordLevel({str(i): i for i in range(32100)}, "2"))
    numbers.pre_tokenizer = tokenizers.pre_tokenizers.WhitespaceSplit()
    numbers.save(str(path))


def as_numbers(case):
    """The case's instruction as the tests' tokenizer reads it."""
    return " ".join(map(str, case["input_ids"][case["attention_mask"] == 1][:-1]))


def arguments(cases, spell=as_numbers):
    """`Octo.predict`'s arguments for a batch of golden cases. What only some have is masked in the others."""

    def stack(key, absent=np.zeros_like):
        given = [case[key] for case in cases if key in case]
        return np.stack([case.get(key, absent(given[0])) for case in cases]) if given else None

    def by_camera(pattern):
        stacks = {camera: stack(pattern.format(camera)) for camera in ("primary", "wrist")}
        return {camera: array for camera, array in stacks.items() if array is not None}

    noise = None
    if "noise_init" in cases[0]:
        noise = np.concatenate([stack("noise_init")[:, None], stack("noise_steps")], axis=1)
    return {
        "frames": by_camera("image_{}"),
        "instructions": [spell(case) if case["language_pad_mask"] else None for case in cases],
        "dataset": str(cases[0]["dataset"]) or None,
        "real_frames": stack("timestep_pad_mask"),
        "goal_images": by_camera("goal_image_{}"),
        "noise": noise,
        "proprio": stack("proprio_raw"),
        "real_cameras": by_camera("{}_pad_mask"),
    }
