"""`vlaprobe train octo:…`."""

import dataclasses
import json
import os
import subprocess
from pathlib import Path

import numpy as np
import pytest
from support import cli, contents

pytest.importorskip("accelerate")

import torch
from finetune_checks import SMALL, assert_overfits, assert_parts_add_up, assert_resumes, prepared

import vlaprobe as vp
from vlaprobe.adapters.octo import storage
from vlaprobe.train.demonstrations import Viewer
from vlaprobe.train.octo import OctoTrainModule

from . import files
from .files import FIXTURES, editing

UPSTREAM = os.environ.get("OCTO_PYTHON")


@pytest.fixture(scope="module")
def model(tokenizer):
    return f"octo:{FIXTURES / 'legacy'},tokenizer={tokenizer}"


def regression(parent, name="L1ActionHead", proprio=8):
    """The fine-tune fixture, with its 14 action dimensions, reading a state that this robot has."""
    folder = files.copy_fixture("finetune", parent)
    with editing(folder / "example_batch.msgpack") as example:
        example["observation/proprio"] = np.zeros((1, 1, proprio), np.float32)
    with editing(folder / "config.json") as config:
        config["model"]["heads"]["action"]["name"] = name
        config["dataset_kwargs"]["action_proprio_normalization_type"] = "bounds"
    files.refit(folder)
    return folder


