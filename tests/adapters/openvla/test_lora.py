"""A LoRA folder acts as its base model with the update added."""

import json

import pytest
from numpy.testing import assert_allclose

pytest.importorskip("torch")

import torch
from safetensors.torch import save_file

from vlaprobe.adapters.openvla import OpenVLA, OpenVLAPolicy
from vlaprobe.core.errors import InputError

CONVOLUTION = "vision_backbone.featurizer.patch_embed.proj"
LAYERS = [CONVOLUTION, "projector.fc3", "language_model.model.layers.1.mlp.up_proj", "language_model.lm_head"]


@pytest.fixture
def pairs(folder):
    torch.manual_seed(0)
    weights, tensors = folder.tensors(), {}
    for layer in LAYERS:
        outputs, *inputs = weights[f"{layer}.weight"].shape
        tensors[f"{layer}.lora_A.weight"] = torch.randn(4, *inputs) / 10
        tensors[f"{layer}.lora_B.weight"] = torch.randn(outputs, 4, *[1] * (len(inputs) - 1)) / 10
    return tensors


@pytest.fixture
def adapter(tmp_path, tiny, folder):
    def write(tensors, **config):
        path = tmp_path / "adapter"
        path.mkdir()
        config = {
            "peft_type": "LORA",
            "r": 4,
            "lora_alpha": 2,
            "base_model_name_or_path": str(tiny),
            **config,
        }
        (path / "adapter_config.json").write_text(json.dumps(config))
        (path / "dataset_statistics.json").write_text(json.dumps(folder.read("config.json")["norm_stats"]))
        save_file(
            {f"base_model.model.{k}": v for k, v in tensors.items()}, path / "adapter_model.safetensors"
        )
        return path

    return write


@pytest.mark.parametrize(("rslora", "scale"), [(False, 0.5), (True, 1.0)])
def test_it_equals_the_merged_folder(adapter, pairs, folder, vla, queries, rslora, scale):
    merged = {name: tensor.float() for name, tensor in folder.tensors().items()}
    head = merged["language_model.lm_head.weight"].mul_(0.5).clone()
    for layer in LAYERS:
        down, up = pairs[f"{layer}.lora_A.weight"], pairs[f"{layer}.lora_B.weight"].squeeze()
        merged[f"{layer}.weight"] += scale * torch.einsum("or,r...->o...", up, down)
    folder.save_unsharded(merged)
    path = adapter(pairs | {"language_model.lm_head.base_layer.weight": head}, use_rslora=rslora)
    logits = OpenVLA.load(path, "float32").logits(*queries)
    assert_allclose(logits, OpenVLA.load(folder.path, "float32").logits(*queries), atol=1e-4)
    assert abs(logits - vla.logits(*queries)).max() > 0.1


def test_the_base_and_the_statistics_can_be_named(adapter, pairs, tiny, tmp_path):
    path = adapter(pairs, base_model_name_or_path=str(tmp_path / "moved"))
    statistics = (path / "dataset_statistics.json").rename(tmp_path / "statistics.json")
    with pytest.raises(InputError, match="statistics=FILE"):
        OpenVLA.load(path, base=tiny)
    with pytest.raises(InputError, match="base=FOLDER"):
        OpenVLA.load(path, statistics=statistics)
    provenance = OpenVLAPolicy(path, base=tiny, statistics=statistics, crop=False).provenance()
    assert provenance["base"] == OpenVLAPolicy(tiny).provenance()["checkpoint"] != provenance["checkpoint"]
    with pytest.raises(InputError, match="applies to a LoRA folder"):
        OpenVLA.load(tiny, base=tiny)


def test_its_crop_is_recorded_or_asked_for(adapter, pairs):
    path = adapter(pairs)
    with pytest.raises(InputError, match="Add crop=true"):
        OpenVLAPolicy(path)
    (path / "vlaprobe.json").write_text('{"format": 1, "crop": true}')
    assert OpenVLAPolicy(path).crop is True


@pytest.mark.parametrize(
    ("config", "message"),
    [
        ({"use_dora": True}, "use_dora"),
        ({"peft_type": "LOHA"}, "peft_type"),
        ({"init_lora_weights": "pissa_niter_4"}, "init_lora_weights"),
        ({"alpha_pattern": {"fc3": 8}}, "alpha_pattern"),
        ({"r": 8}, "wrong shape"),
        ({"target_modules": ["fc3", "up_proj"]}, "missing: .*layers.0.mlp.up_proj"),
    ],
)
def test_an_update_that_would_merge_wrongly_is_refused(adapter, pairs, config, message):
    with pytest.raises(InputError, match=message):
        OpenVLA.load(adapter(pairs, **config))


@pytest.mark.parametrize(
    ("names", "message"),
    [
        ([], "no LoRA tensors"),
        (["projector.fc3.lora_A.weight"], "missing"),
        (["x.lora_A.weight"], "unexpected"),
    ],
)
def test_the_bare_base_is_never_run(adapter, names, message):
    with pytest.raises(InputError, match=message):
        OpenVLA.load(adapter({name: torch.ones(4, 24) for name in names}))


@pytest.mark.peers
def test_what_peft_saves_acts_as_peft_does(tiny, tmp_path, folder, queries):
    peft = pytest.importorskip("peft")
    vla = OpenVLA.load(tiny, "float32", fused=False)
    targets = ["qkv", "proj", "fc1", "fc2", "fc3", "q", "kv", "q_proj", "v_proj", "down_proj", "lm_head"]
    torch.manual_seed(0)
    config = peft.LoraConfig(r=4, lora_alpha=1, target_modules=targets, init_lora_weights=False)
    peft.get_peft_model(vla.network, config).save_pretrained(tmp_path / "lora")
    (tmp_path / "lora/dataset_statistics.json").write_text(
        json.dumps(folder.read("config.json")["norm_stats"])
    )
    merged = OpenVLA.load(tmp_path / "lora", "float32", base=tiny)
    assert_allclose(merged.logits(*queries), vla.logits(*queries), atol=1e-4)
