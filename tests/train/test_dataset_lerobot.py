"""LeRobot itself opens, edits and trains on what `vlaprobe demos` writes."""

import json
import subprocess
import sys

import numpy as np
import pytest
from support import CUBES

pytest.importorskip("lerobot.datasets")

from lerobot.datasets.dataset_tools import delete_episodes
from lerobot.datasets.lerobot_dataset import LeRobotDataset

import vlaprobe as vp
from vlaprobe.train.dataset import writer
from vlaprobe.train.dataset.manifest import read_dataset
from vlaprobe.train.demonstrations import Viewer, demonstrate

pytestmark = pytest.mark.peers

CAMERAS = {"main": (96, 96), "wrist": (96, 96)}
KEYS = {camera: f"observation.images.{camera}" for camera in CAMERAS}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(writer, "EPISODES_A_FILE", 2)
        return vp.demos(out=tmp_path_factory.mktemp("demos"), episodes=3, cameras=CAMERAS, progress=False)


@pytest.fixture(scope="module")
def policy(folder, tmp_path_factory):
    """Trained by LeRobot's own command."""
    out = tmp_path_factory.mktemp("act") / "out"
    act = {"type": "act", "device": "cpu", "push_to_hub": "false", "pretrained_backbone_weights": "null"}
    act |= {"chunk_size": 4, "n_action_steps": 4, "dim_model": 16, "n_heads": 2, "dim_feedforward": 16}
    options = {"dataset.repo_id": "local/demos", "dataset.root": folder, "output_dir": out, "steps": 3}
    options |= {"batch_size": 4, "num_workers": 0} | {f"policy.{key}": value for key, value in act.items()}
    command = [sys.executable, "-m", "lerobot.scripts.lerobot_train"]
    subprocess.run([*command, *(f"--{key}={value}" for key, value in options.items())], check=True)
    return vp.load(f"lerobot:{out}/checkpoints/last/pretrained_model,preset=bridge")


@pytest.mark.parametrize("backend", [None, "pyav"])
def test_lerobot_reads_what_the_adapter_would_show_the_policy(folder, policy, backend):
    shown = demonstrate(CUBES, 3, progress=False)
    rows = np.arange(len(shown))
    seen, (chunks, real) = Viewer(shown, policy).observe(rows), shown.chunks(rows, 2)
    dataset = LeRobotDataset(
        "local/demos", folder, delta_timestamps={"action": [0, 0.2]}, video_backend=backend
    )
    items = [dataset[row] for row in range(len(dataset))]
    assert [item["task"] for item in items] == seen.instruction
    np.testing.assert_array_equal([item["action"] for item in items], chunks)
    np.testing.assert_array_equal([item["action_is_pad"] for item in items], ~real)
    states = policy.inputs.state(seen.window)[:, -1].astype(np.float32)
    np.testing.assert_array_equal([item["observation.state"] for item in items], states)
    for camera, key in KEYS.items():
        frames, drawn = np.array([item[key].permute(1, 2, 0) for item in items]), seen.images[camera] / 255
        assert abs(frames - drawn).mean() < min(4 / 255, abs(frames[1:] - drawn[:-1]).mean())
        np.testing.assert_allclose(dataset.meta.stats[key]["mean"].ravel(), drawn.mean((0, 1, 2)), atol=0.02)


def test_the_policy_takes_no_privileged_column_and_runs(policy, tmp_path):
    assert set(policy.model.config.input_features) == {"observation.state", *KEYS.values()}
    assert set(policy.model.config.output_features) == {"action"}
    assert (policy.cameras, policy.action_space, policy.control_hz) == (CAMERAS, "bridge", writer.FPS)
    run = vp.run(policy, out=tmp_path, split="train", episodes=2, max_steps=8)
    assert [(row["n"], row["error"]) for row in json.loads(run.report("json"))] == [(2, 0)]


def test_lerobots_tools_edit_it(folder, tmp_path):
    shown = read_dataset(folder).demonstrations
    rest = delete_episodes(LeRobotDataset("local/demos", folder), [0], tmp_path / "rest", "local/rest")
    kept = shown.actions[shown.lengths[0] :]
    np.testing.assert_array_equal([rest[row]["action"] for row in range(len(rest))], kept)
    np.testing.assert_allclose(rest.meta.stats["action"]["mean"], kept.mean(axis=0), atol=1e-6)
