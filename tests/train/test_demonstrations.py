import itertools

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support import CUBES, Acts

import vlaprobe as vp
from vlaprobe.evaluate.rollout.runner import rollout
from vlaprobe.scenes.tabletop.placement import sample_start
from vlaprobe.scenes.tabletop.splits import SplitRule
from vlaprobe.train.demonstrations import Viewer, demonstrate
from vlaprobe.train.episodes import training_episodes

AXES = vp.load_suite("axes")


@pytest.fixture(scope="module")
def shown():
    return demonstrate(CUBES, 24, noise=2, workers=1, progress=False)


def replay(shown, **declarations):
    """Runs what was done in each demonstration again; returns the traces, and what the policy saw."""
    starts = dict(
        zip(
            [id(one.instruction.text) for one in shown.episodes],
            np.cumsum(shown.lengths) - shown.lengths,
            strict=True,
        )
    )
    seen = []

    def act(obs):
        rows = np.array([starts[id(text)] for text in obs.instruction]) + obs.step
        seen.append((rows, obs))
        done = [row + 1 in np.cumsum(shown.lengths) for row in rows]
        return vp.Reply(shown.actions[rows] + shown.disturbances[rows], done=done)

    policy = Acts(act, **declarations)
    return rollout(shown.benchmark, policy, shown.episodes, workers=1), seen, policy


def test_every_demonstration_succeeds_when_it_is_run_again(shown):
    traces, _, _ = replay(shown)
    assert [trace.success for trace in traces] == [True] * 24


def test_they_recover_from_drops_and_from_closing_on_nothing(shown):
    numbers, _ = shown.locate(np.arange(len(shown)))
    forced = shown.disturbances[:, -1]
    assert len(set(numbers[forced == 1])) >= 2 and len(set(numbers[forced == -1])) >= 2
    empty = np.flatnonzero(shown.opening < 0.05)
    assert empty.size and (shown.actions[empty, -1] == 1).all()


@pytest.mark.parametrize("split", ["train", "embodiment", "clutter", "position"])
def test_without_noise_the_expert_never_fails(split):
    calm = demonstrate(AXES, 20, split=split, noise=0, workers=1, progress=False)
    assert [episode.index for episode in calm.episodes] == list(range(20))
    assert np.abs(calm.disturbances).max() < 1e-6


def test_a_policy_is_shown_what_it_would_see_in_a_run():
    few = demonstrate(CUBES, 3, noise=0, workers=1, progress=False)
    declarations = {"cameras": {"main": (30, 40), "wrist": (16, 16)}, "frame_window": 3, "goal_image": True}
    _, seen, policy = replay(few, **declarations)
    viewer = Viewer(few, policy)
    for rows, live in seen:
        again = viewer.observe(rows)
        assert again.instruction == live.instruction
        for field in ("ee_pos", "ee_rpy", "gripper", "joints", "real"):
            np.testing.assert_allclose(getattr(again.window, field), getattr(live.window, field), atol=1e-5)
        for camera in policy.cameras:
            assert (again.window.images[camera] == live.window.images[camera]).mean() > 0.999
            assert (again.goal_images[camera] == live.goal_images[camera]).all()


def test_chunks_stay_inside_their_episode(shown):
    last = shown.lengths[0] - 1
    actions, real = shown.chunks(np.array([0, last - 1]), 4)
    assert (actions == shown.actions[[[0, 1, 2, 3], [last - 1, last, last, last]]]).all()
    assert real.tolist() == [[True] * 4, [True, True, False, False]]


def test_they_do_not_depend_on_the_workers(shown):
    other = demonstrate(CUBES, 24, noise=2, workers=2, progress=False)
    assert all(
        (getattr(shown, field) == getattr(other, field)).all()
        for field in ("hand", "opening", "joints", "object_poses", "actions")
    )


@settings(max_examples=20, derandomize=True, deadline=None)
@given(seed=st.integers(0, 2**70))
def test_no_layout_of_an_evaluation_is_demonstrated(seed):
    scene, episodes = CUBES.scene, training_episodes(CUBES, seed=seed)
    taught = {episode.layout.tobytes() for episode in itertools.islice(episodes, 12)}
    # NumPy splits a large seed into words, which an index could otherwise have made up.
    seeds = [seed, *(seed + (index << 32) for index in range(12))]
    assert len(taught) == 12
    assert not taught & {
        sample_start(scene, np.random.default_rng([other, index]))[0].tobytes()
        for other in seeds
        for index in range(12)
    }


def test_only_the_words_and_pairs_of_train_are_demonstrated():
    episodes = itertools.islice(training_episodes(CUBES), 300)
    assert {episode.instruction for episode in episodes} == set(CUBES.instructions()["train"])


@pytest.mark.parametrize(
    ("split", "leak"),
    [("paraphrase", "wording"), ("combination", "pair"), ("colour", "wording"), ("relation", "wording")],
)
def test_a_held_out_split_is_refused(split, leak):
    with pytest.raises(vp.InputError, match=f"the {leak} .* is held out"):
        training_episodes(AXES, split)


def test_a_training_split_that_holds_a_held_out_pair_is_refused():
    leaky = CUBES.model_copy(update={"splits": {"train": SplitRule(templates="train", pairs="all")}})
    with pytest.raises(vp.InputError, match="is held out"):
        training_episodes(leaky)


def test_a_scene_that_the_expert_fails_in_is_refused():
    huge = {name: cube.model_copy(update={"size": 0.078}) for name, cube in CUBES.scene.objects.items()}
    with pytest.raises(vp.InputError, match="succeeded in only"):
        demonstrate(CUBES.with_options(objects=huge), 60, workers=1, progress=False)


def test_a_relation_in_training_is_true_of_the_layout_that_is_demonstrated():
    suite = AXES.model_copy(update={"splits": {"train": AXES.splits["relation"]}})
    scene, episodes = suite.scene, training_episodes(suite)
    leftmost = [one for one in itertools.islice(episodes, 60) if "leftmost" in one.instruction.text]
    assert len(leftmost) > 3
    for one in leftmost:
        assert list(scene.movables)[one.layout[:, 1].argmax()] == one.instruction.goal.object
