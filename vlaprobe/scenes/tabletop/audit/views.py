"""Checks what the main camera shows at the start of episodes."""

from collections.abc import Iterator, Sequence

import numpy as np

from vlaprobe.core.arrays import Bools, Floats
from vlaprobe.core.benchmark import Problem
from vlaprobe.core.edits import FAR_AWAY
from vlaprobe.core.episode import EpisodeSpec
from vlaprobe.scenes.tabletop.cameras import Cameras
from vlaprobe.scenes.tabletop.model import start_positions
from vlaprobe.scenes.tabletop.scene import Scene

_SIZE = (120, 160)
_LEAST_SHOWN = 0.5


def hidden(scene: Scene, episodes: Sequence[EpisodeSpec]) -> Iterator[Problem]:
    """Yield the entities that are out of view or mostly occluded, compared with how they show alone.

    An object in a box is rendered with that box open, and must not show at all while it is shut.
    """
    scene = scene.model_copy(update={"renderer": "builtin"})
    layouts = np.array([one.layout for one in episodes])
    seen = _bodies(scene, start_positions(scene, layouts))
    for name in [*scene.objects, *scene.destinations]:
        start_boxes = _boxes_of(scene, name, layouts)
        shown = (
            _bodies(scene, start_positions(scene, layouts, start_boxes))[name]
            if any(start_boxes)
            else seen[name]
        )
        cleared = layouts.copy()
        cleared[:, [other != name for other in scene.movables], 0] = FAR_AWAY
        own = {
            other: place if other == name else place.model_copy(update={"centre": (FAR_AWAY, 0)})
            for other, place in scene.destinations.items()
        }
        alone = scene.model_copy(update={"destinations": own, "meshes": False})
        positions = start_positions(alone, cleared)
        positions[:, 0] = np.pi
        whole = _bodies(alone, positions)[name]
        area = whole.sum(axis=(1, 2))
        cut = (area == 0) | whole[:, [0, -1]].any(axis=(1, 2)) | whole[:, :, [0, -1]].any(axis=(1, 2))
        boxed = np.array([box is not None for box in start_boxes])
        covered = shown.sum(axis=(1, 2)) < _LEAST_SHOWN * area
        yield from _in_episodes(cut, f"{name} is not wholly in the main camera's view")
        yield from _in_episodes(covered, f"more than half of {name} is covered")
        yield from _in_episodes(boxed & seen[name].any(axis=(1, 2)), f"{name} shows while its box is shut")


def _boxes_of(scene: Scene, name: str, layouts: Floats) -> list[str | None]:
    """Return the box in which an object starts, in each layout."""
    if name not in scene.movables:
        return [None] * len(layouts)
    starts = layouts[:, list(scene.movables).index(name), :2]
    return [next((box for box, one in scene.boxes.items() if one.contains(xy)), None) for xy in starts]


def _bodies(scene: Scene, positions: Floats) -> dict[str, Bools]:
    """Return the pixels that show each object and destination."""
    cameras = Cameras(scene)
    geoms = cameras.segment("main", _SIZE, positions)
    bodies = np.where(geoms < 0, -1, cameras.model.geom_bodyid[geoms])
    return {name: bodies == cameras.model.body(name).id for name in [*scene.objects, *scene.destinations]}


def _in_episodes(marked: Bools, text: str) -> Iterator[Problem]:
    if marked.any():
        yield Problem(
            "hidden", f"{text} in {marked.sum()} of {len(marked)} episodes, first in {marked.argmax()}"
        )
