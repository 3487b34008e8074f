import json

import pytest
from support import cli, tiny_text_encoder

import vlaprobe as vp
from vlaprobe.adapters.identity import identify
from vlaprobe.testing import assert_conforms

pytest.importorskip("transformers")


def save_encoder(folder, seed):
    tiny_text_encoder(folder, seed)
    return f"embedding,model={folder}"


def test_it_answers_with_a_training_goal_and_records_its_weights(tmp_path):
    policy = vp.load(save_encoder(tmp_path / "a", seed=0))
    rows = vp.parse(policy, split=["train", "combination"]).table()
    assert [(row["correct"], row["no_parse"]) for row in rows] == [(108, 0), (0, 0)]
    assert policy.parser.parse("") and policy.parser.parse("red " * 100)
    assert_conforms(policy, steps=2)
    before = identify(policy)
    assert identify(vp.load(save_encoder(tmp_path / "a", seed=1))) != before


def test_a_folder_that_is_no_encoder_is_refused(tmp_path):
    with pytest.raises(vp.InputError, match=r"has no .*config\.json"):
        vp.load(f"embedding,model={tmp_path}")


@pytest.mark.parametrize("name", ["model.safetensors", "tokenizer.json"])
@pytest.mark.parametrize("content", [b"cut", b"{}"])
def test_a_damaged_encoder_is_refused(tmp_path, name, content):
    policy = save_encoder(tmp_path, seed=0)
    (tmp_path / name).write_bytes(content)
    with pytest.raises(vp.InputError, match="cannot load"):
        vp.load(policy)


def test_missing_weights_are_refused_unless_they_are_never_used(tmp_path):
    from safetensors.torch import load, save_file

    policy, file = save_encoder(tmp_path, seed=0), tmp_path / "model.safetensors"
    weights = {name: one for name, one in load(file.read_bytes()).items() if "pooler" not in name}
    save_file(weights, file)
    vp.load(policy)
    del weights["embeddings.word_embeddings.weight"]
    save_file(weights, file)
    with pytest.raises(vp.InputError, match=r"missing: embeddings\.word_embeddings"):
        vp.load(policy)


@pytest.mark.peers
def test_the_manuals_comparison_of_minilm_with_keywords():
    splits = [f"--split={name}" for name in ("train", "paraphrase", "combination", "colour")]
    result = cli("parse", "keyword", "embedding", "--suite=axes", "--execute=20", "--format=json", *splits)
    rows = json.loads(result.stdout)
    assert [row["correct"] for row in rows] == [108, 36, 54, 0, 108, 52, 0, 0]
    assert [row["success"] for row in rows] == [20, 10, 20, 0, 20, 16, 0, 0]
