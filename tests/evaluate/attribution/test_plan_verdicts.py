"""Faults planted in the expert's plan, or in the hand that carries it out, against the verdicts.

VLAPROBE_PLANTED sets the episodes for each fault; with `-s`, the counts are printed.
"""

import dataclasses
import os
from collections import Counter
from functools import cache

import numpy as np
import pytest
from support import Acts

import vlaprobe as vp
from vlaprobe.evaluate.attribution import judge
from vlaprobe.evaluate.attribution.timeline import read_timeline
from vlaprobe.evaluate.rollout.runner import rollout

PANTRY = vp.load_suite("pantry")
EPISODES = int(os.environ.get("VLAPROBE_PLANTED", "8"))
BOXES = ["left box", "front box", "right box"]
GRIP = 6


class Turn:
    """What a fault may look at, for one skill of one episode."""

    def __init__(self, obs, i):
        self.expert, self.possible, self.history = obs.expert[i], obs.affordances[i], obs.history[i]
        self.memory, self.now = obs.memory[i], obs._truth[i][1]
        self.verb = self.expert.split()[0]
        self.late = len(self.history) >= self.memory.setdefault("onset", obs.rng[i].integers(5))
        self.planted = "planted" in self.memory
        self.due = self.now.due[0] if self.now.due else None

    def plant(self, skill, hand=None):
        """Only the episodes that get here are scored. The unmet subgoals are noted the first time."""
        unmet = [" in ".join(goal) for goal in self.now.unmet] or [f"{box} shut" for box in self.now.unshut]
        self.memory.setdefault("planted", unmet)
        self.memory["hand"] = hand
        return skill

    def other(self, verb, allowed):
        """A possible skill that names none of `allowed`."""
        names = [name.replace("_", " ") for name in allowed]
        fitting = (s for s in self.possible if s.startswith(verb) and not s.endswith((*names, "table")))
        return next(fitting, None)


class Faulty(vp.Planner):
    """`fault(turn)` gives a skill, or None to follow the expert."""

    cameras, uses = {}, ("expert", "affordances")

    def __init__(self, fault):
        self.fault, self.memories, self.latest = fault, [], []

    def plan(self, obs):
        self.memories += [memory for memory in obs.memory if not memory]
        self.latest, turns = obs.memory, [Turn(obs, i) for i in range(len(obs))]
        return [self.fault(turn) or turn.expert for turn in turns]

    def act(self, obs):
        reply = super().act(obs)
        for chunk, length, memory in zip(reply.actions, reply.lengths, self.latest, strict=True):
            if hand := memory.pop("hand", None):
                hand(chunk[:length])
        return reply


def too_high(chunk):
    closing = chunk[:, GRIP].argmin()
    chunk[closing - 2 : closing, 2] += 0.018
    chunk[-2:, 2] -= 0.018


def drops(chunk):
    chunk[:, GRIP] = 1


def junk(turn):
    return turn.plant("have a look around") if turn.late else None


def stuck(turn):
    shut = next(box for box in BOXES if f"close the {box}" not in turn.possible)
    return turn.plant(f"close the {shut}") if turn.late else None


def takes_unseen(turn):
    """It leaves out the search, and goes on as if all were well."""
    if turn.planted:
        return "done" if turn.history[-1].startswith("put") else f"put it in the {turn.memory['to']}"
    if turn.verb == "open" and turn.due and turn.now.covered(turn.now.places[turn.due.object]):
        turn.memory["to"] = turn.due.destination
        return turn.plant(f"take the {turn.due.object}")
    return None


def stops(turn):
    return turn.plant("done") if turn.late else None


def slips_then_stops(turn):
    """A wasted skill that it got over is not the cause."""
    if not turn.history:
        return "hello"
    return turn.plant("done") if turn.late and len(turn.history) > 1 else None


def skips_the_scale(turn):
    if turn.planted:
        return "done"
    return turn.plant("put it in the tray") if turn.expert == "put it on the scale" else None


