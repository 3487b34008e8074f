"""Writes files so that no earlier one is lost, and none is ever seen half written."""

import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING

from vlaprobe.core.errors import InputError
from vlaprobe.records import reading, writing

if TYPE_CHECKING:
    from PIL import Image

SIGNATURE = "Made by vlaprobe"  # in an image's metadata, by which a later command knows it for its own
DRAFT_PREFIX = ".vlaprobe-draft-"


@contextmanager
def draft_folder(parent: Path, prefix: str = DRAFT_PREFIX) -> Iterator[Path]:
    """Yield a temporary folder inside `parent`, from which files can be renamed into place."""
    with TemporaryDirectory(prefix=prefix, dir=parent) as draft:
        yield Path(draft)


@contextmanager
def replacing(
    target: str | os.PathLike[str], *, sync: bool = False, if_absent: bool = False
) -> Iterator[Path]:
    """Yield a path to write to, which takes the place of `target` if the block ends without an error.

    Args:
        sync: Flush the file to disk first, so that a power cut cannot leave an empty one.
        if_absent: Keep an existing `target`. Of several processes that race, the first wins.
    """
    with writing(target) as path:
        if path.exists() and not path.is_file():  # a device or a pipe is written to, never replaced
            yield path
            return
        destination = path.resolve()  # a link goes on pointing at the file
        with draft_folder(destination.parent) as folder:
            yield (draft := folder / path.name)
            if sync:
                with draft.open("r+b") as file:
                    os.fsync(file)
            if destination.is_file():
                shutil.copymode(destination, draft)
            if if_absent:
                with suppress(FileExistsError):
                    destination.hardlink_to(draft)
            else:
                draft.replace(destination)


@contextmanager
def filling(
    folder: Path, *, last: str = "", merge: bool = False, prefix: str = DRAFT_PREFIX
) -> Iterator[Path]:
    """Yield an empty folder, whose entries move into `folder` if the block ends without an error.

    Drafts that killed processes left in `folder` are then removed.

    Args:
        last: The entry that marks the whole as complete, and so moves last.
        merge: Move file by file. Otherwise a subfolder moves whole, and never onto one that holds files.
        prefix: How the names of drafts start.
    """
    with writing(folder):
        folder.mkdir(parents=True, exist_ok=True)
        with draft_folder(folder, prefix) as draft:
            yield draft
            entries = filter(Path.is_file, draft.rglob("*")) if merge else draft.iterdir()
            for entry in sorted(entries, key=lambda entry: entry == draft / last):
                (moved := folder / entry.relative_to(draft)).parent.mkdir(parents=True, exist_ok=True)
                entry.replace(moved)
    for stale in folder.glob(f"{prefix}*"):
        shutil.rmtree(stale, ignore_errors=True)


def is_signed(file: Path, signature: str = SIGNATURE) -> bool:
    """Return whether `file` holds the text by which vlaprobe marks its own."""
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
    """Save an image, with the signature, in the format that its suffix names."""
    from PIL.PngImagePlugin import PngInfo

    metadata = PngInfo()
    metadata.add_text("Software", SIGNATURE)
    with replacing(file) as draft:
        image.save(draft, pnginfo=metadata)
