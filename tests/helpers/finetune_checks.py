"""Checks that every fine-tuned model must pass."""

import json
import tempfile
from pathlib import Path

import numpy as np
import pytest
import torch
from support import CUBES, contents

import vlaprobe as vp
from vlaprobe.train import loop
from vlaprobe.train.demonstrations import Viewer, demonstrate
from vlaprobe.train.folder import SourceRecord
from vlaprobe.train.module import TrainConfig, TrainContext

SMALL = {"episodes": 1, "steps": 3, "batch": 2, "workers": 1, "progress": False}


def context_of(episodes=2, steps=1, batch=5):
    config = TrainConfig(episodes=episodes, steps=steps, batch=batch, learning_rate=1e-3)
    demos = demonstrate(CUBES, episodes, workers=1, progress=False)
    return TrainContext(CUBES, config, 0, torch.device("cpu"), 2, False, demos)


def prepared(module):
    module.prepare(context := context_of())
    return module, context.demonstrations()


def assert_parts_add_up(module):
    """The loop's gradient, in parts of two, is that of the whole batch."""
    module.prepare(context := context_of())
    trained = [weights for weights in module.parameters() if weights.requires_grad]
    loss = module(module.batch(np.random.default_rng([0, 0]), 5))
    whole = torch.autograd.grad(loss, trained, materialize_grads=True)
    sums, sizes = [torch.zeros_like(weights) for weights in trained], []
    for weights, total in zip(trained, sums, strict=True):
        weights.register_hook(lambda gradient, total=total: (total.add_(gradient), None)[1])
    module.register_forward_pre_hook(lambda _, inputs: sizes.append(len(inputs[0]["weights"])))
    with pytest.MonkeyPatch.context() as patch, tempfile.TemporaryDirectory() as states:
        patch.setattr(loop, "_CPU_MICRO_BATCH", 2)
        assert loop.train(module, context, Path(states), lambda _: None) == {1: pytest.approx(loss.item())}
    assert sizes[1:] == [2, 2, 1]
    whole, sums = (torch.cat([one.flatten() for one in gradients]) for gradients in (whole, sums))
    assert (sums - whole).norm() < 1e-4 * whole.norm()


def assert_resumes(model, kind, folder, monkeypatch):
    vp.fit(model, out=folder / "straight", **SMALL)
    monkeypatch.setattr(loop, "SAVE_EVERY_SECONDS", 0)
    forward, calls = kind.forward, []

    def interrupted_once(self, batch):
        if len(batch["weights"]) == SMALL["batch"]:  # not the one example that is measured for memory
            calls.append(None)
            if len(calls) == 3:
                raise KeyboardInterrupt
        return forward(self, batch)

    monkeypatch.setattr(kind, "forward", interrupted_once)
    with pytest.raises(KeyboardInterrupt):
        vp.fit(model, out=folder / "resumed", **SMALL)
    vp.fit(model, out=folder / "resumed", **SMALL)
    assert len(calls) == SMALL["steps"] + 1
    assert contents(folder / "resumed") == contents(folder / "straight")
    assert_sources_are_noted(folder / "resumed", ["source"])


def assert_sources_are_noted(folder, names):
    """The files that the training noted hash to the identities that it noted."""
    settings = json.loads((folder / "training.json").read_text())
    assert sorted(settings["sources"]) == names
    for name, noted in settings["sources"].items():
        record = SourceRecord(**noted)
        assert not record.has_changed(settings[name]) and record.has_changed("another identity")


def assert_overfits(model, folder, millimetres, **config):
    """The saved folder, loaded by name, repeats two demonstrations' actions, as the first step's does not."""
    quietly = {"workers": 1, "progress": False}
    demos = vp.demos(out=folder / "demos", episodes=2, noise=0, cameras={"main": (16, 16)}, **quietly)
    name = vp.fit(model, out=folder / "tuned", demos=demos, keep=[1], **quietly, **config)
    demos = demonstrate(CUBES, 2, noise=0, **quietly)

    def errors(what, actions):
        wrong = abs(actions - demos.actions)
        moves, turns = 1000 * wrong[:, :3].mean(), wrong[:, 3:6].mean()
        grips = ((actions[..., 6] > 0.5) != (demos.actions[:, 6] > 0.5)).sum()
        print(f"{what}: {moves:.2f} mm, {turns:.4f} rad, {grips} of {len(demos)} grips wrong")
        return moves, turns, grips

    def answers(name):
        policy = vp.load(name)
        actions = policy.act(Viewer(demos, policy).observe(np.arange(len(demos))))
        return actions.reshape(len(demos), -1, 7)[:, 0]

    constant = errors("the median action", np.median(demos.actions, axis=0))
    # The warm-up starts from a rate of zero, so these are the source's weights with the new statistics.
    untrained = errors("untrained", answers(f"{name}/step-1"))
    moves, turns, grips = errors("trained", answers(name))
    assert moves < millimetres < min(constant[0], untrained[0]) / 4
    assert turns < min(constant[1], untrained[1]) / 3
    assert grips <= 1  # a diffusion head samples
