"""Finds goals that cannot be met, or that are met by accident."""

import itertools
from collections.abc import Iterator, Sequence

import mujoco
import numpy as np

from vlaprobe.core.benchmark import Problem
from vlaprobe.core.episode import EpisodeSpec
from vlaprobe.scenes.robots.registry import ROBOTS
from vlaprobe.scenes.tabletop.model import build_model, start_positions
from vlaprobe.scenes.tabletop.scene import Scene

_REACH_TOLERANCE = 0.005  # the most by which the gripper may fall short of a place
_TEST_HEIGHT = 0.02
_MAX_PENETRATION = 0.0005


def obstacles(scene: Scene) -> Iterator[Problem]:
    """Yield the objects that are too wide to grasp, and the places that are out of reach."""
    robot = ROBOTS[scene.robot]
    for name, obj in scene.objects.items():
        if (width := obj.extents[:2].min()) >= 2 * robot.finger_travel:
            opening = f"the {scene.robot} opens to {2000 * robot.finger_travel:.0f} mm"
            yield Problem("unreachable", f"{name} is {1000 * width:.0f} mm wide, and {opening}")
    corners = [corner for area in scene.layout.areas for corner in itertools.product(area.x, area.y)]
    places = [("the layout's corner", corner) for corner in corners]
    places += [(f"the open lid of {name}", tuple(box.knob(1).tolist())) for name, box in scene.boxes.items()]
    for name, (x, y) in places + [(name, place.centre) for name, place in scene.destinations.items()]:
        pose = np.array([[x, y, _TEST_HEIGHT, 0, 0, 0]])
        reached, _ = robot.inverse_kinematics(pose, robot.start_joints[None, : robot.joints])
        if np.abs(reached - pose)[0, :3].max() > _REACH_TOLERANCE:
            yield Problem("unreachable", f"{name} at ({x:g}, {y:g}) is beyond the {scene.robot}'s workspace")


def overlaps(scene: Scene, episodes: Sequence[EpisodeSpec]) -> Iterator[Problem]:
    """Yield the destinations that overlap each other, or in which an object starts."""
    for (first, a), (second, b) in itertools.combinations(scene.destinations.items(), 2):
        if (np.abs(np.subtract(a.centre, b.centre)) < np.add(a.size, b.size) / 2).all():
            yield Problem("ambiguous", f"{first} and {second} overlap")
    starts = np.array([episode.layout[:, :2] for episode in episodes])
    for name, place in scene.destinations.items():
        if not place.lid and (count := np.count_nonzero(place.contains(starts).any(axis=1))):
            yield Problem("ambiguous", f"an object starts in {name} in {count} of {len(starts)} episodes")


def collisions(scene: Scene, episodes: Sequence[EpisodeSpec]) -> Iterator[Problem]:
    """Yield a problem if an object starts inside another body, which would throw it out."""
    model = build_model(scene, visuals=False)
    data, found = mujoco.MjData(model), []
    starts = start_positions(scene, np.array([episode.layout for episode in episodes]))
    for episode, start in zip(episodes, starts, strict=True):
        data.qpos[:] = start
        mujoco.mj_forward(model, data)
        for geoms in data.contact.geom[data.contact.dist < -_MAX_PENETRATION]:
            names = sorted(model.body(body).name for body in model.geom_bodyid[geoms])
            if scene.movables.keys() & names:
                found.append(f"first in {episode.index}: {' and '.join(names)}")
                break
    if found:
        count = f"{len(found)} of {len(episodes)} episodes"
        yield Problem("collision", f"an object starts inside something in {count}, {found[0]}")
