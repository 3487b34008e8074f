"""One LIBERO environment. It runs in LIBERO's own interpreter, where vlaprobe need not be installed."""

import copy
import hashlib
import math
import os
import pickle
import runpy
import zipfile
from importlib.metadata import version
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import libero.libero as libero
import mujoco
import numpy as np
from libero.libero.envs import bddl_utils
from libero.libero.envs.env_wrapper import ControlEnv
from PIL import Image
from robosuite.utils import binding_utils
from robosuite.utils.observables import Observable, sensor
from robosuite.utils.transform_utils import quat2axisangle
from scipy.spatial.transform import Rotation

from vlaprobe.core.actions import GRIP_OPENS_ABOVE
from vlaprobe.core.arrays import Floats, Pixels
from vlaprobe.core.edits import FAR_AWAY, Edit, MoveObject, PlaceInGripper
from vlaprobe.core.env import Env, Frame, SceneInfo, Size
from vlaprobe.core.episode import EpisodeSpec
from vlaprobe.core.geometry import heading, wrapped
from vlaprobe.core.task import BDDL_RELATIONS
from vlaprobe.scenes.action_conversion import LIBERO_SCALE, ArmState, to_bridge
from vlaprobe.scenes.controller import Grasp
from vlaprobe.scenes.libero import CONTROL_HZ, SETTLE_STEPS
from vlaprobe.scenes.libero.binding import sensor_arguments
from vlaprobe.scenes.libero.expert import RIM, WIDEST
from vlaprobe.scenes.libero.trials import TrialResetter
from vlaprobe.scenes.robots import panda
from vlaprobe.scenes.sensors import Sensors

_CAMERAS = {"main": "agentview", "wrist": "robot0_eye_in_hand"}
_RENDERED_SIDE = 256  # as in the published evaluations, which resize afterwards
_LEAD = np.array([0.1] * 3 + [1.0] * 3)  # how far a target may be ahead of a blocked arm
_CLOSING_STEPS = 20
_THEIR_RELATIONS = {ours: theirs for theirs, ours in BDDL_RELATIONS.items()}
_INTEGRATION = mujoco.mjtState.mjSTATE_INTEGRATION


