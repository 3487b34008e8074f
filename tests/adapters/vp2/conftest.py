"""Tiny random models in the published formats."""

import json
from types import SimpleNamespace

import pytest

import vlaprobe as vp
from vlaprobe.scenes.tabletop.skills import Skills

_LAYERS = {"hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 2, "intermediate_size": 32}


def _tokenizer(transformers):
    suites = [vp.load_suite(name) for name in ("pantry", "cubes")]
    texts = [one.text for suite in suites for one in suite.training().instructions]
    texts += [text for suite in suites for text in Skills(suite.scene).texts.values()]
    texts += ["valid invalid is are open closed empty hand boxes"]
    return transformers.GPT2Tokenizer().train_new_from_iterator([f" {text}" for text in texts], 480)


@pytest.fixture(scope="session")
def tiny(tmp_path_factory):
    """A folder for each."""
    pytest.importorskip("accelerate")
    import torch
    import transformers as tf

    tokenizer, root = _tokenizer(tf), tmp_path_factory.mktemp("tiny")
    words = {"vocab_size": len(tokenizer), "bos_token_id": 0, "eos_token_id": 0}
    text, vision = _LAYERS | words, _LAYERS | {"image_size": 32, "patch_size": 8}
    t5 = {"d_model": 32, "d_kv": 16, "d_ff": 32, "num_layers": 1, "num_heads": 2, "decoder_start_token_id": 0}
    torch.manual_seed(0)
    readers = {
        "gpt2": tf.GPT2LMHeadModel(tf.GPT2Config(**text, initializer_range=0.1)),
        "gpt_neox": tf.GPTNeoXForCausalLM(tf.GPTNeoXConfig(**text, initializer_range=0.1)),
        "llama": tf.LlamaForCausalLM(tf.LlamaConfig(**text, num_key_value_heads=1, initializer_range=0.1)),
        "t5": tf.T5ForConditionalGeneration(tf.T5Config(**words, **t5)),
    }
    encoders = {
        "clip": tf.CLIPModel(tf.CLIPConfig(text_config=text, vision_config=vision, projection_dim=24)),
        "siglip": tf.SiglipModel(tf.SiglipConfig(text_config=text, vision_config=vision)),
        "resnet": tf.ResNetForImageClassification(
            tf.ResNetConfig(embedding_size=8, hidden_sizes=[8, 16], depths=[1, 1])
        ),
    }
    for name, model in (readers | encoders).items():
        model.save_pretrained(root / name)
        if name in readers:
            tokenizer.save_pretrained(root / name)
        else:
            colours = {"image_mean": [0.4, 0.5, 0.6], "image_std": [0.2, 0.3, 0.4]}
            (root / name / "preprocessor_config.json").write_text(json.dumps(colours))
    (root / "clip" / "model.safetensors").unlink()  # the published one is a pickle
    torch.save(encoders["clip"].state_dict(), root / "clip" / "pytorch_model.bin")
    return SimpleNamespace(**{name: root / name for name in readers | encoders})


@pytest.fixture(scope="session")
def train(tiny, tmp_path_factory):
    """Trains a model, by default for a moment, and returns its folder."""

    def train(name, options="", suite="pantry", out=None, **config):
        parts = {"language_model": tiny.gpt2}
        if name != "ignore" and "prompts_from" not in options and "oracle" not in options:
            parts["encoder"] = tiny.clip
        model = ",".join(
            [name, *(f"{k}={v}" for k, v in parts.items() if f",{k}=" not in f",{options}"), options]
        )
        out = out or tmp_path_factory.mktemp(name)
        config = {"episodes": 2, "steps": 3, "batch": 2, "workers": 1, "progress": False} | config
        vp.fit(model.strip(","), suite, out=out, **config)
        return out

    return train


@pytest.fixture(autouse=True)
def no_feature_cache(monkeypatch):
    monkeypatch.delenv("VLAPROBE_FEATURES", raising=False)
