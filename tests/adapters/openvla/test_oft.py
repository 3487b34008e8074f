"""OpenVLA-OFT against upstream's outputs, and what it refuses.

`tiny_oft` adds OFT's files to the tiny checkpoint. They were made with moojink/openvla-oft at 213c5ff and its
transformers fork at bc339d9, on timm 0.9.10, peft 0.11.1, TensorFlow 2.15 and PyTorch 2.13. Its classes
saved the heads, with random weights. `film.safetensors` has the LoRA (rank 20) and FiLM tensors of a backbone
that upstream saved; its other tensors equal the tiny checkpoint's, so `backbone_names` only lists them.

The goldens ran on a CPU, one query at a time, in float32 where upstream has bfloat16:

- `two_images`, `one_image` and `film` are from `get_vla_action`, with its TensorFlow steps replaced by the
  processor's own resize. Query `i` has OpenVLA's golden images `i` and `5 - i`, and `states[i]`.
- `episode_*` is from `run_episode` in `run_libero_eval.py`, with its default settings and image steps, on a
  stand-in env that shows the frames of `raw_frames` and random states. It holds the actions that reached the
  env, and every seventh pixel of the images that reached the model. TensorFlow decoded its JPEGs with the
  accurate inverse DCT, as Pillow does; `test_policy.py` bounds the difference from its default, the fast one.
"""

import json
import os
import shutil
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

pytest.importorskip("torch")

import torch
from safetensors.torch import load_file

import vlaprobe as vp
from vlaprobe.adapters.openvla import OpenVLAOFT, OpenVLAOFTPolicy
from vlaprobe.core.errors import InputError
from vlaprobe.testing import assert_conforms

ADDED = Path(__file__).parent / "tiny_oft"
HEAD, PROPRIO = "action_head--10_checkpoint.pt", "proprio_projector--10_checkpoint.pt"
TOWERS = "vision_backbone--10_checkpoint.pt"
RUN = "openvla-7b+libero_spatial_no_noops+b8+lr-0.0005+lora-r32+dropout-0.0--image_aug"


@pytest.fixture(scope="module")
def expected():
    with np.load(ADDED / "golden.npz") as arrays:
        return dict(arrays)


@pytest.fixture
def oft(folder):
    shutil.copytree(ADDED, folder.path, dirs_exist_ok=True)
    return folder


def add_film(oft, expected):
    tensors = oft.tensors()
    towers = load_file(ADDED / "film.safetensors") | {
        name: tensors[name.replace(".block.", ".").replace(".base_layer.", ".")]
        for name in expected["backbone_names"].tolist()
    }
    torch.save(towers, oft.path / TOWERS)
    # The merged model's towers already hold the LoRA update, and must not be the ones that run.
    oft.save_unsharded({name: t * 2 if name.startswith("vision") else t for name, t in tensors.items()})


def predict(model, queries, expected, cases, two_images=True):
    images, texts = queries
    more = {"wrist_images": [images[5 - i] for i in cases], "states": expected["states"][cases]}
    return model.predict(
        [images[i] for i in cases], [texts[i] for i in cases], **(more if two_images else {})
    )


@pytest.mark.parametrize("variant", ["two_images", "one_image", "film"])
def test_chunks_equal_upstreams_alone_and_in_mixed_batches(oft, queries, expected, variant):
    if variant == "film":
        add_film(oft, expected)
    if variant == "one_image":
        (oft.path / PROPRIO).unlink()
    model = OpenVLAOFT.load(oft.path, "float32")
    # Repeated shapes replay from graphs on CUDA, and the last batch is split on a CPU.
    for cases in ([0], [5], [0], [3, 1], [1, 3], [0, 1, 2, 3, 4, 5, 5, 2, 2, 0]):
        chunks = predict(model, queries, expected, cases, variant != "one_image")
        assert_allclose(chunks, expected[variant][cases], rtol=0, atol=1e-4)


def test_bfloat16_stays_near(oft, queries, expected):
    add_film(oft, expected)
    chunks = predict(OpenVLAOFT.load(oft.path, "bfloat16"), queries, expected, [0, 1, 2])
    assert abs(chunks - expected["film"][:3]).mean() < 0.02


def raw_frames(golden, step):
    frame = golden["image_1"]
    return {"main": np.roll(frame, 3 * step, 1), "wrist": np.roll(frame.transpose(1, 0, 2), 5 * step, 0)}


def test_an_episode_equals_upstreams_libero_evaluation(oft, golden, expected):
    policy = OpenVLAOFTPolicy(oft.path, cameras="main+wrist", dtype="float32")
    assert (policy.action_space, policy.control_hz, policy.execute_steps) == ("libero", 20, None)
    assert policy.cameras == {"main": (256, 256), "wrist": (256, 256)}
    actions = []
    for seen in expected["episode_images"]:
        step = len(actions)
        # LIBERO's frames are bottom-up, and a policy is given them upright.
        images = {n: policy.prepare_frame(n, raw[::-1])[None] for n, raw in raw_frames(golden, step).items()}
        levels = abs(np.concatenate(list(images.values()))[:, ::7, ::7].astype(int) - seen)
        assert levels.max() <= 1 and levels.mean() < 0.01
        state = expected["episode_states"][step, None]
        obs = SimpleNamespace(images=images, instruction=golden["instructions"][:1], libero_state=state)
        actions += list(policy.act(obs)[0])
    assert_allclose(actions, expected["episode_actions"], rtol=0, atol=5e-4)
    assert set(np.array(actions)[:, 6]) == {-1, 1}


