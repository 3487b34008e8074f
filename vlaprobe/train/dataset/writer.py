"""LeRobot's format 3.0, written without LeRobot. Images go straight from the camera into the encoder."""

import json
import threading
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from numpy.typing import NDArray

from vlaprobe.core.arrays import Ints
from vlaprobe.h264 import H264Writer
from vlaprobe.train.dataset.manifest import ACTION, STATE, columns_of
from vlaprobe.train.dataset.statistics import count_levels, summarise, summarise_levels
from vlaprobe.train.demonstrations import CONTROL_HZ, Demonstrations

Sizes = Mapping[str, tuple[int, int]]  # camera -> (height, width)

FPS = round(CONTROL_HZ)
EPISODES_A_FILE = 25  # a core fills one file at a time
# As in LeRobot, every other frame is a key frame, since training reads them at random.
ENCODING = {"g": 2, "crf": 23, "preset": "superfast"}
_FILES_A_CHUNK = 1000
_FILE = "chunk-{chunk_index:03d}/file-{file_index:03d}"
_DATA, _VIDEO = f"data/{_FILE}.parquet", f"videos/{{video_key}}/{_FILE}.mp4"
_NAMES = {
    STATE: ["x", "y", "z", "roll", "pitch", "yaw", "gripper"],
    ACTION: ["dx", "dy", "dz", "droll", "dpitch", "dyaw", "grip"],
}
# LeRobot reads the tasks with pandas, and looks for their texts in its index.
_TEXT_AS_INDEX = {
    "index_columns": ["task"],
    "column_indexes": [],
    "columns": [
        {"name": name, "field_name": name, "pandas_type": kind, "numpy_type": dtype, "metadata": None}
        for name, kind, dtype in [("task_index", "int64", "int64"), ("task", "unicode", "object")]
    ],
}


