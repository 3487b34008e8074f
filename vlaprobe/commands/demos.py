"""`demos`: demonstrate a split, into a folder that is either a whole dataset or none."""

import os
import shutil
import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated

from pydantic import Field

from vlaprobe.adapters.loading import needing
from vlaprobe.core.errors import InputError
from vlaprobe.evaluate.config import RunConfig
from vlaprobe.evaluate.progress import progress_bar
from vlaprobe.evaluate.rollout.runner import available_cores
from vlaprobe.records import Record, reading, writing
from vlaprobe.scenes.tabletop.scene import CameraName
from vlaprobe.scenes.tabletop.suite import TRAINING_SPLIT, Suite, load_suite
from vlaprobe.train.dataset.manifest import Manifest
from vlaprobe.train.demonstrations import demonstrate

CAMERAS = {"main": (224, 224), "wrist": (224, 224)}
_DRAFT = ".unfinished-"
_Side = Annotated[int, Field(ge=16, le=2048, multiple_of=2)]  # video halves the colours' resolution


class _Request(Record):
    episodes: Annotated[int, Field(ge=1, le=200_000)]
    noise: Annotated[float, Field(ge=0, le=10)]
    cameras: Annotated[dict[CameraName, tuple[_Side, _Side]], Field(min_length=1)]


def demos(
    suite: str | os.PathLike[str] | Suite = "cubes",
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

    `noise` scales the disturbances that the expert recovers from. `cameras` maps `main` or `wrist` to its
    video's height and width; by default both are 224 x 224.
    """
    limits = RunConfig.check(seed=seed, workers=workers)
    with reading("invalid option"):
        given = {"episodes": episodes, "noise": noise, "cameras": CAMERAS if cameras is None else cameras}
        asked = _Request.model_validate(given)
    with needing("video", "a dataset"):
        from vlaprobe.train.dataset.writer import Writer, film
    suite, folder = load_suite(suite), Path(os.path.expanduser(out))
    sizes = {str(camera): size for camera, size in asked.cameras.items()}
    workers = limits.workers or available_cores()
    _check_unused(folder)
    shown = demonstrate(
        suite,
        asked.episodes,
        split=split,
        seed=limits.seed,
        noise=asked.noise,
        workers=workers,
        progress=progress,
    )
    frames = film(shown, sizes)
    with writing(folder):
        folder.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix=_DRAFT, dir=folder) as draft:
            with progress_bar("videos", asked.episodes, shown=progress) as show:
                Writer(shown, sizes, frames, Path(draft)).write(workers, show)
            Manifest.describe(shown, suite, asked.noise).write(Path(draft))
            # Without meta, nothing takes it for a dataset. A rename never replaces a folder that holds files.
            for part in ("data", "videos", "meta"):
                Path(draft, part).rename(folder / part)
    for left_by_a_kill in folder.glob(f"{_DRAFT}*"):
        shutil.rmtree(left_by_a_kill, ignore_errors=True)
    return folder


def _check_unused(folder: Path) -> None:
    with reading(folder):
        if folder.exists() and any(not one.name.startswith(_DRAFT) for one in folder.iterdir()):
            raise InputError("it already holds files; write the dataset into a new folder")
