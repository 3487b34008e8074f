"""The loop of OpenVLA's and openpi's LIBERO scripts, with the one line added. It replays given actions.

Like theirs, it builds a default environment, seeds it once, and then resets it for every trial in turn.
"""

import json
import sys
import zipfile
from pathlib import Path

import numpy as np
from libero.libero import get_libero_path
from libero.libero.envs import OffScreenRenderEnv
from robosuite.utils.transform_utils import quat2axisangle

import vlaprobe as vp

folder = Path(sys.argv[1])
job = json.loads((folder / "job.json").read_text())
suite, name = job["suite"], job["task"]
with zipfile.ZipFile(Path(get_libero_path("init_states"), suite, f"{name}.pruned_init")) as archive:
    initial_states = np.load(archive.open("archive/data.pkl"), allow_pickle=True)

file = str(Path(get_libero_path("bddl_files"), suite, f"{name}.bddl"))
env = OffScreenRenderEnv(
    bddl_file_name=file, camera_heights=256, camera_widths=256, use_camera_obs=job["pictures"]
)
env = vp.record_libero(env, folder / "recorded", "own script", max_steps=0)  # its actions may run out
env.seed(job["seed"])
for trial, actions in enumerate(job["episodes"]):
    env.reset()
    env.set_init_state(initial_states[trial])
    for _ in range(10):
        obs, *_ = env.step([0, 0, 0, 0, 0, 0, -1])
    pictures, states = [], []
    for action in actions:
        if job["pictures"]:
            pictures.append(
                [obs[f"{camera}_image"][::-1, ::-1] for camera in ("agentview", "robot0_eye_in_hand")]
            )
        states.append(
            [*obs["robot0_eef_pos"], *quat2axisangle(obs["robot0_eef_quat"]), *obs["robot0_gripper_qpos"]]
        )
        obs, _, done, _ = env.step(action)
        if done:
            break
    np.savez(folder / f"{trial}.npz", pictures=pictures, states=states, done=done)
if job["crash"]:
    raise RuntimeError("the policy broke")
