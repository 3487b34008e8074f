"""`replay` renders one stored episode as a video, as stills, or in MuJoCo's viewer."""

import os
from collections.abc import Iterator
from contextlib import closing
from fractions import Fraction
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from vlaprobe.adapters.loading import needing
from vlaprobe.core.errors import InputError, UnknownNameError
from vlaprobe.core.trace import Trace
from vlaprobe.evaluate.attribution.timeline import read_timeline
from vlaprobe.evaluate.trace import finite_prefix
from vlaprobe.outputs import SIGNATURE, refuse_to_overwrite, replacing
from vlaprobe.results.run import Source, open_all
from vlaprobe.results.video import EpisodeVideo, contact_sheet

_SUFFIXES = (".gif", ".mp4", ".png", ".jpg", ".jpeg")
_WIDTHS = range(64, 4097, 8)  # H.264 takes only even heights
_STILLS = 6
_PALETTE_FRAMES, _PALETTE_WIDTH = 32, 128
_LAST_FRAME_SECONDS = 1.0


def replay(
    run: Source,
    episode: str,
    *,
    policy: str | None = None,
    out: str | os.PathLike[str] | None = None,
    camera: str | None = None,
    width: int = 640,
    plain: bool = False,
    viewer: bool = False,
) -> Path | None:
    """Render a stored episode into a file, and return that file's path.

    Args:
        episode: Its name, as in "train/0".
        out: A `.gif` or `.mp4` for a video at the episode's own speed, or a `.png` or `.jpg` for a strip of
            stills. The default is `split-index.gif`.
        camera: The default is the benchmark's first.
        plain: Takes the built-in renderer and arm, whatever the run had.
        viewer: Loops the episode in a window, and writes no file.
    """
    if width not in _WIDTHS:
        raise InputError(
            f"width is a multiple of {_WIDTHS.step} from {_WIDTHS[0]} to {_WIDTHS[-1]}, not {width}"
        )
    if viewer and out is not None:
        raise InputError("the viewer writes no file: give --out or --viewer, not both")
    path = Path(os.path.expanduser(f"{episode.replace('/', '-')}.gif" if out is None else out))
    if (suffix := path.suffix.lower()) not in _SUFFIXES:
        raise UnknownNameError("kind of file", suffix, _SUFFIXES)
    if out is None and not viewer:
        refuse_to_overwrite(path, "--out")

    (opened,) = open_all([run])
    ((row, stored),) = opened.traces([opened.find(episode, policy)])
    trace = finite_prefix(stored)
    try:
        cameras = opened.benchmark.spec(row["split"]).cameras
    except InputError as error:
        raise InputError(f"{error}\n`report --format html` shows each episode from above.") from error
    if (camera := camera or cameras[0]) not in cameras:
        raise UnknownNameError("camera", camera, cameras)
    try:
        video = EpisodeVideo(opened, row["split"], row["index"], trace, plain)
    except InputError as error:
        # This raises whatever --plain would not cure.
        EpisodeVideo(opened, row["split"], row["index"], trace, plain=True)
        raise InputError(f"{error}\n--plain draws it without the run's OpenGL or meshes.") from error
    if viewer:
        video.renderer.show(camera, video.states, trace.step_seconds)
        return None

    images = video.images(range(len(trace.hand)), width, camera)
    with replacing(path) as draft:
        if suffix == ".gif":
            _save_gif(images, _palette(video, camera), trace, draft)
        elif suffix == ".mp4":
            _save_mp4(images, trace, draft)
        else:
            _strip(video, trace, width, camera).save(draft)
    return path


def _palette(video: EpisodeVideo, camera: str) -> Image.Image:
    """Return one palette for the whole video, since choosing one for each frame is slow."""
    frames = np.linspace(0, len(video.states) - 1, _PALETTE_FRAMES).astype(int).tolist()
    sheet = contact_sheet(list(video.images(frames, _PALETTE_WIDTH, camera)), 1)
    return sheet.quantize(method=Image.Quantize.MAXCOVERAGE)


def _save_gif(images: Iterator[Image.Image], palette: Image.Image, trace: Trace, path: Path) -> None:
    images = (image.quantize(palette=palette, dither=Image.Dither.NONE) for image in images)
    # GIF counts in hundredths of a second. Rounding the clock, not each step, keeps the speed at any rate.
    clock = 10 * np.round(100 * trace.step_seconds * np.arange(len(trace.hand)))
    durations = [*np.diff(clock).tolist(), 1000 * _LAST_FRAME_SECONDS]
    next(images).save(
        path, save_all=True, append_images=images, duration=durations, loop=0, comment=SIGNATURE
    )


def _save_mp4(images: Iterator[Image.Image], trace: Trace, path: Path) -> None:
    with needing("video", "MP4"):
        from vlaprobe.h264 import H264Writer

    with closing(H264Writer(path, 1 / Fraction(trace.step_seconds).limit_denominator(1000))) as writer:
        writer.add(map(np.asarray, images))


def _strip(video: EpisodeVideo, trace: Trace, width: int, camera: str) -> Image.Image:
    """Show the start, the end and the commitments, then whichever frames are farthest from those."""
    events = [event for event in read_timeline(trace).events if event.kind != "gesture"]
    captions = {0: "start"} | {event.frame: event.text for event in [*events[: _STILLS - 2], events[-1]]}
    every = np.arange(len(trace.hand))
    while len(captions) < min(_STILLS, len(every)):
        captions[int(np.abs(every[:, None] - list(captions)).min(axis=1).argmax())] = ""
    frames, font = sorted(captions), ImageFont.load_default(width // 20)
    stills = list(video.images(frames, width, camera))
    for frame, still in zip(frames, stills, strict=True):
        pen, margin = ImageDraw.Draw(still, "RGBA"), width // 64
        pen.rectangle((0, 0, width, width // 16 + 2 * margin), fill=(0, 0, 0, 150))
        pen.text((margin, margin), f"{frame * trace.step_seconds:.1f} s  {captions[frame]}", font=font)
    return contact_sheet(stills, _STILLS)
