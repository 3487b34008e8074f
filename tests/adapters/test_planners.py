"""What a planner sees, what its skills do, and how the scene's expert behaves."""

import random

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support import cli

import vlaprobe as vp
from vlaprobe.core.trace import Skill
from vlaprobe.scenes.symbolic_state import DONE, HAND, TABLE, SymbolicState, TaskProgress
from vlaprobe.testing import assert_conforms

PANTRY = vp.load_suite("pantry")
SKILLS = vp.load_benchmark(PANTRY).expert("train").skills
TAUGHT = PANTRY.training().instructions
SEEDED = settings(derandomize=True, deadline=None)


class Says(vp.Planner):
    """`function(obs)` is its `plan`; keywords become its declarations."""

    def __init__(self, function, **declarations):
        self.function = function
        vars(self).update({"cameras": {}} | declarations)

    def plan(self, obs):
        return self.function(obs)


def run(planner, out, suite="pantry", **options):
    options = {"split": "train", "episodes": 4, "progress": False, "workers": 1} | options
    return vp.run(planner, suite, out=out, **options)


def test_a_planner_that_reads_the_words_does_cubes(tmp_path):
    def plan(obs):
        for text, history in zip(obs.instruction, obs.history, strict=True):
            colour = next(word for word in ("red", "green", "blue") if word in text)
            place = next((f"{side} zone" for side in ("left", "right") if side in text), "tray")
            yield f"put it in the {place}" if history else f"Take the {colour} cube."

    result = run(Says(lambda obs: list(plan(obs))), tmp_path, "cubes", episodes=6)
    assert {(row["outcome"], len(row["skills"])) for row in result.episodes()} == {("success", 2)}
    assert not result.table()[0]["privileged"] and "Privileged" not in result.summary()


def test_frames_are_drawn_once_a_skill_and_calls_are_full(tmp_path):
    calls, drawn = [], []

    def plan(obs):
        calls.append((len(obs), obs.images["main"].shape[1:], {len(history) for history in obs.history}))
        return obs.expert

    planner = Says(plan, uses=("expert",), cameras={"main": (24, 32)})
    planner.prepare_frame = lambda camera, frame: drawn.append(camera) or frame
    lengths = [len(row["skills"]) for row in run(planner, tmp_path).episodes()]
    assert len(drawn) == sum(lengths)
    assert calls == [(sum(n > k for n in lengths), (24, 32, 3), {k}) for k in range(max(lengths))]


def test_a_wasted_skill_moves_nothing_is_recorded_and_counts(tmp_path):
    texts = ["dance \ud800", "put it in the tray"]
    result = run(Says(lambda obs: [texts[len(history) % 2] for history in obs.history]), tmp_path)
    for row, trace in result.traces():
        assert len(row["skills"]) == trace.steps == PANTRY.chores[row["chore"]].skills
        assert row["skills"][:2] == ["dance ?", "put it in the tray"]
        assert [one.obstacle for one in trace.attempts[:2]] == ["it is no skill", "the hand is empty"]
        assert np.ptp(trace.hand, axis=0).max() < 1e-3


@pytest.mark.parametrize("hint", ["skills", "affordances", "caption", "expert"])
def test_what_the_scene_tells_must_be_declared_and_is_reported(tmp_path, hint):
    def plan(obs):
        assert len(getattr(obs, hint)) == len(obs) and not hasattr(obs, "poses")
        return ["done"] * len(obs)

    assert f"add {hint!r} to the planner's `uses`" in run(Says(plan), tmp_path / "a").first_error()["cause"]
    declared = run(Says(plan, uses=(hint,)), tmp_path / "b")
    assert declared.complete and declared.table()[0]["privileged"]
    assert f"Says ({hint})" in declared.summary()


@pytest.mark.parametrize("returned", [None, "done", [1, 2, 3, 4], ["done"] * 5])
def test_anything_but_a_text_for_each_episode_is_an_error(tmp_path, returned):
    assert "expected a list of 1 texts" in run(Says(lambda obs: returned), tmp_path).first_error()["cause"]


@pytest.mark.parametrize("wrong", [{"uses": ("poses",)}, {"uses": "caption"}, {"execute_steps": 2}])
def test_declarations_that_do_not_suit_a_planner_are_refused(tmp_path, wrong):
    with pytest.raises(vp.InputError, match=next(iter(wrong))):
        run(Says(None, **wrong), tmp_path)


