"""What needs no LIBERO: reading a problem, the splits, refusals, and the rules on wide and raised objects."""

from dataclasses import replace

import numpy as np
import pytest
from support import cli

import vlaprobe as vp
from vlaprobe.core.trace import Trace
from vlaprobe.evaluate.attribution import judge
from vlaprobe.scenes.libero import variations
from vlaprobe.scenes.libero.benchmark import Libero
from vlaprobe.scenes.libero.problems import BddlProblem
from vlaprobe.scenes.libero.versions import mujoco_problem
from vlaprobe.scenes.tabletop.benchmark import Tabletop
from vlaprobe.scenes.task_suite import TaskSuite


def problem(name, *goal, start=(), text=""):
    regions = {
        "top_side": "cabinet_1",
        "top_region": "cabinet_1",
        "contain_region": "basket_1",
        "spot": "table",
    }
    parsed = {
        "objects": {"bowl": ["bowl_1", "bowl_2"], "jam": ["jam_1"], "tea": ["tea_1"], "basket": ["basket_1"]},
        "fixtures": {"table": ["table"], "cabinet": ["cabinet_1"]},
        "regions": {f"{owner}_{name}": {"target": owner} for name, owner in regions.items()},
        "initial_state": [one.split() for one in start],
        "goal_state": [one.split() for one in goal],
        "language_instruction": text.split(),
    }
    return BddlProblem(name, parsed)


def test_a_task_has_twins_by_identity_and_every_place_that_takes_an_object():
    task = problem("PORCH_SCENE12_put_the_bowl_on_the_cabinet", "on bowl_1 cabinet_1_top_side").task()
    assert (task.instruction, task.goal) == (
        "put the bowl on the cabinet",
        (("bowl_1", "cabinet_1_top_side"),),
    )
    assert task.objects == ("bowl_1", "bowl_2", "jam_1", "tea_1")
    assert task.destinations == ("bowl_2", "cabinet_1_top_side", "basket_1_contain_region")


@pytest.mark.parametrize(
    ("goal", "start", "subgoals"),
    [
        (["open cabinet_1_top_region"], [], 0),
        (["in jam_1 cabinet_1_top_region"], [], 0),
        (["in jam_1 cabinet_1_top_region"], ["open cabinet_1_top_region"], 1),
        (["in jam_1 cabinet_1_top_region", "close cabinet_1_top_region"], ["open cabinet_1_top_region"], 0),
        (["on jam_1 table_spot", "on tea_1 bowl_1", "turnon stove_1"], ["turnon stove_1"], 2),
    ],
)
def test_only_placements_are_attributed(goal, start, subgoals):
    assert len(problem("do_it", *goal, start=start).task().goal) == subgoals


@pytest.mark.parametrize(
    ("name", "text", "prompt", "misleads"),
    [
        ("put_the_jam_away", "put the jam away", "put the jam away", False),
        ("put_the_tea_away", "put the jam away", "put the jam away", True),
        ("put_the_jam_away_language_2", "tidy the jam up", "tidy the jam up", False),
        ("my_task", "put the jam away", "put the jam away", False),
        (
            "put_the_cream_cheese_in_the_bowl",
            "put the cream cheese on the bowl",
            "put the cream cheese in the bowl",
            False,
        ),
    ],
)
def test_a_file_s_name_is_the_prompt_only_in_libero_s_own_tasks(name, text, prompt, misleads):
    found = problem(name, "on jam_1 table_spot", text=text)
    assert (found.task().instruction, bool(found.misleading_name)) == (prompt, misleads)


@pytest.mark.parametrize(
    ("version", "change"),
    [
        ("2.3.7", None),
        ("3.3.2", None),
        ("3.3.3", "darker"),
        ("3.3.7", "darker"),
        ("3.10.0.dev1", "slide off"),
    ],
)
def test_which_versions_of_mujoco_change_libero(version, change):
    assert change in mujoco_problem(version) if change else mujoco_problem(version) is None