def leaves_it_open(turn):
    return turn.plant("done") if not turn.due else None


def opens_and_closes(turn):
    if turn.planted:
        verb, _, box = turn.history[-1].partition(" ")
        return f"{'open' if verb == 'close' else 'close'} {box}"
    return turn.plant(turn.expert) if turn.late and turn.verb == "open" and len(turn.history) < 5 else None


def takes_and_puts_back(turn):
    if turn.planted:
        return f"put it in the {turn.memory['from']}" if turn.now.held else turn.memory["take"]
    if turn.verb == "take" and len(turn.history) < 6:
        thing = turn.expert.removeprefix("take the ").replace(" ", "_")
        turn.memory |= {"take": turn.expert, "from": turn.now.places[thing]}
        return turn.plant(turn.expert)
    return None


def another_object(turn):
    if turn.planted:
        return "put it in the tray" if turn.now.held and "tray" in turn.now.task.destinations else "done"
    skill = turn.late and turn.due and turn.other("take", turn.now.task.objects)
    return turn.plant(skill) if skill else None


def another_destination(turn):
    if turn.planted:
        return "done"
    # Not the tray: an object that was set down there would only be put back.
    if turn.verb != "put" or turn.now.covered(turn.due.destination):
        return None
    skill = turn.other("put", [*turn.now.task.destinations, *PANTRY.scene.boxes, "tray"])
    return turn.plant(skill) if skill else None


def every(verbs, hand):
    """The hand fails at every such skill, and the expert keeps trying."""

    def fault(turn):
        return turn.plant(turn.expert, hand) if turn.late and turn.verb in verbs else None

    return fault


def misses_unawares(turn):
    """Its `put` is then impossible, but the hand failed first."""
    if turn.planted:
        return "done" if turn.history[-1].startswith("put") else f"put it in the {turn.due.destination}"
    return turn.plant(turn.expert, too_high) if turn.verb == "take" else None


def drops_and_stops(turn):
    if turn.planted:
        return "done"
    wanted = turn.verb == "put" and turn.due.destination not in PANTRY.scene.boxes
    return turn.plant(turn.expert, drops) if wanted else None


def searches_backwards(turn):
    """Every box from the right, also one that the goal is to fill, until it sees what is due."""
    now = turn.now
    if now.held or not now.due or any(not now.covered(now.places[goal.object]) for goal in now.due):
        return None
    opened = next((box for box, state in now.lids.items() if state == "open"), None)
    box = [box for box in now.lids if box not in now.searched][-1]
    return turn.plant(f"close the {opened}" if opened else f"open the {box}")


def searches_then_misses(turn):
    skill = searches_backwards(turn)
    if turn.memory.pop("planted", None) and skill:
        return skill
    return turn.plant(turn.expert, too_high) if turn.verb == "take" else None


FAULTS = {
    junk: ("planning", "unparsable_step"),
    stuck: ("planning", "impossible_step"),
    takes_unseen: ("planning", "impossible_step"),
    stops: ("planning", "missing_step"),
    slips_then_stops: ("planning", "missing_step"),
    skips_the_scale: ("planning", "missing_step"),
    leaves_it_open: ("planning", "missing_step"),
    opens_and_closes: ("planning", "loop"),
    takes_and_puts_back: ("planning", "loop"),
    another_object: ("grounding", "wrong_object"),
    another_destination: ("grounding", "wrong_destination"),
    (misses := every(["take"], too_high)): ("control", "missed_grasp"),
    (misses_lids := every(["open", "close"], too_high)): ("control", "missed_lid"),
    misses_unawares: ("control", "missed_grasp"),
    drops_and_stops: ("control", "dropped"),
    searches_then_misses: ("control", "missed_grasp"),
    searches_backwards: ("success", None),
}
NAMES = {misses: "misses", misses_lids: "misses_lids"}
IN_MOTION = [skips_the_scale, leaves_it_open, another_object, another_destination, misses, searches_backwards]


