"""Writes H.264 video, for replays and for datasets."""

from collections.abc import Iterable, Mapping
from fractions import Fraction
from pathlib import Path

import av

from vlaprobe.core.arrays import Pixels


class H264Writer:
    """Encodes RGB images of one size into an MP4 file. `options` are the encoder's."""

    def __init__(
        self, path: Path, rate: Fraction | int, options: Mapping[str, object] = {}, threads: int = 0
    ) -> None:
        self._file, self.frames = av.open(str(path.absolute()), "w"), 0
        self._stream = self._file.add_stream(
            "h264", rate, {key: str(value) for key, value in options.items()}
        )
        self._stream.codec_context.pix_fmt, self._stream.codec_context.thread_count = "yuv420p", threads

    def add(self, images: Iterable[Pixels]) -> None:
        """Append `(height, width, 3)` images."""
        for image in images:
            if not self.frames:
                self._stream.codec_context.height, self._stream.codec_context.width = image.shape[:2]
            self._file.mux(self._stream.encode(av.VideoFrame.from_ndarray(image, format="rgb24")))
            self.frames += 1

    def close(self) -> None:
        """Finish the file."""
        with self._file:
            self._file.mux(self._stream.encode(None) if self.frames else [])
