"""`scene` exports an episode's start for other tools."""

import os

import numpy as np
from PIL import Image

from vlaprobe.core.errors import InputError
from vlaprobe.evaluate.config import RunConfig
from vlaprobe.evaluate.rollout.resets import first_views
from vlaprobe.outputs import replacing, save_image
from vlaprobe.scenes.registry import SuiteSource, load_benchmark

_HEIGHT = 480


def scene(
    suite: SuiteSource = "cubes",
    *,
    split: str | None = None,
    robot: str | None = None,
    renderer: str | None = None,
    meshes: bool | None = None,
    mjcf: str | os.PathLike[str] | None = None,
    image: str | os.PathLike[str] | None = None,
    seed: int = 0,
) -> str:
    """Return the first episode as MJCF, and save it to `mjcf`. `image` saves every camera's view of it.

    On a simulator that is not MuJoCo, only `image` can be given, and the text is empty.
    """
    RunConfig.check_as_given(seed=seed)
    benchmark = load_benchmark(suite, robot=robot, renderer=renderer, meshes=meshes)
    (first,) = benchmark.suite.episodes([(benchmark.suite.choose_splits(split)[0], 0)], seed)
    benchmark.prepare([first.split], cameras=image is not None)
    text = benchmark.mjcf(first)
    if text is None and (mjcf is not None or image is None):
        raise InputError(
            f"{benchmark.suite.name} does not run on MuJoCo, so it has no MJCF; give --image alone"
        )
    if text and mjcf is not None:
        with replacing(mjcf) as draft:
            draft.write_text(text, encoding="utf-8")
    if image is not None:
        (views,) = first_views(benchmark, [first], _HEIGHT, benchmark.spec(first.split).cameras)
        save_image(Image.fromarray(np.hstack(views)), image)
    return text or ""
