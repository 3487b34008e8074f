"""What the main camera shows at the start of episodes."""

import itertools
import os
import textwrap
from collections.abc import Iterator, Sequence

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from vlaprobe.core.arrays import Bools, Floats
from vlaprobe.core.episode import EpisodeSpec
from vlaprobe.outputs import save_image
from vlaprobe.results.video import contact_sheet
from vlaprobe.scenes.tabletop.audit.problems import Problem
from vlaprobe.scenes.tabletop.cameras import Cameras
from vlaprobe.scenes.tabletop.model import start_positions
from vlaprobe.scenes.tabletop.scene import Scene

_SIZE = (120, 160)
_LEAST_SHOWN = 0.5
_FAR_AWAY = -100.0
_TILE, _CAPTION, _GAP, _COLUMNS = (300, 400), 62, 8, 4
_CAPTION_LETTERS = 54
SHEET_TILES = 12


def hidden(scene: Scene, layouts: Floats) -> Iterator[Problem]:
    """Compares each thing's pixels with those it has when alone, with the arm turned away.

    An object in a box is looked at with that box open, and must not show at all while it is shut.
    """
    scene = scene.model_copy(update={"renderer": "builtin"})
    seen = _bodies(scene, start_positions(scene, layouts))
    for name in [*scene.objects, *scene.destinations]:
        homes = _boxes_of(scene, name, layouts)
        shown = _bodies(scene, start_positions(scene, layouts, homes))[name] if any(homes) else seen[name]
        cleared = layouts.copy()
        cleared[:, [other != name for other in scene.things], 0] = _FAR_AWAY
        own = {
            other: place if other == name else place.model_copy(update={"centre": (_FAR_AWAY, 0)})
            for other, place in scene.destinations.items()
        }
        alone = scene.model_copy(update={"destinations": own, "meshes": False})
        positions = start_positions(alone, cleared)
        positions[:, 0] = np.pi
        whole = _bodies(alone, positions)[name]
        area = whole.sum(axis=(1, 2))
        cut = (area == 0) | whole[:, [0, -1]].any(axis=(1, 2)) | whole[:, :, [0, -1]].any(axis=(1, 2))
        boxed = np.array([home is not None for home in homes])
        covered = shown.sum(axis=(1, 2)) < _LEAST_SHOWN * area
        yield from _in_episodes(cut, f"{name} is not wholly in the main camera's view")
        yield from _in_episodes(covered, f"more than half of {name} is covered")
        yield from _in_episodes(boxed & seen[name].any(axis=(1, 2)), f"{name} shows while its box is shut")


def _boxes_of(scene: Scene, name: str, layouts: Floats) -> list[str | None]:
    """The one that it starts in, in each layout."""
    if name not in scene.things:
        return [None] * len(layouts)
    return [
        next(
            (box for box, one in scene.boxes.items() if (abs(xy - one.centre) < one.extents[:2] / 2).all()),
            None,
        )
        for xy in layouts[:, list(scene.things).index(name), :2]
    ]


def _bodies(scene: Scene, positions: Floats) -> dict[str, Bools]:
    """The pixels that show each object and destination."""
    cameras = Cameras(scene)
    geoms = cameras.segment("main", _SIZE, positions)
    bodies = np.where(geoms < 0, -1, cameras.model.geom_bodyid[geoms])
    return {name: bodies == cameras.model.body(name).id for name in [*scene.objects, *scene.destinations]}


def _in_episodes(marked: Bools, text: str) -> Iterator[Problem]:
    if marked.any():
        yield Problem(
            "hidden", f"{text} in {marked.sum()} of {len(marked)} episodes, first in {marked.argmax()}"
        )


def save_contact_sheet(
    shown: Sequence[tuple[Scene, Sequence[EpisodeSpec]]], file: str | os.PathLike[str]
) -> None:
    """Each episode's first frame, over its name, goal and instruction."""
    tiles = list(itertools.chain.from_iterable(itertools.starmap(_tiles, shown)))
    save_image(contact_sheet(tiles, _COLUMNS, _GAP, "white"), file)


def _tiles(scene: Scene, episodes: Sequence[EpisodeSpec]) -> Iterator[Image.Image]:
    layouts = np.array([episode.layout for episode in episodes])
    positions = start_positions(scene, layouts, [episode.open_box for episode in episodes])
    font = ImageFont.load_default(14)
    for episode, frame in zip(episodes, Cameras(scene).draw("main", _TILE, positions), strict=True):
        tile = Image.new("RGB", (_TILE[1], _TILE[0] + _CAPTION), "white")
        tile.paste(Image.fromarray(frame))
        pen, said = ImageDraw.Draw(tile), episode.instruction
        heading = f"{episode.split}/{episode.index}: {', '.join(map(' to '.join, episode.task.steps))}"
        pen.text((0, _TILE[0] + 4), " ".join(heading.split()), "#666666", font)
        pen.text((0, _TILE[0] + 22), textwrap.fill(said.text, _CAPTION_LETTERS, max_lines=2), "black", font)
        yield tile
