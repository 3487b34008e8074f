"""`demos` writes demonstrations of a split into a folder that is either a whole dataset or none."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated

from pydantic import Field

from vlaprobe.adapters.loading import needing
from vlaprobe.core.errors import InputError, UnknownNameError
from vlaprobe.core.task import TRAINING_SPLIT
from vlaprobe.evaluate.config import RunConfig
from vlaprobe.evaluate.progress import progress_bar
from vlaprobe.evaluate.rollout.runner import available_cores
from vlaprobe.outputs import filling
from vlaprobe.records import Record, reading
from vlaprobe.scenes.registry import SuiteSource, load_benchmark
from vlaprobe.train.dataset.manifest import Manifest
from vlaprobe.train.demonstrations import demonstrate

_SIZE = (224, 224)
_DRAFT = ".unfinished-"
_Side = Annotated[int, Field(ge=16, le=2048, multiple_of=2)]  # video halves the colours' resolution


class _Request(Record):
    episodes: Annotated[int, Field(ge=1, le=200_000)]
    noise: Annotated[float, Field(ge=0, le=10)]
    cameras: Annotated[dict[str, tuple[_Side, _Side]], Field(min_length=1)]


def demos(
    suite: SuiteSource = "cubes",
    *,
    out: str | os.PathLike[str],
    split: str = TRAINING_SPLIT,
    episodes: int = 1000,
    noise: float = 1.0,
    seed: int = 0,
    cameras: Mapping[str, tuple[int, int]] | None = None,
    workers: int | None = None,
    progress: bool = True,
) -> Path:
    """Write successful episodes of the expert as a LeRobot dataset in `out`, a new or empty folder.

    `noise` scales the disturbances that the expert recovers from. `cameras` maps a camera to its video's
    height and width; by default every camera has a video of 224 x 224.
    """
    config = RunConfig.check(seed=seed, workers=workers)
    benchmark, folder = load_benchmark(suite), Path(os.path.expanduser(out))
    first_split = benchmark.suite.first_split
    known = benchmark.spec(first_split).cameras
    with reading("invalid option"):
        given = {
            "episodes": episodes,
            "noise": noise,
            "cameras": dict.fromkeys(known, _SIZE) if cameras is None else cameras,
        }
        asked = _Request.model_validate(given)
    for camera in asked.cameras.keys() - known:
        raise UnknownNameError("camera", camera, known)
    with needing("video", "a dataset"):
        from vlaprobe.train.dataset.writer import Writer
    workers = config.workers or available_cores()
    _check_unused(folder)
    benchmark.prepare([first_split], cameras=True)
    shown = demonstrate(
        benchmark,
        asked.episodes,
        split=split,
        seed=config.seed,
        noise=asked.noise,
        workers=workers,
        progress=progress,
    )
    with filling(folder, last="meta", prefix=_DRAFT) as draft:  # without meta, nothing takes it for a dataset
        with progress_bar("videos", asked.episodes, shown=progress) as show:
            Writer(shown, asked.cameras, draft).write(workers, show)
        Manifest.describe(shown, asked.noise).write(draft)
    return folder


def _check_unused(folder: Path) -> None:
    with reading(folder):
        if folder.exists() and any(not one.name.startswith(_DRAFT) for one in folder.iterdir()):
            raise InputError("it already holds files; write the dataset into a new folder")
