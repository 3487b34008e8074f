"""Configurations that no golden covers, beside `backend=jax`.

`OCTO_PYTHON` names an interpreter that has upstream's `octo` and this project's core.
"""

import json
import os
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest

pytest.importorskip("torch")

from vlaprobe.adapters.octo import Octo

from . import files

PYTHON = os.environ.get("OCTO_PYTHON")
pytestmark = [pytest.mark.peers, pytest.mark.skipif(not PYTHON, reason="OCTO_PYTHON is not set")]


def as_released(model):
    model["heads"]["action"]["module"] = "not.a.module"


def pooled_diffusion_among_readouts(model):
    model["readouts"] = {"before": 2, "action": 3, "later": 1}
    model["heads"]["action"]["kwargs"].update(use_map=True, use_layer_norm=False, diffusion_steps=5)
    model["heads"]["action"]["kwargs"].update(action_dim=9, max_action=50.0)


def stacked_cameras_and_another_stem(model):
    model.update(use_correct_attention=True, repeat_task_tokens=True, readouts={"action": 2, "other": 2})
    model["heads"]["action"].update(name="MSEActionHead", kwargs={"readout_key": "readout_action"})
    model["task_tokenizers"]["language"]["kwargs"]["proper_pad_mask"] = False
    del model["observation_tokenizers"]["wrist"]
    primary = model["observation_tokenizers"]["primary"]["kwargs"]
    primary["obs_stack_keys"] = ["image_.*"]
    primary["encoder"]["kwargs"].update(kernel_sizes=[5, 3, 1], strides=[4, 2, 1], padding=[2, 0, 0])


def goal_images_alone(model):
    model["task_tokenizers"] = {}
    model["heads"]["action"].update(name="ContinuousActionHead", kwargs={"readout_key": "readout_action"})
    model["observation_tokenizers"]["wrist"]["kwargs"].update(task_stack_keys=[], proper_pad_mask=False)


@pytest.mark.parametrize(
    "change",
    [as_released, pooled_diffusion_among_readouts, stacked_cameras_and_another_stem, goal_images_alone],
)
def test_both_backends_agree(tmp_path, tokenizer, change):
    folder, rng = files.copy_fixture("legacy", tmp_path), np.random.default_rng(0)
    shutil.copy(tokenizer, folder)
    with files.editing(folder / "config.json") as config:
        change(config["model"])
    with files.editing(folder / "example_batch.msgpack") as example:
        if change is stacked_cameras_and_another_stem:
            example["observation/image_wrist"] = example["observation/image_primary"]
    files.refit(folder)
    model = Octo.load(folder)
    model.backend.rows_per_pass = 3
    sizes = model.architecture.cameras
    query = {
        "frames": {
            camera: rng.integers(0, 256, (3, 3, *size, 3), np.uint8) for camera, size in sizes.items()
        },
        "goal_images": {"primary": rng.integers(0, 256, (3, *sizes["primary"], 3), np.uint8)},
        "instructions": ["5 6 7", None, "8"] if model.tokenizer else [None] * 3,
        "real_frames": [[True] * 3, [False, True, True], [False, False, True]],
        "real_cameras": {"wrist": [[True, False, True], [False] * 3, [True] * 3]},
    }
    (folder / "query.json").write_text(json.dumps(query, default=np.ndarray.tolist))
    subprocess.run([PYTHON, Path(__file__).with_name("upstream_side.py"), folder], check=True)
    with np.load(folder / "answer.npz") as answer:
        actions = model.predict(**query, noise=answer.get("noise"))
        np.testing.assert_allclose(actions, answer["actions"], rtol=1e-3, atol=2e-4)
