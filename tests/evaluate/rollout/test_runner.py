import threading
import time

import numpy as np
import pytest
from support import CUBES, OPEN, Acts, stay, traces_of

import vlaprobe as vp
from vlaprobe.adapters.execution import Schedule
from vlaprobe.core.env import positions
from vlaprobe.scenes.tabletop.cameras import Cameras

ARRAYS = ("actions", "hand", "opening", "object_poses", "contacts", "joints")


def assert_same(traces, others):
    for a, b in zip(traces, others, strict=True):
        assert (a.steps, a.ending, a.intent) == (b.steps, b.ending, b.intent)
        for name in ARRAYS:
            np.testing.assert_array_equal(getattr(a, name), getattr(b, name))


def observations(function=stay, count=2, max_steps=3, **declarations):
    seen = []
    traces = traces_of(
        Acts(lambda obs: seen.append(obs) or function(obs), **declarations), count, max_steps=max_steps
    )
    assert [trace.error for trace in traces] == [None] * count
    return seen, traces


def forward(obs, steps=None):
    actions = stay(obs) + np.array([0.01, 0, 0, 0, 0, 0, 0])
    return actions if steps is None else np.repeat(actions[:, None], steps, axis=1)


def test_the_oracle_succeeds():
    assert all(trace.success for trace in traces_of("oracle", 200, workers=2))


def test_marginal_grasps_end_as_they_do_with_a_step_of_1_ms():
    ours, fine = (traces_of("oracle,noise_mm=15", 100, physics_step=step) for step in (None, 0.001))
    assert not np.array_equal(ours[0].object_poses, fine[0].object_poses)
    assert 30 < sum(trace.success for trace in fine) < 80
    assert sum(a.success == b.success for a, b in zip(ours, fine, strict=True)) >= 96


def test_retries_recover_missed_grasps():
    once, again = (sum(t.success for t in traces_of(f"oracle,noise_mm=15,retries={n}", 40)) for n in (0, 3))
    assert once + 5 <= again


@pytest.mark.parametrize(("batch", "workers"), [(1, 1), (5, 2), (7, 3), (64, 4)])
def test_episodes_are_identical_for_any_batch_and_workers(batch, workers):
    policy = "oracle,noise_mm=15,retries=1"
    assert_same(traces_of(policy, 16), traces_of(policy, 16, batch=batch, workers=workers))


def test_a_pixel_policy_with_chunks_history_and_noise_is_identical_too():
    def act(obs):
        shade = obs.window.images["wrist"].mean(axis=(1, 2, 3, 4)) / 255
        chunks = np.array([rng.normal(0, 0.02, (3, 7)) for rng in obs.rng]) * shade[:, None, None]
        return vp.Reply(chunks, done=[rng.random() < 0.3 for rng in obs.rng])

    policy = Acts(act, cameras={"wrist": (24, 32)}, frame_window=2)
    assert_same(traces_of(policy, 9, max_steps=10), traces_of(policy, 9, max_steps=10, batch=2, workers=4))


def test_the_policy_is_called_in_the_calling_thread_and_within_the_batch():
    calls = []

    def act(obs):
        calls.append((threading.current_thread(), len(obs)))
        return stay(obs)

    traces_of(Acts(act), 10, max_steps=2, batch=3, workers=2)
    assert {thread for thread, _ in calls} == {threading.current_thread()}
    assert max(size for _, size in calls) == 3


@pytest.mark.parametrize(("episodes", "batch", "calls"), [(16, 99, [16]), (18, 99, [9, 9]), (4, 2, [2, 2])])
def test_a_few_episodes_that_fit_in_a_batch_share_one_call(episodes, batch, calls):
    sizes = []

    def act(obs):
        time.sleep(0.5 * (not sizes))  # or on a busy machine, one lane may finish before the other has begun
        sizes.append(len(obs))
        return stay(obs)

    traces_of(Acts(act), episodes, max_steps=1, batch=batch, workers=2)
    assert sizes == calls


