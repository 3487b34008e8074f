import json
import os
import shutil

import numpy as np
import pytest
from support import CUBES, Acts, cli, contents, tiny_text_encoder

import vlaprobe as vp
from vlaprobe.testing import assert_conforms

pytest.importorskip("accelerate")

from vlaprobe.train import finetune, loop
from vlaprobe.train.demonstrations import Viewer, demonstrate
from vlaprobe.train.reference import ReferenceTrainModule

SMALL = {"episodes": 2, "steps": 12, "batch": 4, "workers": 1, "progress": False}


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return f"reference,text_encoder={tiny_text_encoder(tmp_path_factory.mktemp('encoder'))}"


@pytest.fixture(scope="module")
def trained(model, tmp_path_factory):
    vp.fit(model, out=(folder := tmp_path_factory.mktemp("trained")), keep=[3], **SMALL)
    return folder


def test_the_command_prints_only_a_name_that_run_takes(model, tmp_path):
    result = cli("train", model, "--out", tmp_path / "new", "--episodes=1", "--steps=2", "--batch=2")
    assert (result.exit_code, result.stdout) == (0, f"reference:{tmp_path / 'new'}\n")
    assert "2/2 steps" in result.stderr
    run = vp.run(result.stdout.strip(), out=tmp_path / "run", split="train", episodes=2, max_steps=3)
    assert [row["error"] for row in json.loads(run.report("json"))] == [0]


def test_a_finished_folder_holds_the_checkpoints_and_the_losses(trained):
    files = contents(trained)
    checkpoint = {"config.json", "model.safetensors"}
    assert set(files) == {
        "training.json",
        "losses.csv",
        *checkpoint,
        *(f"step-3/{one}" for one in checkpoint),
    }
    assert files["model.safetensors"] != files["step-3/model.safetensors"]
    assert files["losses.csv"].decode().splitlines()[-1].startswith("12,")


def test_a_checkpoint_conforms(trained):
    assert_conforms(f"reference:{trained}", tolerance=0)


def test_an_interrupted_training_goes_on_to_the_same_weights(model, trained, tmp_path, monkeypatch):
    forward, calls = ReferenceTrainModule.forward, []

    def interrupted_once(self, batch):
        calls.append(None)
        if len(calls) == 8:
            raise KeyboardInterrupt
        return forward(self, batch)

    monkeypatch.setattr(loop, "SAVE_EVERY_SECONDS", 0)
    monkeypatch.setattr(ReferenceTrainModule, "forward", interrupted_once)
    with pytest.raises(KeyboardInterrupt):
        vp.fit(model, out=tmp_path, keep=[3], **SMALL)
    cut_short = tmp_path / ".states" / "checkpoint-8"
    cut_short.mkdir()
    (cut_short / "model.safetensors").write_bytes(b"cut")
    vp.fit(model, out=tmp_path, keep=[3], **SMALL)
    assert len(calls) == 13
    assert contents(tmp_path) == contents(trained)


@pytest.mark.parametrize("change", [{"steps": 13}, {"seed": 1}, {"learning_rate": 0.1}, {"suite": "axes"}])
def test_other_settings_never_overwrite_a_training(model, trained, change):
    before = contents(trained)
    with pytest.raises(vp.InputError, match=rf"other settings:\s+{next(iter(change))}: was"):
        vp.fit(model, out=trained, **SMALL | change)
    assert contents(trained) == before


def test_a_finished_training_notices_a_changed_source_without_loading_it(tmp_path, monkeypatch):
    encoder = tiny_text_encoder(tmp_path / "encoder")

    def fit():
        vp.fit(f"reference,text_encoder={encoder}", out=tmp_path / "out", **SMALL | {"steps": 1})

    fit()
    before = contents(tmp_path / "out")
    monkeypatch.setattr(ReferenceTrainModule, "prepare", lambda *_: pytest.fail("it was loaded"))
    fit()
    os.utime(encoder / "model.safetensors", (0, 0))
    (encoder / "notes.txt").write_text("not read")
    fit()
    tiny_text_encoder(encoder, seed=1)
    with pytest.raises(vp.InputError, match=r"its text_encoder, .*encoder, has changed"):
        fit()
    (encoder / "model.safetensors").unlink()
    with pytest.raises(vp.InputError, match="has changed"):
        fit()
    shutil.rmtree(encoder)
    fit()
    assert contents(tmp_path / "out") == before


