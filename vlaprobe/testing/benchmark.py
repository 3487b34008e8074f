"""The conformance test for benchmarks."""

import math
import pickle
from collections.abc import Sequence
from contextlib import closing
from typing import Any

import numpy as np

from vlaprobe.core.actions import ACTION_SPACES
from vlaprobe.core.arrays import Floats, Ints
from vlaprobe.core.edits import Edit, MoveObject, PlaceInGripper, RemoveObject
from vlaprobe.core.env import EnvSpec, Frame, VectorEnv
from vlaprobe.core.episode import EpisodeSpec
from vlaprobe.evaluate.rollout.resets import render_state
from vlaprobe.scenes.registry import SuiteSource, load_benchmark

_FIRST, _SECOND, _BOTH = np.array([0]), np.array([1]), np.array([0, 1])
_SIZE = (48, 64)
_NUDGE, _NEAR = 0.02, 0.01  # metres


def assert_benchmark_conforms(source: SuiteSource, split: str | None = None, *, steps: int = 8) -> None:
    """Raise AssertionError unless a benchmark keeps the promises on which every command relies.

    It checks the shapes of frames and images, that episodes and restored states repeat exactly and apart from
    their neighbours, that rendering changes nothing, and that each edit does what it says.

    Args:
        source: What `--suite` takes, or a `Benchmark`.
        split: The default is the first.
        steps: How many random actions each comparison runs.
    """
    benchmark = pickle.loads(pickle.dumps(load_benchmark(source)))
    split = benchmark.suite.choose_splits(split)[0]
    spec, episodes = benchmark.spec(split), list(benchmark.suite.episodes([(split, 0), (split, 1)]))
    benchmark.prepare([split], cameras=True)
    for name in spec.action_spaces:
        space = ACTION_SPACES[name]
        if space.robot in (None, spec.robot):
            actions = np.random.default_rng(0).uniform(space.low, space.high, (2 * steps, space.size))
            control_hz = (
                spec.control_hz
                if space.normalised and spec.control_hz
                else min(space.control_hz, spec.control_hz or np.inf)
            )
            with closing(benchmark.make_env(split, 2, name, control_hz, 1)) as env:
                _check_repeats(env, episodes, actions[:steps], actions[steps:])
                if name == spec.action_spaces[0]:
                    _check_frame(env, spec, episodes[0])
                    _check_images(env, spec, episodes[0], actions[:steps])
                    _check_edits(env, spec, episodes[0])


def _require(holds: object, promise: str) -> None:
    if not holds:
        raise AssertionError(f"the benchmark breaks a promise: {promise}")


def _reset(env: VectorEnv, ids: Ints, episodes: Sequence[EpisodeSpec]) -> None:
    _require(not (faults := env.reset(ids, episodes)), f"episodes start, but {faults}")


def _first_row(frame: Frame) -> dict[str, Any]:
    arrays = {name: values for name, values in vars(frame).items() if isinstance(values, np.ndarray)}
    return {name: np.array(values[0]) for name, values in (arrays | dict(frame.state)).items()}


def _run(env: VectorEnv, ids: Ints, actions: Floats) -> list[dict[str, bytes]]:
    """Return the first environment's frames and success flags, bit for bit."""
    frames = [_first_row(env.observe(ids))]
    for action in actions:
        result = env.step(ids, np.tile(action, (len(ids), 1)), np.zeros(len(ids), bool))
        _require(not result.faults, f"random actions run, but {result.faults}")
        frames.append(_first_row(result.frame) | {"success": result.success[0]})
    return [{name: values.tobytes() for name, values in frame.items()} for frame in frames]


def _check_repeats(env: VectorEnv, episodes: Sequence[EpisodeSpec], before: Floats, after: Floats) -> None:
    _reset(env, _BOTH, episodes)
    start = _run(env, _BOTH, before)
    state = pickle.dumps(env.get_state(_FIRST))
    rest = _run(env, _FIRST, after)
    _require(start[0] != start[-1], "actions move the robot")
    for ids in (_FIRST, _SECOND):
        env.set_state(ids, pickle.loads(state))
        _require(
            _run(env, ids, after) == rest, f"after set_state in environment {ids[0]}, actions repeat exactly"
        )
    _reset(env, _SECOND, episodes[:1])
    _require(
        _run(env, _SECOND, before) == start, "an episode is the same in any environment, and after any other"
    )


