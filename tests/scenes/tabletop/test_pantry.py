"""The suite `pantry`: its goals, its lids, what its camera shows, and the tools that take a suite."""

import re
from collections import Counter, defaultdict
from dataclasses import replace

import mujoco
import numpy as np
import pytest
from support import Acts, cli, stay, step_all

import vlaprobe as vp
from vlaprobe.core.env import positions
from vlaprobe.evaluate.attribution import judge
from vlaprobe.evaluate.attribution.plan_steps import plan_steps
from vlaprobe.scenes.tabletop.cameras import Cameras
from vlaprobe.scenes.tabletop.model import build_model
from vlaprobe.scenes.tabletop.suite_files import built_in_suites
from vlaprobe.train.episodes import training_episodes
from vlaprobe.train.plans import demonstrate_plans

PANTRY = vp.load_suite("pantry")
TEXT = built_in_suites()["pantry"].read_text()


def episodes_of(split, count=240):
    return list(PANTRY.episodes([(split, index) for index in range(count)], seed=0, draw=0))


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    out, options = tmp_path_factory.mktemp("pantry"), {"episodes": 16, "workers": 1, "progress": False}
    return vp.run(["oracle", "expert,noise_mm=14"], "pantry", out=out, split="train", **options)


def oracle_traces(run):
    return [trace for row, trace in run.traces() if row["policy"] == "oracle"]


def test_the_oracle_does_every_chore_with_a_skill_to_spare(run):
    rows = [row for row in run.episodes() if row["policy"] == "oracle"]
    assert Counter((row["chore"], row["outcome"]) for row in rows) == {
        (c, "success"): 4 for c in PANTRY.chores
    }
    assert all(len(row["skills"]) < PANTRY.chores[row["chore"]].skills for row in rows)


@pytest.mark.parametrize("split", PANTRY.splits)
def test_each_split_has_240_distinct_episodes_that_are_not_met_at_the_start(split):
    episodes = episodes_of(split)
    assert len(PANTRY.instructions()[split]) == len({one.layout.tobytes() for one in episodes}) == 240
    assert set(Counter(one.task.kind for one in episodes).values()) == {60}
    for one in episodes:
        for place in map(PANTRY.scene.destinations.get, one.task.destinations):
            assert (np.abs(one.layout[:, :2] - place.centre) > place.extents[:2] / 2).any(axis=1).all()


def test_only_the_hand_moves_a_lid_and_no_two_are_open_at_once(run):
    model = build_model(PANTRY.scene)
    assert (model.nu, model.neq, model.nmocap) == (8, 0, 0)
    for trace in oracle_traces(run):
        assert ((trace.lids > 0.1).sum(axis=1) <= 1).all()
        sliding = np.abs(np.diff(trace.lids, axis=0)).max(axis=1) > 0.02
        assert (trace.hand[1:][sliding, 2] < 0.07).all()


def test_one_lid_really_blocks_another():
    (episode,) = episodes_of("train", 1)
    env, ids, box = (
        vp.load_benchmark(PANTRY).make_env("train", 1, "bridge", 5, 1),
        np.array([0]),
        PANTRY.scene.boxes["left_box"],
    )

    def pulled(open_box):
        env.reset(ids, [replace(episode, options={"open": open_box})])
        at = env.observe(ids).ee_pose[0, :3]
        for opening, z, grip in [(0, 0.1, 1), (0, 0.058, 1), (0, 0.058, 0), (0.3, 0.058, 0)]:
            point = np.array([*box.knob(opening), z])
            for _ in range(5):
                state = step_all(env, [[*(point - at) / 5, 0, 0, 0, grip]])
            at = point
        return state.joints[0, -3] / box.lid.travel

    assert pulled(None) == pytest.approx(0.3, abs=0.03)
    assert pulled("front_box") < 0.1


@pytest.mark.parametrize("split", ["train", "room"])
def test_between_skills_a_cube_is_plain_to_see_or_wholly_hidden(run, split):
    cameras, hidden = Cameras(PANTRY.scene_of(split)), Counter()
    for trace in oracle_traces(run):
        steps = list(plan_steps(trace))
        frames = positions(trace.joints, trace.object_poses)[[step.attempt.frame for step in steps]]
        for step, geoms in zip(steps, cameras.segment("main", (224, 224), frames), strict=True):
            for name, place in step.before.places.items():
                pixels = np.count_nonzero(geoms == cameras.model.geom(name).id)
                hidden[step.before.covered(place)] += 1
                assert pixels == 0 if step.before.covered(place) else pixels > 250
    assert min(hidden[True], hidden[False]) > 100


def test_the_same_goal_takes_different_plans():
    plans = defaultdict(set)
    for shown in demonstrate_plans("pantry", 48, cameras={}):
        if shown.task.kind == "fetch":
            plans[shown.task].add(tuple(step.skill for step in shown.steps))
    assert min(map(len, plans.values())) >= 2


