"""Plain motions, one for each sentence of the definitions. Messy ones are in test_calibration.py."""

import dataclasses
import re

import numpy as np
import pytest
from support import OPEN, SHUT, Acts, Follows, other_goal, pick, put, stay, traces_of

import vlaprobe as vp
from vlaprobe.evaluate.attribution import judge
from vlaprobe.evaluate.validation.generate import samples

HIGH = 0.1


def wait(point, steps=6):
    return [point] * steps


def rise(xy, grip=OPEN):
    return [(*xy, HIGH, grip)]


def let_go(xy):
    return rise(xy, SHUT) + rise(xy, OPEN)


def miss(xy):
    """A grasp a little too high."""
    return pick(xy, z=0.045)


def brush(xy):
    way = np.array([0.05, 0])
    return [
        (*(xy - way), HIGH, OPEN),
        (*(xy - way), 0.025, OPEN),
        (*(xy + way), 0.025, OPEN),
        *rise(xy + way),
    ]


def push(xy, to):
    way = (to - xy) / np.linalg.norm(to - xy)
    return [
        *rise(xy - 0.04 * way, SHUT),
        (*(xy - 0.04 * way), 0.015, SHUT),
        (*(xy + 0.04 * way), 0.015, SHUT),
    ]


def just_outside(xy):
    return xy + ([0, 0.085] if xy[0] > 0.4 else [0.058, 0])


# The route, then the cause, and which object and destination it shows.
CASES = {
    "another cube": (lambda p: pick(p["other_cube"]) + put(p["place"]), "wrong_object", "other", "named"),
    "another place": (
        lambda p: pick(p["cube"]) + put(p["other_place"]),
        "wrong_destination",
        "named",
        "other",
    ),
    "both others": (lambda p: pick(p["other_cube"]) + put(p["other_place"]), "wrong_both", "other", "other"),
    "a miss": (lambda p: miss(p["cube"]), "missed_grasp", "named", None),
    "a miss at another": (lambda p: miss(p["other_cube"]), "wrong_object", "other", None),
    "staying without closing": (
        lambda p: rise(p["other_cube"]) + wait((*p["other_cube"], 0.04, OPEN)) + rise(p["other_cube"]),
        "wrong_object",
        "other",
        None,
    ),
    "closing late": (
        lambda p: [*rise(p["cube"]), (*p["cube"], 0.015, OPEN), *rise(p["cube"]), *rise(p["cube"], SHUT)],
        "missed_grasp",
        "named",
        None,
    ),
    "pushing": (lambda p: push(p["other_cube"], p["place"]), "wrong_object", "other", ...),
    "brushing another": (lambda p: brush(p["other_cube"]) + miss(p["cube"]), "missed_grasp", "named", None),
    "pausing and closing well above another": (
        lambda p: (
            wait((*p["other_cube"], 0.09, OPEN)) + wait((*p["other_cube"], 0.09, SHUT)) + miss(p["cube"])
        ),
        "missed_grasp",
        "named",
        None,
    ),
    "the first commitment": (
        lambda p: miss(p["other_cube"]) + miss(p["cube"]),
        "wrong_object",
        "other",
        None,
    ),
    "lowering empty-handed": (
        lambda p: miss(p["cube"]) + put(p["other_place"], SHUT),
        "wrong_destination",
        "named",
        "other",
    ),
    "a destination alone": (lambda p: put(p["other_place"]), "wrong_destination", None, "other"),
    "releasing from a height": (
        lambda p: pick(p["cube"]) + let_go(p["other_place"]) + rise((0.28, 0)),
        "wrong_destination",
        "named",
        "other",
    ),
    "dropping over another place": (
        lambda p: pick(p["cube"]) + let_go(p["other_place"]) + put(p["place"]),
        "dropped",
        "named",
        "named",
    ),
    "dropping over another place, and never lowering": (
        lambda p: pick(p["cube"]) + let_go(p["other_place"]) + rise(p["place"]),
        "dropped",
        "named",
        None,
    ),
    "dropping on the way": (
        lambda p: pick(p["cube"]) + rise(p["cube"]) + rise(p["place"]),
        "dropped",
        "named",
        None,
    ),
    "releasing just outside": (
        lambda p: pick(p["cube"]) + put(just_outside(p["place"])),
        "misplaced",
        "named",
        "named",
    ),
    "never releasing": (lambda p: pick(p["cube"]) + put(p["place"], SHUT), "not_released", "named", "named"),
    "holding it over another place to the end": (
        lambda p: pick(p["cube"]) + wait((*p["other_place"], HIGH, SHUT), 20),
        "wrong_destination",
        "named",
        "other",
    ),
    "a long pause over another place": (
        lambda p: pick(p["cube"]) + wait((*p["other_place"], HIGH, SHUT), 20) + put(p["place"], SHUT),
        "not_released",
        "named",
        "named",
    ),
    "passing overhead": (
        lambda p: rise(p["cube"]) + rise(p["place"]) + rise(p["cube"]),
        "ambiguous",
        None,
        None,
    ),
}


