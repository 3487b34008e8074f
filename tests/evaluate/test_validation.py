import itertools
import json
from dataclasses import replace

import numpy as np
import pytest
from click.testing import CliRunner
from hypothesis import given, settings
from hypothesis import strategies as st

import vlaprobe as vp
from vlaprobe.cli import main
from vlaprobe.commands.calibrate import score
from vlaprobe.evaluate.validation import rules
from vlaprobe.evaluate.validation.agent import Approach, ScriptedAgent
from vlaprobe.evaluate.validation.end_effector import (
    A_LITTLE_HIGH,
    HOME,
    MAX_OFFSET,
    WELL_ABOVE,
    MotionParams,
    NoisyEndEffector,
)
from vlaprobe.evaluate.validation.faults import fault_at, with_fault
from vlaprobe.evaluate.validation.generate import AIMLESS, FAMILIES, SETS, Sample, samples
from vlaprobe.evaluate.validation.labels import Label, destination_distances, label
from vlaprobe.evaluate.validation.rules import Classification
from vlaprobe.results.tables.formats import FORMATS

GOAL = vp.Goal("red_cube", "tray")
RED, GREEN, TRAY, LEFT = (0.2, 0.0), (0.3, 0.0), (0.42, 0.0), (0.3, 0.178)


@pytest.fixture(scope="module")
def played():
    return list(samples(episodes=10, workers=1))


@pytest.fixture(scope="module")
def drawn(played):
    """Makes a trace in which the hand visits some points and no cube moves."""

    def draw(*points):
        frames = len(points)
        poses = np.tile([[*xy, 0.015, 1, 0, 0, 0] for xy in (RED, GREEN, (0.25, -0.09))], (frames, 1, 1))
        return replace(
            played[0].trace,
            goal=(GOAL,),
            success=False,
            hand=np.hstack([points, np.zeros((frames, 3))]),
            object_poses=poses,
            contacts=np.zeros((frames, 3, 2), bool),
            actions=np.tile([0.0] * 6 + [1.0], (frames - 1, 1)),
        )

    return draw


def test_every_family_plays_and_hides_its_intent(played):
    assert not SETS["tuning"].keys() & SETS["held_out"].keys()
    assert [sample.family for sample in played] == [name for name in FAMILIES for _ in range(10)]
    assert all(sample.trace.intent is None and sample.trace.error is None for sample in played)


def test_intents_and_endings_vary_and_few_labels_are_unclear(played):
    failed = [s for s in played if s.family not in AIMLESS and not s.trace.success]
    truths = {
        Classification.from_choices(s.trace.goal[0], s.shown.object, s.shown.destination) for s in failed
    }
    assert {truth.cause for truth in truths} == {None, "wrong_object", "wrong_destination", "wrong_both"}
    assert {s.trace.ending for s in failed} == {"done", "limit"}
    assert sum(bool(s.shown.unclear) for s in failed) < 0.06 * len(failed)


def test_labels_agree_with_what_happened_to_the_cubes(played):
    delivered = 0
    for family, shown, trace in played:
        ended_in = np.argwhere(destination_distances(trace, trace.object_poses[-1, :, :2]) == 0)
        if family in ("aim_error", "jitter", "closing_in_mid_air", "lag") and len(ended_in):
            [(cube, destination)] = ended_in
            assert (trace.objects[cube], trace.destinations[destination]) == shown.intent
            if not trace.success:
                assert (shown.object, shown.destination) == shown.intent
                delivered += 1
    assert delivered >= 10


def test_a_change_of_mind_after_committing_does_not_change_the_label():
    shown = [s.shown for s in samples("change_of_object", episodes=20, workers=1) if s.shown.object]
    assert {one.object == one.intent.object for one in shown} == {True, False}


def test_results_do_not_depend_on_batch_or_workers(played):
    again = list(samples(["mixed", "waypoints"], episodes=6, batch=2, workers=2))
    first = [s for name in ("mixed", "waypoints") for s in [s for s in played if s.family == name][:6]]
    for one, other in zip(first, again, strict=True):
        assert one.shown == other.shown
        np.testing.assert_array_equal(one.trace.hand, other.trace.hand)
    assert next(samples("mixed", episodes=1, seed=1)).trace.hand.tolist() != first[0].trace.hand.tolist()


def test_faults_run_in_the_order_of_their_stages():
    def stub(name):
        return lambda agent: iter([name])

    def fault(agent, stages):
        stages.continues_after_miss = True
        for name in ("after", "place 1", "place 2", "transit", "lift 1", "lift 2", "pick", "before"):
            fault_at(name.split()[0])(stub(name))(agent, stages)

    agent = ScriptedAgent(GOAL, ["red_cube"], ["tray"], {}, np.random.default_rng(0))
    ran = list(itertools.islice(with_fault(fault)(agent), 7))
    assert ran == ["before", "pick", "lift 2", "lift 1", "transit", "place 2", "after"]


