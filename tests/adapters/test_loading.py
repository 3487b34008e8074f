import subprocess
import sys
from contextlib import suppress

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support import traces_of

import vlaprobe as vp
from vlaprobe.adapters.identity import identify

USER_FILE = """
from __future__ import annotations
from dataclasses import dataclass
import vlaprobe as vp
from neighbour_of_mine import GOAL

class Mine(vp.Policy):
    def __init__(self, gain=1, name: str = "", **rest):
        self.got = dict(gain=gain, name=name, **rest)

    def act(self, obs): ...

@dataclass
class Fields(vp.Policy):
    gain: float = 1.0

    def act(self, obs): ...

class Fixed(vp.Parser):
    def parse(self, text):
        return GOAL

class Broken(Mine):
    def __init__(self):
        raise OSError("no weights")

class Unfinished(vp.Policy): ...
"""


@pytest.fixture
def file(tmp_path):
    folder = tmp_path / "my, policies"
    folder.mkdir()
    (folder / "neighbour_of_mine.py").write_text("GOAL = ('red_cube', 'tray')")
    (folder / "mine.py").write_text(USER_FILE)
    return folder / "mine.py"


def test_options_become_constructor_arguments_with_numbers_as_numbers(file):
    policy = vp.load(f"{file}:Mine,gain=2.5,name=007,count=3,fast=true,url=ws://a:1/?b=c,label=A, the best")
    assert policy.got == {"gain": 2.5, "name": "007", "count": 3, "fast": True, "url": "ws://a:1/?b=c"}
    assert policy.label == "A, the best"
    assert vp.load(f"{file}:Fields,gain=3").gain == 3


def test_the_label_is_otherwise_the_text_as_typed():
    assert vp.load("oracle, noise_mm=5").label == "oracle, noise_mm=5"


def test_a_user_s_parser_goes_in_front_of_the_controller_and_takes_its_options(file):
    traces = traces_of(f"{file}:Fixed,retries=1", 2)
    assert [(trace.intent, trace.success) for trace in traces] == [
        (("red_cube", "tray"), ok) for ok in (True, False)
    ]


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("orcale", "valid: oracle, keyword, nb-joint, nb-factored"),
        ("keyword,noise=3", "valid: noise_mm, retries, state_intent, label"),
        ("oracle,parser=x", "unknown option 'parser'"),
        ("oracle,noise_mm", "key=value"),
        ("oracle,noise_mm=lots", "noise_mm=lots: Input should be a valid number"),
        ("oracle,noise_mm=-1", "zero or more"),
        ("oracle,noise_mm=nan", "zero or more"),
        ("oracle,retries=1.5", "valid integer"),
        ("oracle,retries=1,retries=2", "given twice"),
        ("oracle:x", "takes no source"),
        ("octo", "octo:FOLDER_OR_HUB_ID"),
        ("nowhere.py:Mine", "no such file"),
        ("{file}:Mien", "valid: Mine, Fields, Fixed"),
        ("{file}", "write mine.py:NAME, where NAME is one of: Mine"),
        ("", "valid: oracle"),
        ("oracle:mine.py", "takes no source"),
        ("{file}:Fields,gian=1", "valid: gain, label"),
        ("{file}:Broken", r"OSError: no weights \(mine.py, line 25\)"),
        ("{file}:Unfinished", "abstract method"),
    ],
)
def test_a_bad_name_is_refused_with_its_cause(file, name, message):
    with pytest.raises(vp.InputError, match=message):
        vp.load(name.format(file=file))


@settings(derandomize=True, max_examples=300, deadline=None)
@given(
    st.lists(
        st.sampled_from([*",:= .\\/\0-1e", "oracle", "keyword", "noise_mm", "label", "retries", ".py", "inf"])
    )
)
def test_any_name_gives_a_policy_or_a_refusal(pieces):
    with suppress(vp.InputError):
        assert isinstance(vp.load("".join(pieces)), vp.Policy)


def test_identity_tells_settings_and_sources_apart_and_hides_secrets(file):
    first = identify(vp.load(f"{file}:Mine,api_key=hunter2"))
    assert "hunter2" not in str(first)
    assert first == identify(vp.load(f"{file}:Mine,gain=1,api_key=hunter2,label=same"))
    assert first != identify(vp.load(f"{file}:Mine,gain=2,api_key=hunter2"))
    file.write_text(USER_FILE + "SPEED = 2\n")
    assert first != identify(vp.load(f"{file}:Mine,api_key=hunter2"))


@pytest.mark.parametrize("name", ["octo:x", "openvla:x"])
def test_without_the_extra_a_model_names_its_install_command(name):
    absent = ("torch", "transformers", "tokenizers", "safetensors", "huggingface_hub", "msgpack")
    program = (
        f"import sys; sys.modules.update(dict.fromkeys({absent})); from vlaprobe.cli import main; main()"
    )
    result = subprocess.run([sys.executable, "-c", program, "check", name], capture_output=True, text=True)
    assert result.returncode == 2
    assert 'pip install ".[vla]"' in result.stderr


@pytest.mark.parametrize("text", ["2024_01_05", "nan", "1e", "0x10", "\u0663"])
def test_text_that_only_python_reads_as_a_number_stays_text(file, text):
    assert vp.load(f"{file}:Mine,run={text}").got["run"] == text


SLIPS = """
import numpy as np
import vlaprobe as vp

class NoBase:
    def act(self, obs): ...

class NoCamera(vp.Policy):
    def act(self, obs):
        return obs.images["wrist"]

class Misspelt(vp.Policy):
    execute_step, frame_windows, frame_window, gain = 2, 2, 2, 1

    def act(self, obs):
        return np.zeros((len(obs), 7))

    def camera(self): ...
"""


def test_a_newcomer_s_slips_are_named(tmp_path):
    (file := tmp_path / "slips.py").write_text(SLIPS)
    with pytest.raises(vp.InputError, match=r"NoBase in slips\.py must be a subclass"):
        vp.load(f"{file}:NoBase")
    with pytest.raises(vp.InputError, match="kind in front, as in octo:lab/model"):
        vp.load("lab/model")
    assert "declare cameras = {'wrist': (224, 224)}" in vp.check(f"{file}:NoCamera").error
    with pytest.raises(vp.InputError, match=r"it: execute_step declares nothing.*execute_steps = None"):
        vp.run(f"{file}:Misspelt,label=it", out=tmp_path / "run")
    assert not (tmp_path / "run").exists()
