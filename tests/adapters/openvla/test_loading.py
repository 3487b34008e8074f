"""Other sizes and layouts load; damaged and look-alike folders are refused."""

import hashlib
import json
import math

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

pytest.importorskip("torch")

import torch

from vlaprobe.adapters import devices
from vlaprobe.adapters.openvla import OpenVLA
from vlaprobe.adapters.openvla.files import ModelFiles
from vlaprobe.adapters.openvla.network import Network
from vlaprobe.adapters.openvla.vision import TowerSize
from vlaprobe.core.errors import InputError

SHARD = "model-00002-of-00003.safetensors"
RELEASED_INVENTORY = "99212ba7b2a20bff01a94924f778724810deca58ecd0cfc4beddd9b81bd1398f"


def test_the_full_size_inventory_loads_from_a_file(folder):
    folder.update(
        "config.json", text_config={"model_type": "llama", "vocab_size": 32064, "pad_token_id": 32000}
    )
    config = ModelFiles.open(folder.path).config
    assert config.llama.rms_norm_eps == 1e-6
    network = Network(config, TowerSize(1024, 4096, 24), TowerSize(1152, 4304, 27))
    shapes = {name: list(tensor.shape) for name, tensor in sorted(network.state_dict().items())}
    lines = "\n".join(f"{name} {shape}" for name, shape in shapes.items())
    assert hashlib.sha256(lines.encode()).hexdigest() == RELEASED_INVENTORY

    header, end = {}, 0
    for name, shape in shapes.items():
        start, end = end, end + 2 * math.prod(shape)
        header[name] = {"dtype": "BF16", "shape": shape, "data_offsets": [start, end]}
    text = json.dumps(header).encode()
    with (folder.path / "model.safetensors").open("wb") as file:
        file.write(len(text).to_bytes(8, "little") + text)
        file.truncate(file.tell() + end)  # sparse, so it takes no disk
    found = ModelFiles.open(folder.path).empty_network().state_dict()
    (folder.path / "model.safetensors").unlink()
    assert (len(found), sum(tensor.numel() for tensor in found.values())) == (982, 7_541_237_184)


def test_an_unsharded_file_gives_the_same_logits(folder, vla, queries):
    folder.save_unsharded(folder.tensors())
    assert_allclose(OpenVLA.load(folder.path, "float32").logits(*queries), vla.logits(*queries), atol=1e-5)


def test_other_sizes_with_grouped_queries_batch_as_they_run_alone(folder, queries):
    sizes = {"hidden_size": 48, "intermediate_size": 40, "num_hidden_layers": 2, "rope_theta": 500.0}
    folder.resize((16, 24, 2), (32, 17, 3), num_attention_heads=4, num_key_value_heads=2, **sizes)
    vla = OpenVLA.load(folder.path, "float32")
    assert vla.network.language_model.model.rotary_emb.inv_freq[3].item() == pytest.approx(500**-0.5)
    alone = [vla.logits([image], [text])[0] for image, text in zip(*queries, strict=True)]
    assert_allclose(vla.logits(*queries), alone, atol=1e-4)


def test_a_fine_tunes_statistics_replace_the_base_models(folder, vla, queries):
    folder.update("dataset_statistics.json", bridge_orig={"action": {"q01": [-2] * 4, "q99": [2] * 4}})
    tuned = OpenVLA.load(folder.path, "float32")
    tokens = vla.logits(*queries).argmax(axis=2)[:, :4]
    assert_allclose(tuned.predict(*queries), 2 * (31872 - tokens.clip(31745, 31999)) * 2 / 255)
    with pytest.raises(InputError, match=r"valid: bridge_orig$"):
        tuned.predict(*queries, dataset="taco_play")


def test_the_tokenizers_saved_padding_and_truncation_are_ignored(folder, vla, queries):
    tokenizer = type(vla.tokenizer).from_file(str(folder.path / "tokenizer.json"))
    tokenizer.enable_padding(length=64)
    tokenizer.enable_truncation(8)
    tokenizer.save(str(folder.path / "tokenizer.json"))
    assert_array_equal(OpenVLA.load(folder.path, "float32").predict(*queries), vla.predict(*queries))


def test_the_checkpoints_code_is_not_run(folder):
    for name in ("configuration_prismatic.py", "modeling_prismatic.py", "processing_prismatic.py"):
        (folder.path / name).write_text("raise SystemExit('executed')")
    assert OpenVLA.load(folder.path).max_batch >= 1


def test_the_batch_shrinks_with_memory_and_weights_that_do_not_fit_are_refused(tiny, monkeypatch):
    monkeypatch.setattr(devices, "free_bytes", lambda device: 8_000_000)
    assert 1 <= OpenVLA.load(tiny, "bfloat16").max_batch < 128
    monkeypatch.setattr(devices, "free_bytes", lambda device: 1_000_000)
    with pytest.raises(InputError, match="not enough memory"):
        OpenVLA.load(tiny)