@pytest.mark.parametrize(
    ("name", "options", "cameras", "chunk"),
    [
        ("openvla-7b-oft-finetuned-libero-spatial-object-goal-10", "", ["main", "wrist"], 8),
        (f"{RUN}--parallel_dec--4_acts_chunk--3rd_person_img--wrist_img", "", ["main", "wrist"], 4),
        (f"{RUN}--4_acts_chunk--wrist_img", ",cameras=main,chunk=3", ["main"], 3),
    ],
)
def test_settings_come_from_options_or_else_the_name(oft, name, options, cameras, chunk):
    policy = vp.load(f"openvla-oft:{oft.path.rename(oft.path.with_name(name))}{options}")
    assert (list(policy.cameras), policy.chunk, policy.crop) == (cameras, chunk, True)


def test_a_bridge_fine_tune_conforms_with_bridges_state_and_chunk(oft):
    action = oft.read("config.json")["norm_stats"]["bridge_orig"]["action"]
    statistics = {"bridge_orig": {"action": action, "proprio": {"q01": [-1] * 7, "q99": [1] * 7}}}
    (oft.path / "dataset_statistics.json").write_text(json.dumps(statistics))
    tensors = torch.load(oft.path / PROPRIO)
    torch.save(tensors | {"module.fc1.weight": tensors["module.fc1.weight"][:, :7]}, oft.path / PROPRIO)
    policy = OpenVLAOFTPolicy(oft.path, cameras="main", crop=True, dtype="float32")
    assert (policy.action_space, policy.chunk) == ("bridge", 5)
    assert_conforms(policy, steps=6)


def test_a_run_executes_whole_chunks_and_records_the_heads(oft, tmp_path):
    policy = OpenVLAOFTPolicy(oft.path, cameras="main+wrist")
    asked, act = [], policy.act
    policy.act = lambda obs: asked.append(obs.step.item()) or act(obs)
    vp.run(policy, suite="cubes", split="train", episodes=1, max_steps=17, out=tmp_path / "run")
    assert asked[:3] == [0, 8, 16]
    torch.save({name: -tensor for name, tensor in torch.load(oft.path / HEAD).items()}, oft.path / HEAD)
    assert OpenVLAOFTPolicy(oft.path, cameras="main+wrist").provenance() != policy.provenance()


def test_each_kind_of_checkpoint_is_pointed_to_its_own_policy(oft, tiny):
    with pytest.raises(InputError, match="run it as openvla-oft:"):
        vp.load(f"openvla:{oft.path}")
    with pytest.raises(InputError, match=r"has no action_head.*as openvla:"):
        vp.load(f"openvla-oft:{tiny}")


@pytest.mark.parametrize(
    ("file", "options", "message"),
    [
        (None, "", "Add cameras=main"),
        (None, ",cameras=wrist", "cameras=wrist"),
        (None, ",cameras=main,chunk=0", "chunk=0"),
        ("noisy_action_projector--10_checkpoint.pt", "", "diffusion"),
        ("action_head--20_checkpoint.pt", "", "keep the one"),
    ],
)
def test_what_cannot_run_is_refused_before_the_weights_are_read(oft, file, options, message):
    (oft.path / "model.safetensors.index.json").unlink()
    if file:
        (oft.path / file).touch()
    with pytest.raises(InputError, match=message):
        vp.load(f"openvla-oft:{oft.path}{options}")


@pytest.mark.parametrize(
    ("proprio", "message"),
    [({"q01": [0] * 14, "q99": [1] * 14}, "state of 14 values"), ({}, "proprio statistics")],
)
def test_a_state_that_libero_does_not_give_is_refused(oft, proprio, message):
    ((name, entry),) = oft.read("dataset_statistics.json").items()
    oft.update("dataset_statistics.json", **{name: entry | {"proprio": proprio}})
    with pytest.raises(InputError, match=message):
        OpenVLAOFTPolicy(oft.path, cameras="main")


def test_a_head_that_holds_code_is_refused_without_running_it(oft, tmp_path):
    class MakesFolder:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "made"),)

    torch.save({"weight": MakesFolder()}, oft.path / HEAD)
    with pytest.raises(InputError, match="something other than tensors"):
        OpenVLAOFT.load(oft.path)
    assert not (tmp_path / "made").exists()


@pytest.mark.parametrize("file", [HEAD, PROPRIO, TOWERS])
def test_a_module_that_lacks_a_tensor_is_refused_by_name(oft, expected, file):
    add_film(oft, expected)
    torch.save(dict(list(torch.load(oft.path / file).items())[1:]), oft.path / file)
    with pytest.raises(InputError, match=f"{file} do not fit.*\n  missing"):
        OpenVLAOFT.load(oft.path)


def test_bad_queries_are_refused_and_empty_ones_answered(oft, queries):
    model, (images, texts), states = OpenVLAOFT.load(oft.path), queries, np.zeros((6, 8))
    for options, message in [
        ({}, r"takes states of shape \(6, 8\), not None"),
        ({"states": states[:, :7]}, r"not \(6, 7\)"),
        ({"states": states, "wrist_images": images[:2]}, "2 images for 6"),
        ({"states": states, "chunk": 0}, "chunk must be"),
    ]:
        with pytest.raises(InputError, match=message):
            model.predict(images, texts, **options)
    assert_array_equal(model.predict([], [], states=states[:0]), np.empty((0, 8, 7)))
