"""Writes pictures, pages and exports so that no earlier file is lost, and none is left half written."""

import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING

from vlaprobe.core.errors import InputError
from vlaprobe.records import reading, writing

if TYPE_CHECKING:
    from PIL import Image

SIGNATURE = "Made by vlaprobe"  # in a picture's metadata, by which a later command knows it for its own


@contextmanager
def draft_folder(parent: Path) -> Iterator[Path]:
    """Yield a temporary folder inside `parent`, from which files can be renamed into place."""
    with TemporaryDirectory(prefix=".vlaprobe-draft-", dir=parent) as draft:
        yield Path(draft)


@contextmanager
def replacing(target: str | os.PathLike[str]) -> Iterator[Path]:
    """Yield a path to write to. It takes the place of `target` only if the block ends without an error."""
    with writing(target) as path:
        if path.exists() and not path.is_file():  # a device or a pipe is written to, never replaced
            yield path
            return
        destination = path.resolve()  # a link goes on pointing at the file
        with draft_folder(destination.parent) as folder:
            yield (draft := folder / path.name)
            if destination.is_file():
                shutil.copymode(destination, draft)
            draft.replace(destination)


def is_signed(file: Path, signature: str = SIGNATURE) -> bool:
    with reading(file):
        return file.is_file() and signature.encode() in file.read_bytes()


def refuse_to_overwrite(file: Path, option: str, signature: str = SIGNATURE) -> None:
    """Refuse unless `file` is absent, empty or vlaprobe's own. Call it for names that no user chose."""
    with reading(file):
        in_use = file.exists() and file.stat().st_size > 0
    if in_use and not is_signed(file, signature):
        raise InputError(
            f"{file} would be overwritten, and it is not marked as vlaprobe's own. Move it, or choose "
            f"another place with {option}."
        )


def save_image(image: "Image.Image", file: str | os.PathLike[str]) -> None:
    """Save a picture, with the signature, in the format that its suffix names."""
    from PIL.PngImagePlugin import PngInfo

    metadata = PngInfo()
    metadata.add_text("Software", SIGNATURE)
    with replacing(file) as draft:
        image.save(draft, pnginfo=metadata)
