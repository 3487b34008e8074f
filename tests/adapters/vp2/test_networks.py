"""The packed passes, the decoding and the encoders, against the plain calls of transformers."""

import itertools

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

pytest.importorskip("torch")

import torch
import transformers

from vlaprobe.adapters.checkpoints import Checkpoint
from vlaprobe.adapters.vp2 import decoding, language, sequences
from vlaprobe.adapters.vp2.encoder import ImageEncoder
from vlaprobe.adapters.vp2.network import NetworkConfig, PromptedModel
from vlaprobe.adapters.vp2.pretrained import Pretrained
from vlaprobe.adapters.vp2.sequences import SequenceTree, Text, Turn

FRAMES = list(np.random.default_rng(0).integers(256, size=(6, 32, 32, 3), dtype=np.uint8))


def network_of(folder, dtype=torch.float32):
    model = language.LanguageModel(Pretrained(Checkpoint.open(folder)))
    network = PromptedModel(NetworkConfig(context_tokens=200, answer_tokens=8), model, None)
    network.precision = dtype
    return network


def plain(folder):
    return transformers.AutoModelForCausalLM.from_pretrained(folder, attn_implementation="eager")


def log_probability(model, context, tokens):
    logits = model(torch.tensor([[*context, *tokens]])).logits[0, len(context) - 1 : -1]
    return logits.log_softmax(1)[range(len(tokens)), list(tokens)].sum()


def random_tokens(*lengths):
    rng = np.random.default_rng(0)
    return [tuple(rng.integers(300, size=length).tolist()) for length in lengths]


def reading(network, rows):
    return decoding.prefill(network.language, [(None, network.language.embed(row)) for row in rows])


@pytest.mark.parametrize("kind", language.TYPES)
def test_a_packed_tree_has_the_loss_and_gradient_of_its_sequences(tiny, kind):
    network, model = network_of(getattr(tiny, kind)), plain(getattr(tiny, kind))
    a, b, c, d, e, f, g = random_tokens(5, 3, 1, 4, 7, 2, 6)
    branches = [
        SequenceTree([Text(c), Text(d, True)]),
        SequenceTree([Text(e)], [SequenceTree([Text(f), Text(g, True)])]),
    ]
    ours = network.loss(
        [SequenceTree([Text(a), Text(b, True)], branches), SequenceTree([Text(g), Text(a, True)])]
    )
    pairs = [(a, b), (a + b + c, d), (a + b + e + f, g), (g, a)]
    theirs = -sum(log_probability(model, *pair) for pair in pairs)
    torch.testing.assert_close(ours, theirs)
    (ours + theirs).backward()
    for mine, other in zip(network.language.model.parameters(), model.parameters(), strict=True):
        torch.testing.assert_close(mine.grad, other.grad, atol=1e-4, rtol=1e-3)


@pytest.mark.parametrize("kind", language.TYPES)
@torch.no_grad()
def test_cached_writing_and_scoring_equal_plain_passes(tiny, kind):
    network, model, rows = (
        network_of(getattr(tiny, kind)),
        plain(getattr(tiny, kind)),
        random_tokens(1, 32, 75),
    )
    network.language.pack(torch.float32)
    contexts, end = reading(network, rows), network.language.end
    greedy, beams = (decoding.beam_search(network.language, contexts, 5, width) for width in (1, 4))
    for row, context, (best,), answers in zip(rows, contexts, greedy, beams, strict=True):
        ids = torch.tensor([row])
        expected = model.generate(
            ids, attention_mask=torch.ones_like(ids), max_new_tokens=5, eos_token_id=end
        )
        assert best.tokens == tuple(expected[0, len(row) :].tolist())
        truth = [float(log_probability(model, row, answer.tokens)) for answer in answers]
        assert len(set(answers)) == 4 and truth == sorted(truth, reverse=True)
        assert [answer.log_probability for answer in answers] == pytest.approx(truth, abs=1e-4)
        scores = decoding.score(network.language, [(context, answer.tokens) for answer in answers])
        assert scores == pytest.approx(truth, abs=1e-4)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@torch.no_grad()
