"""What runs in LIBERO's own environment, where nothing of vlaprobe's need be installed.

Only built-in types go through the pipe, since the two ends may have NumPys that cannot read each other.
"""

import hashlib
import os
import pickle
import runpy
import traceback
import zipfile
from collections.abc import Sequence
from contextlib import suppress
from importlib.metadata import version
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

import libero.libero as libero
import mujoco
import numpy as np
from libero.libero.envs import bddl_utils
from libero.libero.envs.env_wrapper import ControlEnv
from robosuite.utils import binding_utils
from robosuite.utils.observables import Observable, sensor
from robosuite.utils.transform_utils import quat2axisangle
from scipy.spatial.transform import Rotation

from vlaprobe.scenes.libero import CONTROL_HZ, SETTLE_STEPS
from vlaprobe.scenes.libero.binding import all_hold, parts_of
from vlaprobe.scenes.libero.trials import Trials
from vlaprobe.scenes.sensors import Sensors

_CAMERAS = {"main": "agentview", "wrist": "robot0_eye_in_hand"}
_IDLE = [0.0] * 6 + [-1.0]
_FULL_ACTION = np.array([0.05] * 3 + [0.5] * 3)  # the metres and radians that an action of 1 asks for
_POSES = (
    "geom_xpos",
    "geom_xmat",
    "site_xpos",
    "site_xmat",
    "cam_xpos",
    "cam_xmat",
    "light_xpos",
    "light_xdir",
)


