"""The adapter, driven by the real runner."""

import functools
import json
from pathlib import Path

import numpy as np
import pytest
from click.testing import CliRunner

pytest.importorskip("torch")

from huggingface_hub import hf_hub_download
from local_hub import serving_hub

import vlaprobe
from vlaprobe.adapters import images
from vlaprobe.adapters.octo import Octo, OctoPolicy
from vlaprobe.cli import main
from vlaprobe.core.errors import InputError
from vlaprobe.testing import assert_conforms

from . import files
from .files import FIXTURES, editing

LEGACY = FIXTURES / "legacy"


@pytest.fixture
def make(tokenizer):
    return functools.partial(OctoPolicy, tokenizer=tokenizer)


@pytest.fixture
def drive(tmp_path, monkeypatch):
    """Run an episode of each split, and return the observation and `predict`'s arguments at each query."""

    def drive(policy, steps=3):
        calls, act, predict = [], policy.act, Octo.predict

        def spy(model, frames, instructions, **others):
            calls[-1].update(frames=frames, instructions=instructions, **others)
            return predict(model, frames, instructions, **others)

        monkeypatch.setattr(Octo, "predict", spy)
        monkeypatch.setattr(policy, "act", lambda obs: calls.append({"obs": obs}) or act(obs))
        vlaprobe.run(
            policy, suite="cubes", out=tmp_path / "run", episodes=1, max_steps=steps, batch=3, workers=1
        )
        return calls

    return drive


def widowx_fine_tune(parent, proprio=7, padded=False, wrist_in_data=True):
    """The 1.0 fixture as a fine-tune on this robot: one set of statistics, and proprio."""
    folder = files.copy_fixture("legacy", parent)
    with editing(folder / "dataset_statistics.json") as statistics:
        action = statistics["bridge_dataset"]["action"]
        statistics.clear()
        spread = [0.0 if padded and index == 6 else 1.0 for index in range(proprio)]
        statistics.update(action=action, proprio={"mean": [0.0] * proprio, "std": spread})
    with editing(folder / "example_batch.msgpack") as example:
        example["observation/proprio"] = np.zeros((1, 2, proprio), np.float32)
        example["observation/pad_mask_dict/image_wrist"] = np.full((1, 2), wrist_in_data)
    with editing(folder / "config.json") as config:
        tokenizer = {"name": "LowdimObsTokenizer", "kwargs": {"obs_keys": ["proprio"]}}
        config["model"]["observation_tokenizers"]["proprio"] = tokenizer
    files.refit(folder)
    return folder


@pytest.mark.parametrize("name", ["tiny", "legacy"])
def test_every_split_runs_through_the_command_line(tmp_path, tokenizer, name):
    policy, out = f"octo:{FIXTURES / name},tokenizer={tokenizer}", str(tmp_path / "run")
    result = CliRunner().invoke(main, ["run", policy, "--out", out, "--episodes", "1", "--max-steps", "2"])
    assert result.exit_code == 0, result.output
    rows = json.loads(CliRunner().invoke(main, ["report", out, "--format", "json"]).stdout)
    assert [(row["split"], row["n"], row["error"], row["missing"]) for row in rows] == [
        (split, 1, 0, 0) for split in ("train", "paraphrase", "combination")
    ]


def test_the_defaults_are_upstreams_bridge_evaluation(make, drive):
    policy = make(LEGACY)
    assert (policy.frame_window, policy.ensemble_decay, policy.execute_steps) == (2, 0.0, None)
    assert policy.cameras == {"main": (480, 640)}
    calls = drive(policy)
    first, second = calls[:2]
    assert list(first["frames"]) == ["primary"]
    assert (first["dataset"], first["goal_images"]) == ("bridge_dataset", None)
    assert first["instructions"] == first["obs"].instruction
    assert (first["real_frames"][0].tolist(), second["real_frames"][0].tolist()) == (
        [False, True],
        [True] * 2,
    )
    assert sum(len(call["obs"]) for call in calls) == 9


def test_only_the_main_camera_is_cropped_and_only_on_request(make):
    frame = np.random.default_rng(0).integers(0, 256, (48, 80, 3), np.uint8)
    plain, cropping = make(LEGACY), make(LEGACY, crop=True, wrist=True)
    np.testing.assert_array_equal(plain.prepare_frame("main", frame), images.resize(frame, (64, 64)))
    np.testing.assert_array_equal(
        cropping.prepare_frame("main", frame), images.resize(frame, (64, 64), crop=True)
    )
    np.testing.assert_array_equal(cropping.prepare_frame("wrist", frame), images.resize(frame, (32, 32)))


