"""The fused decoder against transformers' Llama. Without a GPU: `TRITON_INTERPRET=1 pytest -m peers`."""

import os
import subprocess
import sys

import numpy as np
import pytest

pytest.importorskip("torch")
pytest.importorskip("triton")

import torch

from vlaprobe.adapters.devices import exact_float32
from vlaprobe.adapters.openvla import OpenVLA, fused

needs_cuda = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs CUDA")
each_method = pytest.mark.parametrize("method", ["greedy_logits", "parallel_states"])


def compare(folder, method, batches, *, heads, key_heads, head_size, steps, longest):
    sizes = {"hidden_size": heads * head_size, "intermediate_size": 1100, "num_hidden_layers": 2}
    folder.resize((16, 24, 2), (32, 17, 2), num_attention_heads=heads, num_key_value_heads=key_heads, **sizes)
    vla = OpenVLA.load(folder.path, "float32", fused=False)
    decoder = fused.FusedLlama(vla.network)
    rng = np.random.default_rng(0)
    for rows in batches:
        images = torch.tensor(rng.integers(0, 256, (rows, 224, 224, 3), np.uint8), device=vla.device)
        prompts = [[1, *rng.integers(32000, size=rng.integers(1, longest)).tolist()] for _ in range(rows)]
        with torch.inference_mode(), exact_float32():
            prefix = vla.network.patches(images)
            expected = getattr(vla.network, method)(prefix, prompts, steps)
            torch.testing.assert_close(
                getattr(decoder, method)(prefix, prompts, steps), expected, atol=1e-4, rtol=0
            )


@needs_cuda
@pytest.mark.parametrize(("heads", "key_heads", "head_size"), [(6, 2, 12), (2, 2, 128)])
@pytest.mark.parametrize("longest", [4, 150])
@each_method
def test_graphs_replay_rightly_as_batches_grow_and_shrink(
    folder, method, heads, key_heads, head_size, longest
):
    batches = [1, 1, 1, 3, 70, 70, 3, 70, 1, 3, 3, 1, 33, 1]
    compare(
        folder,
        method,
        batches,
        heads=heads,
        key_heads=key_heads,
        head_size=head_size,
        steps=7,
        longest=longest,
    )


@pytest.mark.peers
@pytest.mark.skipif(not os.environ.get("TRITON_INTERPRET"), reason="needs TRITON_INTERPRET=1")
@each_method
def test_the_kernels_in_tritons_interpreter(folder, method):
    compare(folder, method, [3], heads=4, key_heads=2, head_size=12, steps=3, longest=90)


@needs_cuda
def test_it_is_the_default_on_cuda_and_ignores_tf32_settings(vla, golden, queries):
    assert vla.fused
    torch.set_float32_matmul_precision("high")
    try:
        logits = vla.logits(*queries)
    finally:
        torch.set_float32_matmul_precision("highest")
    assert abs(logits[..., golden["logit_ids"]] - golden["logits"]).max() < 1e-4


@pytest.mark.peers
def test_a_run_survives_software_opengl_beside_triton(folder, tmp_path):
    command = [sys.executable, "-m", "vlaprobe", "run", f"openvla:{folder.path}", "--out", tmp_path / "run"]
    options = ["--episodes", "1", "--max-steps", "1"]
    assert subprocess.run([*command, *options], env=os.environ | {"MUJOCO_GL": "osmesa"}).returncode == 0
