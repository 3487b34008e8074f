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
from vlaprobe.train.footprints import Footprint
from vlaprobe.train.module import Plan, TrainContext

SMALL = {"episodes": 1, "steps": 3, "batch": 2, "workers": 1, "progress": False}


def course_of(episodes=2, steps=1, batch=5):
    plan = Plan(episodes=episodes, steps=steps, batch=batch, learning_rate=1e-3)
    shown = demonstrate(CUBES, episodes, workers=1, progress=False)
    return TrainContext(CUBES, plan, 0, torch.device("cpu"), 2, False, shown)


def prepared(lesson):
    lesson.prepare(course := course_of())
    return lesson, course.demonstrations()


def assert_parts_add_up(lesson):
    """The loop's gradient, in parts of two, is that of the whole batch."""
    lesson.prepare(course := course_of())
    trained = [weights for weights in lesson.parameters() if weights.requires_grad]
    loss = lesson(lesson.batch(np.random.default_rng([0, 0]), 5))
    whole = torch.autograd.grad(loss, trained, materialize_grads=True)
    sums, sizes = [torch.zeros_like(weights) for weights in trained], []
    for weights, total in zip(trained, sums, strict=True):
        weights.register_hook(lambda gradient, total=total: (total.add_(gradient), None)[1])
    lesson.register_forward_pre_hook(lambda _, inputs: sizes.append(len(inputs[0]["weights"])))
    with pytest.MonkeyPatch.context() as patch, tempfile.TemporaryDirectory() as states:
        patch.setattr(loop, "_PART_ON_A_CPU", 2)
        assert loop.teach(lesson, course, Path(states), lambda _: None) == [(1, pytest.approx(loss.item()))]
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
    """Had their files only been touched, they would hash to the identities that the training noted."""
    settings = json.loads((folder / "training.json").read_text())
    assert sorted(settings["footprints"]) == names
    for name, noted in settings["footprints"].items():
        touched = Footprint(**noted | {"files": dict.fromkeys(noted["files"], (0, 0))})
        assert not touched.has_changed(settings[name]) and touched.has_changed("another identity")


def assert_overfits(model, folder, millimetres, **plan):
    """The saved folder, loaded by name, repeats two demonstrations' actions, as the first step's does not."""
    quietly = {"workers": 1, "progress": False}
    demos = vp.demos(out=folder / "demos", episodes=2, noise=0, cameras={"main": (16, 16)}, **quietly)
    name = vp.fit(model, out=folder / "tuned", demos=demos, keep=[1], **quietly, **plan)
    shown = demonstrate(CUBES, 2, noise=0, **quietly)

    def errors(what, actions):
        wrong = abs(actions - shown.actions)
        moves, turns = 1000 * wrong[:, :3].mean(), wrong[:, 3:6].mean()
        grips = ((actions[..., 6] > 0.5) != (shown.actions[:, 6] > 0.5)).sum()
        print(f"{what}: {moves:.2f} mm, {turns:.4f} rad, {grips} of {len(shown)} grips wrong")
        return moves, turns, grips

    def answers(name):
        policy = vp.load(name)
        actions = policy.act(Viewer(shown, policy).observe(np.arange(len(shown))))
        return actions.reshape(len(shown), -1, 7)[:, 0]

    constant = errors("the median action", np.median(shown.actions, axis=0))
    # The warm-up starts from a rate of zero, so these are the source's weights with the new statistics.
    untrained = errors("untrained", answers(f"{name}/step-1"))
    moves, turns, grips = errors("trained", answers(name))
    assert moves < millimetres < min(constant[0], untrained[0]) / 4
    assert turns < min(constant[1], untrained[1]) / 3
    assert grips <= 1  # a diffusion head samples
