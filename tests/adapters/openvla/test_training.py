"""`vlaprobe train openvla:…`."""

import json
import warnings

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support import cli

pytest.importorskip("peft")

import peft
import torch
from finetune_checks import SMALL, assert_overfits, assert_parts_add_up, assert_resumes, prepared

import vlaprobe as vp
from vlaprobe.adapters.openvla import OpenVLA, tokens
from vlaprobe.train.demonstrations import Viewer
from vlaprobe.train.openvla import OpenVLATrainModule


def test_run_takes_the_folder_with_no_option_from_anywhere(folder, tmp_path, monkeypatch):
    """The source is another robot's fine-tune, whose name says that it was cropped."""
    statistics = {"libero_goal": {"action": {"q01": [-0.9] * 7, "q99": [0.9] * 7}}}
    folder.update("dataset_statistics.json", **statistics)
    monkeypatch.chdir(tmp_path)
    options = ["--out=new--image_aug", "--episodes=1", "--steps=2", "--batch=1", "--workers=1"]
    result = cli("train", "openvla:checkpoint,dtype=bfloat16,rank=4", *options)
    assert (result.exit_code, result.stdout) == (0, "openvla:new--image_aug\n")
    monkeypatch.chdir("/")
    with warnings.catch_warnings(action="error", category=UserWarning):
        policy = vp.load(f"openvla:{(out := tmp_path / 'new--image_aug')}")
    assert (policy.crop, policy.provenance()["dataset"]) == (False, "vlaprobe")
    run = vp.run(policy, out=tmp_path / "run", split="train", episodes=1, max_steps=2)
    assert [row["error"] for row in json.loads(run.report("json"))] == [0]
    with pytest.raises(vp.InputError, match="itself a LoRA folder"):
        vp.fit(f"openvla:{out}", out=tmp_path / "again", **SMALL)


def test_the_adapter_and_peft_both_load_what_was_trained(tiny, tmp_path):
    """Taught its own greedy answer, the network in training gives the logits of the saved folder."""
    module, demos = prepared(OpenVLATrainModule(str(tiny), dtype="float32"))
    torch.manual_seed(0)
    for name, weights in module.named_parameters():
        assert weights.requires_grad == (".lora_" in name)
        if ".lora_B." in name:
            torch.nn.init.normal_(weights, std=0.1)
    module.save(tmp_path)
    policy = vp.load(f"openvla:{tmp_path},dtype=float32,device=cpu")
    batch = module.batch(np.random.default_rng(0), 3)
    obs = Viewer(demos, policy).observe(np.random.default_rng(0).integers(len(demos), size=3))
    logits = torch.from_numpy(policy.model.logits(obs.images["main"], obs.instruction))
    asked = [row[row >= 0][:-7].tolist() for row in batch["texts"]]
    texts = [prompt + answer for prompt, answer in zip(asked, logits.argmax(2).tolist(), strict=True)]
    by_peft = peft.PeftModel.from_pretrained(OpenVLA.load(tiny, "float32", "cpu").network, tmp_path)
    for network in (module.network, by_peft):
        torch.testing.assert_close(network(batch["images"], texts, 8)[:, :7], logits, atol=1e-3, rtol=0)


def test_the_targets_decode_to_the_demonstrated_actions(tiny):
    module, demos = prepared(OpenVLATrainModule(str(tiny)))
    files, targets = module.policy.model.files, module.batch(np.random.default_rng(0), 8)["targets"].numpy()
    statistics = files.statistics(None)
    decoded = tokens.unnormalise(tokens.normalised_actions(targets[:, :7], files.config), statistics)
    low, high = np.quantile(demos.actions, [0.01, 0.99], axis=0)
    wanted = demos.actions[np.random.default_rng(0).integers(len(demos), size=8)].clip(low, high)
    assert (abs(decoded - wanted) <= (high - low) / 250).all()
    assert (targets[:, 7] == module.policy.model.tokenizer.token_to_id("</s>")).all()


@settings(derandomize=True, deadline=None)
@given(st.floats(-2, 2))
def test_a_value_comes_back_from_its_token_within_half_a_bin(vla, value):
    token = tokens.action_tokens(np.array(value), vla.files.config)
    assert 32000 - 256 <= token < 32000
    assert abs(tokens.normalised_actions(token, vla.files.config) - np.clip(value, -1, 1)) < 1.001 / 255


def test_parts_of_a_batch_add_up(tiny):
    assert_parts_add_up(OpenVLATrainModule(str(tiny), dtype="float32"))


def test_an_interrupted_training_goes_on_to_the_same_weights(tiny, tmp_path, monkeypatch):
    assert_resumes(f"openvla:{tiny}", OpenVLATrainModule, tmp_path, monkeypatch)


@pytest.mark.peers
def test_it_overfits_two_demonstrations(tiny, tmp_path):
    assert_overfits(f"openvla:{tiny}", tmp_path, millimetres=1.5, steps=700, batch=4, learning_rate=8e-4)
