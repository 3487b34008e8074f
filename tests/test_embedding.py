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


@pytest.mark.peers
def test_the_manuals_comparison_of_minilm_with_keywords():
    splits = [f"--split={name}" for name in ("train", "paraphrase", "combination", "colour")]
    result = cli("parse", "keyword", "embedding", "--suite=axes", "--execute=20", "--format=json", *splits)
    rows = json.loads(result.stdout)
    assert [row["correct"] for row in rows] == [108, 36, 54, 0, 108, 52, 0, 0]
    assert [row["success"] for row in rows] == [20, 10, 20, 0, 20, 16, 0, 0]
