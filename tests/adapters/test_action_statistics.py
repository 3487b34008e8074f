import numpy as np
import pytest

from vlaprobe.adapters.action_statistics import Statistics, check_actions, choose_dataset
from vlaprobe.core.errors import InputError

MASK = [True] * 6 + [False]
BRIDGE = [0.029, 0.042, 0.040, 0.082, 0.093, 0.207, 1]


def bounded(q99, name="mine", mask=MASK):
    entry = {"action": {"q01": [-x for x in q99], "q99": q99, "mask": mask}}
    return Statistics.parse(name, entry, ("q01", "q99"))


@pytest.mark.parametrize(
    ("names", "asked", "chosen"),
    [(["a"], None, "a"), (["a", "bridge_orig"], None, "bridge_orig"), (["bridge_dataset", "7"], 7, "7")],
)
def test_the_named_set_else_the_only_one_else_bridges(names, asked, chosen):
    assert choose_dataset(names, asked) == chosen


@pytest.mark.parametrize(
    ("names", "asked", "message"),
    [(["b", "a"], None, "a, b"), (["a"], "c", "valid: a"), ([], None, "no action")],
)
def test_otherwise_the_choices_are_listed(names, asked, message):
    with pytest.raises(InputError, match=message):
        choose_dataset(names, asked)


@pytest.mark.parametrize(
    "action", [None, {}, {"mean": [0], "std": [1, 1]}, {"mean": [0], "std": [np.nan]}, {"mean": 0, "std": 1}]
)
def test_malformed_statistics_are_refused(action):
    with pytest.raises(InputError, match="statistics of 'mine'"):
        Statistics.parse("mine", {"action": action}, ("mean", "std"))


@pytest.mark.parametrize(
    ("statistics", "message"),
    [
        (bounded([0.02] * 14, mask=[True] * 14), "14 dimensions"),
        (bounded([0.94, 0.88, 0.93, 0.1, 0.18, 0.15, 1]), "0.94 m"),
        (bounded([0] * 6 + [1]), "0 m"),
        (bounded([*BRIDGE[:3], 12, 12, 12, 1]), "12 rad"),
        (bounded(BRIDGE, mask=[False] * 7), "1 m"),
        (bounded([*BRIDGE[:6], 0.04], mask=[True] * 7), "never open"),
        (
            Statistics.parse("mine", {"action": {"mean": [0] * 7, "std": [0.4] * 7}}, ("mean", "std")),
            "0.93 m",
        ),
    ],
)
def test_other_units_are_refused_even_by_name(statistics, message):
    with pytest.raises(InputError, match=f"another robot.*{message}"):
        check_actions(statistics, named=True)


def test_a_mask_of_texts_is_not_read_as_all_true():
    with pytest.raises(InputError, match="a mask holds true and false"):
        bounded(BRIDGE, mask=["true"] * 6 + ["false"])


def test_positions_are_not_taken_for_steps():
    action = {"q01": [0.17, -0.1, 0.02, 0, 0, 0, 0], "q99": [0.35, 0.1, 0.2, 0.1, 0.1, 0.1, 1]}
    with pytest.raises(InputError, match="look like positions"):
        check_actions(Statistics.parse("mine", {"action": action}, ("q01", "q99")), named=True)


def test_another_robots_set_in_metres_has_to_be_named():
    check_actions(bounded(BRIDGE), named=False)
    check_actions(bounded([*BRIDGE[:3], 0, 0, 0, 1], mask=[True] * 3 + [False] * 4), named=False)
    fractal = bounded([0.22, 0.15, 0.23, 0.35, 0.45, 0.44, 1], "fractal20220817_data")
    check_actions(fractal, named=True)
    with pytest.raises(InputError, match="dataset=fractal"):
        check_actions(fractal, named=False)