def _check_frame(env: VectorEnv, spec: EnvSpec, episode: EpisodeSpec) -> None:
    _reset(env, _FIRST, [episode])
    (scene,), frame, count = env.describe(_FIRST), env.observe(_FIRST), len(episode.objects)
    arrays = _first_row(frame) | {"object_sizes": scene.object_sizes, "regions": scene.regions}
    shapes = {"ee_pose": (6,), "gripper": (), "object_poses": (count, 7), "contacts": (count, 2)}
    shapes |= {"object_sizes": (count, 3), "regions": (len(episode.destinations), 6)}
    names = scene.objects, scene.destinations
    _require(
        names == (episode.objects, episode.destinations), f"the scene has its episode's names, not {names}"
    )
    for name, shape in shapes.items():
        _require(arrays[name].shape == shape, f"{name} has the shape {shape}, not {arrays[name].shape}")
    _require(len(arrays["joints"]) >= spec.joints, f"joints starts with the arm's {spec.joints}")
    _require(set(frame.state) == set(spec.state_keys), f"state has the keys {spec.state_keys}")
    _require(0 <= arrays["gripper"] <= 1, "gripper is from 0 to 1")
    _require(
        np.allclose(np.linalg.norm(arrays["object_poses"][:, 3:], axis=1), 1, atol=1e-3),
        "quaternions are unit",
    )
    lowest = (arrays["object_poses"][:, 2] - scene.object_sizes[:, 2] / 2).min()
    _require(
        abs(lowest) < _NEAR,
        f"heights count from the surface under the lowest object, which is at {lowest:.3g}",
    )


def _check_images(env: VectorEnv, spec: EnvSpec, episode: EpisodeSpec, actions: Floats) -> None:
    _reset(env, _FIRST, [episode])
    unobserved = _run(env, _FIRST, actions)
    _reset(env, _FIRST, [episode])
    start = render_state(env, _FIRST)
    images = [env.render(_FIRST, camera, _SIZE, start) for camera in spec.cameras]
    for image in images:
        _require(
            image.shape == (1, *_SIZE, 3) and image.dtype == np.uint8,
            "images are uint8 RGB of the size asked for",
        )
    _require(_run(env, _FIRST, actions) == unobserved, "rendering changes nothing")
    again, now = (
        env.render(_FIRST, spec.cameras[0], _SIZE, one) for one in (start, render_state(env, _FIRST))
    )
    _require(np.array_equal(again, images[0]), "a stored state gives the same image later")
    _require(not np.array_equal(now, again), "images show the robot's motion")


def _check_edits(env: VectorEnv, spec: EnvSpec, episode: EpisodeSpec) -> None:
    name = episode.task.steps[0].object if episode.task.steps else episode.objects[0]
    row = episode.objects.index(name)

    def after(*edits: Edit) -> tuple[Floats, bool]:
        _reset(env, _FIRST, [episode])
        for edit in edits:
            _require(not (faults := env.apply(_FIRST, edit)), f"{edit} is made, but {faults}")
        frame = _first_row(env.observe(_FIRST))
        return frame["object_poses"][row, :3], bool(frame["contacts"][row].all())

    x, y, z = after()[0].tolist()
    if MoveObject in spec.edits:
        others = np.delete(_first_row(env.observe(_FIRST))["object_poses"][:, :2], row, axis=0)
        places = [(x + _NUDGE, y), (x - _NUDGE, y), (x, y + _NUDGE), (x, y - _NUDGE)]
        roomiest = max(places, key=lambda one: np.linalg.norm(others - one, axis=1).min(initial=np.inf))
        moved, _ = after(MoveObject(name, wanted := (*roomiest, z)))
        _require(math.dist(moved, wanted) < _NEAR, f"MoveObject puts {name} at {wanted}, not at {moved}")
    if RemoveObject in spec.edits:
        _require(
            math.dist(after(RemoveObject(name))[0], (x, y, z)) > 10, f"RemoveObject puts {name} far away"
        )
    if PlaceInGripper in spec.edits:
        _require(after(PlaceInGripper(name))[1], f"after PlaceInGripper both fingers touch {name}")
