"""Whatever a suite's file holds, it gives a suite that can be played, or a refusal."""

import random
import re

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

import vlaprobe as vp
from vlaprobe.scenes.tabletop.suite_files import built_in_suites

SEEDED = settings(
    derandomize=True, deadline=None, suppress_health_check=[HealthCheck.function_scoped_fixture]
)
VALUE = re.compile(r'"[^"\n]*"|-?\d+(?:\.\d+)?|\[[^\[\]\n]*\]|true|false')
ODD = """0 -1 1e308 1e-320 nan inf 99999999999999999999 true [] [[]] {} [0] 1979-05-27 = "" "{" "{0}"
"{object.x}" "{object:9}" "tray" "\\u0000" ["tray","tray"] [""]""".split()  # noqa: SIM905
CELLS = ["instruction,object,destination", ",split", "red_cube", "tray", "train", "{", *',;\t"\n\r\0 x\ufeff']


def load_or_refuse(file):
    """Return whether the file was accepted."""
    try:
        suite = vp.load_suite(file)
        episodes = list(suite.episodes([(split, 0) for split in suite.splits], seed=0, draw=0))
    except vp.InputError:
        return False
    assert [episode.split for episode in episodes] == list(suite.splits)
    return True


@pytest.mark.parametrize("name", ["cubes", "axes", "pantry"])
def test_a_suite_with_any_value_changed(tmp_path, name):
    text, file, rng = built_in_suites()[name].read_text(), tmp_path / "suite.toml", random.Random(0)
    accepted = 0
    for start, end in rng.choices([found.span() for found in VALUE.finditer(text)], k=100):
        file.write_text(text[:start] + rng.choice(ODD) + text[end:])
        accepted += load_or_refuse(file)
    assert 0 < accepted < 50


@SEEDED
@given(st.binary() | st.lists(st.sampled_from(CELLS)).map(lambda cells: "".join(cells).encode()))
def test_any_bytes(tmp_path, content):
    for name in ("suite.toml", "suite.csv"):
        (tmp_path / name).write_bytes(content)
        load_or_refuse(tmp_path / name)


@pytest.mark.parametrize("name", ["huge.toml", "huge.csv"])
def test_a_huge_file_is_refused_unread(tmp_path, name):
    with (tmp_path / name).open("wb") as file:
        file.truncate(33 * 10**6)
    with pytest.raises(vp.InputError, match="limit of 32 MB"):
        vp.load_suite(tmp_path / name)