@pytest.mark.parametrize(
    ("name", "tensor", "message"),
    [
        ("projector.fc2.bias", None, "missing: projector.fc2.bias"),
        ("language_model.lm_head.weight", None, "missing: language_model.lm_head.weight"),
        ("vision_backbone.featurizer.blocks.0.mlp.fc1.weight", None, "fc1.weight is missing"),
        ("vision_backbone.featurizer.blocks.3.ls1.scale_factor", None, "missing: .*scale_factor"),
        ("action_head.weight", torch.ones(2), "unexpected: action_head.weight"),
        ("projector.fc2.bias", torch.ones(5), r"fc2.bias is \[5\], not \[24\]"),
        ("projector.fc2.bias", torch.ones(24, dtype=torch.int8), "quantised"),
    ],
)
def test_wrong_tensors_are_refused(folder, name, tensor, message):
    tensors = folder.tensors() | {name: tensor}
    folder.save_unsharded({name: tensor for name, tensor in tensors.items() if tensor is not None})
    with pytest.raises(InputError, match=message):
        OpenVLA.load(folder.path)


def test_weights_that_are_not_numbers_give_no_action(folder, queries):
    folder.save_unsharded(folder.tensors() | {"projector.fc2.bias": torch.full([24], np.nan)})
    with pytest.raises(FloatingPointError, match="not finite"):
        OpenVLA.load(folder.path).predict(*queries)


@pytest.mark.parametrize(
    "name",
    [SHARD, "config.json", "preprocessor_config.json", "tokenizer.json", "model.safetensors.index.json"],
)
@pytest.mark.parametrize(
    ("fault", "message"), [("cut", "cut off"), ("pointer", "Git LFS"), ("gone", "has n")]
)
def test_damaged_files_are_refused_by_name(folder, name, fault, message):
    path = folder.path / name
    if fault == "gone":
        path.unlink()
    else:
        pointer = b"version https://git-lfs.github.com/spec/v1\noid sha256:0\nsize 1\n"
        path.write_bytes(path.read_bytes()[:-100] if fault == "cut" else pointer)
    with pytest.raises(InputError, match=message) as refusal:
        OpenVLA.load(folder.path)
    assert name in str(refusal.value)


@pytest.mark.parametrize(
    ("name", "key", "value"),
    [
        ("config.json", "model_type", "prismatic"),
        ("config.json", "vision_backbone_id", "siglip-vit-so400m"),
        ("config.json", "llm_backbone_id", "vicuna-v15-7b"),
        ("config.json", "use_fused_vision_backbone", False),
        ("config.json", "image_resize_strategy", "letterbox"),
        ("config.json", "quantization_config", {"load_in_4bit": True}),
        ("preprocessor_config.json", "image_resize_strategy", "resize-crop"),
    ],
)
def test_other_architectures_are_refused(folder, name, key, value):
    folder.update(name, **{key: value})
    with pytest.raises(InputError, match=key):
        OpenVLA.load(folder.path)


@pytest.mark.parametrize(
    "part", ["action_head", "proprio_projector", "noisy_action_projector", "vision_backbone"]
)
def test_oft_is_refused(folder, part):
    (folder.path / f"{part}--150000_checkpoint.pt").touch()
    with pytest.raises(InputError, match="OpenVLA-OFT"):
        OpenVLA.load(folder.path)


def test_a_prismatic_run_is_pointed_to_the_converter(tmp_path):
    (tmp_path / "config.json").write_text('{"vla": {}}')
    with pytest.raises(InputError, match="convert"):
        OpenVLA.load(tmp_path)


@pytest.mark.parametrize(
    "setting",
    [
        {"attn_implementation": "flash_attention_2"},
        {"is_causal": False},
        {"sliding_window": 8},
        {"return_dict": False},
    ],
)
def test_a_checkpoint_cannot_choose_how_transformers_runs(folder, vla, queries, setting):
    folder.update("config.json", text_config=folder.read("config.json")["text_config"] | setting)
    one = [part[:1] for part in queries]
    assert_allclose(OpenVLA.load(folder.path, "float32").logits(*one), vla.logits(*one), atol=1e-5)


@pytest.mark.parametrize(
    ("name", "settings", "message"),
    [
        ("config.json", {"n_action_bins": 1}, "1 action bins"),
        ("config.json", {"pad_to_multiple_of": 32000}, "do not fit a vocabulary"),
        (
            "config.json",
            {"text_config": {"vocab_size": 32064, "intermediate_size": -1}},
            "describes no Llama",
        ),
        ("config.json", {"text_config": {"vocab_size": 1024}}, "the model knows 1024"),
        ("tokenizer.json", {"post_processor": None}, "start a text with <s>"),
        ("preprocessor_config.json", {"tvf_normalize_params": [{}, {}]}, "found no 'mean'"),
        (
            "preprocessor_config.json",
            {"tvf_normalize_params": [{"mean": [0] * 3, "std": [0] * 3}] * 2},
            "positive deviations",
        ),
    ],
)
def test_settings_that_cannot_be_right_are_refused(folder, name, settings, message):
    folder.update(name, **settings)
    with pytest.raises(InputError, match=message):
        OpenVLA.load(folder.path)


def test_a_statistics_file_that_is_not_there_is_not_called_damaged(tiny, tmp_path):
    with pytest.raises(InputError, match=r"cannot read .*No such file"):
        ModelFiles.open(tiny, statistics=tmp_path / "absent.json")
