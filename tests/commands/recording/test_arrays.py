"""The recorder on plain arrays, fed by the example simulator, which has no MuJoCo."""

import dataclasses

import numpy as np
import pytest
from other_benchmarks import install

import vlaprobe as vp

BLOCKS = {f"{colour}_block": (0.03, 0.03, 0.03) for colour in ("red", "green", "blue")}
MATS = {"left_mat": (0.4, 0.12, 0, 0.1, 0.1, 0), "right_mat": (0.4, -0.12, 0, 0.1, 0.1, 0)}
FRAME = vp.Frame(
    [0.3, 0, 0.17, 0, 0, 0], 1, [[0.2, y, 0.015, 1, 0, 0, 0] for y in (-0.1, 0, 0.1)], [[0, 0]] * 3
)


def start(recorder, frame=FRAME, goal=("red_block", "left_mat"), **changes):
    options = {"objects": BLOCKS, "destinations": MATS, "control_hz": 5} | changes
    recorder.start_arrays("move the block", goal, frame, **options)


def test_a_recorded_episode_gets_the_verdict_that_a_run_gives(tmp_path, monkeypatch):
    install(tmp_path / "site", monkeypatch)
    policy = "nb-joint,noise_mm=9,state_intent=false"
    run = vp.run(policy, "blocks", out=tmp_path / "run", split="train", episodes=18, progress=False)
    recorder, poses = vp.Recorder(tmp_path / "recorded", "mine", simulator="NumPy"), np.zeros((3, 7))
    for row, trace in run.traces():

        def frame(step, trace=trace):
            poses[:] = trace.object_poses[step]  # one array, changed in place, as simulators have it
            return vp.Frame(trace.hand[step], trace.opening[step], poses, trace.contacts[step])

        start(recorder, frame(0), trace.goal[0])
        for step, action in enumerate(trace.policy_actions, 1):
            recorder.step(action[-1] <= 0.5, frame(step))
        verdict = recorder.finish(trace.success, stopped=trace.ending == "done")
        assert (verdict.outcome, verdict.cause, verdict.evidence) == (
            row["outcome"],
            row["cause"],
            row["evidence"],
        )
    recorded = vp.open(tmp_path / "recorded")
    assert {row["outcome"] for row in recorded.episodes()} == {"success", "control"}
    assert recorded.settings.mujoco is None
    assert vp.report(recorded).html().exists()


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        (
            {"frame": dataclasses.replace(FRAME, ee_pose=[0, 0, 0])},
            r"ee_pose: expected .* \(6,\), not \(3,\)",
        ),
        ({"frame": dataclasses.replace(FRAME, gripper=-1)}, "`gripper` is from 0"),
        ({"objects": {"red_block": (0.03, 0.03, 0.03)}}, "object_poses: expected"),
        ({"destinations": {"left_mat": (0.4, 0.12)}}, "each of `destinations`"),
        ({"control_hz": 0}, "above 0"),
        ({"goal": ("cup", "left_mat")}, "unknown object 'cup'"),
    ],
)
def test_bad_arrays_are_refused(tmp_path, changes, message):
    with pytest.raises(vp.InputError, match=message):
        start(vp.Recorder(tmp_path, "mine"), **changes)


def test_a_frame_that_is_not_finite_makes_an_error_and_a_missing_one_is_refused(tmp_path):
    start(recorder := vp.Recorder(tmp_path, "mine"))
    with pytest.raises(vp.InputError, match="takes a frame"):
        recorder.step(False)
    recorder.step(False, dataclasses.replace(FRAME, ee_pose=[np.nan] * 6))
    assert recorder.finish(True).outcome == "error"
