import json
import sys
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from support import Acts, cli, stay

import vlaprobe as vp

EXAMPLE = Path(__file__).parents[2] / "examples" / "colour_picker.py"


def sound(obs):
    """Depends on the picture and on the words, at Bridge's scale."""
    actions = stay(obs)
    actions[:, 0] = obs.images["main"].mean(axis=(1, 2, 3)) / 25500
    actions[:, 1] = [0.01 * ("red" in text) for text in obs.instruction]
    return actions


def check(function, **declarations):
    def act(obs):
        return vp.Reply(function(obs), done=obs.step > 1)

    return vp.check(Acts(act, cameras={"main": (24, 32)}, **declarations), batch=4)


def test_a_sound_policy_gets_no_warning_and_its_view_is_saved(tmp_path):
    result = cli("check", f"{EXAMPLE}:ColourPicker", "--image", tmp_path / "view.png", "--format", "json")
    (found,) = json.loads(result.stdout)
    assert (result.exit_code, found["warnings"], found["chunk"]) == (0, [], [28, 7])
    assert found["run_seconds"] > 0
    assert Image.open(tmp_path / "view.png").size == (224, 224)


@pytest.mark.parametrize(
    ("function", "warning"),
    [
        (lambda obs: sound(obs) * [100, 100, 1, 1, 1, 1, 1], "too large"),
        (lambda obs: sound(obs) * [0.01, 0.01, 1, 1, 1, 1, 1], "hardly moves"),
        (lambda obs: sound(obs) * [1, 1, 1, 1, 1, 1, 0], "sign reversed"),
        (lambda obs: np.column_stack([sound(obs)[:, :6], obs.step > 0]), "sign reversed"),
        (lambda obs: sound(obs) * [1, 1, 1, 1, 1, 1, 4], "well above 1"),
        (lambda obs: sound(obs) * [0, 1, 1, 1, 1, 1, 1], "did not respond to the scene"),
        (lambda obs: sound(obs) * [1, 0, 1, 1, 1, 1, 1], "did not respond to the instruction"),
        (lambda obs: sound(obs) + 0.001 * len(obs), "batching changes"),
        (lambda obs: sound(obs) + np.random.default_rng().normal(0, 0.005, 7), "obs.rng"),
    ],
)
def test_each_planted_fault_gets_its_warning_and_no_other(function, warning):
    (found,) = check(function).warnings
    assert warning in found


def test_a_policy_that_breaks_is_reported_with_its_traceback():
    result = check(lambda obs: obs.images["wrist"])
    assert "KeyError: 'wrist'" in result.report()
    assert "test_check.py" in result.error


def test_a_policy_that_exits_is_reported_as_broken():
    assert "act called exit(0)" in check(lambda obs: sys.exit(0)).error


def test_an_unknown_camera_is_refused():
    with pytest.raises(vp.InputError, match="'main' or 'wrist'"):
        vp.check(Acts(stay, cameras={"front": (8, 8)}))


@pytest.mark.parametrize(("scale", "too_large"), [(0.05, False), (10, True)])
def test_the_size_of_actions_is_judged_by_the_second(scale, too_large):
    result = check(lambda obs: sound(obs) * [scale, scale, 1, 1, 1, 1, 1], control_hz=100)
    assert ["too large" in warning for warning in result.warnings] == [True] * too_large