def name(fault):
    return NAMES.get(fault, fault.__name__)


@cache
def played(fault):
    """The traces in which the fault was planted, each with the subgoals that were unmet then."""
    episodes = PANTRY.episodes([("train", index) for index in range(EPISODES)], seed=1, draw=0)
    planner = Faulty(fault)
    traces = rollout(vp.load_benchmark(PANTRY), planner, list(episodes), batch=EPISODES, workers=1)
    assert not [trace.error for trace in traces if trace.error]
    pairs = zip(traces, planner.memories, strict=True)
    return [(trace, memory["planted"]) for trace, memory in pairs if "planted" in memory]


def assert_found(fault, traces):
    verdicts = [judge(trace) for trace in traces]
    found = Counter((verdict.outcome, verdict.cause) for verdict in verdicts)
    print(name(fault), dict(found))
    assert set(found) == {FAULTS[fault]}
    for verdict, (trace, unmet) in zip(verdicts, played(fault), strict=True):
        assert verdict.failed_subgoal in ([None] if trace.success else unmet)


@pytest.mark.parametrize("fault", FAULTS, ids=name)
def test_a_planted_fault_is_found_from_the_skills(fault):
    assert_found(fault, [trace for trace, _ in played(fault)])


@pytest.mark.parametrize("fault", IN_MOTION, ids=name)
def test_a_planted_fault_is_found_from_motion_alone(fault):
    assert_found(fault, [dataclasses.replace(trace, attempts=()) for trace, _ in played(fault)])


def test_from_motion_a_box_opened_in_vain_is_a_missing_step_and_a_bumped_lid_is_not(tmp_path):
    opened = [trace for trace, _ in played(opens_and_closes) if not trace.contacts.any()]
    assert {judge(dataclasses.replace(trace, attempts=())).cause for trace in opened} == {"missing_step"}

    def wander(obs):
        return np.array([rng.normal([0, 0, -0.006, 0, 0, 0, 0.5], 0.03, (4, 7)) for rng in obs.rng])

    run = vp.run(
        Acts(wander), "pantry", out=tmp_path, split="train", episodes=4, max_steps=200, progress=False
    )
    assert any(np.ptp(trace.lids, axis=0).max() > 0.1 for _, trace in run.traces())
    assert not run.table()[0]["planning"]


def test_the_step_limit_is_no_fault_of_the_plan(tmp_path):
    run = vp.run("expert", "pantry", out=tmp_path, split="train", episodes=4, max_steps=25, progress=False)
    assert {(row["outcome"], row["cause"]) for row in run.episodes()} == {("control", "timeout")}


def test_evidence_quotes_the_skill_and_the_obstacle():
    verdict = judge(played(takes_unseen)[0][0])
    assert verdict.evidence.endswith("'take the red_cube': red_cube is not in view")
    assert (verdict.chosen_object, verdict.chosen_destination) == ("red_cube", "tray")


@pytest.mark.parametrize("suite", ["pantry", "cubes"])
def test_any_plan_gets_a_verdict_with_or_without_its_skills(tmp_path, suite):
    class Babbles(vp.Planner):
        cameras, uses = {}, ("skills", "affordances", "expert")

        def plan(self, obs):
            options = zip(obs.rng, obs.skills, obs.affordances, obs.expert, strict=True)
            return [rng.choice([rng.choice(a), rng.choice(b), *[c] * 3]) for rng, a, b, c in options]

    planner = Babbles()
    planner.noise_mm = 7
    run = vp.run(
        planner, suite, out=tmp_path, split="train", episodes=3 * EPISODES, workers=1, progress=False
    )
    assert run.complete and len({row["outcome"] for row in run.episodes()}) >= 3
    for row, trace in run.traces():
        for shown in (trace, dataclasses.replace(trace, attempts=())):
            assert (judge(shown).outcome == "success") == trace.success == (row["failed_subgoal"] is None)
            assert read_timeline(shown).events[-1].frame == len(trace.hand) - 1
