"""Trained planners in the simulator, and their checkpoints."""

import json
import shutil
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from support import cli

import vlaprobe as vp
from vlaprobe.testing import assert_conforms

pytest.importorskip("accelerate")

import torch
import transformers

from vlaprobe.adapters.planner import PlanObservation
from vlaprobe.adapters.vp2 import decoding, planners
from vlaprobe.adapters.vp2.decoding import Beam
from vlaprobe.adapters.vp2.few_shot import _Decoder
from vlaprobe.adapters.vp2.sequences import Turn, plan_sequences

FIRST_FORMAT = Path(__file__).parent / "format-1"
FRAMES = np.random.default_rng(0).integers(256, size=(5, 32, 32, 3), dtype=np.uint8)
GOAL = "put the red cube in the tray"
SKILLS = ("open the left box", "close the left box", "open the front box", "take the red cube", "done")


def play(policy, out, suite="cubes", episodes=4):
    run = vp.run(policy, suite, out=out, split="train", episodes=episodes, workers=1, progress=False)
    return list(run.episodes())


def log_probabilities(planner):
    """Of each of `SKILLS` in turn, through the planner's own cache."""
    memory, found = {}, []
    for t, skill in enumerate(SKILLS):
        planner.plan(PlanObservation([GOAL], {"main": FRAMES[t, None]}, [SKILLS[:t]], [memory], [], (), []))
        language = planner.planner.language
        with torch.inference_mode():
            found += decoding.score(language, [(memory["context"].prefix, language.line(skill))])
    return found


@pytest.fixture(scope="module")
def trained(train):
    """Models that have learnt four episodes of `cubes`."""
    plan = {"suite": "cubes", "episodes": 4, "steps": 120, "batch": 4, "learning_rate": 5e-3}
    return {
        name: train(name, "freeze_encoder=true,prompt_size=2", **plan)
        for name in ("vp2", "captions", "saycan")
    }


@pytest.mark.parametrize(
    "policy",
    [
        "vp2:{vp2}",
        "captions:{captions}",
        "ignore:{saycan}",
        "saycan:{saycan}",
        "saycan:{saycan},affordances=oracle",
    ],
)
def test_a_trained_planner_does_cubes(trained, policy, tmp_path):
    assert [row["outcome"] for row in play(policy.format(**trained), tmp_path)] == ["success"] * 4


def test_only_oracle_affordances_are_privileged(trained, train):
    blind = train("saycan", "affordances=oracle")
    names = [
        f"saycan:{trained['saycan']}",
        f"saycan:{trained['saycan']},affordances=oracle",
        f"saycan:{blind}",
    ]
    assert [vp.load(name).privileged for name in names] == [False, True, True]
    with pytest.raises(vp.InputError, match="no trained affordances"):
        vp.load(f"saycan:{blind},affordances=trained")


def test_affordances_overrule_the_language_model(trained, tmp_path, monkeypatch):
    def against_taking(network, questions):
        return [-100.0 * skill.startswith("take") for _, skill in questions]

    monkeypatch.setattr(planners, "_log_affordances", against_taking)
    (row,) = play(f"saycan:{trained['saycan']}", tmp_path, episodes=1)
    assert not any(skill.startswith("take") for skill in row["skills"])


@pytest.mark.parametrize("seed", range(5))
def test_the_best_product_is_found_without_judging_every_line(seed, monkeypatch):
    rng, judged = np.random.default_rng(seed), []
    said, affordable = -np.sort(rng.exponential(4, (8, 10))), -rng.exponential(2, (8, 10))

    def look_up(network, questions):
        judged.extend(questions)
        return [affordable[view, skill] for view, skill in questions]

    monkeypatch.setattr(planners, "_prefill_images", lambda *_: range(8))
    monkeypatch.setattr(planners, "_log_affordances", look_up)
    written = [[Beam((k,), value) for k, value in enumerate(row)] for row in said]
    chosen = planners._most_promising(None, written, SimpleNamespace(text=max), written)
    assert chosen == (said + affordable).argmax(1).tolist() and len(judged) < said.size


def test_a_planner_conforms(trained):
    assert_conforms(f"vp2:{trained['vp2']},other_images=true", steps=40, tolerance=0)