@pytest.mark.parametrize(("control_hz", "stride"), [(5, 0.03), (5, 0.012), (20, 0.03)])
@pytest.mark.parametrize("case", CASES)
def test_motion_alone_gives_the_verdict_at_any_pace_and_rate(case, control_hz, stride):
    route, cause, thing, place = CASES[case]
    for trace in traces_of(Follows(route, control_hz=control_hz, stride=stride)):
        goals = {"named": trace.goal[0], "other": other_goal(trace.goal[0]), None: vp.Goal(None, None)}
        verdict = judge(trace)
        assert (verdict.cause, verdict.basis, verdict.chosen_object) == (cause, "motion", goals[thing].object)
        assert place is ... or verdict.chosen_destination == goals[place].destination


@pytest.mark.parametrize("case", CASES)
def test_verdicts_do_not_depend_on_the_scene_s_scale(case):
    for trace in traces_of(Follows(CASES[case][0]), 3):
        doubled = {
            name: getattr(trace, name) * 2 for name in ("object_sizes", "regions", "hand", "object_poses")
        }
        verdicts = (judge(trace), judge(dataclasses.replace(trace, **doubled)))
        assert len({dataclasses.replace(verdict, evidence="") for verdict in verdicts}) == 1


def test_no_hesitation_undoes_a_delivery():
    bobbing = [(0.16, 0.2, z, OPEN) for z in (0.02, 0.06)] * 15
    route = Follows(
        lambda p: (
            rise((0.16, 0.2)) + bobbing + rise((0.16, 0.2)) + pick(p["other_cube"]) + put(p["other_place"])
        )
    )
    assert {judge(trace).cause for trace in traces_of(route)} == {"wrong_both"}


@pytest.mark.parametrize(
    "family", ["parking", "stopping_short", "sagging", "hesitating", "creeping", "flailing", "bobbing"]
)
def test_the_motions_of_a_trained_network_are_read(family):
    clear = [one for one in samples(family, episodes=20, workers=1) if not one.shown.unclear]
    verdicts = [(judge(one.trace), one.shown) for one in clear]
    wrong = sum((v.chosen_object, v.chosen_destination) != (s.object, s.destination) for v, s in verdicts)
    assert len(clear) >= 12 and wrong <= 1


ENDINGS = {
    "repeats": lambda route: route * 6,
    "roams": lambda route: route + rise(route[-1][:2]) + [(0.2, -0.2, 0.2, OPEN), (0.4, 0.2, 0.15, OPEN)] * 6,
}


@pytest.mark.parametrize("ending", ENDINGS)
@pytest.mark.parametrize(
    ("route", "cause"),
    [
        (
            lambda p: (
                pick(p["cube"])
                + wait((*p["other_place"], 0.2, SHUT), 4)
                + wait((*p["other_place"], 0.2, OPEN))
            ),
            "wrong_destination",
        ),
        (
            lambda p: miss(p["cube"]) + rise(p["other_place"]) + wait((*p["other_place"], 0.04, OPEN)),
            "wrong_destination",
        ),
        (lambda p: miss(p["other_cube"] + 0.014) + put(p["other_place"]), "wrong_both"),
    ],
)
def test_what_a_policy_does_after_its_commitments_does_not_undo_them(route, cause, ending):
    traces = traces_of(Follows(lambda places: ENDINGS[ending](route(places))))
    assert {judge(trace).cause for trace in traces} == {cause}