@settings(derandomize=True, max_examples=30, deadline=None)
@given(st.integers(0, 2**32), st.floats(0, 0.02), st.floats(0, 0.72))
def test_noise_and_lag_keep_the_hand_on_its_side_of_the_definition(seed, noise, inertia):
    rng = np.random.default_rng(seed)
    style = replace(MotionParams.sample(rng), white_noise=noise, slow_noise=noise, inertia=inertia)
    hand = NoisyEndEffector(style, rng)
    assert min(z for _, _, z, *_ in [*hand.move(HOME, style.cruise), *hand.wait(20)]) > WELL_ABOVE
    list(hand.move(HOME, A_LITTLE_HIGH - 0.005))
    for x, y, z, *_ in hand.wait(20):
        assert z <= A_LITTLE_HIGH
        assert abs(complex(x, y) - HOME) <= MAX_OFFSET + 1e-9


@pytest.mark.parametrize(
    ("points", "notes", "expected"),
    [
        ([(*RED, 0.1), (*RED, 0.02), (*RED, 0.02)], (1, 2), ("red_cube", None)),
        ([(*RED, 0.15), (*RED, 0.1)], (None, None), (None, None)),
        ([(*RED, 0.1), (*RED, 0.04)], (None, None), (None, "ended while committing")),
        ([(*RED, 0.1), (*GREEN, 0.02), (*GREEN, 0.02)], (1, 2), ("red_cube", "did not reach its object")),
        (
            [(*GREEN, 0.02)] * 6 + [(*RED, 0.02)] * 2,
            (6, 7),
            ("red_cube", "lingered at an object by accident"),
        ),
        ([(*RED, 0.02)] * 3 + [(*LEFT, 0.02)], (1, 2), ("red_cube", "low over a destination by accident")),
    ],
)
def test_the_trace_can_disqualify_a_label_but_not_rename_it(drawn, points, notes, expected):
    shown = label(drawn(*points), GOAL, [Approach("red_cube", 0, *notes)])
    assert (shown.object, shown.unclear) == expected


def test_each_simple_rule_follows_its_own_cue(drawn):
    trace = drawn((*RED, 0.1), (*RED, 0.1), (*LEFT, 0.1), (0.25, -0.09, 0.1))
    trace.contacts[1, 1, 0] = trace.contacts[2, 0, 1] = True
    trace.object_poses[2:, 0, :2] = TRAY
    trace.actions[:2, 6] = 0
    assert rules.first_touched(trace) == ("grounding", "wrong_both", "green_cube", "left_zone")
    assert rules.moved_most(trace) == ("control", None, "red_cube", "tray")
    assert rules.lifted(trace) == ("grounding", "wrong_destination", None, "left_zone")
    assert rules.nearest_at_the_end(trace).object == "blue_cube"
    trace.object_poses[1, 2, 2] = 0.05
    assert rules.lifted(trace).object == "blue_cube"


def test_scoring_counts_each_kind_of_mistake(drawn, monkeypatch):
    answers = iter(
        Classification.from_choices(GOAL, *names)
        for names in [GOAL, ("red_cube", None), (None, None), ("red_cube", "left_zone"), ("red_cube", None)]
    )
    monkeypatch.setitem(rules.RULES, rules.OURS, lambda trace: next(answers))
    labels = [Label(*GOAL, GOAL)] * 3 + [Label("red_cube", None, GOAL), Label(None, None, None)]
    labels.append(Label(*GOAL, GOAL, unclear="between two objects"))
    row = score(Sample("jitter", shown, drawn((*RED, 0.1), (*RED, 0.1))) for shown in labels).rows[0]
    confusion = row.pop("confusion")
    assert list(confusion["control"].values()) == [2, 0, 1, 0, 1]
    assert confusion["undetermined"]["control"] == 1
    assert {name: value for name, value in row.items() if value} == {
        **{"set": "tuning", "family": "jitter", "rule": "ours", "n": 6, "unclear": 1, "no_intent": 1},
        **{"shown": 4, "decided": 3, "right": 1, "wrong_outcome": 1},
        **{"invented_destination": 1, "missed_destination": 1},
    }


def test_the_report_adds_up_and_fits_the_screen(played):
    result = score(played)
    for row in json.loads(result.report("json")):
        assert row["n"] == sum(row[name] for name in ("success", "error", "unclear", "no_intent", "shown"))
        assert (
            sum(sum(cells.values()) for cells in row["confusion"].values()) == row["shown"] + row["no_intent"]
        )
    assert result.rows[-1]["n"] == len(played)
    assert max(map(len, str(result).splitlines())) <= 80
    assert all("nearest at the end" in result.report(format) for format in FORMATS)


def test_the_command_finds_standing_still_undetermined():
    ran = CliRunner().invoke(main, "calibrate --family standing_still --episodes 8 --format json")
    assert ran.exit_code == 0
    ours = json.loads(ran.stdout)[0]
    assert (ours["rule"], ours["no_intent_undetermined"]) == ("ours", 8)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--family jiter", "valid: aim_error"),
        ("--set test", "valid: tuning, held_out"),
        ("--set held_out --family jitter", "unknown held_out family"),
        ("--episodes 0", "episodes"),
        ("--seed -1", "seed"),
    ],
)
def test_bad_options_are_refused(options, message):
    ran = CliRunner().invoke(main, f"calibrate {options}")
    assert ran.exit_code == 2
    assert message in ran.stderr