@pytest.mark.parametrize("context", [1000, 70])
def test_a_planner_has_the_contexts_of_its_training(train, context):
    planner = vp.load(f"vp2:{train('vp2', f'context_tokens={context},freeze_language=true')},dtype=float32")
    network = planner.planner
    turns = [
        Turn([seen], network.line(skill))
        for seen, skill in zip(network.visual_prompts(FRAMES), SKILLS, strict=True)
    ]
    trees = list(plan_sequences(network.head(GOAL), turns, network.room))
    assert (len(trees) > 1) == (context == 70)
    assert sum(log_probabilities(planner)) == pytest.approx(-float(network.loss(trees)), abs=1e-3)


def test_the_first_format_still_opens_and_means_the_same():
    expected = json.loads((FIRST_FORMAT / "expected.json").read_text())
    assert log_probabilities(vp.load(f"vp2:{FIRST_FORMAT},dtype=float32")) == pytest.approx(
        expected, abs=1e-3
    )


@pytest.mark.parametrize(
    ("file", "content", "cause"),
    [
        ("config.json", '{"format": "vlaprobe-planner-2"}', "a newer vlaprobe"),
        ("config.json", '{"format": "vlaprobe-planner-1", "model": "ignore", "networks": {}}', "of ignore"),
        ("config.json", '{"format": "vlaprobe-planner-1", "model": "vp2", "networks": {}}', "no planner"),
        ("planner/prompts.safetensors", "cut", "cut off or damaged"),
        ("planner/language/model.safetensors", "cut", "cannot load"),
        ("planner/encoder/model.safetensors", None, "has no model.safetensors"),
    ],
)
def test_a_damaged_checkpoint_is_refused(file, content, cause, tmp_path):
    path = shutil.copytree(FIRST_FORMAT, tmp_path / "copy") / file
    path.write_text(content) if content else path.unlink()
    result = cli("run", f"vp2:{tmp_path / 'copy'}", "--out", tmp_path / "run")
    assert result.exit_code == 2 and cause in result.stderr


@pytest.fixture(scope="module")
def few_shot(tiny, tmp_path_factory):
    folder = tmp_path_factory.mktemp("few-shot")
    return vp.fit(
        f"saycan-few-shot,language_model={tiny.t5}", "pantry", out=folder, episodes=8, progress=False
    )


def test_few_shot_prompts_hold_the_nearest_examples_that_fit(few_shot):
    goal, rng = "put the red cube on the scale, then in the tray", np.random.default_rng(0)
    prompts = [vp.load(few_shot + more).prompt(goal, rng) for more in (",shots=3", ",context_tokens=1", "")]
    counts = [prompt.count("Example: ") for prompt in prompts]
    assert counts[:2] == [3, 0] and counts[2] > 3
    assert "scale" in prompts[0].splitlines()[1] and prompts[0].endswith(f"task.\n{goal}")


@torch.no_grad()
def test_few_shot_scores_are_those_of_plain_passes(few_shot, tiny):
    planner = vp.load(f"{few_shot},dtype=float32")
    plain = transformers.T5ForConditionalGeneration.from_pretrained(tiny.t5)
    prompt, encode = torch.tensor([[5, 6, 7]]), planner._tokenizer.encode
    answer = _Decoder(planner.model, [5, 6, 7])
    # Each history follows one of the rows scored before it, or none.
    for history in [[], SKILLS[1:2], [SKILLS[1], SKILLS[0]], ["done"]]:
        so_far = "".join(f"{n}. {skill} " for n, skill in enumerate(history, 1)) + f"{len(history) + 1}."
        skills, expected = SKILLS[: 3 - len(history)], []
        for skill in skills:
            labels = torch.tensor([encode(so_far) + encode(skill)])
            logits = plain(prompt, labels=labels).logits.log_softmax(2)
            expected.append(float(logits.gather(2, labels[..., None])[0, -len(encode(skill)) :].sum()))
        assert planner.scores(answer, history, skills) == pytest.approx(expected, abs=1e-3)


def test_few_shot_says_only_what_is_possible(few_shot, tmp_path):
    (row,) = play(few_shot, tmp_path, "pantry", episodes=1)
    assert row["skills"] and row["cause"] not in ("impossible_step", "unparsable_step")