def test_demonstrations_hold_nothing_out_and_nothing_of_an_evaluation():
    shown = list(demonstrate_plans("pantry", 12, cameras={"main": (48, 64)}))
    said = PANTRY.instructions()
    assert [one.instruction for one in shown] == [one.text for one in said["train"][:12]]
    assert not {one.task for one in shown} & {one.task for one in said["combination"]}
    for one in shown:
        for step, then in zip(one.steps, one.steps[1:], strict=False):
            assert step.skill in step.affordances and set(step.affordances) < set(one.skills)
            assert step.caption != then.caption
            assert (
                step.images["main"].shape == (48, 64, 3)
                and (step.images["main"] != then.images["main"]).any()
            )
    again = list(demonstrate_plans("pantry", 3, cameras={"main": (48, 64)}))
    assert all(
        (a.steps[-1].images["main"] == b.steps[-1].images["main"]).all()
        for a, b in zip(again, shown, strict=False)
    )

    taught = training_episodes(PANTRY)
    assert all((a.layout != b.layout).all() for a, b in zip(episodes_of("train", 12), taught, strict=False))


def test_success_is_also_given_as_a_share_of_the_oracles(run, tmp_path):
    oracle, noisy = run.table()
    assert 0 < noisy["success"] < 16
    assert (oracle["success_normalised"], noisy["success_normalised"]) == (1, noisy["success"] / 16)
    assert sum(entry["success"] for entry in noisy["by_chore"]) == noisy["success"]
    assert "% of" in run.summary() and "put_away" in run.report("md")

    options = {"split": "train", "episodes": 8, "max_steps": 100, "progress": False}
    (alone,) = vp.run("expert", "pantry", out=tmp_path, **options).table()
    assert alone["success_normalised"] is None
    expert, _ = vp.run("oracle,label=best", "pantry", out=tmp_path, **options).table()
    assert expert["success_rate"] < expert["success_normalised"] == 1


def test_stored_episodes_are_judged_the_same_and_can_be_drawn(run, tmp_path):
    for row, trace in run.traces():
        assert vars(judge(trace)).items() <= row.items()
        assert (row["failed_subgoal"] is None) == trace.success
    assert vp.replay(run, "train/1", policy="oracle", out=tmp_path / "strip.png", width=64).exists()
    assert cli("report", run.path, "--format", "html", "--videos", 0).exit_code == 0
    assert "open the left box" in next(run.path.glob("**/episodes-0.js")).read_text()


def test_the_audit_finds_nothing_wrong_but_what_is_planted(tmp_path):
    assert vp.suite("pantry", episodes=4).problems == []
    (file := tmp_path / "leaky.toml").write_text(TEXT.replace('    ["blue_cube", "red_cube"],\n', ""))
    (problem,) = vp.suite(file, split="combination", episodes=1).problems
    assert problem["kind"] == "leak" and "the held-out goal" in problem["text"]


def test_the_scene_is_exported_with_its_lids():
    model = mujoco.MjModel.from_xml_string(vp.scene("pantry"))
    assert episodes_of("train", 1)[0].options["open"] == "front_box"
    assert model.key_qpos[0, 8:11] == pytest.approx([0, 0.084, 0])


def test_gymnasium_plays_the_oracles_actions_to_the_same_success(run):
    gymnasium = pytest.importorskip("gymnasium")
    env = gymnasium.make("vlaprobe.evaluate.environments:vlaprobe/Suite-v0", suite="pantry", cameras={})
    seen, _ = env.reset(seed=0, options={"episode": 1})
    assert seen["joints"].shape == (6,)
    *_, (_, reward, terminated, _, info) = map(env.step, run.trace("train/1", "oracle").actions)
    assert (reward, terminated, info["verdict"].outcome) == (1, True, "success")


def test_tools_for_single_steps_refuse_with_the_cause(tmp_path):
    for command in (["parse", "keyword"], ["probe", "oracle"], ["run", "keyword", "--out", tmp_path]):
        result = cli(*command, "--suite", "pantry")
        assert result.exit_code == 2 and "the goals of pantry have several steps" in result.stderr
    with pytest.raises(vp.InputError, match="needs a goal image"):
        vp.run(Acts(stay, goal_image=True), "pantry", out=tmp_path)
    with pytest.raises(vp.InputError, match="leave out retries"):
        vp.run("oracle,retries=1", "pantry", out=tmp_path)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('steps = [["object", "tray"]]', 'steps = [["object", "shelf"]]', "unknown destination 'shelf'"),
        ('shut = ["box"]', 'shut = ["tray"]', "unknown box 'tray'"),
        ("ordered = true", "", "set ordered = true"),
        ('[["yellow_cube"]]', '[["pink_cube"]]', "no choice of object"),
        ("bring the {object} to", "bring the {other} to", "unknown template slot 'other'"),
        ('["tray"], synonym = "bin"', '["tray"]', "needs a synonym for 'tray'"),
        ("wall_height = 0.043", "", "a lid needs walls"),
        ("[0.084, 0.0]", "[0, 0]", "a lid slides from"),
        ('pairs = "held_out"', 'targets = ["red_cube"]', "takes templates, pairs and scene alone"),
    ],
)
def test_a_bad_file_of_chores_is_refused(tmp_path, old, new, message):
    assert old in TEXT
    (file := tmp_path / "suite.toml").write_text(TEXT.replace(old, new))
    with pytest.raises(vp.InputError, match=re.escape(message)):
        vp.load_suite(file)


def test_suites_without_chores_are_written_as_before():
    assert not re.search('"(chores|lid|holds|seconds)"', vp.load_suite("cubes").model_dump_json())
