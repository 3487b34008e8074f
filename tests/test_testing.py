"""The conformance test, what `new` writes, and the code in the manual."""

import itertools
import re
import subprocess
import sys
import tomllib
from pathlib import Path

import numpy as np
import pytest
from support import Acts, cli, stay

import vlaprobe as vp
from vlaprobe.testing import assert_conforms

ROOT = Path(__file__).parents[1]


@pytest.mark.parametrize(
    "name",
    [
        "oracle,noise_mm=10,retries=1",
        "keyword",
        "nb-joint",
        "nb-factored",
        f"{ROOT / 'examples' / 'colour_picker.py'}:ColourPicker",
    ],
)
def test_our_own_adapters_conform(name):
    assert_conforms(name, tolerance=0)


class Counts(vp.Policy):
    calls = 0

    def act(self, obs):
        self.calls += 1
        return stay(obs)

    def provenance(self):
        return {"calls": self.calls}


class KeepsItsOwnClock(vp.Policy):
    """The habit of vectorised environments, whose episodes all begin together."""

    def act(self, obs):
        self.clock = 0 if obs.step[0] == 0 else self.clock + 1
        return stay(obs) + self.clock / 1000


class KeepsItsOwnRows(vp.Policy):
    def act(self, obs):
        if obs.step[0] == 0:
            self.rows = stay(obs)
        return self.rows


def test_state_outside_memory_conforms_only_one_at_a_time():
    policy = KeepsItsOwnClock()
    policy.one_at_a_time = True
    assert_conforms(policy, steps=3, tolerance=0)


def faulty_policies():
    counter, shared = itertools.count(), np.random.default_rng(0)
    return [
        (Acts(lambda obs: stay(obs) + next(counter) / 1000), "played again"),
        (Acts(lambda obs: shared.normal(size=(len(obs), 7)) / 100), "played again"),
        (Acts(lambda obs: stay(obs) + np.arange(len(obs))[:, None] / 100), "played alone"),
        (Acts(lambda obs: stay(obs)[:1]), "act failed.*expected"),
        (Acts(lambda obs: stay(obs) * np.nan), "non-finite"),
        (Acts(lambda obs: obs.goal), "privileged"),
        (KeepsItsOwnClock(), "differs when two batches take turns"),
        (KeepsItsOwnRows(), "take turns.*act failed.*obs.memory"),
        (Counts(), "could not resume"),
    ]


@pytest.mark.parametrize(("policy", "message"), faulty_policies())
def test_each_kind_of_fault_fails_it(policy, message):
    with pytest.raises(AssertionError, match=message):
        assert_conforms(policy, steps=3)


def test_new_writes_an_adapter_that_runs_and_passes_its_test(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    printed = cli("new", "my-arm").stdout
    run = re.search(r"vlaprobe (run .*)", printed)[1].split()
    assert cli(*run, "--episodes", 1, "--max-steps", 2).exit_code == 0
    tested = subprocess.run([sys.executable, "-m", "pytest", "my-arm"], capture_output=True, text=True)
    assert "1 passed" in tested.stdout
    project = tomllib.loads(Path("my-arm/pyproject.toml").read_text())["project"]
    assert project["entry-points"] == {"vlaprobe.policies": {"my-arm": "my_arm:MyArm"}}


@pytest.mark.parametrize("name", ["taken", "oracle", "json", "class", "none", "../up", "2nd", "é", ""])
def test_new_refuses_a_name_that_would_not_work(name, tmp_path):
    (tmp_path / "taken").mkdir()
    with pytest.raises(vp.InputError):
        vp.new(name, tmp_path)
    assert [path.name for path in tmp_path.iterdir()] == ["taken"]


@pytest.mark.parametrize(("page", "expected"), [("adapters", "Outcomes"), ("gymnasium", "undetermined")])
def test_the_manual_s_code_runs(page, expected, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    blocks = re.findall(r"```python\n(.*?)```", (ROOT / "docs" / f"{page}.md").read_text("utf-8"), re.DOTALL)
    names = {"__name__": "manual"}
    exec(blocks[0], names)
    assert len(blocks[0].splitlines()) < 20
    assert expected in capsys.readouterr().out
    for block in blocks[1:]:
        exec(block, names)
