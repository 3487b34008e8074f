import itertools
from collections import Counter

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats
from support import CUBES

import vlaprobe as vp
from vlaprobe.scenes.tabletop.instructions import balanced_order
from vlaprobe.scenes.tabletop.suite_files import built_in_suites

SUITE_TEXT = built_in_suites()["cubes"].read_text()


def test_splits_have_their_sizes_and_hold_out_what_they_say():
    splits = CUBES.instructions()
    assert {name: len(split) for name, split in splits.items()} == {
        "train": 108,
        "paraphrase": 72,
        "combination": 54,
    }
    pairs = {name: {one.goal for one in split} for name, split in splits.items()}
    templates = {name: {one.template for one in split} for name, split in splits.items()}
    assert pairs["train"] == pairs["paraphrase"]
    assert not pairs["train"] & pairs["combination"]
    assert templates["train"] == templates["combination"]
    assert not templates["train"] & templates["paraphrase"]


def test_draw_zero_is_the_reference_wording_and_another_draw_differs():
    texts = {name: {one.text for one in split} for name, split in CUBES.instructions().items()}
    assert "put the red block in the right zone" in texts["train"]
    assert "could you transfer the red block over to the zone on the right" in texts["paraphrase"]
    assert "put the green block in the right zone" in texts["combination"]
    assert {one.text for one in CUBES.instructions(draw=1)["train"]} != texts["train"]


def test_instructions_know_the_words_they_use():
    for one in itertools.chain(*CUBES.instructions().values()):
        assert one.object_words in one.text
        assert one.destination_words in one.text


@settings(derandomize=True, max_examples=60, deadline=None)
@given(st.integers(1, 24), st.integers(1, 12))
def test_every_prefix_is_balanced_over_templates_and_pairs(templates, pairs):
    order = balanced_order(templates, pairs)
    assert sorted(order) == list(itertools.product(range(templates), range(pairs)))
    for axis, size in enumerate((templates, pairs)):
        counts = np.cumsum(np.eye(size)[[cell[axis] for cell in order]], axis=0)
        assert np.ptp(counts, axis=1).max() <= 1


def test_twenty_paraphrases_are_a_fair_sample():
    assert sum("synonym" in one.template for one in CUBES.instructions()["paraphrase"][:20]) == 10


def test_a_layout_depends_on_the_seed_and_the_index_alone():
    def layout(split, index, seed=0, draw=0):
        return next(CUBES.episodes([(split, index)], seed, draw)).layout

    assert np.array_equal(layout("train", 5), layout("combination", 5, draw=3))
    assert not np.array_equal(layout("train", 5), layout("train", 5 + 108))
    assert not np.array_equal(layout("train", 5), layout("train", 5, seed=1))


def test_layouts_keep_cubes_apart_and_say_nothing_about_the_target():
    episodes = list(CUBES.episodes([("train", index) for index in range(1500)], seed=0, draw=0))
    layouts = np.array([episode.layout for episode in episodes])
    for a, b in itertools.combinations(range(3), 2):
        assert np.linalg.norm(layouts[:, a, :2] - layouts[:, b, :2], axis=1).min() >= 0.08
    assert np.radians(44) < np.abs(layouts[..., 2]).max() <= np.radians(45)
    targets = [list(CUBES.scene.objects).index(episode.instruction.goal.object) for episode in episodes]
    for axis in range(3):
        ranks = layouts[..., axis].argsort().argsort()[np.arange(len(targets)), targets]
        assert stats.chisquare(list(Counter(ranks).values())).pvalue > 0.01


def test_a_file_saved_on_windows_is_the_same_suite(tmp_path):
    file = tmp_path / "mine.toml"
    file.write_bytes(SUITE_TEXT.replace("\n", "\r\n").encode("utf-8-sig"))
    assert vp.load_suite(file) == CUBES


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("spacing =", "spaceing =", "scene.layout.spaceing"),
        ('["blue_cube", "tray"]', '["blu_cube", "tray"]', "valid: red_cube, green_cube, blue_cube"),
        ("carry the {object}", "carry the {thing}", "unknown template slot 'thing'"),
        ('templates = "paraphrase"', 'templates = "para"', "valid: train, paraphrase"),
        ('name = "cubes"', "name = cubes", "line 1"),
        ("size = 0.03", "size = -1", "greater than 0"),
    ],
)
def test_a_bad_suite_file_is_refused_with_its_cause(tmp_path, old, new, message):
    file = tmp_path / "mine.toml"
    file.write_text(SUITE_TEXT.replace(old, new))
    with pytest.raises(vp.InputError, match=message):
        vp.load_suite(file)
