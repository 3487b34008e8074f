"""An episode's start as a file for other tools."""

import os

import numpy as np
from PIL import Image

from vlaprobe.core.episode import make_episodes
from vlaprobe.evaluate.config import RunConfig
from vlaprobe.outputs import replacing, save_image
from vlaprobe.scenes.tabletop.model import build_spec, start_positions
from vlaprobe.scenes.tabletop.suite import Suite, load_suite


def scene(
    suite: str | os.PathLike[str] | Suite = "cubes",
    *,
    split: str | None = None,
    robot: str | None = None,
    renderer: str | None = None,
    meshes: bool | None = None,
    mjcf: str | os.PathLike[str] | None = None,
    image: str | os.PathLike[str] | None = None,
    seed: int = 0,
) -> str:
    """The first episode as self-contained MJCF, saved to `mjcf`. `image` saves both cameras' views of it."""
    RunConfig.check_as_given(seed=seed)
    suite = load_suite(suite).with_options(robot=robot, renderer=renderer, meshes=meshes)
    first = next(make_episodes(suite, [(suite.choose_splits(split)[0], 0)], seed, draw=0))
    shown = suite.scene_of(first.split)
    text: str = build_spec(shown, first.layout, first.open_box).to_xml()
    if mjcf is not None:
        with replacing(mjcf) as draft:
            draft.write_text(text, encoding="utf-8")
    if image is not None:
        from vlaprobe.scenes.tabletop.cameras import Cameras
        from vlaprobe.scenes.tabletop.scene import CAMERAS

        cameras, start = Cameras(shown), start_positions(shown, first.layout[None], [first.open_box])
        views = np.hstack([cameras.draw(camera, (480, 640), start)[0] for camera in CAMERAS])
        save_image(Image.fromarray(views), image)
    return text
