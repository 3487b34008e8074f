"""`Octo.predict`: its caches, its noise, and the inputs that it refuses."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

pytest.importorskip("torch")

import torch

from vlaprobe.adapters.octo import storage
from vlaprobe.adapters.octo.network import Network
from vlaprobe.adapters.octo.query import Episodes
from vlaprobe.adapters.octo.transformer import Group
from vlaprobe.core.errors import InputError

from . import files
from .files import FIXTURES, arguments, golden_cases

LEGACY = arguments([golden_cases("legacy")["no_wrist"]])
FRAMES = LEGACY["frames"]["primary"]
PICTURES = np.random.default_rng(0).integers(0, 256, (4, 64, 64, 3), np.uint8)
picks = st.integers(0, len(PICTURES) - 1)


@settings(derandomize=True, deadline=None, max_examples=15)
@given(st.lists(st.tuples(picks, picks, picks, st.booleans()), min_size=2, max_size=5))
def test_memory_never_changes_an_action(models, calls):
    model, episodes = models("legacy"), Episodes([np.random.default_rng(0)], [{}])
    for older, newer, goal, started in calls:
        inputs = LEGACY | {
            "frames": {"primary": PICTURES[None, [older, newer]]},
            "goal_images": {"primary": PICTURES[None, goal]},
            "real_frames": [[started, True]],
        }
        np.testing.assert_allclose(
            model.predict(**inputs, episodes=episodes), model.predict(**inputs), atol=1e-3
        )


def test_an_episode_embeds_each_frame_and_its_text_once(load):
    model, embedded = load(FIXTURES / "legacy"), []
    backbone = model.backend.network.octo_transformer
    for name in ("task_language_projection", "obs_primary_projection"):
        backbone.get_submodule(name).register_forward_hook(
            lambda *call, n=name: embedded.extend([n] * len(call[2]))
        )
    episodes = Episodes([np.random.default_rng(0)], [{}])
    for step in range(4):
        frames = {"primary": PICTURES[None, [max(step - 1, 0), step]]}
        model.predict(frames, ["5 6"], real_frames=[[step > 0, True]], episodes=episodes)
    assert embedded == ["task_language_projection"] + 4 * ["obs_primary_projection"]


def test_noise_is_fresh_unless_it_comes_from_an_episode(models):
    def predict(seeds):
        episodes = seeds and Episodes([np.random.default_rng(seed) for seed in seeds], [{} for _ in seeds])
        n = len(seeds or [0])
        return models("legacy").predict({"primary": FRAMES.repeat(n, 0)}, ["5"] * n, episodes=episodes)

    assert np.abs(predict(None) - predict(None)).max() > 0.01
    together = predict([1, 2])
    assert np.abs(together[0] - together[1]).max() > 0.01
    np.testing.assert_allclose(predict([2])[0], together[1], atol=1e-3)


def test_an_empty_batch(models):
    assert models("legacy").predict({"primary": FRAMES[:0]}, []).shape == (0, 4, 7)


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"frames": FRAMES}, "map a camera's name"),
        ({"frames": {}}, "needs the frames of a camera"),
        ({"frames": {"main": FRAMES}}, "valid: primary, wrist"),
        ({"frames": {"primary": FRAMES[0]}}, r"shape \(1, 2, 64, 64, 3\)"),
        ({"frames": {"primary": FRAMES[:, :, :32]}}, r"shape \(1, 2, 64, 64, 3\)"),
        ({"frames": {"primary": FRAMES / 255}}, "uint8"),
        ({"frames": {"primary": FRAMES.repeat(6, 1)}}, "from 1 to 10 frames"),
        ({"instructions": "5"}, "a list with a text"),
        ({"instructions": [5]}, "a list with a text"),
        ({"instructions": ["5", "6"]}, r"shape \(2, 2"),
        ({"instructions": [None]}, "needs a goal image"),
        ({"dataset": "bridge"}, "valid: bridge_dataset, fractal"),
        ({"real_frames": [True, True]}, "real_frames"),
        ({"real_cameras": {"wrist": [[True, True]]}}, "real_cameras"),
        ({"goal_images": {"wrist": FRAMES[:, 0]}}, "goal image 'wrist'"),
        ({"goal_images": {"primary": FRAMES}}, r"shape \(1, 64, 64, 3\)"),
        ({"noise": np.zeros((1, 20, 28))}, r"shape \(1, 21, 28\)"),
        ({"noise": np.full((1, 21, 28), np.nan)}, "finite"),
        ({"proprio": np.zeros((1, 2, 8))}, "reads no proprio"),
    ],
)
def test_bad_inputs_are_refused(models, change, cause):
    with pytest.raises(InputError, match=cause):
        models("legacy").predict(**LEGACY | change)


@pytest.mark.parametrize(
    ("change", "cause"), [({"proprio": None}, "needs proprio"), ({"noise": np.zeros(1)}, "takes no noise")]
)
def test_a_fine_tunes_inputs_are_checked(models, change, cause):
    with pytest.raises(InputError, match=cause):
        models("finetune").predict(**arguments([golden_cases("finetune")["basic"]]) | change)


def test_without_bridge_statistics_the_choices_are_listed(load, tmp_path):
    folder = files.copy_fixture("legacy", tmp_path)
    with files.editing(folder / "dataset_statistics.json") as statistics:
        del statistics["bridge_dataset"]
    with pytest.raises(InputError, match="fractal20220817_data, taco_play"):
        load(folder).predict(**LEGACY | {"dataset": None})


@pytest.mark.parametrize(("name", "case"), [("tiny", "goal_only"), ("finetune", "basic")])
@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_no_tensor_is_left_on_the_cpu(load, monkeypatch, name, case, dtype):
    """The meta device, like a GPU, refuses to compute with a tensor that is elsewhere."""
    monkeypatch.setattr("vlaprobe.adapters.devices.choose_device", lambda name: torch.device("meta"))
    monkeypatch.setattr(torch.Tensor, "cpu", lambda tensor: torch.zeros(tensor.shape, dtype=tensor.dtype))
    golden = golden_cases(name)[case]
    actions = load(FIXTURES / name, dtype=dtype).predict(**arguments([golden, golden]))
    assert actions.shape == (2, *golden["actions"].shape)


def test_every_parameter_can_be_trained(models):
    weights = storage.read_msgpack(files.weights_file(FIXTURES / "finetune"))
    network = Network.load(models("finetune").architecture, weights, "finetune")
    backbone, case = network.octo_transformer, golden_cases("finetune")["basic"]
    ids, mask, frames, proprio = (
        torch.tensor(case[key]) for key in ("input_ids", "attention_mask", "image_primary", "proprio")
    )
    valid = torch.ones(1, 1, dtype=torch.bool)
    observations = {
        "primary": Group(backbone.embed_frames("primary", torch.cat([frames, 0 * frames], -1))[None], valid),
        "proprio": Group(backbone.embed_proprio("proprio", proprio[None]), valid),
    }
    text = Group(backbone.embed_text("language", ids[None], mask[None]), valid[0])
    actions = network.heads_action(backbone(text, observations))
    np.testing.assert_allclose(actions.detach()[0], case["actions_normalized"], atol=2e-3)
    actions.square().sum().backward()
    assert all(value.grad is not None and value.grad.isfinite().all() for value in network.parameters())


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_on_a_cpu_batching_changes_no_bit(load, dtype):
    model, threads = load(FIXTURES / "legacy", dtype=dtype, device="cpu"), torch.get_num_threads()
    frames, texts = PICTURES[:, None].repeat(2, 1), np.array(["5", "6 7", "5", "8"])
    real = np.array([[row % 2, 1] for row in range(4)], bool)
    noise = np.random.default_rng(0).standard_normal((4, 21, 28))

    def predict(rows):
        return model.predict(
            {"primary": frames[rows]}, texts[rows], real_frames=real[rows], noise=noise[rows]
        )

    np.testing.assert_array_equal(predict(slice(None)), [predict([row])[0] for row in range(4)])
    assert torch.get_num_threads() == threads


@pytest.mark.parametrize(
    ("width", "native", "dtype"), [(24, True, "float32"), (192, False, "float32"), (192, True, "bfloat16")]
)
def test_auto_lowers_the_precision_only_where_it_pays(load, tmp_path, monkeypatch, width, native, dtype):
    monkeypatch.setattr(torch.cpu, "get_capabilities", lambda: {"avx512_bf16": native})
    folder = files.copy_fixture("legacy", tmp_path)
    with files.editing(folder / "config.json") as config:
        config["model"]["token_embedding_size"] = width
    files.refit(folder)
    assert load(folder, dtype="auto", device="cpu").backend.settings["dtype"] == dtype
