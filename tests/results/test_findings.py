import json

import numpy as np
import pytest
from rich.cells import cell_len
from scipy.stats import binom
from support import cli
from synthetic_runs import ERROR, IDLE, OBJECTS, chooses, made_up_run

import vlaprobe as vp


def findings(path, judge, plan=None, split="train"):
    run = made_up_run(path, {"mine": judge}, plan or {"train": 108})
    (row,) = (row for row in run.table() if row["split"] == split)
    return {finding["kind"]: finding["text"] for finding in row["findings"]}


def another(episode, step=1):
    return OBJECTS[(OBJECTS.index(episode.instruction.goal.object) + step) % 3]


def blue_as_red(episode):
    return chooses(episode, "red_cube" if episode.instruction.goal.object == "blue_cube" else ...)


@pytest.mark.parametrize(
    ("judge", "kind", "text"),
    [
        (chooses, "no_failure", "no episode failed: 108 of 108 succeeded."),
        (blue_as_red, "mix_up", "all 36 failures are blue_cube read as red_cube."),
        (
            lambda e: chooses(e, "red_cube"),
            "lure",
            "all 72 failures go for red_cube when another object is named.",
        ),
        (lambda e: chooses(e, another(e)), "cause", "all 108 failures get only the object wrong."),
        (
            lambda e: chooses(e, carried_out=False),
            "cause",
            "all 108 failures drop the right object on the way.",
        ),
        (
            lambda e: IDLE | {"cause": "idle" if e.index % 2 else "ambiguous"},
            "outcome",
            "all 108 failures show no choice.",
        ),
        (
            lambda e: IDLE if e.index % 2 else chooses(e, carried_out=False),
            "no_leading_cause",
            "no cause is shown to lead among 108 failures: 54 control, 54 undetermined.",
        ),
    ],
)
def test_the_most_specific_supported_cause_is_named(tmp_path, judge, kind, text):
    assert findings(tmp_path, judge)[kind] == f"On train, {text}"


@pytest.mark.parametrize(("failures", "named"), [(1, False), (3, False), (4, True)])
def test_a_cause_needs_four_failures(tmp_path, failures, named):
    assert ("cause" in findings(tmp_path, lambda e: IDLE if e.index < failures else chooses(e))) == named


def test_of_two_equal_causes_one_is_seldom_named(tmp_path):
    """Exact, over every way that 20 failures can fall."""
    policies = {
        str(idle): lambda e, idle=idle: IDLE if e.index < idle else chooses(e, carried_out=False)
        for idle in range(21)
    }
    rows = made_up_run(tmp_path, policies, {"train": 20}).table()
    named = [row["findings"][0]["kind"] != "no_leading_cause" for row in rows]
    assert 0 < binom.pmf(np.arange(21), 20, 0.5) @ named <= 0.05


@pytest.mark.parametrize(("failures", "text"), [(2, None), (27, "Success falls to 50%, from 100% on train.")])
def test_a_fall_needs_intervals_that_are_apart(tmp_path, failures, text):
    def judge(episode):
        return IDLE if episode.split != "train" and episode.index < failures else chooses(episode)

    assert findings(tmp_path, judge, {"train": 108, "combination": 54}, "combination").get("falls") == text


def test_errors_and_missing_episodes_are_no_failures_and_no_fall(tmp_path):
    def judge(episode):
        return (
            chooses(episode)
            if episode.split == "train"
            else [chooses(episode), ERROR, None][episode.index % 3]
        )

    assert findings(tmp_path, judge, {"train": 108, "combination": 54}, "combination") == {
        "errors": "On combination, 18 of 54 episodes are errors, not failures, so its rates are unknown. "
        "The commonest kind, 18 of them, is: RuntimeError: out of memory.",
        "missing": "18 more are missing.",
    }


def test_a_policy_that_goes_by_place_is_called_blind_and_its_control_failures_luck(tmp_path):
    found = findings(tmp_path, lambda e: chooses(e, OBJECTS[e.layout[:, 1].argmax()], carried_out=False))
    assert found["blind"].endswith("chance is 33%, so its control failures may hide lucky choices.")
    assert found["bias"] == "It went for the leftmost object in 108 of 108."
    assert "good_hands" not in found


def test_a_few_wrong_choices_are_not_blindness(tmp_path):
    assert "blind" not in findings(tmp_path, lambda e: chooses(e, another(e)), {"train": 2})


def test_run_prints_the_essentials_and_ends_with_the_findings(tmp_path):
    text = cli("run", "nb-factored", "--out", tmp_path).stdout
    assert [part.splitlines()[0] for part in text.split("\n\n")] == [
        "Choices and control",
        "Outcomes",
        "Findings",
    ]
    words = " ".join(text.split())
    assert "combination 43/54 33 54/54 33 54/54 0 0 0" in words
    assert "On combination, 10 of 11 failures are blue_cube read as red_cube." in words
    assert len(text.splitlines()) <= 45
    assert max(map(cell_len, text.splitlines())) <= 80
    assert "\x1b" not in text
    assert text == f"{vp.open(tmp_path)}\n"
    assert (
        json.loads(cli("report", tmp_path, "--format", "json").stdout)[2]["findings"][0]["kind"] == "mix_up"
    )
