import itertools
from collections import Counter

import numpy as np
import pytest
from support import Acts, cli, stay

import vlaprobe as vp
from vlaprobe.core.env import positions
from vlaprobe.scenes.robots.registry import ROBOTS

AXES = vp.load_suite("axes")
QUIET = {"progress": False, "workers": 1}
ONE_WAY = {
    "train": [],
    "paraphrase": ["wording"],
    "combination": ["pairs"],
    "colour": ["objects"],
    "shape": ["objects"],
    "relation": ["relations"],
    "clutter": ["clutter"],
    "position": ["layout"],
    "appearance": ["table", "light"],
    "camera": ["camera"],
    "embodiment": ["robot"],
}


def episodes(split, count=108, seed=3):
    return list(AXES.episodes([(split, index) for index in range(count)], seed, draw=0))


@pytest.mark.parametrize("robot", ROBOTS)
def test_each_split_differs_in_one_way_passes_the_audit_and_is_solved_by_the_oracle(robot):
    audit = vp.suite("axes", robot=robot, episodes=12)
    assert {row["split"]: row["differs_in"] for row in audit.table()} == ONE_WAY
    assert not audit.problems
    assert {row["oracle_success"] for row in audit.table()} == {12}


def test_it_has_thirty_templates_of_its_own_on_the_scene_of_cubes():
    ours, theirs = (
        set(itertools.chain(*suite.templates.values())) for suite in (AXES, vp.load_suite("cubes"))
    )
    assert len(ours) == 30
    assert not ours & theirs
    assert AXES.scene == vp.load_suite("cubes").scene


@pytest.mark.parametrize("split", [name for name in ONE_WAY if name != "position"])
def test_layouts_are_those_of_train(split):
    for ours, theirs in zip(episodes(split, 20), episodes("train", 20), strict=True):
        assert np.array_equal(ours.layout[:3], theirs.layout)


@pytest.mark.parametrize("split", ["clutter", "position", "appearance", "camera", "embodiment"])
def test_a_change_of_scene_changes_no_word(split):
    assert AXES.instructions(draw=2)[split] == AXES.instructions(draw=2)["train"]


@pytest.mark.parametrize("split", ["colour", "shape"])
def test_new_objects_take_the_cubes_places_and_pairs_so_none_is_the_odd_one_out(split):
    new, old = list(AXES.scene_of(split).objects), list(AXES.scene.objects)
    assert not {*new} & {*old}
    said = AXES.instructions()
    for ours, theirs in zip(said[split], said["train"], strict=True):
        assert new.index(ours.goal.object) == old.index(theirs.goal.object)
        assert (ours.template, ours.destination_words) == (theirs.template, theirs.destination_words)
    assert not {*new} & {*AXES.training().object_keywords}


def test_relations_are_true_by_a_margin_and_all_kinds_occur():
    names, kinds = list(AXES.scene.objects), Counter()
    for episode, plain in zip(episodes("relation", 400), episodes("train", 400), strict=True):
        said, (x, y, _) = episode.instruction, episode.layout.T
        assert said.text == plain.instruction.text.replace(plain.instruction.object_words, said.object_words)
        assert said.goal == plain.instruction.goal
        target, to_tray = names.index(said.goal.object), np.hypot(x - 0.42, y)
        scores = {
            "leftmost cube": y,
            "rightmost cube": -y,
            "cube nearest the tray": -to_tray,
            "cube farthest from the tray": to_tray,
        }
        if (score := scores.get(said.object_words)) is None:
            others = [name.removesuffix("_cube") for name in names if name != said.goal.object]
            assert said.object_words == f"one that is not {others[0]} or {others[1]}"
        else:
            assert score[target] - np.delete(score, target).max() >= 0.03
        kinds[said.object_words if score is not None else "not"] += 1
    assert len(kinds) == 5
    assert 30 < min(kinds.values()) <= max(kinds.values()) < 200


@pytest.mark.parametrize("split", ["clutter", "position"])
def test_everything_starts_apart_outside_the_destinations_and_in_view(split):
    scene = AXES.scene_of(split)
    places = np.array([episode.layout[:, :2] for episode in episodes(split, 500)])
    for a, b in itertools.combinations(range(places.shape[1]), 2):
        assert np.linalg.norm(places[:, a] - places[:, b], axis=1).min() >= 0.072
    for place in scene.destinations.values():
        assert (np.abs(places - place.centre) - place.extents[:2] / 2).max(axis=2).min() > 0.022
    corners = np.array(
        [(0.0213 * np.cos(a), 0.0213 * np.sin(a), z) for a in np.arange(0, 6.3, 0.2) for z in (0, 0.03)]
    )
    points = np.pad(places, ((0, 0), (0, 0), (0, 1)))[:, :, None] + corners
    seen = (points - scene.camera.position) @ scene.camera.axes.T
    assert (np.abs(seen[..., :2] / seen[..., 2:]) < np.tan(np.radians(42.1 / 2)) * np.array([4 / 3, 1])).all()