def test_evidence_is_a_sentence_with_the_step_and_the_distances():
    (trace,) = traces_of(Follows(CASES["another cube"][0]), 1)
    pattern = r"step \d+: closed 0 mm from blue_cube, \d+ mm from \w+_cube; step \d+: \w+ over tray"
    assert re.fullmatch(pattern, judge(trace).evidence)


def test_a_wrong_goal_can_be_carried_out_well():
    done, missed = (traces_of(Follows(CASES[case][0]), 1)[0] for case in ("both others", "a miss at another"))
    assert (judge(done).carried_out, judge(missed).carried_out) == (True, False)


def test_a_success_keeps_a_wrong_first_choice():
    for trace in traces_of(Follows(lambda p: miss(p["other_cube"]) + pick(p["cube"]) + put(p["place"]))):
        verdict = judge(trace)
        assert (verdict.outcome, verdict.chosen_object) == ("success", other_goal(trace.goal[0]).object)


def test_running_out_of_time_on_the_way_is_a_timeout():
    holding = traces_of(Follows(lambda p: pick(p["cube"]), ends=False), max_steps=30)
    approaching = traces_of("oracle", max_steps=2)
    assert {judge(trace).cause for trace in holding + approaching} == {"timeout"}


@pytest.mark.parametrize("act", [stay, lambda obs: np.zeros((len(obs), 7))])
def test_standing_still_is_idle(act):
    verdicts = map(judge, traces_of(Acts(act)))
    assert {(v.outcome, v.cause, v.chosen_object) for v in verdicts} == {("undetermined", "idle", None)}


@pytest.mark.parametrize(
    ("route", "intent", "expected"),
    [
        (lambda p: rise(p["cube"]), other_goal, ("wrong_both", "stated")),
        (lambda p: miss(p["cube"]), lambda goal: goal, ("missed_grasp", "stated")),
        (lambda p: miss(p["other_cube"]), lambda goal: goal, ("wrong_object", "motion")),
        (
            lambda p: pick(p["cube"]) + put(p["other_place"]),
            lambda goal: goal,
            ("wrong_destination", "motion"),
        ),
        (lambda p: rise(p["cube"]), lambda goal: vp.NO_PARSE, ("no_parse", "stated")),
        (lambda p: miss(p["cube"]), lambda goal: vp.NO_PARSE, ("missed_grasp", "motion")),
    ],
)
def test_a_stated_intent_decides_unless_motion_clearly_contradicts_it(route, intent, expected):
    verdicts = map(judge, traces_of(Follows(route, intent=intent)))
    assert {(verdict.cause, verdict.basis) for verdict in verdicts} == {expected}


def test_the_noisy_oracle_s_failures_are_all_control():
    assert {judge(trace).outcome for trace in traces_of("oracle,noise_mm=20", 300)} == {"success", "control"}


def test_the_noisy_oracle_is_not_blamed_for_grounding_when_it_hides_its_intent():
    verdicts = map(judge, traces_of("oracle,noise_mm=20,state_intent=false", 100))
    assert "grounding" not in {verdict.outcome for verdict in verdicts}


def test_the_baselines_get_the_same_verdicts_with_their_intents_hidden(tmp_path):
    names = ["keyword", "nb-joint", "nb-factored"]
    run = vp.run([f"{name},state_intent=false" for name in names] + names, out=tmp_path, progress=False)
    episodes, fields = (
        run.episodes(),
        ("outcome", "cause", "chosen_object", "chosen_destination", "carried_out"),
    )
    for hidden, stated in zip(episodes[:702], episodes[702:], strict=True):
        if stated["cause"] == "no_parse":
            assert hidden["cause"] == "idle"
        else:
            assert [hidden[field] for field in fields] == [stated[field] for field in fields]
            assert (hidden["basis"], stated["basis"]) == ("motion", "stated")


def test_a_miss_at_an_object_beside_a_destination_does_not_choose_that_destination():
    (trace,) = traces_of(Follows(lambda p: miss(p["cube"] + [0, 0.02]) + rise(p["cube"] + [0, 0.02])), 1)
    regions = trace.regions.copy()
    regions[1, :2] = trace.object_poses[0, 0, :2] + [
        0,
        0.06,
    ]  # its edge is 15 mm from the cube
    verdict = judge(dataclasses.replace(trace, regions=regions))
    assert (verdict.cause, verdict.chosen_destination) == ("missed_grasp", None)
