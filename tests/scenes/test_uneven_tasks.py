"""A benchmark whose tasks differ in their objects, joints and predicates, and whose origin is far away."""

import dataclasses
import sys

import numpy as np
import pytest
from other_benchmarks import install
from support import Acts, stay

import vlaprobe as vp
from vlaprobe.core.task import Predicate
from vlaprobe.evaluate.attribution.dispatch import judge
from vlaprobe.evaluate.rollout.runner import rollout
from vlaprobe.evaluate.trace import render_states
from vlaprobe.train.dataset.manifest import read_dataset

BLOCKS, MATS, GOAL = (
    ("red_block", "green_block", "blue_block"),
    ("left_mat", "right_mat"),
    ("red_block", "left_mat"),
)
ORIGIN = np.array([1.0, -2.0, 0.0])
VARIATIONS = ["plain", "lists", "own_state", "no_joints"]


def task(count=3, **more):
    return vp.TaskSpec(
        instruction=f"one of {count}", goal=[GOAL], objects=BLOCKS[:count], destinations=MATS, **more
    )


@pytest.fixture
def uneven(tmp_path, monkeypatch):
    """Returns a function that makes the benchmark. The task with two blocks also has a drawer, on a joint."""
    blocks = install(tmp_path / "site", monkeypatch)

    def make(variation="plain", counts=(3, 2, 1), **spec):
        class Env(sys.modules["blocks_env"].BlocksEnv):
            def reset(self, episode):
                super().reset(episode)
                self.count, self.steps = len(episode.objects), 0

            def describe(self):
                scene, drawers = super().describe(), ("drawer",) * (self.count == 2)
                regions = scene.regions + np.append(ORIGIN, np.zeros(3))
                names, sizes = BLOCKS[: self.count], scene.object_sizes[: self.count]
                return vp.SceneInfo(names, sizes, MATS, regions, drawers, tuple(ORIGIN))

            def observe(self):
                frame, drawer = super().observe(), [0.0] * (self.count == 2)
                fields = {
                    "ee_pose": frame.ee_pose + np.append(ORIGIN, np.zeros(3)),
                    "object_poses": frame.object_poses[: self.count] + np.append(ORIGIN, np.zeros(4)),
                    "contacts": frame.contacts[: self.count],
                    "joints": np.zeros(0) if variation == "no_joints" else np.append(self.tip, drawer),
                    "articulations": np.array(drawer) if drawer else None,
                    "predicates": np.array([False]) if drawer else None,
                    "render_state": np.ones(self.count) if variation == "own_state" and drawer else None,
                }
                if variation == "lists":
                    fields = {name: one if one is None else one.tolist() for name, one in fields.items()}
                force = [0.5] if self.steps else [0]
                return dataclasses.replace(frame, **fields, state={"force": force})

            def step(self, action):
                self.steps += 1
                return super().step(action)

            def hold(self):
                return False

            def render(self, camera, size, state):
                return np.full((*size, 3), len(state), np.uint8)

        class Uneven(blocks):
            suite = vp.TaskSuite(name="blocks", simulator="NumPy", splits={"train": list(map(task, counts))})

            def spec(self, split):
                given = {"joints": 3 * (variation != "no_joints"), "shared_scene": False} | spec
                return dataclasses.replace(super().spec(split), state_keys=("force",), **given)

            def make_env(self, split, num_envs, action_space, control_hz, threads):
                return vp.SyncVectorEnv(Env, num_envs, action_space, control_hz)

        return Uneven()

    return make


def state_sizes(variation):
    sizes = {"no_joints": [21, 14, 7], "own_state": [24, 2, 10]}
    return sizes.get(variation, [24, 18, 10])


def first(benchmark, count=3):
    return list(benchmark.suite.episodes([("train", index) for index in range(count)]))


@pytest.mark.parametrize("variation", VARIATIONS)
def test_traces_do_not_depend_on_which_tasks_share_a_batch(uneven, variation):
    benchmark = uneven(variation)
    alone, together = (
        rollout(benchmark, vp.load("oracle"), first(benchmark, 6), batch=batch, workers=1) for batch in (1, 4)
    )
    for one, other in zip(alone, together, strict=True):
        assert judge(one).outcome == "success"
        np.testing.assert_equal(vars(one), vars(other))
    assert [list(trace.articulations) for trace in alone[:3]] == [[], ["drawer"], []]
    assert [render_states(trace).shape[1] for trace in alone[:3]] == state_sizes(variation)