class Writer:
    """Writes demonstrations into an empty folder, with a video for each of `cameras`."""

    def __init__(self, shown: Demonstrations, cameras: Sizes, folder: Path) -> None:
        self._shown, self._cameras, self._folder = shown, cameras, folder
        self._spec = shown.benchmark.spec(shown.episodes[0].split)
        self._keys = {camera: f"observation.images.{camera}" for camera in cameras}
        self._starts = [0, *np.cumsum(shown.lengths).tolist()]
        texts = [episode.instruction.text for episode in shown.episodes]
        self._tasks = {text: number for number, text in enumerate(dict.fromkeys(texts))}
        numbers, steps = shown.locate(rows := np.arange(len(shown)))
        self._columns: dict[str, NDArray[Any]] = columns_of(shown) | {
            "timestamp": (steps / FPS).astype(np.float32),
            "frame_index": steps,
            "episode_index": numbers,
            "index": rows,
            "task_index": np.array([self._tasks[text] for text in texts])[numbers],
        }
        self._levels = {camera: np.zeros((3, 256), int) for camera in cameras}
        self._done, self._lock, self._stopped = 0, threading.Lock(), False

    def write(self, workers: int, show: Callable[[int, float], None]) -> None:
        """Write every file, and tell `show` how many episodes are done."""
        files = range(-(-len(self._shown.episodes) // EPISODES_A_FILE))
        with ThreadPoolExecutor(min(workers, self._spec.max_envs or workers)) as pool:
            try:
                described = pa.concat_tables(pool.map(lambda file: self._write_file(file, show), files))
            finally:
                self._stopped = True  # after Ctrl-C, no thread goes on to its file's end
        pq.write_table(described, self._new(f"meta/episodes/{_FILE}.parquet", chunk_index=0, file_index=0))
        tasks = pa.table({"task_index": list(self._tasks.values()), "task": list(self._tasks)})
        tasks = tasks.replace_schema_metadata({"pandas": json.dumps(_TEXT_AS_INDEX)})
        pq.write_table(tasks, self._new("meta/tasks.parquet"))
        statistics = self._statistics(slice(0, len(self._shown)), self._levels)
        self._new("meta/stats.json").write_text(json.dumps(statistics, indent=1))
        self._new("meta/info.json").write_text(json.dumps(self._info(), indent=1))

    def _write_file(self, file: int, show: Callable[[int, float], None]) -> pa.Table:
        """Write some episodes' frames and videos, and return their rows of the table of episodes."""
        place = dict(zip(("chunk_index", "file_index"), divmod(file, _FILES_A_CHUNK), strict=True))
        numbers = range(len(self._shown.episodes))[file * EPISODES_A_FILE :][:EPISODES_A_FILE]
        described, videos = [], {}
        try:
            for camera, key in self._keys.items():
                videos[camera] = H264Writer(
                    self._new(_VIDEO, video_key=key, **place), FPS, ENCODING, threads=1
                )
            for number in numbers:
                if self._stopped:
                    raise InterruptedError
                described.append(self._write_episode(number, videos, place))
                with self._lock:
                    self._done += 1
                    show(self._done, 0)
        finally:
            for video in videos.values():
                video.close()
        rows = slice(self._starts[numbers.start], self._starts[numbers.stop])
        table = pa.table({name: _arrow(column[rows]) for name, column in self._columns.items()})
        with pq.ParquetWriter(self._new(_DATA, **place), table.schema) as data:
            for number in numbers:  # a row group each, as LeRobot writes them
                data.write_table(table.slice(self._starts[number] - rows.start, self._shown.lengths[number]))
        return pa.Table.from_pylist(described)

    def _write_episode(
        self, number: int, videos: Mapping[str, H264Writer], place: Mapping[str, int]
    ) -> dict[str, Any]:
        start, end = self._starts[number : number + 2]
        row = {
            "episode_index": number,
            "tasks": [self._shown.episodes[number].instruction.text],
            "length": end - start,
            "dataset_from_index": start,
            "dataset_to_index": end,
            **_under("data", place),
            **_under("meta/episodes", dict.fromkeys(place, 0)),
        }
        levels = {}
        for camera, frames in self._shown.render(number, self._cameras).items():
            times = {"from_timestamp": videos[camera].frames / FPS}
            videos[camera].add(frames)
            row |= _under(
                f"videos/{self._keys[camera]}",
                {**place, **times, "to_timestamp": videos[camera].frames / FPS},
            )
            levels[camera] = count_levels(frames)
            with self._lock:
                self._levels[camera] += levels[camera]
        for name, summary in self._statistics(slice(start, end), levels).items():
            row |= _under(f"stats/{name}", summary)
        return row

    def _statistics(self, rows: slice, levels: Mapping[str, Ints]) -> dict[str, Any]:
        return {name: summarise(column[rows]) for name, column in self._columns.items()} | {
            key: summarise_levels(levels[camera], rows.stop - rows.start)
            for camera, key in self._keys.items()
        }

    def _info(self) -> dict[str, Any]:
        features: dict[str, Any] = {
            name: {"dtype": column.dtype.name, "shape": column.shape[1:] or [1], "names": _NAMES.get(name)}
            for name, column in self._columns.items()
        }
        for camera, (height, width) in self._cameras.items():
            stream: dict[str, object] = {"height": height, "width": width, "channels": 3, "fps": FPS}
            stream |= {"codec": "h264", "pix_fmt": "yuv420p", **ENCODING}
            features[self._keys[camera]] = {
                "dtype": "video",
                "shape": [height, width, 3],
                "names": ["height", "width", "channels"],
                "info": {f"video.{key}": value for key, value in stream.items()}
                | {"is_depth_map": False, "has_audio": False},
            }
        return {
            "codebase_version": "v3.0",
            "robot_type": self._spec.robot,
            "fps": FPS,
            "total_episodes": len(self._shown.episodes),
            "total_frames": len(self._shown),
            "total_tasks": len(self._tasks),
            "splits": {"train": f"0:{len(self._shown.episodes)}"},
            "chunks_size": _FILES_A_CHUNK,
            "data_files_size_in_mb": 100,
            "video_files_size_in_mb": 200,
            "data_path": _DATA,
            "video_path": _VIDEO,
            "features": features,
        }

    def _new(self, pattern: str, **fields: object) -> Path:
        (path := self._folder / pattern.format(**fields)).parent.mkdir(parents=True, exist_ok=True)
        return path


def _arrow(column: NDArray[Any]) -> pa.Array:
    flat = pa.array(column.ravel())
    return flat if column.ndim == 1 else pa.FixedSizeListArray.from_arrays(flat, column.shape[1])


def _under(prefix: str, values: Mapping[str, Any]) -> dict[str, Any]:
    return {f"{prefix}/{key}": value for key, value in values.items()}
