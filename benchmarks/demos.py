"""Writing a dataset, beside LeRobot's own writer: .venv-lerobot/bin/python benchmarks/demos.py

Every writer gets the same frames, drawn beforehand, and one core. CPU time includes child processes.
"""

import os
import tempfile
from functools import partial
from pathlib import Path

import av
import numpy as np
from lerobot.configs.video import RGBEncoderConfig
from lerobot.datasets.lerobot_dataset import LeRobotDataset

import vlaprobe as vp
from vlaprobe.train.dataset.manifest import columns_of
from vlaprobe.train.dataset.writer import ENCODING, FPS, Writer
from vlaprobe.train.demonstrations import demonstrate

EPISODES = 25
CAMERAS = {"main": (224, 224), "wrist": (224, 224)}


def ours(shown, frames, folder):
    class Rendered(type(shown)):
        def render(self, number, cameras):
            return {camera: pixels[self.rows_of(number)] for camera, pixels in frames.items()}

    Writer(Rendered(**vars(shown)), CAMERAS, folder).write(1, lambda *_: None)


def lerobots(shown, frames, folder, **options):
    columns, images = columns_of(shown), {f"observation.images.{name}": one for name, one in frames.items()}
    features = {
        key: {"dtype": "float32", "shape": one.shape[1:], "names": None} for key, one in columns.items()
    }
    for key, pixels in images.items():
        features[key] = {
            "dtype": "video",
            "shape": pixels.shape[1:],
            "names": ["height", "width", "channels"],
        }
    dataset = LeRobotDataset.create("local/demos", FPS, features, root=folder, **options)
    episodes = np.split(np.arange(len(shown)), np.cumsum(shown.lengths)[:-1])
    for episode, rows in zip(shown.episodes, episodes, strict=True):
        for row in rows:
            values = {key: array[row] for key, array in (columns | images).items()}
            dataset.add_frame(values | {"task": episode.instruction.text})
        dataset.save_episode()
    dataset.finalize()


def cpu_seconds(work):
    before = sum(os.times()[:4])
    work()
    return sum(os.times()[:4]) - before


def psnr(folder, frames):
    errors = []
    for camera, drawn in frames.items():
        with av.open(str(next(folder.glob(f"videos/*.{camera}/*/*.mp4")))) as video:
            for frame, original in zip(video.decode(video=0), drawn, strict=True):
                errors.append(np.square(frame.to_ndarray(format="rgb24") - original.astype(float)).mean())
    return 10 * np.log10(255**2 / np.mean(errors))


def main():
    os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
    shown = demonstrate(vp.load_suite("cubes"), EPISODES, workers=1, progress=False)
    videos = [shown.render(number, CAMERAS) for number in range(EPISODES)]
    frames = {camera: np.concatenate([one[camera] for one in videos]) for camera in CAMERAS}
    streaming = partial(lerobots, streaming_encoding=True, encoder_drop_on_full=False)
    writers = {
        "vlaprobe": ours,
        "LeRobot, as it comes": lerobots,
        "LeRobot, streaming": streaming,
        "LeRobot, streaming, our codec": partial(
            streaming, rgb_encoder=RGBEncoderConfig(vcodec="h264", **ENCODING), encoder_threads=1
        ),
    }
    for name, write in writers.items():
        with tempfile.TemporaryDirectory() as parent:
            seconds = cpu_seconds(partial(write, shown, frames, folder := Path(parent, "demos")))
            megabytes = sum(file.stat().st_size for file in folder.rglob("*") if file.is_file()) / 1e6
            rate, decibels = len(shown) / seconds, psnr(folder, frames)
            print(f"{name:36}{rate:5.0f} frames/s {megabytes:5.1f} MB {decibels:5.1f} dB")
    with tempfile.TemporaryDirectory() as out:
        seconds = cpu_seconds(partial(vp.demos, out=out, episodes=EPISODES, workers=1, progress=False))
    print(f"{'vp.demos, with physics and cameras':36}{len(shown) / seconds:5.0f} frames/s")


if __name__ == "__main__":
    main()