class LiberoEnv(Env):
    """Keeps the scene of the last episode, since building one takes as long as an episode."""

    def __init__(self) -> None:
        self._env: Any = None
        self._built: tuple[str, str] | None = None
        self._start: object = None

    def catalogue(self, suite: str) -> dict[str, Any]:
        """Return the suite's problems in order, their counts of states, and a hash of their files."""
        # The package that holds this list imports PyTorch, which the environments do not need.
        listing = Path(libero.__file__).parent / "benchmark" / "libero_suite_task_map.py"
        names = runpy.run_path(str(listing))["libero_task_map"][suite.replace("-", "_")]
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
        mujoco.MjrContext(mujoco.MjSpec().compile(), mujoco.mjtFontScale.mjFONTSCALE_50).free()
        context.free()
        return os.environ["MUJOCO_GL"]  # robosuite has set it to the one that it took

    def build(self, suite: str, name: str) -> None:
        """Build the scene of a problem, unless it is the one that is there."""
        if self._built == (suite, name):
            return
        if self._env is not None:
            self._env.close()
        self._env = self._built = None
        self._env = ControlEnv(
            bddl_file_name=str(_files(suite, name)[0]),
            use_camera_obs=False,  # images are rendered only when a policy is asked
            has_offscreen_renderer=False,
            hard_reset=False,
            ignore_done=True,  # the run has its own step limit
        )
        self._inner = inner = self._env.env
        self._model, self._data = inner.sim.model._model, inner.sim.data._data
        self._trials, self._initial_states = TrialResetter(inner), _initial_states(_files(suite, name)[1])
        # MuJoCo's poses and contacts lag a substep behind `qpos`, and so do LIBERO's cameras.
        self._lagging_qpos, integrate = self._data.qpos.copy(), inner.sim.step

        def substep() -> None:
            self._lagging_qpos[:] = self._data.qpos
            integrate()

        inner.sim.step = substep
        inner.add_observable(
            Observable("view", sensor("vlaprobe")(lambda _: self._note_view()), sampling_rate=CONTROL_HZ)
        )
        self._built, self._start = (suite, name), None

    def reset(self, episode: EpisodeSpec) -> None:
        self.build(episode.options["suite"], episode.options["source"])
        self._episode, self._start, self._grip = episode, _start_of(episode), -1.0
        self._inner.parsed_problem["goal_state"] = [
            [_THEIR_RELATIONS.get(relation, relation), *filter(None, entities)]
            for relation, *entities in episode.task.predicates
        ]
        if episode.layout_seed is None:
            self._trials.reset(episode.seed % 2**32, episode.options["trial"])  # which places the fixtures
            self._env.set_init_state(self._initial_states[episode.options["trial"]])
        else:
            self._trials.reset(episode.layout_seed % 2**32, 0)
        self._hold(SETTLE_STEPS)
        self._sensors = Sensors(**sensor_arguments(self._inner, episode.objects, episode.destinations))
        self._target = self._sensors.read().ee_pose

    def describe(self) -> SceneInfo:
        x, y, _ = self._inner.sim.data.get_body_xpos("robot0_base").tolist()
        return self._sensors.scene(origin=(x + panda.SETBACK, y, 0.0))

    def observe(self) -> Frame:
        inner, seen = self._inner, self._seen
        if self._sensors.instabilities():
            raise FloatingPointError("the simulation is unstable")
        turn = quat2axisangle(seen["robot0_eef_quat"].copy())
        return self._sensors.read(
            joints=inner.robots[0]._joint_positions,
            predicates=np.array(
                [inner._eval_predicate(one) for one in inner.parsed_problem["goal_state"]], bool
            ),
            render_state=self._view,
            state={"libero": np.concatenate([seen["robot0_eef_pos"], turn, seen["robot0_gripper_qpos"]])},
        )

    def step(self, action: Floats) -> bool:
        """Pass on LIBERO's own action, or else steer its controller toward the pose that is asked for."""
        self.clipped = False
        if self.action_space == "libero":
            return self._step(action)
        pose, origin = self._sensors.read().ee_pose, np.append(self.describe().origin, np.zeros(3))
        unused = np.zeros((1, 0))
        arm = ArmState(pose[None] - origin, unused, self._target[None] - origin, unused, np.ones(1, bool), 0)
        (command,), _ = to_bridge(self.action_space, action[None], arm)
        ahead = self._target + command[:6] - pose
        ahead[3:] = wrapped(ahead[3:])
        lead = _LEAD if self.action_space == "bridge" else np.inf
        self._target, self.clipped = pose + np.clip(ahead, -lead, lead), bool((np.abs(ahead) > lead).any())
        grip = -1 if command[6] > GRIP_OPENS_ABOVE else 1
        return any(self._step_toward_target(grip) for _ in range(round(CONTROL_HZ / self.control_hz)))

    def render(self, camera: str, size: Size, state: Floats) -> Pixels:
        sim, model, side = self._inner.sim, self._model, max(_RENDERED_SIDE, *size)
        if sim._render_context_offscreen is None:
            now = self.get_state()
            context = binding_utils.MjRenderContextOffscreen(sim, device_id=-1)
            context.vopt.geomgroup[:2] = 0, 1  # visual meshes, and no collision shapes
            self.set_state(now)  # which the context's constructor has disturbed
        qpos, alphas = self._data.qpos.copy(), model.site_rgba[:, 3].copy()
        self._show(state[: model.nq], state[model.nq : model.nq + model.nsite])
        image = sim.render(side, side, camera_name=_CAMERAS[camera])[::-1]  # OpenGL's bottom row is first
        self._show(self._lagging_qpos, alphas)
        self._data.qpos[:] = qpos
        return np.array(Image.fromarray(image).resize(size[::-1], Image.Resampling.BILINEAR))

    def get_state(self) -> Any:
        physics = np.empty(mujoco.mj_stateSize(self._model, _INTEGRATION))
        mujoco.mj_getState(self._model, self._data, physics, _INTEGRATION)
        values = [getattr(owner, name) for owner, name in self._stateful()]
        return copy.deepcopy((self._episode, physics, self._lagging_qpos, self._model.site_rgba, values))

    def set_state(self, state: Any) -> None:
        episode, physics, lagging_qpos, site_colours, values = copy.deepcopy(state)
        if _start_of(episode) != self._start:
            self.reset(episode)
        for (owner, name), value in zip(self._stateful(), values, strict=True):
            setattr(owner, name, value)
        self._model.site_rgba[:], self._lagging_qpos[:], self._data.qpos[:] = (
            site_colours,
            lagging_qpos,
            lagging_qpos,
        )
        mujoco.mj_forward(self._model, self._data)
        mujoco.mj_setState(self._model, self._data, physics, _INTEGRATION)

    def apply(self, edit: Edit) -> None:
        """Make the edit, and let the scene settle as it does at the start of an episode."""
        row, frame = self._episode.objects.index(edit.name), self._sensors.read()
        size = self._sensors.sizes[row]
        if isinstance(edit, MoveObject):
            self._sensors.move(row, np.array(edit.position), edit.turn)
        elif isinstance(edit, PlaceInGripper):
            grasp, yaw, by_rim = Grasp(size.tolist(), 0), frame.ee_pose[5], size[:2].min() > WIDEST
            aside = by_rim * (size[:2].min() / 2 - RIM) * np.array([-math.sin(yaw), math.cos(yaw)])
            position = frame.ee_pose[:3] - (*aside, grasp.above_centre)
            turn = -grasp.across(float(heading(frame.object_poses[row, 3:])) - yaw)
            gravity, self._grip = self._model.opt.gravity.copy(), 1.0
            self._sensors.move(row, position, turn)
            self._model.opt.gravity[:] = 0  # so that it stays there while the fingers close
            self._hold(_CLOSING_STEPS)
            self._model.opt.gravity[:] = gravity
        else:
            self._sensors.move(row, np.array([FAR_AWAY, row, size[2] / 2 - self._sensors.surface]), 0.0)
        self._hold(SETTLE_STEPS // 2)
        self._sensors.measure_regions()

    def mjcf(self, episode: EpisodeSpec) -> str:
        """Return the scene with the episode's start as its keyframe. It refers to LIBERO's asset files."""
        self.reset(episode)
        root = ElementTree.fromstring(self._inner.sim.model.get_xml())  # with the fixtures where they now are
        ElementTree.SubElement(
            ElementTree.SubElement(root, "keyframe"),
            "key",
            name="start",
            qpos=" ".join(map(str, self._data.qpos)),
        )
        return ElementTree.tostring(root, encoding="unicode")

    def _step(self, action: Any) -> bool:
        self._seen, _, success, _ = self._env.step(action)
        self._grip = float(action[-1]) or self._grip
        return bool(success)

    def _hold(self, steps: int) -> None:
        for _ in range(steps):
            self._step([0.0] * 6 + [self._grip])

    def _step_toward_target(self, grip: float) -> bool:
        pose = self._sensors.read().ee_pose
        turn = Rotation.from_euler("xyz", self._target[3:]) * Rotation.from_euler("xyz", pose[3:]).inv()
        motion = np.concatenate([self._target[:3] - pose[:3], turn.as_rotvec()]) / LIBERO_SCALE
        return self._step([*motion / max(1, np.abs(motion).max()), grip])

    def _note_view(self) -> float:
        """Keep what LIBERO's cameras would show now. A site's opacity shows whether the stove is on."""
        self._view = np.concatenate([self._lagging_qpos, self._model.site_rgba[:, 3]])
        return 0.0  # robosuite wants a reading of every sensor

    def _show(self, qpos: Floats, site_alphas: Floats) -> None:
        self._data.qpos[:], self._model.site_rgba[:, 3] = qpos, site_alphas
        for stage in (mujoco.mj_kinematics, mujoco.mj_comPos, mujoco.mj_camlight):
            stage(self._model, self._data)

    def _stateful(self) -> list[tuple[object, str]]:
        """Return the attributes outside MuJoCo that decide the next step or the next frame."""
        inner, robot = self._inner, self._inner.robots[0]
        sampling = ("_time_since_last_sample", "_current_observed_value", "_sampled")
        return [
            *((self, name) for name in ("_target", "_grip", "_seen", "_view")),
            *((inner, name) for name in ("timestep", "cur_time", "_obs_cache")),
            *((robot.controller, name) for name in ("goal_pos", "goal_ori")),
            *((one, name) for one in inner._observables.values() for name in sampling),
            (robot.gripper, "current_action"),
            (self._sensors, "regions"),
        ]


def _start_of(episode: EpisodeSpec) -> object:
    return (
        episode.options,
        episode.seed,
        episode.layout_seed,
        episode.task,
        episode.objects,
        episode.destinations,
    )


def _files(suite: str, name: str) -> tuple[Path, Path]:
    folder = suite.replace("-", "_")
    return (
        Path(libero.get_libero_path("bddl_files"), folder, f"{name}.bddl"),
        Path(libero.get_libero_path("init_states"), folder, f"{name}.pruned_init"),
    )


def _initial_states(file: Path) -> Any:
    """Read the states, which PyTorch saved as one pickled NumPy array in a zip file."""
    with zipfile.ZipFile(file) as archive:
        (member,) = (name for name in archive.namelist() if name.endswith("data.pkl"))
        return pickle.loads(archive.read(member))