def test_goal_images_replace_the_instruction(make, drive):
    calls = drive(make(LEGACY, goal_image=True, wrist=True, execute_steps=2, window=3), steps=4)
    assert sorted(step for call in calls for step in call["obs"].step) == [0, 0, 0, 2, 2, 2]
    call = calls[0]
    assert set(call["instructions"]) == {None}
    assert call["frames"]["wrist"].shape[1:] == (3, 32, 32, 3)
    assert (call["goal_images"]["primary"] != call["frames"]["primary"][:, -1]).any()


@pytest.mark.parametrize(
    ("size", "layout", "parts"),
    [(7, None, ["ee_pos", "ee_rpy"]), (8, None, ["ee_pos", "ee_rpy", "pad"]), (7, "joints", ["joints"])],
)
def test_a_fine_tune_gets_its_proprio(make, drive, tmp_path, size, layout, parts):
    call = drive(make(widowx_fine_tune(tmp_path, size, padded=size == 8), proprio=layout), steps=2)[-1]
    fields = {name: value[0] for name, value in vars(call["obs"]).items() if isinstance(value, np.ndarray)}
    expected = np.hstack([*((fields | {"pad": 0})[part] for part in parts), fields["gripper"]])
    np.testing.assert_array_equal(call["proprio"][0, -1], expected)


@pytest.mark.parametrize("wrist_in_data", [True, False])
def test_a_fine_tune_gets_the_cameras_of_its_data(make, tmp_path, wrist_in_data):
    folder = widowx_fine_tune(tmp_path, wrist_in_data=wrist_in_data)
    assert ("wrist" in make(folder).cameras) == wrist_in_data
    with editing(folder / "dataset_statistics.json") as statistics:
        statistics["my_data"] = {part: statistics.pop(part) for part in list(statistics)}
    assert ("wrist" in make(folder).cameras) == wrist_in_data


def test_an_outage_does_not_hide_a_fine_tunes_settings_or_later_steps(make, tmp_path):
    folder = widowx_fine_tune(tmp_path)
    with serving_hub(folder, tmp_path / "cache") as hub:
        for file in filter(Path.is_file, folder.rglob("*")):
            hf_hub_download("lab/tuned", file.relative_to(folder).as_posix())
        hub.failing = "/"
        with pytest.raises(InputError, match=r"finetune_config.json.*HTTP 503.*add normalization="):
            make("lab/tuned")
        with pytest.raises(InputError, match=r"HTTP 503.*add step=N"):
            make("lab/tuned", normalization="normal")
        assert make("lab/tuned", normalization="normal", step=270000).provenance()["step"] == 270000


@pytest.mark.parametrize(("size", "layout"), [(8, None), (9, None), (7, "padded_pose"), (7, "quaternion")])
def test_proprio_that_this_robot_cannot_give_is_refused(make, tmp_path, size, layout):
    with pytest.raises(InputError, match=r"pose.*joints"):
        make(widowx_fine_tune(tmp_path, size), proprio=layout)


@pytest.mark.parametrize(("name", "dataset"), [("finetune", None), ("tiny", "synthetic_4dof")])
def test_another_robots_actions_are_refused(make, name, dataset):
    with pytest.raises(InputError, match="meant for another robot"):
        make(FIXTURES / name, dataset=dataset)


@pytest.mark.parametrize(
    "settings",
    [
        {"backend": "tensorflow"},
        {"dtype": "int8"},
        {"device": "abacus"},
        {"normalization": "minmax"},
        {"window": 11},
        {"window": 1.5},
        {"execute_steps": 0},
        {"execute_steps": 5},
        {"execute_steps": 2, "ensemble_decay": 0.1},
        {"ensemble_decay": "fast"},
        {"wrist": "no"},
        {"proprio": "pose"},
    ],
    ids=str,
)
def test_bad_settings_are_named(make, settings):
    with pytest.raises(InputError, match=next(iter(settings))):
        make(LEGACY, **settings)


def test_provenance_tells_weights_and_settings_apart(make, tmp_path):
    folder = files.copy_fixture("legacy", tmp_path)
    assert make(folder).provenance() == make(LEGACY).provenance()
    changes = [{}, {"crop": True}, {"wrist": True}, {"goal_image": True}, {"window": 1}, {"execute_steps": 1}]
    changes += [{"ensemble_decay": 0.5}, {"dtype": "bfloat16"}]
    records = [make(LEGACY, **change).provenance() for change in changes]
    with editing(files.weights_file(folder)) as weights:
        name = next(iter(weights))
        weights[name] = weights[name] + 1
    records.append(make(folder).provenance())
    assert len(set(map(json.dumps, records))) == len(records)


def test_it_conforms(make):
    assert_conforms(make(LEGACY, device="cpu"), steps=3)  # a GPU rounds differently in each batch size
