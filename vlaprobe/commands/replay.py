"""`replay`: one stored episode as a video, as stills, or in MuJoCo's viewer."""

import itertools
import os
import time
import warnings
from collections.abc import Iterator
from fractions import Fraction
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from vlaprobe.adapters.loading import needing
from vlaprobe.core.errors import InputError, UnknownNameError
from vlaprobe.core.trace import Trace, positions
from vlaprobe.evaluate.attribution.timeline import finite_prefix, read_timeline
from vlaprobe.outputs import SIGNATURE, refuse_to_overwrite, replacing
from vlaprobe.results.run import Source, open_all
from vlaprobe.results.video import contact_sheet, film, fits
from vlaprobe.scenes.tabletop.cameras import Cameras
from vlaprobe.scenes.tabletop.scene import CAMERAS
from vlaprobe.scenes.task_suite import TaskSuite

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
    camera: str = "main",
    width: int = 640,
    plain: bool = False,
    viewer: bool = False,
) -> Path | None:
    """Draw `split/index` into `out`, by default `split-index.gif`, and return that; or open the `viewer`.

    `.gif` and `.mp4` are videos at the episode's own speed. `.png` and `.jpg` are a strip of stills.
    `plain` draws with the built-in camera and arm, whatever looks the run had.
    """
    if camera not in CAMERAS:
        raise UnknownNameError("camera", camera, CAMERAS)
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
    if isinstance(suite := opened.settings.suite, TaskSuite):
        simulator = "a simulation of your own" if suite.recorded else suite.simulator
        raise InputError(
            f"{opened.path} was played in {simulator}, whose scenes vlaprobe cannot draw. "
            "`report --format html` shows each episode from above."
        )
    try:
        trace, cameras = finite_prefix(stored), opened.cameras(row["split"], plain)
    except InputError as error:
        opened.cameras(row["split"], plain=True)  # raises what --plain would not cure
        raise InputError(f"{error}\n--plain draws it without the run's OpenGL or meshes.") from error
    if not fits(cameras, trace):
        raise InputError(f"{episode} was played with another robot or simulator, which vlaprobe cannot draw")
    if viewer:
        _view(cameras, trace, camera)
        return None

    pictures = film(cameras, trace, list(range(len(trace.hand))), width, camera)
    with replacing(path) as draft:
        if suffix == ".gif":
            _save_gif(pictures, _palette(cameras, trace, camera), trace, draft)
        elif suffix == ".mp4":
            _save_mp4(pictures, trace, draft)
        else:
            _strip(cameras, trace, width, camera).save(draft)
    return path


def _palette(cameras: Cameras, trace: Trace, camera: str) -> Image.Image:
    """One for the whole film: choosing colours for each frame takes longer than all else."""
    frames = np.linspace(0, len(trace.hand) - 1, _PALETTE_FRAMES).astype(int).tolist()
    sheet = contact_sheet(list(film(cameras, trace, frames, _PALETTE_WIDTH, camera)), 1)
    return sheet.quantize(method=Image.Quantize.MAXCOVERAGE)


def _save_gif(pictures: Iterator[Image.Image], palette: Image.Image, trace: Trace, path: Path) -> None:
    pictures = (picture.quantize(palette=palette, dither=Image.Dither.NONE) for picture in pictures)
    # GIF counts in hundredths of a second. Rounding the clock, not each step, keeps the speed at any rate.
    clock = 10 * np.round(100 * trace.step_seconds * np.arange(len(trace.hand)))
    durations = [*np.diff(clock).tolist(), 1000 * _LAST_FRAME_SECONDS]
    next(pictures).save(
        path, save_all=True, append_images=pictures, duration=durations, loop=0, comment=SIGNATURE
    )


def _save_mp4(pictures: Iterator[Image.Image], trace: Trace, path: Path) -> None:
    with needing("video", "MP4"):
        import av

    first = next(pictures)
    with av.open(str(path), "w") as file:
        stream = file.add_stream("h264", rate=1 / Fraction(trace.step_seconds).limit_denominator(1000))
        codec = stream.codec_context
        (codec.width, codec.height), codec.pix_fmt = first.size, "yuv420p"
        for picture in itertools.chain([first], pictures):
            file.mux(stream.encode(av.VideoFrame.from_ndarray(np.asarray(picture), format="rgb24")))
        file.mux(stream.encode(None))


def _strip(cameras: Cameras, trace: Trace, width: int, camera: str) -> Image.Image:
    """The start, the end and the commitments, then whichever frames are farthest from those."""
    events = [event for event in read_timeline(trace).events if event.kind != "gesture"]
    captions = {0: "start"} | {event.frame: event.text for event in [*events[: _STILLS - 2], events[-1]]}
    every = np.arange(len(trace.hand))
    while len(captions) < min(_STILLS, len(every)):
        captions[int(np.abs(every[:, None] - list(captions)).min(axis=1).argmax())] = ""
    frames, font = sorted(captions), ImageFont.load_default(width // 20)
    stills = list(film(cameras, trace, frames, width, camera))
    for frame, still in zip(frames, stills, strict=True):
        pen, margin = ImageDraw.Draw(still, "RGBA"), width // 64
        pen.rectangle((0, 0, width, width // 16 + 2 * margin), fill=(0, 0, 0, 150))
        pen.text((margin, margin), f"{frame * trace.step_seconds:.1f} s  {captions[frame]}", font=font)
    return contact_sheet(stills, _STILLS)


def _view(cameras: Cameras, trace: Trace, camera: str) -> None:
    """Loops until the window is closed."""
    import glfw
    import mujoco
    import mujoco.viewer

    # Without a screen, MuJoCo's viewer would end the process.
    with warnings.catch_warnings(action="ignore"):
        has_screen = glfw.init()
    if not has_screen:
        raise InputError("MuJoCo's viewer needs a screen with OpenGL; without one, write a file with --out")
    model, data = cameras.model, mujoco.MjData(cameras.model)
    try:
        window = mujoco.viewer.launch_passive(model, data, show_left_ui=False, show_right_ui=False)
    except RuntimeError as error:
        raise InputError(f"{error}: run `mjpython -m vlaprobe replay ...`") from error
    with window:
        window.cam.type, window.cam.fixedcamid = mujoco.mjtCamera.mjCAMERA_FIXED, model.camera(camera).id
        for pose in itertools.cycle(positions(trace.joints, trace.object_poses)):
            if not window.is_running():
                break
            with window.lock():
                data.qpos[:] = pose
                mujoco.mj_forward(model, data)
            window.sync()
            time.sleep(trace.step_seconds)