def test_stored_episodes_are_drawn_again_as_the_policy_saw_them(tmp_path):
    seen = []
    policy = Acts(lambda obs: seen.append(obs.images["main"][0]) or stay(obs), cameras={"main": (48, 64)})
    splits = ["train", "colour", "shape", "clutter", "position", "appearance", "camera", "embodiment"]
    vp.run(policy, "axes", out=tmp_path, split=splits, episodes=1, max_steps=1, **QUIET)
    run = vp.open(tmp_path)
    for split, frame in zip(splits, seen, strict=True):
        trace = run.trace(f"{split}/0")
        drawn = run.cameras(split).draw("main", (48, 64), positions(trace.joints, trace.object_poses))
        assert np.array_equal(drawn[0], frame)
    assert len({frame.tobytes() for frame in seen}) == len(splits)


def test_tables_and_comparisons_take_splits_with_other_objects(tmp_path):
    run = vp.run(["nb-factored", "oracle"], "axes", out=tmp_path, episodes=6, seed=5, **QUIET)
    rows = {row["split"]: row for row in run.table() if row["policy"] == "nb-factored"}
    assert rows["colour"]["causes"] == {"grounding": {"no_parse": 6}}
    assert rows["clutter"]["success"] == 6
    assert rows["clutter"]["object_chance"] == 1 / 3
    said = {one["object_words"] for one in run.episodes() if one["split"] == "relation"}
    assert {one["words"] for one in rows["relation"]["by_word"] if one["role"] == "object"} == said
    assert cli("report", tmp_path, "--details").exit_code == 0
    assert cli("compare", tmp_path).exit_code == 0


def test_taking_clutter_is_a_wrong_object(tmp_path):
    class Distracted(vp.Parser):
        def parse(self, text):
            return vp.Goal("yellow_ball", "tray")

    run = vp.run(Distracted(), "axes", out=tmp_path, split="clutter", episodes=3, **QUIET)
    (row,) = run.table()
    assert (row["grounding"], row["wrong_goals_carried_out"]) == (3, 3)
    assert sum(entry["chosen"]["yellow_ball"] for entry in row["object_confusion"]) == 3


@pytest.mark.parametrize(("stated", "cause"), [("red_cube", "no_parse"), ("rde_cube", "unknown object")])
def test_stating_an_object_that_was_taken_away_is_a_mistake_and_a_typo_is_an_error(tmp_path, stated, cause):
    policy = Acts(lambda obs: vp.Reply(stay(obs), intent=[vp.Goal(stated, "tray")] * len(obs)))
    run = vp.run(policy, "axes", out=tmp_path, split="colour", episodes=1, max_steps=1, **QUIET)
    assert cause in run.episodes()[0]["cause"]


def test_a_parser_may_name_a_colour_that_training_lacks():
    class ByColour(vp.Parser):
        def parse(self, text):
            colour = next(word for word in ("orange", "purple", "yellow") if word in text)
            return vp.Goal(
                f"{colour}_cube",
                "left_zone" if "left" in text else "right_zone" if "right" in text else "tray",
            )

    (row,) = vp.parse(ByColour(), "axes", split="colour", execute=4).table()
    assert (row["correct"], row["executed"], row["success"]) == (108, 4, 4)


def test_the_embodiment_split_takes_the_other_robot_and_is_left_out_where_it_cannot_be_driven(
    tmp_path, caplog
):
    assert AXES.with_options(robot="panda").scene_of("embodiment").robot == "widowx"
    policy = Acts(lambda obs: np.zeros((len(obs), 8)), action_space="droid")
    run = vp.run(policy, "axes", out=tmp_path, episodes=1, max_steps=1, **QUIET)
    assert run.complete
    assert [*run.plan, "embodiment"] == list(ONE_WAY)
    assert "left out" in caplog.text
    with pytest.raises(vp.InputError, match="split embodiment has the widowx"):
        vp.run(policy, "axes", out=tmp_path, split=["train", "embodiment"], **QUIET)
    with pytest.raises(vp.InputError, match="split train has the widowx"):
        vp.run(policy, "axes", out=tmp_path, robot="widowx", **QUIET)


@pytest.mark.parametrize("robot", ROBOTS)
def test_the_judge_reads_noisy_motion_on_new_shapes_and_among_clutter(tmp_path, robot):
    policy = "oracle,state_intent=false,noise_mm=15"
    run = vp.run(policy, "axes", out=tmp_path, split=["shape", "clutter"], robot=robot, episodes=24, **QUIET)
    outcomes = Counter(one["outcome"] for one in run.episodes())
    assert outcomes.pop("undetermined", 0) <= 1  # a miss can land midway between two objects
    assert outcomes.keys() == {"success", "control"}


@pytest.mark.parametrize("split", ["shape", "relation", "clutter", "embodiment"])
def test_probes_work_on_each_kind_of_split(split):
    probes = vp.probe("oracle", "axes", split=split, episodes=3, **QUIET)
    assert {one["outcome"] for one in probes.episodes()} == {"success"}
    texts = {(one["experiment"], one["index"]): one["instruction"] for one in probes.episodes()}
    assert all(texts["object_word", index] != texts["baseline", index] for index in range(3))
    assert (("swapped", 0) in texts) == (split != "relation")
