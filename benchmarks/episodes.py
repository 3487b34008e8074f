"""Scripted episodes a second, beside a Python PD loop at 2 ms on the same model.

vlaprobe's figures are whole runs: policy, physics, verdicts and the run folder. The loop's are physics alone.
"""

import argparse
import math
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable

import mujoco
import numpy as np

import vlaprobe as vp
from vlaprobe.core.episode import EpisodeSpec
from vlaprobe.scenes.robots import widowx
from vlaprobe.scenes.tabletop.model import build_model, start_positions

STEP = 0.002
STIFFNESS, DAMPING = np.array([300.0, 300, 300, 60, 60, 60]), np.array([12.0, 12, 12, 3, 3, 3])
SUITE = vp.load_suite("cubes")


def pd_episode(model: mujoco.MjModel, data: mujoco.MjData, episode: EpisodeSpec) -> bool:
    """8.1 s of waypoints, each followed by joint-space interpolation and a PD law."""
    goal = episode.instruction.goal
    x, y, yaw = episode.layout[list(SUITE.scene.objects).index(goal.object)]
    place = SUITE.scene.destinations[goal.destination]
    wide = widowx.FINGER_TRAVEL
    waypoints = [
        ((x, y, 0.15), yaw, wide, 1.5),
        ((x, y, 0.015), yaw, wide, 1.0),
        ((x, y, 0.015), yaw, 0, 0.5),
        ((x, y, 0.15), yaw, 0, 1.0),
        ((*place.centre, 0.15), 0, 0, 1.5),
        ((*place.centre, 0.02), 0, 0, 0.8),
        ((*place.centre, 0.02), 0, wide, 0.5),
        ((*place.centre, 0.15), 0, wide, 0.8),
        ((*place.centre, 0.15), 0, wide, 0.5),
    ]
    mujoco.mj_resetData(model, data)
    data.qpos[:] = start_positions(SUITE.scene, episode.layout[None])[0]
    angles, speeds, torques = data.qpos[:6], data.qvel[:6], data.qfrc_applied[:6]
    for position, turn, fingers, seconds in waypoints:
        start = angles.copy()
        travel = widowx.inverse_kinematics(np.array([[*position, 0, 0, turn]]))[1][0] - start
        data.ctrl[6:] = fingers
        steps = round(seconds / STEP)
        for step in range(1, steps + 1):
            target = start + travel * ((1 - math.cos(math.pi * step / steps)) / 2)
            torques[:] = STIFFNESS * (target - angles) - DAMPING * speeds
            mujoco.mj_step(model, data)
    return bool((np.abs(data.body(goal.object).xpos[:2] - place.centre) < np.divide(place.size, 2)).all())


def pd_loop(count: int) -> int:
    model = build_model(SUITE.scene, visuals=False)
    model.opt.timestep = STEP
    model.actuator_gainprm[:6] = model.actuator_biasprm[:6] = 0  # the loop drives the arm, not the servos
    data = mujoco.MjData(model)
    episodes = SUITE.episodes([("train", index) for index in range(count)], seed=0, draw=0)
    return sum(pd_episode(model, data, episode) for episode in episodes)


def through_python(count: int, workers: int) -> int:
    with tempfile.TemporaryDirectory() as out:
        run = vp.run("oracle", out=out, episodes=count // 3, workers=workers, progress=False)
        return int(sum(row["success"] for row in run.table()))


def through_cli(count: int, workers: int) -> int:
    with tempfile.TemporaryDirectory() as out:
        options = ["--out", out, "--episodes", str(count // 3), "--workers", str(workers)]
        subprocess.run(
            [sys.executable, "-m", "vlaprobe", "run", "oracle", *options], capture_output=True, check=True
        )
        return int(sum(row["success"] for row in vp.open(out).table()))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--episodes", type=int, default=3000)
    count = parser.parse_args().episodes // 3 * 3
    through_python(3, 1)  # imports
    cases: list[tuple[str, int, Callable[[int], int]]] = [
        ("PD loop, 1 core", 60, pd_loop),
        ("vlaprobe, Python, 1 core", count, lambda n: through_python(n, 1)),
        ("vlaprobe, Python, 2 cores", count, lambda n: through_python(n, 2)),
        ("vlaprobe, CLI, 1 core", count, lambda n: through_cli(n, 1)),
        ("vlaprobe, CLI, 2 cores", count, lambda n: through_cli(n, 2)),
    ]
    baseline = None
    for name, episodes, work in cases:
        start = time.perf_counter()
        successes = work(episodes)
        rate = episodes / (time.perf_counter() - start)
        baseline = baseline or rate
        print(f"{name:<27}{rate:7.1f} episodes/s {rate / baseline:5.1f}x   {successes}/{episodes} succeeded")


if __name__ == "__main__":
    main()