class Worker:
    def __init__(self) -> None:
        self._env: Any = None
        self._built: object = None

    def catalogue(self, suite: str) -> dict[str, Any]:
        """The suite's problems in LIBERO's order, their counts of states, and a hash of their files."""
        # The package that holds this list imports PyTorch, which the environments do not need.
        listing = Path(libero.__file__).parent / "benchmark" / "libero_suite_task_map.py"
        names = runpy.run_path(str(listing))["libero_task_map"][suite]
        if missing := [name for name in names if not all(file.exists() for file in _files(suite, name))]:
            return {"missing": missing[0]}
        content = b"".join(file.read_bytes() for name in names for file in _files(suite, name))
        return {
            "problems": {n: bddl_utils.robosuite_parse_problem(str(_files(suite, n)[0])) for n in names},
            "states": {name: len(_initial_states(_files(suite, name)[1])) for name in names},
            "mujoco": mujoco.__version__,
            "world": hashlib.sha256(content + version("robosuite").encode()).hexdigest()[:16],
        }

    def opengl(self) -> str:
        """Start OpenGL as a scene would, and return the backend's name."""
        context = binding_utils.GLContext(max_width=8, max_height=8, device_id=-1)
        context.make_current()
        mujoco.MjrContext(
            mujoco.MjModel.from_xml_string("<mujoco/>"), mujoco.mjtFontScale.mjFONTSCALE_50
        ).free()
        context.free()
        return os.environ["MUJOCO_GL"]  # robosuite has set it to the one that it took

    def build(self, suite: str, name: str, cameras: bool) -> None:
        """Keep the environment that is there, if it is this one: building takes as long as an episode."""
        if self._built == (suite, name, cameras):
            return
        if self._env is not None:
            self._env.close()
        self._env = self._built = None
        self._env = ControlEnv(
            bddl_file_name=str(_files(suite, name)[0]),
            use_camera_obs=False,  # pictures are drawn only when a policy is asked
            has_offscreen_renderer=cameras,
            hard_reset=False,
            ignore_done=True,  # the run has its own step limit
        )
        self._trials = Trials(self._env.env)
        if cameras:
            when_cameras_look = sensor("vlaprobe")(lambda _cache: self._note_poses())
            self._env.env.add_observable(Observable("poses", when_cameras_look, sampling_rate=CONTROL_HZ))
        self._states, self._built = _initial_states(_files(suite, name)[1]), (suite, name, cameras)

    def start(self, task: dict[str, Any], to_keep: list[Any], trial: int, seed: int) -> dict[str, Any]:
        env, inner = self._env, self._env.env
        inner.parsed_problem["goal_state"] = [list(condition) for condition in task["conditions"]]
        self._trials.reset(seed, trial)  # which places the fixtures: they are no part of an initial state
        env.set_init_state(self._states[trial])
        for _ in range(SETTLE_STEPS):
            seen = env.step(_IDLE)[0]
        self._sensors = Sensors(**parts_of(inner, task["objects"], task["destinations"]))
        self._to_keep = to_keep
        return self._report(seen, success=False) | {
            "sizes": self._sensors.sizes.tolist(),
            "regions": self._sensors.regions.tolist(),
            "base": inner.sim.data.get_body_xpos("robot0_base").tolist(),
        }

    def step(self, action: Sequence[float]) -> dict[str, Any]:
        seen, _, success, _ = self._env.step(action)
        return self._report(seen, success)

    def reach(self, pose: Sequence[float], grip: float, steps: int) -> dict[str, Any]:
        """Ask LIBERO's controller for one pose of the hand for so many of its steps, or until success."""
        for _ in range(steps):
            now = self._sensors.read()
            turn = Rotation.from_euler("xyz", pose[3:]) * Rotation.from_matrix(now.hand_axes).inv()
            motion = np.concatenate([pose[:3] - now.hand, turn.as_rotvec()]) / _FULL_ACTION
            seen, _, success, _ = self._env.step([*motion / max(1, np.abs(motion).max()), grip])
            if success:
                break
        return self._report(seen, success)

    def draw(self, camera: str, side: int) -> bytes:
        """RGB, top row first. OpenGL gives the bottom row first."""
        now = self._poses()
        self._set_poses(self._seen_poses)
        picture = self._env.sim.render(side, side, camera_name=_CAMERAS[camera])
        self._set_poses(now)
        return bytes(picture[::-1].tobytes())

    def _note_poses(self) -> float:
        """LIBERO's cameras look just before a control step ends, so pictures are drawn from that moment."""
        self._seen_poses = self._poses()
        return 0.0  # robosuite wants a reading of every sensor

    def _poses(self) -> list[Any]:
        return [getattr(self._env.sim.data._data, name).copy() for name in _POSES]

    def _set_poses(self, poses: Sequence[Any]) -> None:
        for name, values in zip(_POSES, poses, strict=True):
            getattr(self._env.sim.data._data, name)[:] = values

    def _report(self, seen: dict[str, Any], success: bool) -> dict[str, Any]:
        inner = self._env.env
        if self._sensors.instabilities():
            raise FloatingPointError("the simulation is unstable")
        turn = quat2axisangle(seen["robot0_eef_quat"].copy())
        return {
            "frame": [np.asarray(part).tolist() for part in self._sensors.read()],
            "joints": inner.robots[0]._joint_positions.tolist(),
            "state": np.concatenate([seen["robot0_eef_pos"], turn, seen["robot0_gripper_qpos"]]).tolist(),
            "success": bool(success),
            "kept": all_hold(inner, self._to_keep),
        }


def _files(suite: str, name: str) -> tuple[Path, Path]:
    return (
        Path(libero.get_libero_path("bddl_files"), suite, f"{name}.bddl"),
        Path(libero.get_libero_path("init_states"), suite, f"{name}.pruned_init"),
    )


def _initial_states(file: Path) -> Any:
    """PyTorch saved them, as one pickled NumPy array in a zip file."""
    with zipfile.ZipFile(file) as archive:
        (member,) = (name for name in archive.namelist() if name.endswith("data.pkl"))
        return pickle.loads(archive.read(member))


def serve(descriptor: int) -> None:
    """Answer calls with `(result, None)` or `(None, error)`, until the other end has gone."""
    worker, pipe = Worker(), Connection(descriptor)
    with suppress(EOFError, BrokenPipeError, ConnectionResetError):
        while True:
            method, arguments = pipe.recv()
            try:
                result = getattr(worker, method)(*arguments)
            except Exception as error:
                pipe.send((None, f"{type(error).__name__}: {error}\n{traceback.format_exc()}"))
            else:
                pipe.send((result, None))