def test_a_planner_conforms_can_be_checked_and_cannot_be_served():
    assert_conforms("expert,noise_mm=2", "pantry", steps=40)
    assert cli("check", "expert", "--suite", "pantry", "--batch", 2, "--workers", 1).exit_code == 0
    pytest.importorskip("websockets")
    assert "is a planner" in cli("serve", "expert").stderr


def test_every_skill_reads_back_and_only_skills_do():
    assert all(SKILLS.parse(text) == skill for skill, text in SKILLS.texts.items())
    assert SKILLS.parse(" Pick up RED_CUBE!\n") == Skill("take", "red_cube")
    for text in ("", "take", "take the tray", "open the red cube", "take the red cube and run", "not done"):
        assert SKILLS.parse(text) is None


@SEEDED
@given(st.text())
def test_any_text_is_a_skill_or_none(text):
    assert SKILLS.parse(text) in (None, *SKILLS.texts)


def carried_out(skill, now):
    """What a perfect hand makes of it."""
    places, lids = dict(now.places), dict(now.lids)
    if skill.verb in ("open", "close"):
        lids[skill.target] = "open" if skill.verb == "open" else "shut"
    elif skill != DONE:
        places |= {skill.target: HAND} if skill.verb == "take" else {now.held: skill.target}
    return now.after(SymbolicState(places, lids))


def wandered(rng, skills):
    """A situation some random skills into a random task."""
    task = rng.choice(TAUGHT).task
    homes = [*(box for box in PANTRY.scene.boxes if box not in task.destinations), TABLE, TABLE]
    places = dict(zip(PANTRY.scene.objects, rng.sample(homes, 4), strict=True))
    now = TaskProgress(task).after(SymbolicState(places, dict.fromkeys(PANTRY.scene.boxes, "shut")))
    for _ in range(skills):
        now = carried_out(rng.choice([one for one in SKILLS.texts if not SKILLS.obstacle(one, now)]), now)
    return now


def test_the_expert_finishes_from_any_situation_without_seeing_through_lids():
    for seed in range(1000):
        assert_expert_finishes(rng := random.Random(seed), wandered(rng, rng.randrange(31)))


def assert_expert_finishes(rng, now):
    for _ in range(30):
        skill = SKILLS.advice(now)
        assert not SKILLS.obstacle(skill, now)
        unseen = [box for box in now.lids if box not in now.searched and box not in now.task.destinations]
        moved = dict(zip(unseen, rng.sample(unseen, len(unseen)), strict=True))
        other = now.after(
            SymbolicState({name: moved.get(at, at) for name, at in now.places.items()}, now.lids)
        )
        assert (SKILLS.advice(other), SKILLS.caption(other)) == (skill, SKILLS.caption(now))
        now = carried_out(skill, now)
    assert (skill, now.unmet, now.unshut, now.strays) == (DONE, [], [], [])


def test_a_caption_says_what_is_in_view():
    places = {"red_cube": HAND, "green_cube": "left_box", "blue_cube": "right_box", "yellow_cube": "scale"}
    lids = {"left_box": "open", "front_box": "shut", "right_box": "shut"}
    assert SKILLS.caption(TaskProgress(None, places, lids)) == (
        "the left box is open, the red cube is in the hand, the yellow cube is on the scale, "
        "the green cube is in the left box"
    )


def test_other_images_are_an_experts_in_another_layout_whatever_the_batch(tmp_path):
    def films(name, **options):
        seen = {}

        def plan(obs):
            for text, frame in zip(obs.instruction, obs.images["main"], strict=True):
                seen.setdefault(text, []).append(frame.tobytes())
            return obs.expert

        planner = Says(plan, uses=("expert",), cameras={"main": (48, 48)}, other_images=name != "own")
        assert {row["outcome"] for row in run(planner, tmp_path / name, **options).episodes()} == {"success"}
        return seen

    own, other = films("own"), films("other")
    assert other == films("singly", batch=1)
    for text, frames in other.items():
        assert len(frames) == len(own[text]) and not set(frames) & set(own[text]) and frames[0] != frames[1]