def test_a_finished_episode_s_slot_is_refilled_at_once():
    seen = []

    def act(obs):
        seen.append(obs.step.tolist())
        return vp.Reply(
            stay(obs),
            done=[
                step == (0 if "blue" in text else 9)
                for step, text in zip(obs.step, obs.instruction, strict=True)
            ],
        )

    traces_of(Acts(act), 12, batch=6)
    assert seen[:2] == [[0] * 6, [1, 1, 1, 1, 0, 0]]


def test_an_observation_has_the_documented_fields():
    (obs, *_), _ = observations(cameras={"main": (30, 50), "wrist": (8, 8)}, privileged=True)
    assert (obs.images["main"].shape, obs.images["main"].dtype) == ((2, 30, 50, 3), np.uint8)
    assert [a.shape for a in (obs.ee_pos, obs.ee_rpy, obs.gripper, obs.joints)] == [
        (2, 3),
        (2, 3),
        (2,),
        (2, 6),
    ]
    assert (obs.step.tolist(), obs.memory) == ([0, 0], [{}, {}])
    assert obs.goal[0] == vp.Goal("red_cube", "tray")
    assert obs.poses[0]["red_cube"][2] == pytest.approx(0.015)
    assert obs.poses[0]["tray"].tolist() == [0.42, 0, 0, 0]


def test_truth_is_kept_from_a_policy_that_is_not_privileged():
    (trace,) = traces_of(Acts(lambda obs: obs.poses), 1)
    assert "set `privileged = True`" in trace.error


def test_writing_into_an_observation_changes_nothing():
    def vandal(obs):
        for array in (obs.ee_pos, obs.joints, obs.step, obs.gripper, obs.window.ee_pos, obs.poses[0]["tray"]):
            array[...] = 99
        return forward(obs)

    assert_same(observations(forward)[1], observations(vandal, privileged=True)[1])


@pytest.mark.parametrize(
    ("declarations", "asked_at"),
    [({}, [0, 4]), ({"execute_steps": 2}, [0, 2, 4]), ({"ensemble_decay": 0.0}, [0, 1, 2, 3, 4, 5])],
)
def test_chunks_run_as_declared_and_stop_at_the_limit(declarations, asked_at):
    seen, traces = observations(lambda obs: forward(obs, 4), max_steps=6, **declarations)
    assert [obs.step[0] for obs in seen] == asked_at
    assert (traces[0].steps, traces[0].ending) == (6, "limit")
    assert traces[0].hand[-1, 0] - traces[0].hand[0, 0] == pytest.approx(0.06, abs=0.001)


def test_ensembling_weighs_the_oldest_chunk_most():
    schedule = Schedule(Acts(stay, ensemble_decay=np.log(2)))
    chunks = [np.array([[1.0], [2], [3]]) * scale for scale in (1, 10, 100, 1000)]
    expected = [1, (2 + 10 / 2) / 1.5, (3 + 20 / 2 + 100 / 4) / 1.75, (30 + 200 / 2 + 1000 / 4) / 1.75]
    assert [schedule.take(chunk).item() for chunk in chunks] == pytest.approx(expected)


def test_a_window_holds_the_last_control_steps_as_a_trace_draws_them_again():
    seen, (trace, _) = observations(
        lambda obs: forward(obs, 2), max_steps=5, cameras={"main": (24, 32)}, frame_window=4
    )
    redrawn = Cameras(CUBES.scene).draw("main", (24, 32), positions(trace.joints, trace.object_poses))
    for obs, frames in zip(seen, ([0, 0, 0, 0], [0, 0, 1, 2], [1, 2, 3, 4]), strict=True):
        np.testing.assert_array_equal(obs.window.images["main"][0], redrawn[frames])
        np.testing.assert_array_equal(obs.images["main"][0], redrawn[frames[-1]])
        np.testing.assert_array_equal(obs.window.ee_pos[0], trace.hand[frames, :3])
    assert [obs.window.real[0].sum() for obs in seen] == [1, 3, 4]


