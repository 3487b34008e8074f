"""What warns while a policy loads or plays is stored, and shown beside its score."""

import json
import warnings

import pytest
from support import cli

import vlaprobe as vp
from vlaprobe.adapters import warning_log

pytestmark = pytest.mark.filterwarnings("default")
POLICY = """
import warnings
import numpy as np
import vlaprobe as vp

class Warns(vp.Policy):
    def __init__(self, api_key=""):
        warnings.warn(f"no statistics <b>were</b> found with {api_key}")
        warnings.warn("an old spelling", DeprecationWarning)

    def act(self, obs):
        warnings.warn(f"clipped at step {obs.step[0]}")
        return np.zeros((len(obs), 7))
"""
STORED = ["clipped at step 0", "no statistics <b>were</b> found with ***"]


@pytest.fixture
def name(tmp_path):
    (tmp_path / "warns.py").write_text(POLICY)
    return f"{tmp_path}/warns.py:Warns,api_key=sesame-123"


def test_each_policy_keeps_its_own_warnings_in_every_format(tmp_path, name, recwarn):
    policies = [f"{name},label=a", "oracle", vp.load(f"{name},label=b")]
    vp.run(policies, out=tmp_path / "run", split="train", episodes=2, max_steps=3, progress=False)
    assert "clipped at step 2" in [str(one.message) for one in recwarn]
    vp.merge(tmp_path / "run", out=tmp_path / "merged")
    rows = json.loads(cli("report", tmp_path / "merged", "--format=json").stdout)
    assert [row["warnings"] for row in rows] == [STORED, [], STORED]
    report = vp.report(tmp_path / "merged")
    for format in ("table", "md", "latex"):
        assert "Warning for b: clipped at step 0" in report.report(format)
    assert "Warning for b: clipped at step 0" in str(vp.compare(tmp_path / "merged"))
    assert "Warning: no statistics &lt;b&gt;were" in report.html(videos=0).read_text()


def test_probes_show_them_too(name, recwarn):
    probes = vp.probe(f"{name},label=a", split="train", episodes=1, max_steps=1, progress=False)
    assert "Warning for a: no statistics" in str(probes)


def test_blocks_may_end_in_any_order_as_those_of_two_threads_do(recwarn):
    shown_by, first, second = warnings.showwarning, warning_log.collecting(), warning_log.collecting()
    logs = first.__enter__(), second.__enter__()
    first.__exit__(None, None, None)
    warnings.warn("meanwhile", stacklevel=1)
    second.__exit__(None, None, None)
    warnings.warn("afterwards", stacklevel=1)
    assert (logs, warnings.showwarning) == (([], ["meanwhile"]), shown_by)
