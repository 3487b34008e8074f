"""The probes find planted faults, and none that were not planted."""

from collections import Counter
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from probe_helpers import QUIET, figure, found, probe
from scipy.stats import binomtest
from support import CUBES

import vlaprobe as vp
from vlaprobe.adapters.scripted import ScriptedPolicy
from vlaprobe.evaluate.interventions import EXPERIMENTS, trials_of
from vlaprobe.evaluate.settings import Settings
from vlaprobe.results.probes.findings import sign_test
from vlaprobe.results.probes.metrics import layout_interval
from vlaprobe.results.statistics import wilson


class Chooses(ScriptedPolicy):
    """Carries out `choose(poses, named goal, rng)`, and does not say what that was."""

    def __init__(self, choose):
        super().__init__(state_intent=False)
        self.choose = choose

    def act(self, obs):
        goals = [self.choose(*one) for one in zip(obs.poses, obs.goal, obs.rng, strict=True)]
        told = [
            replace(one, instruction=replace(one.instruction, goal=goal))
            for one, goal in zip(obs._privileged.episodes, goals, strict=True)
        ]
        return super().act(replace(obs, _privileged=replace(obs._privileged, episodes=told)))


class Leans(vp.Policy):
    """Drifts to the left and shakes, leans by `heed` toward the named cube, and never descends."""

    privileged = True

    def __init__(self, heed, by_word=False):
        self.heed, self.by_word = heed, by_word

    def act(self, obs):
        actions = np.tile([0.0, 0.015, 0, 0, 0, 0, 1], (len(obs), 1))
        for i, action in enumerate(actions):
            action[:2] += self.heed * (obs.poses[i][obs.goal[i].object][:2] - obs.ee_pos[i, :2])
            action[:2] += obs.rng[i].normal(0, 0.003, 2)
            action[1] -= 0.02 * (self.by_word and "red" in obs.instruction[i])
        return vp.Reply(actions, done=obs.step == 7)


class Regrips(ScriptedPolicy):
    """The oracle, with `grip(its own grip, whether it began with a cube in hand)` in place of its grip."""

    def __init__(self, grip):
        super().__init__()
        self.grip = grip

    def act(self, obs):
        reply = super().act(obs)
        for action, memory, opening in zip(reply.actions, obs.memory, obs.gripper, strict=True):
            action[6] = self.grip(action[6], memory.setdefault("handed", opening < 0.9))
        return reply


@pytest.mark.parametrize("policy", ["nb-factored", "nb-factored,state_intent=false"])
def test_finds_the_factored_classifiers_leak_with_default_options(policy):
    result = vp.probe(policy, **QUIET)
    assert found(result, fault=True) == {("leak", "object", "tray", "red_cube")}
    assert 'On train, paraphrase and combination, naming "tray" leaks' in result.findings[0].text
    assert "red_cube in place of blue_cube" in result.findings[0].text


def test_finds_a_leak_from_the_object_word_into_the_destination():
    def choose(poses, goal, rng):
        return goal._replace(destination="left_zone") if goal.object == "green_cube" else goal

    faults = found(probe(Chooses(choose), episodes=30), fault=True)
    assert {name for name in faults if name[0] == "leak"} == {
        ("leak", "destination", "green_cube", "left_zone")
    }


@pytest.mark.parametrize(("policy", "wordless"), [("oracle", "knows_goal"), ("keyword", "listens")])
def test_sound_policies_have_no_faults(policy, wordless):
    result = probe(policy, split=None)
    assert found(result, fault=True) == set()
    assert found(result, fault=False) == {
        ("follows", "object"),
        ("follows", "destination"),
        ("tracks_object",),
        (wordless, "blank"),
        (wordless, "nonsense"),
    }


def test_the_oracle_passes_every_experiment_on_the_panda():
    result = probe("oracle", robot="panda", episodes=6)
    assert result.settings.suite.scene.robot == "panda"
    assert Counter(row["outcome"] for row in result.episodes()) == {"success": 6 * len(EXPERIMENTS)}


def test_a_noisy_hand_is_blamed_for_its_pickup_and_not_its_grounding():
    result = probe("keyword,noise_mm=20,state_intent=false", episodes=30)
    assert found(result, fault=True) == {("pickup_limits",)}
    assert ("follows", "object") in found(result, fault=False)


def test_a_policy_that_ignores_the_words():
    def choose(poses, goal, rng):
        return vp.Goal(
            *(str(rng.choice(list(names))) for names in (CUBES.scene.objects, CUBES.scene.destinations))
        )

    result = probe(Chooses(choose), max_steps=40)
    assert found(result, fault=True) == {
        ("does_not_follow", "object"),
        ("does_not_follow", "destination"),
        ("same_reach", "object"),
        ("does_not_listen", "blank"),
        ("does_not_listen", "nonsense"),
    }
    assert found(result, fault=False) <= {("tracks_object",)}
    # Both members of a pair drew the same random numbers.
    assert figure(result, "reach", word="object")["same"] == 18


def test_a_policy_that_goes_to_a_fixed_place():
    def choose(poses, goal, rng):
        return goal._replace(
            object=min(CUBES.scene.objects, key=lambda name: np.hypot(*poses[name][:2] - [0.3, 0.1]))
        )

    result = probe(Chooses(choose), episodes=27)
    assert {("tracks_place",), ("does_not_follow", "object"), ("distracted",)} <= found(result, fault=True)
    assert found(result, fault=False) == {("follows", "destination")}
    assert figure(result, "swap")["same_object"] == 0
    assert figure(result, "episodes", experiment="alone")["success"] == 27