def test_another_target_is_no_twin_and_has_nothing_on_it():
    name, goal = "pick_up_the_bowl_on_the_tea_and_place_it_in_the_basket", "in bowl_1 basket_1_contain_region"
    (task,) = variations.retargeted([problem(name, goal, start=["on bowl_1 tea_1"])])
    assert task.instruction == "pick up the jam and place it in the basket"
    assert task.conditions == (("in", "jam_1", "basket_1_contain_region"),)


def test_paraphrases_keep_the_goal_and_the_template():
    task = problem("put_the_jam_next_to_the_computer", "on jam_1 table_spot").task()
    first, *others = variations.paraphrases([task])
    assert first.instruction == "place the jam beside the computer"
    assert {(one.goal, one.template) for one in (first, *others)} == {(task.goal, task.instruction)}


def test_a_split_has_as_many_episodes_as_its_tasks_have_initial_states():
    tasks = [problem(f"put_the_{name}_away", f"on {name}_1 table_spot").task() for name in ("jam", "tea")]
    splits = {"train": tasks, "paraphrase": variations.paraphrases(tasks), "retarget": tasks[:1]}
    libero = object.__new__(Libero)
    libero.suite = TaskSuite(name="libero-goal", simulator="LIBERO", splits=splits)
    libero._found = {"states": {task.source: 50 for task in tasks}}
    assert list(map(libero.max_episodes, splits)) == [100, 100, 50]


def test_a_run_stops_before_initial_states_repeat(tmp_path, monkeypatch, caplog):
    monkeypatch.setattr(Tabletop, "max_episodes", lambda _, split: {"paraphrase": 2}.get(split))
    new = vp.run(
        "oracle", out=tmp_path, split=["train", "paraphrase"], episodes=4, max_steps=1, progress=False
    )
    assert (new.complete, [row["n"] for row in new.table()]) == (True, [4, 2])
    assert "paraphrase has initial states for only 2 episodes, so it stops there" in caplog.text
    assert new.table()[0]["warnings"] == caplog.messages


@pytest.mark.parametrize(
    ("interpreter", "cause"), [("", "No module named 'libero'"), ("no/such/python", "No such file")]
)
def test_a_missing_libero_gives_the_steps_to_install_it(interpreter, cause, monkeypatch, tmp_path):
    monkeypatch.setenv("LIBERO_PYTHON", interpreter)
    result = cli("run", "oracle", "--suite", "libero-object", "--out", tmp_path / "run")
    assert (result.exit_code, (tmp_path / "run").exists()) == (2, False)
    assert cause in result.stderr
    assert "pip install hf-libero" in result.stderr


@pytest.mark.parametrize("option", [{"robot": "widowx"}, {"meshes": True}, {"renderer": "opengl"}])
def test_options_that_would_do_nothing_are_refused(option, tmp_path):
    with pytest.raises(vp.InputError, match=f"takes no --{next(iter(option))}"):
        vp.run("oracle", "libero-goal", out=tmp_path, **option)


def test_the_wrapper_takes_only_libero(tmp_path):
    with pytest.raises(vp.InputError, match="OffScreenRenderEnv or ControlEnv, not object"):
        vp.record_libero(object(), tmp_path, "mine")


# A bowl on a flat box, its twin on a shelf, and a plate that is a destination too.
CENTRES = {"bowl": (0, 0, 0.045), "box": (0, 0, 0.01), "twin": (0, -0.2, 0.245), "plate": (0, 0.2, 0.01)}
SIZES = [(0.11, 0.11, 0.05), (0.08, 0.06, 0.02), (0.11, 0.11, 0.05), (0.14, 0.14, 0.02)]
REGIONS = {"plate": (0, 0.2, 0.01, 0.03, 0.03), "shelf": (0, -0.2, 0.22, 0.12, 0.12)}


def at(name, above=0.0, closed=False):
    """Where the fingers are on a bowl's rim, with the bowl at this place."""
    x, y, z = CENTRES[name]
    return x + 0.05, y, z + above, closed


