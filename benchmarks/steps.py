"""Control steps with one 256 x 256 camera, in CPU time, beside LIBERO on software OpenGL.

vlaprobe's figures are whole runs, judged and stored. LIBERO's are its steps alone, in a heavier scene. They
need LIBERO_PYTHON, an interpreter that has LIBERO.
"""

import os
import subprocess
import time
from tempfile import TemporaryDirectory

from policies import Wanderer

import vlaprobe as vp

SIDE, EPISODES, STEPS = 256, 48, 150
LIBERO = f"""
import os, time
import numpy as np
from libero.libero import get_libero_path
from libero.libero.envs import OffScreenRenderEnv

folder = os.path.join(get_libero_path("bddl_files"), "libero_object")
task = min(name for name in os.listdir(folder) if name.endswith(".bddl"))
camera = dict(camera_names=["agentview"], camera_heights={SIDE}, camera_widths={SIDE})
env = OffScreenRenderEnv(bddl_file_name=os.path.join(folder, task), **camera)
env.reset()
actions = np.random.default_rng(0).uniform(-0.3, 0.3, (40, 7))
env.step(actions[0])
start = time.process_time()
for action in actions:
    env.step(action)
print(len(actions) / (time.process_time() - start))
"""


def libero_rate(python: str) -> float:
    environment = os.environ | {"MUJOCO_GL": "osmesa", "LP_NUM_THREADS": "0"}
    # LIBERO's first import asks whether to move its datasets.
    printed = subprocess.check_output([python, "-P", "-c", LIBERO], input="n\n", env=environment, text=True)
    return float(printed.split()[-1])


def our_rate(space: str, robot: str, episodes: int = EPISODES) -> float:
    with TemporaryDirectory() as out:
        start = time.process_time()
        size = {"split": "train", "episodes": episodes, "max_steps": STEPS, "workers": 1}
        run = vp.run(Wanderer(SIDE, SIDE, space), out=out, robot=robot, progress=False, **size)
        return sum(one["steps"] for one in run.episodes()) / (time.process_time() - start)


def main() -> None:
    our_rate("bridge", "widowx", 1)  # imports
    rates = {
        "Panda, LIBERO's actions at 20 Hz": our_rate("libero", "panda"),
        "WidowX, Bridge's actions at 5 Hz": our_rate("bridge", "widowx"),
    }
    peer = libero_rate(python) if (python := os.environ.get("LIBERO_PYTHON")) else None
    print("| | steps a second | against LIBERO |\n|---|--:|--:|")
    for name, rate in (({"LIBERO, 20 Hz": peer} if peer else {}) | rates).items():
        print(f"| {name} | {rate:.1f} | {f'{rate / peer:.0f}x' if peer else 'not run'} |")


if __name__ == "__main__":
    main()