@pytest.mark.parametrize("variation", VARIATIONS)
def test_a_policy_sees_each_scene_s_own_state_and_fractions_after_integers(uneven, variation):
    benchmark, seen = uneven(variation), []

    def act(obs):
        seen.append((obs.images["main"][:, 0, 0, 0].tolist(), obs.state["force"][0, 0]))
        return stay(obs)

    rollout(benchmark, Acts(act, cameras={"main": (8, 8)}), first(benchmark), max_steps=2, workers=1)
    assert seen == [(state_sizes(variation), 0), (state_sizes(variation), 0.5)]


@pytest.mark.parametrize("variation", VARIATIONS)
def test_a_dataset_renders_without_padding_and_has_hand_and_objects_in_one_frame(
    uneven, variation, tmp_path, monkeypatch
):
    benchmark = uneven(variation)
    monkeypatch.setattr("vlaprobe.train.dataset.manifest.load_benchmark", lambda _: benchmark)
    options = {"episodes": 3, "noise": 0, "cameras": {"main": (16, 16)}, "workers": 1, "progress": False}
    shown = read_dataset(vp.demos(benchmark, out=tmp_path / "demos", **options)).demonstrations
    assert [shown.render(n, {"main": (8, 8)})["main"].max() for n in range(3)] == state_sizes(variation)
    assert np.abs(shown.object_poses[:, 0, :3] - shown.hand[:, :3]).max() < 0.3


def test_the_robot_keeps_still_while_objects_settle(uneven):
    benchmark = uneven(settle_seconds=1)
    (trace,) = rollout(benchmark, vp.load("oracle"), first(benchmark, 1), max_steps=2, workers=1)
    assert (trace.steps, len(trace.actions), trace.error) == (2, 7, None)
    assert trace.actions[2:].tolist() == [[0, 0, 0, 0, 0, 0, 1]] * 5


@pytest.mark.parametrize("reported", [True, False])
@pytest.mark.parametrize(
    ("relation", "opening", "cause"),
    [("open", 0, "unattributable"), ("turned_on", 0, "unattributable"), ("closed", 1, "missing_step")],
)
def test_a_block_in_its_place_is_no_control_failure_if_another_predicate_fails(
    uneven, reported, relation, opening, cause
):
    benchmark = uneven(counts=[2])
    (trace,) = rollout(benchmark, vp.load("oracle"), first(benchmark, 1), workers=1)
    frames = len(trace.hand)
    trace = dataclasses.replace(
        trace,
        success=False,
        ending="done",
        predicates=(*trace.predicates, Predicate(relation, "drawer")),
        satisfied=np.tile([True, False], (frames, 1)) if reported else None,
        articulations={"drawer": np.full(frames, opening, np.float32)},
    )
    assert judge(trace).cause == cause


@pytest.mark.parametrize(
    ("conditions", "message"),
    [
        ([("open", "drawer")], "must be the pairs of its goal"),
        ([("in", "green_block", "left_mat")], "must be the pairs of its goal"),
        ([("in", "a", "b", "c")], "is not a condition"),
        ([("on", "red_block")], "is not a condition"),
    ],
)
def test_conditions_that_contradict_the_goal_are_refused(conditions, message):
    with pytest.raises(ValueError, match=message):
        task(conditions=conditions)


def test_tasks_that_were_stored_with_bddl_s_relations_equal_today_s():
    stored, today = ([("on", *GOAL), (name, "stove")] for name in ("turnon", "turned_on"))
    assert task(conditions=stored) == task(conditions=today)


def test_a_probe_leaves_out_a_split_whose_episodes_all_have_several_steps(uneven):
    benchmark = uneven()
    both = vp.TaskSpec(
        instruction="both", goal=[GOAL, (BLOCKS[1], MATS[1])], objects=BLOCKS, destinations=MATS
    )
    benchmark.suite = benchmark.suite.model_copy(
        update={"splits": {"long": (both, task()), "train": (task(),)}}
    )
    options = {"episodes": 1, "max_steps": 2, "workers": 1, "progress": False}
    probes = vp.probe("oracle", benchmark, **options)
    assert list(probes.splits) == ["train"] and "long" not in probes.report("md").split()
    with pytest.raises(vp.InputError, match="raise --episodes"):
        vp.probe("oracle", benchmark, split="long", **options)
