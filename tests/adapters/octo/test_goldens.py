"""Against the outputs of upstream's JAX code, at the tolerances that separate it from its near misses."""

import contextlib

import numpy as np
import pytest

pytest.importorskip("torch")

import torch

from vlaprobe.adapters import onednn
from vlaprobe.adapters.octo import Octo

from .files import FIXTURES, arguments, golden_cases

GOLDEN = {name: golden_cases(name) for name in ("tiny", "legacy", "finetune")}
CASES = [(name, case) for name, cases in GOLDEN.items() for case in cases]


def close(ours, theirs, tolerance):
    ours = ours.detach().cpu() if isinstance(ours, torch.Tensor) else ours
    np.testing.assert_allclose(ours, theirs, rtol=0, atol=tolerance)


@contextlib.contextmanager
def readouts(model):
    """Collects what the transformer gives the head."""
    seen = []
    with model.backend.network.octo_transformer.register_forward_hook(lambda *call: seen.append(call[-1])):
        yield seen


@pytest.mark.parametrize(("name", "case"), CASES)
def test_each_case_alone(models, name, case):
    golden = GOLDEN[name][case]
    with readouts(models(name)) as seen:
        actions = models(name).predict(**arguments([golden]))
    assert actions.shape == (1, *golden["actions"].shape)
    close(seen[0][0], golden["readout"][-1], 3e-4)
    close(actions[0], golden["actions"], 2e-3)


@pytest.mark.parametrize("name", GOLDEN)
@pytest.mark.parametrize("through_onednn", {False, onednn.AVAILABLE})
def test_cases_in_one_mixed_batch(models, monkeypatch, name, through_onednn):
    monkeypatch.setattr(onednn, "AVAILABLE", through_onednn)  # without it, the operators are those of a GPU
    model = models(name)
    monkeypatch.setattr(model.backend, "rows_per_pass", 64)
    cases = [case for case in GOLDEN[name].values() if len(case["readout"]) == model.architecture.window]
    with readouts(model) as seen:
        actions = model.predict(**arguments(cases))
    [readout] = seen
    statistics = model.action_statistics(str(cases[0]["dataset"]) or None)
    normalized = model.normalization.normalize(actions, statistics)
    for row, case in enumerate(cases):
        close(readout[row], case["readout"][-1], 3e-4)
        if case["actions"].shape == actions.shape[1:]:
            close(normalized[row], case["actions_normalized"], 2e-3)


@pytest.mark.parametrize("name", GOLDEN)
@torch.inference_mode()
def test_intermediate_values(models, name):
    backend, case = models(name).backend, next(iter(GOLDEN[name].values()))
    backbone, head = backend.network.octo_transformer, backend.network.heads_action

    def row(array):
        return torch.tensor(array[None], device=backend.device)

    encoded = backbone.task_tokenizers_language.hf_model(row(case["input_ids"]), row(case["attention_mask"]))
    close(encoded[0], case["debug_t5"], 5e-5)
    frame = case["image_primary"][-1]
    with torch.backends.cudnn.flags(enabled=False):
        stem = backbone.observation_tokenizers_primary.SmallStem16_0(row(np.dstack([frame, 0 * frame])))
    close(stem[0], case["debug_stem_primary"], 1e-3)
    if "debug_betas" in case:
        close(head.betas, case["debug_betas"], 5e-5)
        time = head.diffusion_model.embed_time(row(np.array(len(head.betas) - 1)))
        predicted = head.diffusion_model(time, head.pool(row(case["readout"][-1])), row(case["noise_init"]))
        close(predicted[0], case["debug_eps_first"], 5e-5)


def test_long_text_is_cut_and_ended(models):
    ids, mask = models("tiny").tokenizer([" ".join(map(str, range(100, 140))), "7", ""])
    assert ids.tolist() == [[*range(100, 115), 1], [7, 1] + [0] * 14, [1] + [0] * 15]
    assert mask.sum(axis=1).tolist() == [16, 2, 1]


def test_bfloat16_stays_near(load):
    case = GOLDEN["legacy"]["no_wrist"]
    model = load(FIXTURES / "legacy", dtype="bfloat16")
    with readouts(model) as seen:
        assert np.isfinite(model.predict(**arguments([case]))).all()
    assert 3e-4 < np.abs(seen[0][0].cpu().numpy() - case["readout"][-1]).max() < 0.2


@pytest.mark.peers
@pytest.mark.parametrize("name", GOLDEN)
def test_real_instructions_through_the_hubs_tokenizer(name):
    model = Octo.load(FIXTURES / name)
    for case in GOLDEN[name].values():
        ids, mask = model.tokenizer([str(case["instruction"])])
        np.testing.assert_array_equal(ids[0], case["input_ids"])
        np.testing.assert_array_equal(mask[0], case["attention_mask"])
        actions = model.predict(**arguments([case], spell=lambda case: str(case["instruction"])))
        close(actions[0], case["actions"], 2e-3)
