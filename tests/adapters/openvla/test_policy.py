"""The policy's image steps, defaults and record."""

import json
from types import SimpleNamespace

import numpy as np
import pytest
from numpy.testing import assert_array_equal

pytest.importorskip("torch")

from support import cli

from vlaprobe.adapters.openvla import OpenVLAPolicy
from vlaprobe.core.errors import InputError
from vlaprobe.testing import assert_conforms


@pytest.fixture(scope="module")
def policy(tiny):
    return OpenVLAPolicy(tiny, dtype="float32")


def assert_near_tensorflows(frame, expected):
    levels = np.abs(frame.astype(int) - expected)
    assert levels.max() <= 16
    assert levels.mean() <= 1.2


def test_frames_are_prepared_as_for_bridge(policy, golden):
    assert policy.cameras == {"main": (480, 640)}
    assert_near_tensorflows(policy.prepare_frame("main", golden["image_0"]), golden["eval_bridge"])


def test_a_run_folder_named_for_augmentation_is_cropped(folder, golden):
    folder.update("dataset_statistics.json", mine=folder.read("config.json")["norm_stats"]["bridge_orig"])
    policy = OpenVLAPolicy(folder.path.rename(folder.path.with_name("run--image_aug--500_chkpt")))
    frame = np.ascontiguousarray(golden["image_1"][::-1, ::-1])
    assert_near_tensorflows(policy.prepare_frame("main", frame), golden["eval_libero_cropped"])


def test_actions_are_the_models_own_under_bridges_statistics(policy, vla, queries):
    frames = np.stack([policy.prepare_frame("main", image) for image in queries[0]])
    actions = policy.act(SimpleNamespace(images={"main": frames}, instruction=queries[1]))
    assert_array_equal(actions, vla.predict(frames, queries[1], "bridge_orig"))


def test_provenance_follows_the_weights_and_the_settings(policy, folder):
    def record(**settings):
        return json.dumps(OpenVLAPolicy(folder.path, **{"dtype": "float32", **settings}).provenance())

    assert record() == json.dumps(policy.provenance())
    records = {record(), record(crop=True), record(dtype="bfloat16"), record(dataset="fractal20220817_data")}
    shard = folder.path / "model-00002-of-00003.safetensors"
    content = bytearray(shard.read_bytes())
    content[-1002] ^= 1
    shard.unlink()
    shard.write_bytes(content)
    assert len(records | {record()}) == 5


def test_libero_s_statistics_bring_its_conventions(folder, golden, queries):
    bounds = {"q01": [-0.9] * 6 + [0], "q99": [0.9] * 6 + [1], "mask": [True] * 6 + [False]}
    folder.update("dataset_statistics.json", libero_goal_no_noops={"action": bounds})
    policy = OpenVLAPolicy(folder.path, dtype="float32")
    assert (policy.action_space, policy.control_hz, policy.cameras) == ("libero", 20, {"main": (256, 256)})
    upright = golden["image_1"][::-1]
    assert_near_tensorflows(policy.prepare_frame("main", upright), golden["eval_libero_cropped"])
    actions = policy.act(SimpleNamespace(images={"main": queries[0]}, instruction=queries[1]))
    own = policy.model.predict(*queries)
    assert_array_equal(actions[:, :6], own[:, :6])
    assert_array_equal(actions[:, 6], np.where(own[:, 6] > 0.5, -1, 1))


def test_another_robots_actions_are_refused_before_the_weights_are_read(folder):
    libero = {"q01": [-0.9] * 3 + [-0.1] * 3 + [0], "q99": [0.9] * 3 + [0.1] * 3 + [1]}
    folder.update("dataset_statistics.json", robomimic={"action": libero})
    (folder.path / "model.safetensors.index.json").unlink()
    with pytest.raises(InputError, match="another robot"):
        OpenVLAPolicy(folder.path)


@pytest.mark.parametrize(
    "key", ["crop", "preset", "fused", "dtype", "device", "dataset", "revision", "statistics"]
)
def test_a_bad_setting_is_refused(tiny, key):
    with pytest.raises(InputError, match="nonsense"):
        OpenVLAPolicy(tiny, **{key: "nonsense"})


def test_every_split_runs_from_the_command_line(policy, tiny, tmp_path):
    result = cli("run", f"openvla:{tiny}", "--out", tmp_path, "--episodes", 1, "--max-steps", 2)
    assert result.exit_code == 0, result.output
    lines = cli("episodes", tmp_path).stdout.splitlines()
    steps = {episode["split"]: episode["steps"] for episode in map(json.loads, lines)}
    assert steps == {"train": 2, "paraphrase": 2, "combination": 2}
    assert policy.provenance()["checkpoint"] in next(tmp_path.glob("policies/*.json")).read_text()


def test_it_conforms(policy):
    assert_conforms(policy, steps=2)
