"""What a dataset holds beyond LeRobot's own files, and how its demonstrations are read back."""

import json
import os
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Annotated, Any, Self, cast

import numpy as np
import pyarrow.parquet as pq
from pydantic import Field, PositiveInt, TypeAdapter

from vlaprobe.adapters.identity import digest
from vlaprobe.core.arrays import Floats
from vlaprobe.core.episode import training_rng
from vlaprobe.core.errors import InputError
from vlaprobe.core.task import Instruction
from vlaprobe.records import Record, added, reading
from vlaprobe.scenes.registry import StoredSuite, load_benchmark
from vlaprobe.train.demonstrations import Demonstrations

FORMAT = 1
MANIFEST = "meta/vlaprobe.json"
STATE, ACTION = "observation.state", "action"
# LeRobot's policies take every column whose name starts with "observation" or "action", and no other.
_DISTURBANCE, _JOINTS, _POSES = "sim.disturbance", "sim.joints", "sim.object_poses"
_RENDER_STATE = "sim.render_state"  # only where the joints and the object poses are not enough
_COLUMNS = (STATE, ACTION, _DISTURBANCE, _JOINTS, _POSES, _RENDER_STATE)


class _Episode(Record):
    index: int  # among those tried, failures included
    length: PositiveInt
    instruction: Instruction
    layout: list[tuple[float, float, float]]


class Manifest(Record):
    """The content of `meta/vlaprobe.json`."""

    suite: StoredSuite
    split: str
    seed: int
    noise: float
    columns_digest: str
    episodes: Annotated[list[_Episode], Field(min_length=1)]
    state_sizes: list[PositiveInt] | None = added(None)  # of each episode's rows of `sim.render_state`

    @classmethod
    def describe(cls, shown: Demonstrations, noise: float) -> Self:
        """Return the manifest of these demonstrations."""
        episodes = [
            _Episode(index=one.index, length=length, instruction=one.instruction, layout=one.layout.tolist())
            for one, length in zip(shown.episodes, shown.lengths.tolist(), strict=True)
        ]
        return cls(
            suite=cast(StoredSuite, shown.benchmark.suite),
            split=shown.episodes[0].split,
            seed=shown.episodes[0].seed,
            noise=noise,
            columns_digest=_digest(columns_of(shown)),
            episodes=episodes,
            state_sizes=None if shown.state_sizes is None else shown.state_sizes.tolist(),
        )

    def write(self, folder: Path) -> None:
        """Write it into a dataset's folder."""
        (folder / MANIFEST).write_text(json.dumps({"format": FORMAT} | self.model_dump(mode="json")))


@dataclass(frozen=True)
class Dataset:
    """Demonstrations that were read from disk."""

    demonstrations: Demonstrations
    identity: str  # the same wherever it is moved, and whatever its videos' sizes


def columns_of(shown: Demonstrations) -> dict[str, Floats]:
    """Return `(frames, size)` arrays. The state is the one that `preset=bridge` gives a checkpoint."""
    state = np.column_stack([shown.hand, shown.opening])
    arrays = state, shown.actions, shown.disturbances, shown.joints, shown.object_poses, shown.render_states
    return {
        name: one.reshape(len(shown), -1)
        for name, one in zip(_COLUMNS, arrays, strict=True)
        if one is not None and one.size
    }


def read_dataset(path: str | os.PathLike[str]) -> Dataset:
    """Read a dataset that `demos` wrote, or refuse one that has been changed."""
    folder = Path(os.path.expanduser(path))
    if not (file := folder / MANIFEST).is_file():
        raise InputError(
            f"{folder} is not a dataset from `vlaprobe demos`: it has no {MANIFEST}. Training renders its "
            "images from the simulator's states, which other datasets lack"
        )
    with reading(file):
        content = TypeAdapter(dict[str, Any]).validate_json(text := file.read_bytes())
        if (found := content.pop("format", None)) != FORMAT:
            raise ValueError(f"format {found} is not {FORMAT}; a newer vlaprobe may open it")
        manifest = Manifest.model_validate(content)
    columns, benchmark = _read_columns(folder), load_benchmark(manifest.suite)
    lengths = np.array([one.length for one in manifest.episodes])
    if _digest(columns) != manifest.columns_digest or lengths.sum() != len(columns[ACTION]):
        raise InputError(f"the frames in {folder / 'data'} are not those that `vlaprobe demos` wrote")
    names = [(manifest.split, one.index) for one in manifest.episodes]
    episodes = benchmark.suite.episodes(names, manifest.seed, layouts=partial(training_rng, manifest.seed))
    shown = Demonstrations(
        benchmark=benchmark,
        episodes=[
            replace(
                episode, instruction=one.instruction, layout=np.reshape(one.layout, (-1, 3)), training=True
            )
            for episode, one in zip(episodes, manifest.episodes, strict=True)
        ],
        lengths=lengths,
        hand=columns[STATE][:, :-1],
        opening=columns[STATE][:, -1],
        joints=columns.get(_JOINTS, np.zeros((lengths.sum(), 0), np.float32)),
        object_poses=columns[_POSES].reshape(lengths.sum(), -1, 7),
        actions=columns[ACTION],
        disturbances=columns[_DISTURBANCE],
        render_states=columns.get(_RENDER_STATE),
        state_sizes=None if manifest.state_sizes is None else np.array(manifest.state_sizes),
    )
    return Dataset(shown, digest(text))


def _read_columns(folder: Path) -> dict[str, Floats]:
    with reading(f"cannot read the frames in {folder / 'data'}"):
        files = sorted(folder.glob("data/*/*.parquet"))
        tables = [pq.read_table(file) for file in files]
        if not tables:
            raise ValueError("there are none")
        return {
            name: np.concatenate([np.reshape(t[name].combine_chunks().values, (len(t), -1)) for t in tables])
            for name in _COLUMNS
            if name in tables[0].column_names
        }


def _digest(columns: Mapping[str, Floats]) -> str:
    return digest(b"".join(columns[name].astype("<f4").tobytes() for name in _COLUMNS if name in columns))