def test_a_goal_image_shows_the_named_cube_moved_and_passes_through_prepare_frame():
    (obs, *_), _ = observations(
        cameras={"main": (120, 160)}, goal_image=True, prepare_frame=lambda _, f: f[:, ::2]
    )
    now, goal = obs.images["main"][0].astype(int), obs.goal_images["main"][0].astype(int)
    assert goal.shape == (120, 80, 3)
    red, green = (
        [np.argwhere(2 * image[..., c] > image.sum(axis=2) + 20).mean(axis=0) for image in (now, goal)]
        for c in (0, 1)
    )
    assert np.linalg.norm(red[0] - red[1]) > 5
    assert np.linalg.norm(green[0] - green[1]) < 1


def test_an_exception_makes_errors_of_only_the_episodes_at_fault():
    def act(obs, breaks):
        actions = np.array([[*rng.normal(0, 0.01, 6), OPEN] for rng in obs.rng])
        if breaks and any(
            "blue" in text and step == 2 for text, step in zip(obs.instruction, obs.step, strict=True)
        ):
            raise RuntimeError("no blue")
        return actions

    clean, broken = (
        traces_of(Acts(lambda obs, b=breaks: act(obs, b)), 18, max_steps=4, workers=2) for breaks in (0, 1)
    )
    for a, b in zip(clean, broken, strict=True):
        if a.goal[0].object == "blue_cube":
            assert b.error.startswith("RuntimeError: no blue\nTraceback")
        else:
            assert_same([a], [b])


@pytest.mark.parametrize("value", [np.nan, np.inf])
def test_a_non_finite_action_is_an_error_of_its_own_episode(value):
    def act(obs):
        return np.where([["red" in text] for text in obs.instruction], value, stay(obs))

    for trace in traces_of(Acts(act), max_steps=2):
        assert (trace.error == "non-finite action at step 0") == (trace.goal[0].object == "red_cube")


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda obs: None, "act returned None"),
        (lambda obs: np.zeros((len(obs), 6)), "shape (1, 6); expected (1, 7) or (1, steps, 7)"),
        (lambda obs: np.zeros(7), "shape (7,)"),
        (lambda obs: np.zeros((len(obs), 0, 7)), "shape (1, 0, 7)"),
        (lambda obs: vp.Reply(stay(obs), done=True), "Reply.done needs one entry"),
        (lambda obs: vp.Reply(stay(obs), intent=vp.Goal("red_cube", "tray")), "Reply.intent needs one entry"),
        (lambda obs: vp.Reply(stay(obs), intent=[("red", "tray")] * len(obs)), "valid: red_cube"),
    ],
)
def test_a_malformed_reply_is_an_error_that_says_what_was_expected(function, message):
    assert all(message in trace.error for trace in traces_of(Acts(function), 2))


@pytest.mark.parametrize("workers", [1, 2])
def test_an_interrupt_ends_the_run_and_its_threads(workers):
    def act(obs):
        raise KeyboardInterrupt

    before = threading.active_count()
    with pytest.raises(KeyboardInterrupt):
        traces_of(Acts(act), 6, batch=3, workers=workers)
    assert threading.active_count() == before


def test_one_at_a_time_never_interleaves_episodes_whatever_the_batch_and_workers():
    steps = []
    policy = Acts(lambda obs: steps.append(obs.step.tolist()) or stay(obs), one_at_a_time=True)
    traces_of(policy, 3, max_steps=2, batch=8, workers=2)
    assert steps == [[0], [1]] * 3


def test_a_key_that_is_a_constructor_s_default_stays_out_of_its_errors():
    class Refused(vp.Policy):
        def __init__(self, api_key="hunter22"):
            self.api_key = api_key

        def act(self, obs):
            raise RuntimeError(f"401 for {self.api_key}")

    (trace,) = traces_of(Refused(), 1)
    assert trace.error.startswith("RuntimeError: 401 for ***")
    assert "hunter22" not in trace.error
