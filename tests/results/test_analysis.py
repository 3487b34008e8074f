import json

import numpy as np
import pytest
from synthetic_runs import CUBES, DESTINATIONS, ERROR, IDLE, OBJECTS, chooses, made_up_run

import vlaprobe as vp
from vlaprobe.adapters.scripted import ScriptedPolicy
from vlaprobe.results.statistics import wilson

KINDS = ("success", "grounding", "planning", "control", "undetermined", "error", "missing")


def only_row(path, judge, episodes=108, split="train"):
    (row,) = made_up_run(path, {"p": judge}, {split: episodes}).table()
    return row


class IgnoresTheWords(vp.Parser):
    def __init__(self):
        self._rng = np.random.default_rng(0)

    def parse(self, text):
        return vp.Goal(OBJECTS[self._rng.integers(3)], DESTINATIONS[self._rng.integers(3)])


class HearsOnlyTheDestination(vp.Parser):
    def study(self, training):
        self._keywords = training.destination_keywords
        self._seen_with = {one.goal.destination: one.goal.object for one in training.instructions}

    def parse(self, text):
        place = next(name for name, words in self._keywords.items() if all(word in text for word in words))
        return vp.Goal(self._seen_with[place], place)


def simulate(parser, out, **options):
    policy = ScriptedPolicy(parser, state_intent=False)
    return vp.run(policy, out=out, workers=1, progress=False, **options).table()


def test_a_real_policy_that_ignores_the_words_scores_chance(tmp_path):
    (row,) = simulate(IgnoresTheWords(), tmp_path, split="train")
    for role in ("object", "destination"):
        assert row[f"{role}_shown"] == 108
        assert row[f"{role}_low"] < row[f"{role}_chance"] == 1 / 3 < row[f"{role}_high"] < 0.6
        assert row[f"{role}_score_template_low"] < 0 < row[f"{role}_score_template_high"]


def test_a_real_policy_that_guesses_from_the_destination_scores_the_other_half_baseline(tmp_path):
    train, combination = simulate(
        HearsOnlyTheDestination(), tmp_path, split=["train", "combination"], episodes=36
    )
    assert train["object_rate"] == train["object_other_half"] == 0.5
    assert (train["object_score"], train["destination_rate"]) == (0.25, 1)
    assert (combination["object_rate"], combination["object_other_half"]) == (0, 1)


def test_a_thousand_episodes_narrow_wilson_and_not_the_templates(tmp_path):
    row = only_row(
        tmp_path, lambda e: IDLE if "synonym" in e.instruction.template else chooses(e), 1008, "paraphrase"
    )
    ends = [row[f"success_{end}"] for end in ("template_low", "low", "high", "template_high")]
    assert ends == pytest.approx([0.25, 0.47, 0.53, 0.75], abs=0.005)
    assert row["templates"] == 12
    assert (row["object_right"], row["object_shown"]) == (504, 504)


def test_errors_and_missing_episodes_are_neither_failures_nor_hidden(tmp_path):
    def judge(episode):
        broken = chooses(episode, OBJECTS[0]) | ERROR  # with the choice it had made by then
        return None if episode.index >= 100 else broken if episode.index < 10 else chooses(episode)

    row = only_row(tmp_path, judge)
    assert [row[kind] for kind in KINDS] == [90, 0, 0, 0, 0, 10, 8]
    assert (row["success_rate"], row["success_low"]) == (None, wilson(90, 108)[0])
    assert row["success_high"] == row["success_template_high"] == 1
    assert row["object_right"] == row["object_shown"] == row["carried_out"] == row["goals_chosen"] == 90
    assert row["causes"] == {"error": {ERROR["cause"]: 10}}
    for entries in (row["by_pair"], row["by_template"]):
        assert [sum(entry[kind] for entry in entries) for kind in KINDS] == [row[kind] for kind in KINDS]
    assert sum(entry["unresolved"] for entry in row["object_confusion"]) == 18
    assert not any(entry["no_choice"] for entry in row["object_confusion"])


@pytest.mark.parametrize("verdict", [None, ERROR, IDLE])
def test_without_choices_there_are_no_scores_and_every_format_still_prints(tmp_path, verdict):
    run = made_up_run(tmp_path, {"p": lambda _: verdict}, {"combination": 5})
    (row,) = run.table()
    assert row["object_rate"] is row["object_score"] is row["object_other_half"] is None
    assert (row["object_template_low"], row["object_template_high"]) == (0, 1)
    assert json.loads(json.dumps(row, allow_nan=False)) == row
    for format in ("table", "md", "csv", "latex"):
        assert "combination" in run.report(format, details=True)


