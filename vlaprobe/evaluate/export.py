"""An episode's start as a file for other tools."""

import os
from pathlib import Path

import numpy as np
from PIL import Image

from vlaprobe.evaluate.episodes import make_episodes
from vlaprobe.evaluate.limits import Limits
from vlaprobe.records import reading
from vlaprobe.scenes.model import build_spec, start_positions
from vlaprobe.scenes.suite import Suite, load_suite


def scene(
    suite: str | os.PathLike[str] | Suite = "cubes",
    *,
    robot: str | None = None,
    mjcf: str | os.PathLike[str] | None = None,
    image: str | os.PathLike[str] | None = None,
    seed: int = 0,
) -> str:
    """The first episode as self-contained MJCF, saved to `mjcf`. `image` saves both cameras' views of it."""
    Limits.check(seed=seed)
    suite = load_suite(suite).with_options(robot=robot)
    first = next(make_episodes(suite, [(next(iter(suite.splits)), 0)], seed, draw=0))
    text: str = build_spec(suite.scene, first.layout).to_xml()
    if mjcf is not None:
        with reading(f"cannot write {mjcf}"):
            Path(mjcf).write_text(text, encoding="utf-8")
    if image is not None:
        from vlaprobe.scenes.cameras import CAMERAS, Cameras

        cameras, start = Cameras(suite.scene), start_positions(suite.scene, first.layout[None])
        views = np.hstack([cameras.draw(camera, (480, 640), start)[0] for camera in CAMERAS])
        with reading(f"cannot write {image}"):
            Image.fromarray(views).save(image)
    return text