def trace_of(route, lifts=None, success=False):
    """A second for each leg of the route, at 20 Hz."""
    corners = np.array([(-0.1, 0, 0.35, False), *route])
    hand = np.vstack([corners[:1, :3], *np.linspace(corners[:-1, :3], corners[1:, :3], 21, axis=1)[:, 1:]])
    closed = np.append(False, corners[1:, 3].repeat(20) > 0)
    poses = np.tile([(*centre, 1, 0, 0, 0) for centre in CENTRES.values()], (len(hand), 1, 1))
    contacts = np.zeros((len(hand), len(CENTRES), 2), bool)
    if lifts:
        index = list(CENTRES).index(lifts)
        contacts[closed, index] = True
        poses[:, index, :3] += np.cumsum(np.diff(hand, axis=0, prepend=hand[:1]) * closed[:, None], axis=0)
    return Trace(
        goal=(vp.Goal("bowl", "plate"),),
        objects=tuple(CENTRES),
        object_sizes=np.array(SIZES),
        destinations=tuple(REGIONS),
        regions=np.array(list(REGIONS.values())),
        step_seconds=0.05,
        steps=len(hand) - 1,
        success=success,
        ending="success" if success else "done",
        intent=None,
        error=None,
        actions=np.column_stack([np.zeros((len(hand) - 1, 6)), ~closed[1:]]),
        hand=np.pad(hand, ((0, 0), (0, 3))),
        opening=np.where(closed, 0.06 if lifts else 0.01, 1),
        object_poses=poses,
        contacts=contacts,
        joints=np.zeros((len(hand), 0)),
    )


def take(name):
    return [at(name, 0.1), at(name), at(name, closed=True), at(name, 0.15, closed=True)]


BRING = [at("plate", 0.3, closed=True), at("plate", 0.06, closed=True), at("plate", 0.06, closed=True)]


@pytest.mark.parametrize(
    ("route", "options", "expected"),
    [
        (take("bowl"), {}, ("missed_grasp", "bowl", None)),
        (take("bowl") + BRING, {}, ("missed_grasp", "bowl", "plate")),
        (take("bowl") + BRING, {"lifts": "bowl"}, ("not_released", "bowl", "plate")),
        (take("bowl") + BRING[:1], {"lifts": "bowl", "success": True}, (None, "bowl", "plate")),
        (take("twin") + BRING, {"lifts": "twin"}, ("wrong_object", "twin", "plate")),
        ([at("twin", 0.1), *[at("twin")] * 4], {}, ("wrong_object", "twin", None)),
        ([at("plate", 0.1), *[at("plate")] * 4], {}, ("wrong_object", "plate", None)),
        ([*[at("plate", 0.2)] * 3, *take("bowl")], {}, ("missed_grasp", "bowl", None)),
    ],
    ids=["stacked", "miming", "by the rim", "held success", "twin", "on a shelf", "the plate", "far above"],
)
def test_wide_stacked_and_raised_objects(route, options, expected):
    verdict = judge(trace_of(route, **options))
    assert (verdict.cause, verdict.chosen_object, verdict.chosen_destination) == expected


def test_a_tall_object_is_where_it_hangs_and_not_where_the_fingers_are():
    """It tilts as it meets a wall, so that the hand lets go over the next compartment."""
    x, y, z = CENTRES["box"]
    route = [(x, y, 0.15, False), (x, y, z, False), (x, y, z, True), (x, y, 0.2, True), (0.3, 0, 0.2, True)]
    trace = trace_of([*route, *[(0.36, 0, 0.05, True)] * 2, (0.36, 0, 0.05, False)], lifts="box")
    poses = trace.object_poses.copy()
    poses[:, 0, 1] -= 0.4  # the bowl is out of the way
    poses[:, 1, 0] = np.minimum(poses[:, 1, 0], 0.3)
    compartments = {
        "destinations": ("back", "front"),
        "regions": np.array([(x, 0, 0, 0.03, 0.06) for x in (0.3, 0.36)]),
    }
    tilted = replace(trace, goal=(vp.Goal("box", "back"),), object_poses=poses, **compartments)
    verdict = judge(replace(tilted, opening=np.maximum(trace.opening, 0.4)))
    assert (verdict.outcome, verdict.chosen_object, verdict.chosen_destination) == ("control", "box", "back")
    assert "the goal was not met" in verdict.evidence
    assert verdict.carried_out is False
