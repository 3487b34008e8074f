import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support import CUBES

import vlaprobe as vp

BASELINES = ["keyword", "nb-joint", "nb-factored"]


@pytest.fixture(scope="module")
def parsers():
    parsers = [vp.load(name).parser for name in BASELINES]
    for parser in parsers:
        parser.study(CUBES.training())
    return parsers


def test_baselines_reproduce_the_reference_figures():
    rows = vp.parse([*BASELINES, "oracle"]).table()
    assert [row["correct"] for row in rows] == [108, 36, 54, 108, 51, 0, 108, 60, 43, 108, 72, 54]
    assert rows[8]["misreadings"] == [
        {"named": "blue_cube", "read": "red_cube", "n": 10},
        {"named": "red_cube", "read": "blue_cube", "n": 1},
    ]


def test_the_factored_figure_moves_with_the_wording():
    (row,) = vp.parse("nb-factored", split="combination", draws=200).table()
    assert (row["correct"], row["draws_min"], row["draws_max"]) == (43, pytest.approx(1 / 3), 1)


@settings(derandomize=True, max_examples=100, deadline=None)
@given(
    instruction=st.sampled_from([one for split in CUBES.instructions().values() for one in split]),
    case=st.sampled_from([str.upper, str.title, str.capitalize]),
    gap=st.sampled_from([" ", ", ", "-", "  ", "\t", "\u00a0", "_", "\u201d \u201c"]),
    end=st.sampled_from(["", ".", "!", "?!", "\u2026", "\r\n"]),
)
def test_case_and_punctuation_do_not_change_a_parse(parsers, instruction, case, gap, end):
    for parser in parsers:
        assert parser.parse(case(instruction.text).replace(" ", gap) + end) == parser.parse(instruction.text)


def test_a_parser_is_shown_nothing_that_is_held_out():
    class Spy(vp.Parser):
        def study(self, training):
            self.training = training

        def parse(self, text):
            return None

    spy = Spy()
    assert [row["no_parse"] for row in vp.parse(spy).table()] == [108, 72, 54]
    assert not {one.goal for one in spy.training.instructions} & set(CUBES.held_out_pairs)
    assert "crimson" not in repr(spy.training)


def test_a_misspelt_identity_is_the_parser_s_fault_and_not_a_misreading():
    class Misspells(vp.Parser):
        def parse(self, text):
            return vp.Goal("red cube", "tray")

    with pytest.raises(vp.InputError, match="valid: red_cube"):
        vp.parse(Misspells())