def test_run_takes_the_folder_with_no_option(model, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    options = ["--out=new", "--episodes=1", "--steps=2", "--batch=2", "--keep=1", "--workers=1"]
    result = cli("train", f"{model},wrist=true,window=3", *options)
    assert (result.exit_code, result.stdout) == (0, "octo:new\n")
    monkeypatch.chdir("/")
    for name, step in {"new": 2, "new/step-1": 1}.items():
        policy = vp.load(f"octo:{tmp_path / name}")
        assert (list(policy.cameras), policy.frame_window, policy.model.step) == (["main", "wrist"], 3, step)
    run = vp.run(policy, out=tmp_path / "run", split="train", episodes=1, max_steps=2)
    assert [row["error"] for row in json.loads(run.report("json"))] == [0]
    before = storage.read_msgpack(files.weights_file(FIXTURES / "legacy"))
    after = storage.read_msgpack(tmp_path / "new/2/default/checkpoint")
    unchanged = {name for name in before if np.array_equal(before[name], after[name])}
    assert unchanged == {name for name in before if name.startswith(files.T5)}


@pytest.mark.parametrize(("name", "proprio"), [("L1ActionHead", 8), ("MSEActionHead", 7)])
def test_the_loss_is_the_error_of_the_adapters_own_answers(tmp_path, tokenizer, name, proprio):
    """At each step of a window, the adapter is asked with the frames up to that step."""
    source = regression(tmp_path, name, proprio)
    module, demos = prepared(OctoTrainModule(str(source), window=2, tokenizer=str(tokenizer)))
    (saved := tmp_path / "saved").mkdir()
    module.save(saved)
    rows, errors = np.random.default_rng(0).integers(len(demos), size=40), []
    steps = demos.locate(rows)[1]
    assert 0 in steps and demos.lengths[0] - 1 in rows
    for window, some in [(2, rows), (1, rows[steps > 0] - 1)]:
        policy = vp.load(f"octo:{saved},window={window}")
        chunks, real = demos.chunks(some, 10)
        answers = policy.act(Viewer(demos, policy).observe(some))
        errors += [((answers - chunks) / [*demos.actions.std(axis=0)[:6], 1])[real]]
    expected = 14 * np.mean(abs(np.concatenate(errors)) ** (1 if name == "L1ActionHead" else 2))
    assert module(module.batch(np.random.default_rng(0), 40)).item() == pytest.approx(expected, rel=1e-4)


def test_parts_of_a_batch_add_up(tokenizer):
    assert_parts_add_up(OctoTrainModule(str(FIXTURES / "legacy"), noise_draws=2, tokenizer=str(tokenizer)))


def test_an_interrupted_training_goes_on_to_the_same_weights(model, tmp_path, monkeypatch):
    assert_resumes(model, OctoTrainModule, tmp_path, monkeypatch)


def test_a_dataset_trains_as_the_same_demonstrations_in_memory_do(model, tmp_path):
    def demos(name, **options):
        return vp.demos(
            out=tmp_path / name, episodes=1, cameras={"main": (16, 16)}, progress=False, **options
        )

    vp.fit(model, out=tmp_path / "made", **SMALL)
    vp.fit(model, out=tmp_path / "read", demos=demos("same"), **SMALL | {"episodes": None})
    made, read = contents(tmp_path / "made"), contents(tmp_path / "read")
    assert [name for name in made if made[name] != read[name]] == ["training.json"]
    moved = (tmp_path / "same").rename(tmp_path / "moved")
    vp.fit(model, "cubes", out=tmp_path / "read", demos=moved, **SMALL)
    for change, cause in [
        ({"demos": demos("other", noise=0.5)}, r"other settings:\s+demos: was"),
        ({"demos": None}, r"other settings:\s+demos: was"),
        ({"suite": "axes"}, "leave out --suite"),
        ({"episodes": 2}, "holds 1 episodes, not 2"),
    ]:
        with pytest.raises(vp.InputError, match=cause):
            vp.fit(model, out=tmp_path / "read", **SMALL | {"demos": moved} | change)


@pytest.mark.parametrize(
    ("source", "cause"),
    [
        (lambda _: FIXTURES / "finetune", "14 numbers of proprio"),
        (lambda _: f"{FIXTURES / 'legacy'},window=11", "from 1 to 10"),
        (lambda parent: f"{regression(parent)},wrist=true", "no wrist camera"),
        (lambda parent: f"{regression(parent)},noise_draws=2", "takes no noise"),
    ],
)
def test_bad_input_is_refused_before_anything_is_written(source, cause, tokenizer, tmp_path):
    result = cli(
        "train", f"octo:{source(tmp_path)},tokenizer={tokenizer}", "--out", tmp_path / "new", "--workers=1"
    )
    assert result.exit_code == 2 and cause in result.stderr
    assert not (tmp_path / "new").exists()


def quick_diffusion(parent):
    """`tiny` with small images, and a wider head: its own 48 units can hardly carry 28 noisy values."""
    folder = files.copy_fixture("tiny", parent)
    with editing(folder / "example_batch.msgpack") as example:
        for name in ("observation/image_primary", "task/image_primary"):
            example[name] = example[name][..., :64, :64, :]
    with editing(folder / "config.json") as config:
        config["model"]["heads"]["action"]["kwargs"].update(hidden_dim=128, n_diffusion_samples=16)
    files.refit(folder)
    return folder


@pytest.mark.peers
def test_it_overfits_two_demonstrations(tokenizer, tmp_path):
    model = f"octo:{quick_diffusion(tmp_path)},tokenizer={tokenizer}"
    assert_overfits(model, tmp_path, millimetres=3, steps=2000, batch=8, learning_rate=2e-3)


@pytest.mark.peers
@pytest.mark.skipif(not UPSTREAM, reason="OCTO_PYTHON is not set")
@pytest.mark.parametrize("source", [lambda _: FIXTURES / "tiny", lambda _: FIXTURES / "legacy", regression])
def test_upstream_loads_the_result_and_finds_the_same_loss(source, tokenizer, tmp_path):
    wrist = source is not regression
    name = f"octo:{source(tmp_path)},tokenizer={tokenizer},window=2,wrist={wrist}"
    vp.fit(name, out=(out := tmp_path / "out"), keep=[1], **SMALL)
    module, _ = prepared(OctoTrainModule(str(out)))
    architecture = module.policy.model.architecture
    batches = (module.batch(np.random.default_rng(seed), 3) for seed in range(100))
    batch = next(one for one in batches if not one["real_frames"].all())
    ours = {key: tensor.numpy() for key, tensor in batch.items()}
    chunks = (3, 2, architecture.head.action_horizon, -1)
    theirs = {
        "observation/timestep_pad_mask": ours["real_frames"],
        "task/language_instruction/input_ids": ours["text_ids"],
        "task/language_instruction/attention_mask": ours["text_mask"],
        "task/pad_mask_dict/language_instruction": np.ones(3, bool),
        "action": ours["actions"].reshape(chunks),
        "action_pad_mask": ours["weights"].reshape(chunks) > 0,
    }
    for group in architecture.images:
        theirs[f"observation/image_{group.cameras[0]}"] = ours[f"pixels/{group.name}"][..., :3]
    if "proprio" in ours:
        theirs["observation/proprio"] = ours["proprio"]
    if "noise" in ours:
        theirs |= {"times": ours["times"][None], "noise": np.moveaxis(ours["noise"], 2, 0)}
    np.savez(tmp_path / "batch.npz", **theirs)
    (tmp_path / "t5.json").write_text(json.dumps(dataclasses.asdict(architecture.text.t5)))
    printed = subprocess.check_output(
        [UPSTREAM, Path(__file__).with_name("upstream_loss.py"), out], text=True
    )
    with torch.no_grad():
        print(loss := module(batch).item(), printed)
    assert loss == pytest.approx(float(printed.split()[-1]), rel=1e-5)