def test_a_training_that_noted_no_sources_is_still_finished(model, trained, tmp_path):
    out = shutil.copytree(trained, tmp_path / "old")
    settings = json.loads((out / "training.json").read_text())
    del settings["sources"]
    (out / "training.json").write_text(json.dumps(settings))
    before = contents(out)
    assert vp.fit(model, out=out, **SMALL) == f"reference:{out}"
    assert contents(out) == before


def test_a_second_training_is_refused_while_the_first_runs(model, trained, tmp_path, monkeypatch):
    (tmp_path / ".lock").touch()  # as a kill leaves it
    refusals = []

    def with_a_rival(method):
        def call(*arguments):
            with pytest.raises(vp.InputError, match="another training is running") as refusal:
                vp.fit(model, out=tmp_path, **SMALL)
            refusals.append(refusal)
            return method(*arguments)

        return call

    for name in ("prepare", "save"):
        monkeypatch.setattr(ReferenceTrainModule, name, with_a_rival(getattr(ReferenceTrainModule, name)))
    vp.fit(model, out=tmp_path, keep=[3], **SMALL)
    assert len(refusals) == 3
    assert contents(tmp_path) == contents(trained)


def test_a_step_that_can_no_longer_be_kept_is_named(model, trained, caplog):
    vp.fit(model, out=trained, keep=[3, 5], **SMALL)
    assert caplog.messages == ["step 5 was not kept: training had already passed it"]


def test_a_checkpoint_finds_a_relative_encoder_from_another_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    tiny_text_encoder(tmp_path / "encoder")
    policy = vp.fit(
        "reference,text_encoder=encoder", out=tmp_path / "my model, small", **SMALL | {"steps": 1}
    )
    monkeypatch.chdir(tmp_path / "encoder")
    assert vp.load(policy).config.text_encoder == str(tmp_path / "encoder")


@pytest.mark.parametrize("name", ["lr=0.1,batch=4", "new "])
def test_a_folder_that_run_could_not_name_is_refused_before_training(model, name, tmp_path):
    with pytest.raises(vp.InputError, match="`run` could not take"):
        vp.fit(model, out=tmp_path / name, **SMALL)
    assert not contents(tmp_path)


def test_a_folder_of_other_files_is_left_alone(model, tmp_path):
    (tmp_path / "config.json").write_text("mine")
    with pytest.raises(vp.InputError, match="holds other files"):
        vp.fit(model, out=tmp_path, **SMALL)
    assert contents(tmp_path) == {"config.json": b"mine"}


def test_a_loss_that_is_not_finite_leaves_no_checkpoint(model, tmp_path, monkeypatch):
    forward = ReferenceTrainModule.forward
    monkeypatch.setattr(
        ReferenceTrainModule, "forward", lambda self, batch: forward(self, batch) * float("nan")
    )
    with pytest.raises(vp.RunStoppedError, match="no longer finite"):
        vp.fit(model, out=tmp_path, **SMALL)
    assert set(contents(tmp_path)) == {"training.json"}


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["oracle"], "unknown model to train 'oracle'"),
        (["reference:some/where"], "takes no source"),
        (["reference,width=3"], "unknown option 'width'"),
        (["reference", "--steps=0"], "steps: Input should be greater"),
        (["reference", "--steps=5", "--keep=6"], "from 1 to 5"),
        (["reference", "--device=tpu"], "cpu or cuda"),
        (["reference,text_encoder=/no/such"], "no checkpoint folder"),
    ],
)
def test_bad_input_is_refused_before_anything_is_written(arguments, cause, tmp_path):
    result = cli("train", *arguments, "--out", tmp_path / "new" / "deeper")
    assert result.exit_code == 2 and cause in result.stderr
    assert not (tmp_path / "new").exists()


@pytest.mark.parametrize(("share", "rendered_again"), [(0.25, False), (0, True)])
def test_cached_images_are_the_viewer_s(share, rendered_again, monkeypatch):
    monkeypatch.setattr(finetune, "_SHARE_OF_MEMORY", share)
    demos, rendered = demonstrate(CUBES, 2, workers=1, progress=False), []
    policy = Acts(None, cameras={"main": (24, 32), "wrist": (16, 16)}, frame_window=3)
    policy.prepare_frame = lambda camera, frame: rendered.append(camera) or frame
    rows = np.array([5, 0, demos.lengths[0] + 1, 5, 4])
    expected, viewer = Viewer(demos, policy).observe(rows), finetune.CachingViewer(demos, policy, 2)
    for _ in range(2):
        rendered.clear()
        obs = viewer.observe(rows)
        np.testing.assert_equal((obs.images, vars(obs.window)), (expected.images, vars(expected.window)))
    assert bool(rendered) == rendered_again
