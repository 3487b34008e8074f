"""Puts a finished page in the place of an earlier one, and touches no file that a page did not write."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from vlaprobe.outputs import draft_folder, is_signed, refuse_to_overwrite
from vlaprobe.records import writing

PAGE, DATA = "index.html", "data"
_PAGE_SIGNATURE = " · vlaprobe</title>"  # at the top of page.html, so even a page that was cut off has it
_SCRIPT_SIGNATURE = "receiveEpisodes("
_VIDEO = re.compile(rb'"file":"(video-\d+\.jpg)"')


@contextmanager
def replacing_page(folder: Path) -> Iterator[Path]:
    """Yield a folder for `PAGE` and `DATA`. They replace those in `folder` once the block has ended well."""
    refuse_to_overwrite(folder / PAGE, "--out", _PAGE_SIGNATURE)
    with writing(folder):
        (folder / DATA).mkdir(parents=True, exist_ok=True)
        with draft_folder(folder) as draft:
            (draft / DATA).mkdir()
            yield draft
            earlier = _data_of_earlier_page(folder / DATA)
            new = {file: folder / DATA / file.name for file in sorted((draft / DATA).iterdir())}
            for file in set(new.values()) - set(earlier):
                refuse_to_overwrite(file, "--out")
            # The page leaves first and arrives last, so that it never points at another report's episodes.
            for file in [folder / PAGE, *earlier]:
                file.unlink(missing_ok=True)
            for file, place in [*new.items(), (draft / PAGE, folder / PAGE)]:
                file.replace(place)


def _data_of_earlier_page(data: Path) -> list[Path]:
    """Return the videos that its scripts name, and then the scripts."""
    scripts = [file for file in data.glob("episodes-*.js") if is_signed(file, _SCRIPT_SIGNATURE)]
    return [data / name.decode() for file in scripts for name in _VIDEO.findall(file.read_bytes())] + scripts