def test_control_counts_wrong_goals_too(tmp_path):
    def judge(episode):
        other = OBJECTS[OBJECTS.index(episode.instruction.goal.object) - 1]
        return [
            chooses(episode),
            chooses(episode, other) | {"outcome": "success", "cause": None, "carried_out": False},
            chooses(episode, other),
            chooses(episode, other),
            chooses(episode, carried_out=False),
            chooses(episode, place=None, carried_out=False),
            chooses(episode, place=None, carried_out=False),
            IDLE,
        ][episode.index]

    expected = {"carried_out": 3, "goals_chosen": 7, "wrong_goals_carried_out": 2, "wrong_goals_chosen": 3}
    expected |= {"control_with_destination": 1, "control_without_destination": 2}
    expected |= {"success_after_wrong_choice": 1, "object_right": 4, "destination_shown": 5}
    row = only_row(tmp_path, judge, 8)
    assert {key: row[key] for key in expected} == expected


def test_one_misread_word_shows_in_the_confusions_and_the_breakdowns(tmp_path):
    def judge(episode):
        return chooses(episode, "red_cube" if episode.instruction.object_words == "azure block" else ...)

    row = only_row(tmp_path, judge, 72, "paraphrase")
    assert row["object_confusion"][2]["named"] == "blue_cube"
    assert row["object_confusion"][2]["chosen"] == {"red_cube": 10, "green_cube": 0, "blue_cube": 14}
    assert [e["words"] for e in row["by_word"] if not e["object_right"]] == ["azure block"]
    assert {e["object"] for e in row["by_pair"] if e["grounding"]} == {"blue_cube"}
    assert all(bool(e["grounding"]) == ("object_synonym" in e["template"]) for e in row["by_template"])


@pytest.mark.parametrize(
    ("toward", "pull"),
    [
        ("nearest", lambda x, y: -np.hypot(x - 0.28, y)),
        ("leftmost", lambda x, y: y),
        ("rightmost", lambda x, y: -y),
    ],
)
def test_a_bias_toward_a_place_stands_out_from_its_chance(tmp_path, toward, pull):
    row = only_row(tmp_path, lambda e: chooses(e, OBJECTS[pull(*e.layout.T[:2]).argmax()], "left_zone"))
    biases = {(entry["role"], entry["toward"]): entry for entry in row["bias"]}
    found = biases["object", toward]
    assert (found["taken"], found["chance"], found["wrong_chance"]) == (108, pytest.approx(1 / 3), 0.5)
    assert found["taken_wrongly"] == found["wrong"] == 108 - found["named"] == 108 - row["object_right"]
    assert [biases["destination", side]["taken"] for side in ("leftmost", "rightmost")] == [108, 0]


def test_mistakes_that_ignore_places_take_each_at_its_chance(tmp_path):
    rng = np.random.default_rng(0)
    row = only_row(
        tmp_path, lambda e: chooses(e, OBJECTS[rng.integers(3)], DESTINATIONS[rng.integers(3)]), 3000
    )
    for entry in row["bias"]:
        assert entry["taken"] / entry["shown"] == pytest.approx(entry["chance"], abs=0.03)
        assert entry["taken_wrongly"] / entry["wrong"] == pytest.approx(entry["wrong_chance"], abs=0.03)


def test_a_lone_object_has_no_score(tmp_path):
    scene = CUBES.scene.model_copy(update={"objects": {"red_cube": CUBES.scene.objects["red_cube"]}})
    splits = {"train": CUBES.splits["train"]}
    suite = CUBES.model_copy(update={"scene": scene, "held_out_pairs": (), "splits": splits})
    (row,) = made_up_run(tmp_path, {"p": chooses}, {"train": 6}, suite).table()
    assert (row["object_chance"], row["object_score"], row["destination_score"]) == (1, None, 1)


def test_results_that_the_plan_does_not_list_are_refused(tmp_path):
    made_up_run(tmp_path, {"p": chooses}, {"train": 6})
    next(tmp_path.glob("plans/*")).write_text('{"train": 5}')
    with pytest.raises(vp.InputError, match="p's train/5"):
        vp.open(tmp_path).table()
