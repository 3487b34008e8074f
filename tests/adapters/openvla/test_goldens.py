"""Upstream's own outputs on the tiny checkpoint."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image
from scipy.special import logsumexp

pytest.importorskip("torch")

import torch

from vlaprobe.adapters.devices import exact_float32
from vlaprobe.adapters.openvla import OpenVLA, tokens
from vlaprobe.adapters.openvla.model import model_image
from vlaprobe.core.errors import InputError


def assert_within(actual, expected, tolerance):
    assert_allclose(actual, expected, rtol=0, atol=tolerance)


def test_prompt_ids(vla, golden):
    for i, instruction in enumerate(golden["instructions"]):
        assert tokens.prompt_ids(vla.tokenizer, instruction) == golden[f"input_ids_{i}"].tolist()


def test_pixels_features_and_patches(vla, golden, queries):
    images = torch.from_numpy(np.stack([model_image(image) for image in queries[0]])).to(vla.device)
    with torch.no_grad(), exact_float32():
        pixels = vla.network.pixel_values(images)
        assert_within(pixels[:, :, ::7, ::7].cpu(), golden["pixel_values"], 1e-5)
        assert_within(vla.network.vision_backbone(pixels)[:, ::15].cpu(), golden["vision_features"], 1e-4)
        assert_within(vla.network.patches(images)[:, ::15].cpu(), golden["projected_patches"], 1e-5)


@pytest.mark.parametrize("cases", [[0], [1], [2], [3], [4], [5], [0, 1, 2, 3, 4, 5], [5, 2, 2, 0] * 3])
def test_logits_alone_and_in_mixed_batches(vla, golden, queries, cases):
    logits = vla.logits(*([column[i] for i in cases] for column in queries))
    assert_within(logits[..., golden["logit_ids"]], golden["logits"][cases], 1e-4)
    assert_within(logsumexp(logits, axis=2), golden["logits_logsumexp"][cases], 1e-4)
    assert_array_equal(logits.argmax(axis=2), golden["action_token_ids"][cases])


def test_actions_under_each_set_of_statistics(vla, golden, queries):
    for dataset in set(golden["unnorm_keys"]):
        cases = golden["unnorm_keys"] == dataset
        assert_within(vla.predict(*queries, dataset=dataset)[cases], golden["actions"][cases], 1e-9)


def test_every_action_token(vla, golden):
    decoded = tokens.normalised_actions(golden["decode_token_ids"], vla.files.config)
    assert_within(decoded, golden["decode_normalized"], 1e-9)


def test_bfloat16_stays_near_and_keeps_rope_in_float32(tiny, golden, queries):
    vla = OpenVLA.load(tiny, dtype="bfloat16")
    assert vla.dtype == torch.bfloat16
    assert vla.network.language_model.model.rotary_emb.inv_freq.dtype == torch.float32
    assert_within(vla.logits(*queries)[:, 0, golden["logit_ids"]], golden["logits"][:, 0], 0.15)


def test_one_training_pass_gives_the_same_logits_and_gradients(tiny, golden, queries):
    vla = OpenVLA.load(tiny, dtype="float32")
    images = torch.from_numpy(np.stack([model_image(image) for image in queries[0][:3]])).to(vla.device)
    rows = [[*golden[f"input_ids_{i}"], *golden["action_token_ids"][i, :-1]] for i in range(3)]
    with exact_float32():
        logits = vla.network(images, rows, last=7)
    assert_within(logits.detach().cpu().numpy()[..., golden["logit_ids"]], golden["logits"][:3], 1e-4)
    logits.square().mean().backward()
    assert vla.network.vision_backbone.featurizer.patch_embed["proj"].weight.grad.any()


def test_pillow_images_and_empty_batches(vla, queries):
    image, text = queries[0][0], queries[1][:1]
    assert_array_equal(vla.logits([Image.fromarray(image).convert("RGBA")], text), vla.logits([image], text))
    assert vla.predict([], []).shape == (0, 7)


BLACK = np.zeros((8, 8, 3), np.uint8)


@pytest.mark.parametrize(
    ("images", "instructions", "message"),
    [
        ([BLACK], "a", "list of strings"),
        ([BLACK], [None], "list of strings"),
        ([BLACK], ["a", "b"], "1 images for 2"),
        ([BLACK / 255], ["a"], "uint8"),
        ([BLACK.T], ["a"], r"\(3, 8, 8\)"),
        ([BLACK], ["lift " * 3000], "too long"),
    ],
)
def test_bad_queries_are_refused(vla, images, instructions, message):
    with pytest.raises(InputError, match=message):
        vla.predict(images, instructions)