def test_a_policy_that_only_leans_gets_a_grounding_score_despite_its_drift():
    result = probe(Leans(heed=0.01))
    assert ("reaches", "object") in found(result, fault=False)
    assert found(result, fault=True) == {("no_choice",)}
    reach = figure(result, "reach", word="object")
    assert (reach["score"], reach["chance"], reach["score_low"]) == (1, 0.5, wilson(18, 18)[0])
    assert reach["p"] < 0.001


@pytest.mark.parametrize("by_word", [False, True])
def test_a_bias_in_direction_scores_chance_even_if_a_word_sets_it(by_word):
    result = probe(Leans(heed=0, by_word=by_word), episodes=36)
    reach = figure(result, "reach", word="object")
    assert reach["score_low"] < 0.5 < reach["score_high"]
    assert ("reaches", "object") not in found(result, fault=False)
    assert (reach["same"] < 36) == by_word


def test_a_policy_that_cannot_grasp_but_places_well():
    result = probe(Regrips(lambda grip, handed: grip if handed else 1))
    assert found(result, fault=True) == {("cannot_grasp",), ("pickup_limits",)}
    assert figure(result, "episodes", experiment="held")["success"] == 18


def test_a_policy_that_grasps_but_never_releases():
    assert found(probe(Regrips(lambda grip, handed: 0 if handed else grip)), fault=True) == {
        ("cannot_place",)
    }


def test_a_pixel_policy_that_opens_its_hand_first_is_not_blamed_for_its_placing(request):
    result = probe(f"{request.config.rootpath}/examples/colour_picker.py:ColourPicker", episodes=12)
    assert found(result, fault=True) == set()
    assert {("lets_go",), ("follows", "object"), ("listens", "blank")} <= found(result, fault=False)


def test_cameras_see_the_target_alone_and_in_the_hand():
    class Looks(vp.Policy):
        cameras = {"main": (120, 160), "wrist": (120, 160)}

        def act(self, obs):
            for i, opening in enumerate(obs.gripper):
                pixels = np.concatenate([frames[i].reshape(-1, 3) for frames in obs.images.values()])
                vivid = pixels[pixels.max(axis=1) / 3 > np.sort(pixels, axis=1)[:, 1]]
                seen[len(set(vivid.argmax(axis=1))), bool(opening < 0.9)] += 1
            return np.zeros((len(obs), 7))

    seen = Counter()
    probe(Looks(), episodes=3, max_steps=1)
    assert seen == {(1, False): 3, (3, True): 3, (3, False): 18}


def test_only_friction_holds_the_target(tmp_path):
    probe(Regrips(lambda grip, handed: 1), episodes=1, out=tmp_path)
    trace = vp.open(tmp_path / "probes/held").trace("train/0")
    target = trace.objects.index(trace.goal[0].object)
    assert trace.contacts[0, target].all()
    assert trace.object_poses[0, target, :3] == pytest.approx(trace.hand[0, :3], abs=1e-4)
    assert trace.object_poses[3, target, 2] < 0.03 < trace.hand[3, 2]


@settings(derandomize=True, deadline=None, max_examples=60)
@given(st.sampled_from(list(CUBES.splits)), st.integers(0, 500), st.integers(0, 9), st.integers(0, 9))
def test_each_trial_changes_one_thing(split, index, seed, draw):
    (base,) = CUBES.episodes([(split, index)], seed, draw)
    settings, said = (
        Settings(seed=seed, draw=draw, max_steps=None, mujoco="", world="", suite=CUBES),
        base.instruction,
    )
    trials = {
        one.experiment: one for one in trials_of(settings, [(name, split, index) for name in EXPERIMENTS])
    }
    for name, trial in trials.items():
        assert trial.policy_rng().random() == base.policy_rng().random()
        assert np.array_equal(trial.layout, base.layout)
        assert bool(trial.edits) == (name in ("swapped", "alone", "held"))
        assert (trial.instruction == said) == (name in ("baseline", "swapped", "alone", "held"))
    for role, other in ("object", "destination"), ("destination", "object"):
        new = trials[f"{role}_word"].instruction
        assert new.text == said.text.replace(getattr(said, f"{role}_words"), getattr(new, f"{role}_words"))
        assert getattr(new.goal, role) != getattr(said.goal, role)
        assert getattr(new.goal, other) == getattr(said.goal, other)
    assert {edit.name for edit in trials["alone"].edits} == set(base.objects) - {said.goal.object}
    assert not set(trials["nonsense"].instruction.text.split()) & set(said.text.split())


def test_repeats_on_one_layout_add_no_certainty():
    scores = [(layout, 1 if layout else -1) for layout in range(9)]
    assert sign_test(scores * 3) == binomtest(8, 9, alternative="greater").pvalue
    assert layout_interval(24, list(range(9)) * 3) == pytest.approx(wilson(8, 9))


def test_a_few_episodes_support_no_finding():
    result = probe("nb-joint", split=None, episodes=4)
    assert result.findings == []
    assert "no finding" in result.report()


def test_a_scene_of_one_object_and_one_destination_gets_the_experiments_it_allows():
    content = CUBES.model_dump() | {
        "held_out_pairs": [],
        "splits": {"only": {"templates": "train", "pairs": "all"}},
    }
    for kind, name in ("objects", "red_cube"), ("destinations", "tray"):
        content["scene"][kind] = {name: content["scene"][kind][name]}
    result = probe("oracle", type(CUBES).model_validate(content), split=None, episodes=12)
    assert {row["experiment"] for row in result.episodes()} == {"baseline", "blank", "nonsense", "held"}
    assert result.complete
    assert result.findings == []
    assert "Minimal pairs" not in result.report()
