"""Every model and every ablation trains, changes the weights that it should, and runs."""

import json

import pytest
from support import cli

import vlaprobe as vp

pytest.importorskip("accelerate")

import safetensors.torch
import torch
from finetune_checks import assert_sources_are_noted

from vlaprobe.train import loop
from vlaprobe.train.vp2.module import PlannerTrainModule

LANGUAGE, EMBEDDINGS, ENCODER = "language/", "wte.weight", "encoder/"
VISUAL, ACTIONS = "visual.layers.0.weight", "tasks.actions"
ALL = {LANGUAGE, EMBEDDINGS, ENCODER, VISUAL}


def weights_of(folder):
    return {
        f"{file.relative_to(folder)}:{name}": tensor
        for role in ("planner", "captioner", "affordance")
        for file in (folder / role).rglob("*.safetensors")
        for name, tensor in safetensors.torch.load_file(file).items()
    }


def changed(first, second):
    first, second = weights_of(first), weights_of(second)
    return [name for name in first if not torch.equal(first[name], second[name])]


def errors_in_a_run(policy, out):
    return vp.run(policy, "pantry", out=out, split="train", episodes=1, workers=1, progress=False).new_errors


@pytest.mark.parametrize(
    ("options", "moving"),
    [
        ("", ALL),
        ("encoder={resnet},image_size=32", ALL),
        (
            "encoder={siglip},freeze_encoder=true,image_size=16,grid=2,freeze_embeddings=true",
            {LANGUAGE, VISUAL},
        ),
        ("freeze_language=true", {ENCODER, VISUAL, ACTIONS}),
        ("prompt_size=1,pretrained=false", ALL),
        ("auxiliary=inverse_dynamics", {*ALL, ACTIONS, "tasks.inverse_dynamics"}),
        ("auxiliary=captions,alpha=1", {*ALL, ACTIONS, "tasks.captions"}),
        ("auxiliary=goal,context_tokens=70", {*ALL, ACTIONS, "tasks.goal"}),
    ],
)
def test_an_ablation_trains_what_it_should(tiny, train, options, moving, tmp_path):
    folder = train("vp2", options.format(**vars(tiny)), keep=[1])
    names = " ".join(changed(folder / "step-1", folder))
    assert {part for part in {*ALL, ACTIONS, *moving} if part in names} == moving
    assert not errors_in_a_run(f"vp2:{folder}", tmp_path)


def test_prompts_start_from_a_captioners_and_language_from_scratch(tiny, train):
    captions = train("captions", "prompt_size=3")
    # The warm-up's first step has a rate of zero.
    first = weights_of(train("vp2", f"prompts_from={captions},pretrained=false", steps=1))
    given = {
        name.partition("/")[2]: one for name, one in weights_of(captions).items() if "captioner/" in name
    }
    same = {name: torch.equal(one, first[f"planner/{name}"]) for name, one in given.items()}
    assert all(equal for name, equal in same.items() if LANGUAGE not in name)
    name = "transformer.h.0.mlp.c_fc.weight"
    published = safetensors.torch.load_file(tiny.gpt2 / "model.safetensors")[name]
    assert not torch.allclose(first[f"planner/language/model.safetensors:{name}"], published, atol=0.01)


def test_the_defaults_are_the_papers_and_epochs_follow_the_demonstrations(tiny, tmp_path):
    result = cli("train", f"ignore,language_model={tiny.gpt2}", "--episodes=2", "--out", tmp_path)
    assert (result.exit_code, result.stdout) == (0, f"ignore:{tmp_path}\n")
    settings = json.loads((tmp_path / "training.json").read_text())
    assert [settings[key] for key in ("steps", "batch", "learning_rate", "weight_decay")] == [
        13,
        8,
        5e-5,
        1e-3,
    ]


def test_an_interrupted_training_goes_on_to_the_same_weights(train, tmp_path, monkeypatch):
    whole, forward, calls = train("saycan", steps=5), PlannerTrainModule.forward, []

    def interrupted_once(self, batch):
        calls.append(None)
        if len(calls) == 4:
            raise KeyboardInterrupt
        return forward(self, batch)

    monkeypatch.setattr(loop, "SAVE_EVERY_SECONDS", 0)
    monkeypatch.setattr(PlannerTrainModule, "forward", interrupted_once)
    with pytest.raises(KeyboardInterrupt):
        train("saycan", out=tmp_path, steps=5)
    assert not changed(whole, train("saycan", out=tmp_path, steps=5)) and len(calls) == 6
    assert_sources_are_noted(tmp_path, ["encoder", "language_model"])


@pytest.mark.parametrize(
    ("model", "cause"),
    [
        ("vp2,alpha=0.5", "alpha has no effect without auxiliary="),
        ("vp2,auxiliary=dance", "'inverse_dynamics', 'captions' or 'goal'"),
        ("vp2,prompt_size=0", "prompt_size=0"),
        ("vp2,prompts_from=x,prompt_size=5", "prompt_size has no effect"),
        ("vp2,prompts_from={gpt2}", "see `vlaprobe train captions`"),
        ("vp2,encoder={gpt2}", "type of image encoder"),
        ("vp2,encoder={clip},image_size=20", "a multiple of 8"),
        ("ignore,encoder={clip}", "unknown option 'encoder'"),
        ("ignore,language_model={t5}", "type of language model"),
        ("ignore,language_model={gpt2},context_tokens=2000", "at most 1024"),
        ("ignore,language_model={gpt2},context_tokens=12", "too few for the goal"),
        ("ignore,prompt_learning_rate=0.1", "has no effect without images"),
        ("saycan,affordances=oracle,grid=2", "grid has no effect"),
        ("saycan-few-shot,language_model={gpt2}", "type of few-shot model"),
        ("saycan-few-shot --steps=5", "trains no weights"),
    ],
)
def test_bad_options_are_refused_before_anything_is_written(tiny, model, cause, tmp_path):
    result = cli("train", *model.format(**vars(tiny)).split(), "--episodes=1", "--out", tmp_path / "new")
    assert result.exit_code == 2 and cause in result.stderr
    assert not (tmp_path / "new").exists()
