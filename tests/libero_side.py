"""LIBERO's published loop, in its own environment, with the one line added. It replays given actions."""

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
    bddl_file_name=file, camera_heights=256, camera_widths=256, use_camera_obs=not job["crash"]
)
env = vp.record_libero(env, folder / "recorded", "own script", max_steps=0)  # its actions may run out
cameras = ("agentview_image", "robot0_eye_in_hand_image")
for trial, actions in enumerate(job["episodes"]):
    env.seed(0)
    env.reset()
    env.set_init_state(initial_states[trial])
    for _ in range(10):
        obs, *_ = env.step([0, 0, 0, 0, 0, 0, -1])
    pictures, states = [obs[camera][::-1, ::-1] for camera in cameras if camera in obs], []
    for camera in (
        set(cameras) & obs.keys()
    ):  # software OpenGL is slow, so only the first trial's start is compared
        env.env.modify_observable(camera, "enabled", False)
    for action in actions:
        states.append(
            [*obs["robot0_eef_pos"], *quat2axisangle(obs["robot0_eef_quat"]), *obs["robot0_gripper_qpos"]]
        )
        obs, _, done, _ = env.step(action)
        if done:
            break
    np.savez(folder / f"{trial}.npz", pictures=pictures, states=states, done=done)
if job["crash"]:
    raise RuntimeError("the policy broke")
