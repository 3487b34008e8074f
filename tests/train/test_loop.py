"""The loop on a toy model, and the folders that 4079b24 wrote for it, through transformers' Trainer.

`format-1` holds that training twice: finished, and stopped in its fourth step. The Trainer's files that
nothing reads, `rng_state.pth` and `training_args.bin`, are left out.
"""

import shutil
from pathlib import Path

import pytest
from support import contents

import vlaprobe as vp

pytest.importorskip("accelerate")

import torch
from safetensors.torch import load_file, save_file

from vlaprobe.adapters.checkpoints import Checkpoint
from vlaprobe.train import loop
from vlaprobe.train.folder import TrainingFolder
from vlaprobe.train.module import TrainConfig, TrainContext, TrainModule
from vlaprobe.train.run import run_training


class Toy(TrainModule):
    def __init__(self, stop_at=None):
        super().__init__()
        self.stop_at, self.calls = stop_at, 0

    def prepare(self, context):
        self.sources = {"source": Checkpoint.open("source")}
        width = self.sources["source"].json("config.json")["width"]
        self.layers = torch.nn.Sequential(torch.nn.Linear(2, width), torch.nn.LayerNorm(width))

    def batch(self, rng, size):
        return {"x": torch.tensor(rng.normal(size=(size, 2))).float()}

    def forward(self, batch):
        self.calls += 1
        if self.calls == self.stop_at:
            raise KeyboardInterrupt
        return (self.layers(batch["x"]) - 3 * batch["x"][:, :1]).square().sum()

    def save(self, folder):
        save_file(self.state_dict(), folder / "model.safetensors")


def fit(module, out, steps=6):
    config = TrainConfig(episodes=1, steps=steps, batch=4, learning_rate=0.1, weight_decay=0.5)
    context = TrainContext(None, config, 0, torch.device("cpu"), 1, False)
    run_training(TrainingFolder(out), module, context, dict(config), ())
    return module.calls


@pytest.fixture(autouse=True)
def in_a_copy(tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(Path(__file__).parent / "format-1", tmp_path / "copy"))


@pytest.mark.parametrize(("out", "steps_left"), [("new", 6), ("unfinished", 3)])
def test_a_training_ends_with_the_weights_that_the_trainer_gave(out, steps_left):
    assert fit(Toy(), out) == steps_left
    torch.testing.assert_close(load_file(f"{out}/model.safetensors"), load_file("finished/model.safetensors"))
    ours, theirs = (Path(one, "losses.csv").read_text().split()[1:] for one in (out, "finished"))
    for line, expected in zip(ours, theirs, strict=True):
        assert list(map(float, line.split(","))) == pytest.approx(list(map(float, expected.split(","))), 1e-4)


def test_an_earlier_finished_folder_opens_and_notices_a_changed_source():
    before = contents(Path("finished"))
    assert fit(Toy(), "finished") == 0
    Path("source/config.json").write_text('{"width": 4}')
    with pytest.raises(vp.InputError, match="its source, source, has changed"):
        fit(Toy(), "finished")
    assert contents(Path("finished")) == before


def test_a_resume_between_two_logged_steps_changes_no_loss(monkeypatch):
    monkeypatch.setattr(loop, "_LOSSES_LOGGED", 2)
    monkeypatch.setattr(loop, "SAVE_EVERY_SECONDS", 0)
    fit(Toy(), "straight")
    with pytest.raises(KeyboardInterrupt):
        fit(Toy(stop_at=5), "resumed")
    assert sorted(one.name for one in Path("resumed/.states").iterdir()) == ["checkpoint-3", "checkpoint-4"]
    assert fit(Toy(), "resumed") == 2
    assert contents(Path("resumed")) == contents(Path("straight"))


@pytest.mark.parametrize("draft", [".draft", ".vlaprobe-draft-abc"])
def test_the_draft_of_a_killed_training_is_no_obstacle_and_is_removed(draft):
    Path("new", draft).mkdir(parents=True)
    Path("new", draft, "training.json").write_text("{")
    fit(Toy(), "new")
    assert {one.name for one in Path("new").iterdir()} == {"training.json", "losses.csv", "model.safetensors"}