def test_no_bit_of_an_answer_depends_on_the_batch(tiny, dtype):
    network, rows = network_of(tiny.gpt2, dtype), random_tokens(*range(1, 80, 6))
    network.language.pack(dtype)
    with network.autocast():
        together = decoding.beam_search(network.language, reading(network, rows), 4, 3)
        assert together == [
            decoding.beam_search(network.language, reading(network, [row]), 4, 3)[0] for row in rows
        ]


def test_special_tokens_in_an_instruction_stay_text(tiny):
    model = network_of(tiny.gpt2).language
    assert 0 not in (tokens := model.line("a <|endoftext|> é")) and model.text(tokens) == "a <|endoftext|> é"


@settings(derandomize=True, deadline=None)
@given(st.lists(st.tuples(st.integers(0, 9), st.integers(1, 4)), min_size=1, max_size=9), st.integers(12, 70))
def test_each_action_is_a_target_once_after_the_goal_and_the_latest_turns_that_fit(sizes, room):
    numbers = itertools.count()

    def text(size):
        return Text(tuple(itertools.islice(numbers, size)))

    head, turns = text(3), [Turn([text(seen)], text(said)) for seen, said in sizes]
    trained = []
    for tree in sequences.plan_sequences([head], turns, room):
        for at, part in enumerate(tree.parts):
            if part.is_target:
                trained.append((part.tokens, [token for one in tree.parts[:at] for token in one.tokens]))
    expected = []
    for t, turn in enumerate(turns):
        windows = ([head, *sequences.flatten(turns[first:t]), *turn.observation] for first in range(t + 1))
        longest = next(window for window in windows if sequences.length(window) <= room)
        expected.append((turn.action.tokens, [token for one in longest for token in one.tokens]))
    assert trained == expected


def encoder_of(folder, grid=0, dtype=torch.float32):
    encoder = ImageEncoder(Pretrained(Checkpoint.open(folder)), 32, grid)
    encoder.freeze(dtype)
    return encoder


@pytest.mark.parametrize("kind", ["clip", "siglip", "resnet"])
@torch.no_grad()
def test_features_are_the_published_models(tiny, kind):
    model = transformers.AutoModel.from_pretrained(folder := getattr(tiny, kind))
    pixels = (
        torch.tensor((np.array(FRAMES) / 255 - [0.4, 0.5, 0.6]) / [0.2, 0.3, 0.4]).permute(0, 3, 1, 2).float()
    )
    output = model(pixels) if kind == "resnet" else model.get_image_features(pixels)
    torch.testing.assert_close(
        torch.stack(encoder_of(folder).features(FRAMES)), output.pooler_output.flatten(1)
    )
    cells = output.last_hidden_state
    top_right = (
        cells[..., :2, 2:].mean((2, 3)) if kind == "resnet" else cells[:, -16:][:, [2, 3, 6, 7]].mean(1)
    )
    torch.testing.assert_close(torch.stack(encoder_of(folder, 2).features(FRAMES))[:, 1::4], top_right)


def test_the_cache_changes_no_feature_and_is_kept_apart_by_encoder(tiny, tmp_path, monkeypatch):
    def features(*arguments, frames=FRAMES):
        return torch.stack(encoder_of(*arguments).features(frames))

    variants = [(tiny.clip,), (tiny.clip, 2), (tiny.clip, 0, torch.bfloat16), (tiny.siglip,)]
    expected = [features(*variant) for variant in variants]
    monkeypatch.setenv("VLAPROBE_FEATURES", str(tmp_path / "cache"))
    for variant, uncached in zip(variants, expected, strict=True):
        features(*variant, frames=FRAMES[3:4])
        assert torch.equal(features(*variant), uncached)
    files = list(tmp_path.glob("cache/*/*"))
    assert len(files) == len(variants) * len(FRAMES)
    for file in files:
        file.write_bytes(file.read_bytes()[:-3])
    assert torch.equal(features(tiny.clip), expected[0])
    encoder_of(tiny.clip).save(tmp_path / "saved")
    monkeypatch.setattr(ImageEncoder, "forward", None)  # a checkpoint's copy meets its training's features
    assert torch.equal(features(tmp_path / "saved"), expected[0])
