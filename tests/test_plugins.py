import functools
import sys

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support import cli, stay, traces_of

import vlaprobe as vp
from vlaprobe.adapters.credentials import redact
from vlaprobe.adapters.identity import identify
from vlaprobe.assets import ASSETS

PLUGIN = f"""
from pathlib import Path
import vlaprobe as vp

SUITE = Path({str(ASSETS / "suites" / "cubes.toml")!r})
NUMBER = 3

class Mine(vp.Policy):
    def __init__(self, source=None, gain=1, api_key="", url=""):
        self.got = source, gain
        if gain < 0:
            raise ValueError(f"{{api_key}} was not accepted at {{url}}")

    def act(self, obs):
        return [[0] * 7] * len(obs)

@vp.policy(cameras={{}}, control_hz=10)
def rise(obs, metres=0.01):
    return [0, 0, metres, 0, 0, 0, 1]
"""


@pytest.fixture
def install(tmp_path, monkeypatch):
    """Lays out a distribution as pip does."""

    def install(name, **groups):
        info = tmp_path / f"{name}-1.dist-info"
        info.mkdir()
        (info / "METADATA").write_text(f"Metadata-Version: 2.1\nName: {name}\nVersion: 1\n")
        (info / "entry_points.txt").write_text("".join(f"[vlaprobe.{k}]\n{v}\n" for k, v in groups.items()))
        monkeypatch.syspath_prepend(tmp_path)

    (tmp_path / "lab_plugin.py").write_text(PLUGIN)
    yield install
    sys.modules.pop("lab_plugin", None)


def test_policies_and_suites_come_by_entry_point(install, tmp_path):
    install(
        "lab", policies="mine = lab_plugin:Mine\nrise = lab_plugin:rise", suites="ours = lab_plugin:SUITE"
    )
    assert vp.load("mine:weights,gain=2").got == ("weights", 2)
    assert "a plugin: lab_plugin:Mine" in cli("list").stdout
    assert vp.available()["suites"]["ours"]["train"] == 108
    run = vp.run("rise,metres=0.002", "ours", out=tmp_path / "run", split="train", episodes=1, max_steps=2)
    trace = run.trace("train/0")
    assert (trace.step_seconds, trace.actions[0, 2]) == (0.1, pytest.approx(0.002))


def test_a_bad_plugin_is_refused_by_name_and_harms_no_other(install):
    policies = (
        "oracle = lab_plugin:Mine\nlost = nowhere:X\nnumber = lab_plugin:NUMBER\ntwice = lab_plugin:Mine"
    )
    install("lab", policies=policies, suites="number = lab_plugin:NUMBER\ncubes = lab_plugin:NUMBER")
    install("other", policies="twice = lab_plugin:rise")
    assert vp.load("oracle").privileged
    assert vp.load_suite("cubes").name == "cubes"
    for name, message in {"lost": "No module named", "number": "not a Policy", "twice": "several"}.items():
        with pytest.raises(vp.InputError, match=message):
            vp.load(name)
    with pytest.raises(vp.InputError, match="neither"):
        vp.load_suite("number")


def test_a_function_sees_one_episode_and_may_state_and_end():
    seen = []

    def mine(obs):
        seen.append((obs.instruction, obs.images["main"].shape, obs.ee_pos.shape, obs.window.real.shape))
        obs.memory["calls"] = obs.memory.get("calls", 0) + 1
        return vp.Reply(np.zeros((2, 7)), done=obs.memory["calls"] == 3, intent=vp.Goal("red_cube", "tray"))

    traces = traces_of(mine, 2)
    assert [(t.steps, t.ending, t.intent) for t in traces] == [(6, "done", ("red_cube", "tray"))] * 2
    assert isinstance(seen[0][0], str)
    assert seen[0][1:] == ((224, 224, 3), (3,), (1,))
    assert vp.load(mine).label == "mine"


def test_a_bad_function_is_refused_or_an_error():
    with pytest.raises(vp.InputError, match="one observation"):
        vp.load(lambda image, text: None)
    with pytest.raises(vp.InputError, match="valid: cameras"):
        vp.policy(camera={})(stay)
    assert "returned None" in traces_of(vp.policy(cameras={})(lambda obs: None), 1)[0].error


def test_functions_that_differ_only_in_a_bound_setting_have_different_identities():
    def scaled(gain):
        return lambda obs, extra=0: gain + extra

    assert identify(vp.load(scaled(1))) == identify(vp.load(scaled(1))) != identify(vp.load(scaled(2)))
    one, two = (vp.load(functools.partial(scaled(1), extra=extra)) for extra in (1, 2))
    assert identify(one) != identify(two)


def test_keys_typed_in_a_name_reach_no_file_table_or_message(install, tmp_path):
    install("lab", policies="mine = lab_plugin:Mine")
    name = "mine,api_key=hunter2,url=https://me:hunter3@host/v1?token=hunter4"
    ran = cli("run", name, "--out", tmp_path / "run", "--episodes", 1, "--max-steps", 1, "--format", "json")
    refused = cli("check", f"{name},gain=-1")
    assert "mine,api_key=***,url=https://***@host/v1?***" in ran.stdout
    assert "*** was not accepted" in refused.stderr
    stored = b"".join(path.read_bytes() for path in (tmp_path / "run").rglob("*.json"))
    assert "hunter" not in f"{ran.output}{refused.output}{stored}{vp.open(tmp_path / 'run').episodes()}"


def test_settings_that_only_sound_like_keys_stay_in_the_label():
    name = "a.py:A,image_key=top,max_tokens=5,keyword=x,tokenizer=t5,author=me"
    assert redact(name) == name


@settings(derandomize=True, max_examples=200, deadline=None)
@given(st.text("QXZ079-_.~%+=:@!/", min_size=1), st.sampled_from(["u:{}@h:1/", "h/a?k={}", "h?{}"]))
def test_whatever_a_url_s_key_holds_none_of_it_is_left(key, form):
    shown = redact(f"x:ws://{form.format(key)},gain=2")
    assert shown.endswith(",gain=2")
    assert not set(shown) & set("QXZ079")


def test_a_new_adapter_can_be_put_under_the_home_folder(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    monkeypatch.chdir(tmp_path)
    assert vp.new("at-home", "~/code") == f"{tmp_path}/home/code/at-home/at_home.py:AtHome"
