"""Goals of several subgoals, played in physics on `cubes` and judged from motion."""

import dataclasses

import numpy as np
import pytest
from support import CUBES, OPEN, SHUT, Follows, pick, put

import vlaprobe as vp
from vlaprobe.core.task import Instruction
from vlaprobe.evaluate.attribution import judge
from vlaprobe.evaluate.rollout.runner import rollout
from vlaprobe.results.storage import parts

RED, GREEN, BLUE = CUBES.scene.objects
TRAY, LEFT, RIGHT = CUBES.scene.destinations
TWO = (vp.Goal(RED, TRAY), vp.Goal(GREEN, LEFT))
TOGETHER = (vp.Goal(RED, TRAY), vp.Goal(GREEN, TRAY))
THROUGH = (vp.Goal(RED, LEFT), vp.Goal(RED, TRAY))


class Route(Follows):
    """`route(places)` has the x and y of everything by its name."""

    def _plan(self, poses, goal, at):
        places = {name: pose[:2] for name, pose in poses.items()}
        route, self.route = self.route, lambda _: route(places)
        actions, self.route = super()._plan(poses, goal, at), route
        return actions


def played(route, goal, *, ends=True, control_hz=5, max_steps=None, **changes):
    """The world is given a goal that no route meets, so that it ends no episode early."""
    never = Instruction("", vp.Goal(BLUE, RIGHT), "", "", "")
    usual = CUBES.episodes(("train", index) for index in range(4))
    episodes = [dataclasses.replace(one, instruction=never, layout=one.layout * [1, 1, 0]) for one in usual]
    policy = Route(route, ends=ends, control_hz=control_hz)
    traces = rollout(vp.load_benchmark(CUBES), policy, episodes, workers=1, max_steps=max_steps)
    return [
        (one, dataclasses.replace(trace, goal=goal, **changes))
        for one, trace in zip(episodes, traces, strict=True)
    ]


def verdicts(*arguments, **options):
    found = [judge(trace) for _, trace in played(*arguments, **options)]
    return {(one.outcome, one.cause, one.failed_subgoal) for one in found}


def move(p, thing, place, beside=0.0):
    xy = p[place] + [beside, 0]
    return [*pick(p[thing]), *put(xy), (*xy, 0.1, OPEN)]


def miss(p, thing):
    return [*pick(p[thing], z=0.045), (*p[thing], 0.1, OPEN)]


def drop(p, thing, place):
    halfway = 0.7 * p[thing] + 0.3 * p[place]
    return [*pick(p[thing]), (*halfway, 0.1, OPEN), (*p[place], 0.1, OPEN)]


def red(p):
    return move(p, RED, TRAY)


def green(p):
    return move(p, GREEN, LEFT)


FIRST, SECOND = "red_cube in tray", "green_cube in left_zone"
CASES = {
    "a third object second": (lambda p: red(p) + move(p, BLUE, LEFT), "grounding", "wrong_object", SECOND),
    "a third object first": (lambda p: move(p, BLUE, LEFT) + red(p), "grounding", "wrong_object", SECOND),
    "a miss at a third object": (lambda p: red(p) + miss(p, BLUE), "grounding", "wrong_object", SECOND),
    "another place": (lambda p: red(p) + move(p, GREEN, RIGHT), "grounding", "wrong_destination", SECOND),
    "places swapped": (
        lambda p: move(p, RED, LEFT) + move(p, GREEN, TRAY),
        *("grounding", "wrong_destination", FIRST),
    ),
    "the second missed": (lambda p: red(p) + miss(p, GREEN), "control", "missed_grasp", SECOND),
    "the other order": (lambda p: green(p) + miss(p, RED), "control", "missed_grasp", FIRST),
    "a miss, then the other": (lambda p: miss(p, GREEN) + red(p), "control", "missed_grasp", SECOND),
    "both missed": (lambda p: miss(p, GREEN) + miss(p, RED), "control", "missed_grasp", SECOND),
    "a miss mended": (lambda p: miss(p, RED) + red(p) + miss(p, GREEN), "control", "missed_grasp", SECOND),
    "a drop, then the other": (lambda p: drop(p, RED, TRAY) + green(p), "control", "dropped", FIRST),
    "the second held": (
        lambda p: red(p) + pick(p[GREEN]) + put(p[LEFT], SHUT),
        *("control", "not_released", SECOND),
    ),
    "the second forgotten": (red, "planning", "missing_step", SECOND),
    "the first forgotten": (green, "planning", "missing_step", FIRST),
    "nothing": (lambda p: [(0.28, 0, 0.17, OPEN)], "undetermined", "idle", FIRST),
}


@pytest.mark.parametrize("control_hz", [5, 20])
@pytest.mark.parametrize("case", CASES)
def test_the_first_subgoal_that_failed_is_named_with_its_cause(case, control_hz):
    route, *expected = CASES[case]
    assert verdicts(route, TWO, control_hz=control_hz) == {tuple(expected)}


def test_setting_one_object_beside_another_is_no_choice_of_that_one():
    def route(p):
        return move(p, GREEN, TRAY, 0.02) + pick(p[RED]) + put(p[TRAY] - [0.015, 0], SHUT) * 2

    assert verdicts(route, TOGETHER) == {("control", "not_released", FIRST)}


def test_order_counts_only_in_an_ordered_goal():
    def route(p):
        return green(p) + miss(p, RED)

    assert verdicts(route, TWO, ordered=True) == {("planning", "missing_step", FIRST)}


def test_an_object_may_have_to_pass_through_one_place_to_another():
    def there(p):
        return move(p, RED, LEFT)

    assert verdicts(red, THROUGH, ordered=True) == {("planning", "missing_step", "red_cube in left_zone")}
    assert verdicts(there, THROUGH, ordered=True) == {("planning", "missing_step", FIRST)}
    astray = verdicts(lambda p: there(p) + move(p, LEFT, RIGHT), THROUGH, ordered=True)
    assert astray == {("grounding", "wrong_destination", FIRST)}


def test_a_subgoal_is_forgotten_only_if_there_was_time_for_it():
    assert verdicts(red, TWO, ends=False) == {("planning", "missing_step", SECOND)}
    assert verdicts(red, TWO, ends=False, max_steps=34) == {("control", "timeout", SECOND)}


def test_a_success_keeps_a_wrong_choice_and_names_no_failure():
    for _, trace in played(lambda p: green(p) + red(p), TWO, success=True):
        verdict = judge(trace)
        assert (verdict.outcome, verdict.failed_subgoal, verdict.carried_out) == ("success", None, True)
        assert (verdict.chosen_object, verdict.due_object) == (GREEN, GREEN)
        assert verdict.evidence.endswith(f"over {verdict.chosen_destination}")
    for _, trace in played(lambda p: green(p) + miss(p, BLUE) + red(p), TWO, success=True):
        verdict = judge(trace)
        assert (verdict.outcome, verdict.chosen_object, verdict.due_object) == ("success", BLUE, RED)


def test_evidence_counts_steps_from_the_episodes_start():
    for _, trace in played(lambda p: red(p) + miss(p, BLUE), TWO):
        closings = np.flatnonzero(np.diff(trace.actions[:, -1]) < 0) + 2
        assert judge(trace).evidence.startswith(f"step {closings[1]}: closed")


def test_a_stored_trace_keeps_its_order():
    results = [(one, trace, judge(trace)) for one, trace in played(green, TWO, ordered=True)]
    stored = parts.to_traces(parts.to_table("mine", results, "any rules"))
    assert [judge(trace) for trace in stored] == [verdict for *_, verdict in results]
