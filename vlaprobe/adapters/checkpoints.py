"""A checkpoint's files, from a local folder or the Hugging Face hub. Nothing in them is executed."""

import contextlib
import hashlib
import json
import os
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from multiprocessing.pool import ThreadPool
from pathlib import Path, PurePath
from typing import Any

import huggingface_hub
from huggingface_hub import constants
from huggingface_hub.errors import EntryNotFoundError, LocalEntryNotFoundError, OfflineModeIsEnabled

from vlaprobe.core.errors import InputError

_HUB_ID = re.compile(r"\w[\w.-]*/\w[\w.-]*")
_LFS_POINTER = b"version https://git-lfs"
_HASH_BLOCK = 32 << 20
_NAMES_SHOWN = 5
_LISTING_SECONDS = 60.0
_HTTP_ADVICE = {
    401: "check the name, and log in with `hf auth login` if the model is private or gated",
    403: "this account or network may not read the model",
    404: "check the name and the revision",
}
# Mirrors set a huge timeout to mean none, and the hub's HTTP client overflows on one above 24 days.
constants.HF_HUB_ETAG_TIMEOUT = min(constants.HF_HUB_ETAG_TIMEOUT, 20 * 24 * 3600)


@dataclass
class Checkpoint:
    """A checkpoint's files, made by `open`. Those on the hub are downloaded when they are asked for."""

    source: str
    folder: Path
    files: frozenset[str]  # relative POSIX paths, downloaded or not
    revision: str | None  # the hub's commit; None for a local folder
    asked_revision: str | None = None  # the branch, tag or commit that led to it
    listing_failure: str | None = None  # why the hub listed no files; `files` then has only cached ones
    _used: set[str] = field(default_factory=set)

    @classmethod
    def open(cls, source: str | os.PathLike[str], revision: str | None = None) -> "Checkpoint":
        """Open a folder, or else a hub id, whose `revision` is a branch, tag or commit."""
        source = str(source)
        folder = Path(os.path.expanduser(source))
        if source and folder.is_dir():
            if revision is not None:
                raise InputError(f"revision={revision} applies to a hub id, and {source} is a local folder")
            return cls(source, folder, _list_folder(folder), None)
        if folder.is_file():
            raise InputError(f"{source} is a file; name the checkpoint's folder")
        if not _HUB_ID.fullmatch(source):
            raise InputError(f"no checkpoint folder at {source!r}, and it is not a hub id (owner/name)")
        with refusing(f"{source} is not a folder here, and the Hugging Face hub did not supply it", _explain):
            snapshot = _find_snapshot(source, None if revision is None else str(revision))
        try:
            listed = _list_commit(source, snapshot.name)
        except Exception as error:  # the cache may suffice, and `require_listing` reports this if not
            return cls(source, snapshot, _list_folder(snapshot), snapshot.name, revision, _explain(error))
        return cls(source, snapshot, listed, snapshot.name, revision)

    @property
    def name(self) -> str:
        """Return the folder's or the repository's own name."""
        return checkpoint_name(self.location)

    @property
    def location(self) -> str:
        """Return what opens it again from any directory: the hub id, or the folder's absolute path."""
        return self.source if self.revision else str(self.folder.resolve())

    @property
    def used(self) -> list[str]:
        """Return the names of the files asked for so far."""
        return sorted(self._used)

    def has(self, name: str, remedy: str) -> bool:
        """Return whether an optional file exists, or refuse with `remedy` if the hub could not be asked."""
        if name not in self.files:
            self.require_listing(f"whether it has {name}", remedy)
        return name in self.files

    def require_listing(self, question: str, remedy: str) -> None:
        """Refuse if `files` may be incomplete, so that an outage is never taken for a missing file."""
        if self.listing_failure:
            raise InputError(
                f"the cache holds part or all of {self.source}, but only the hub can say {question}, and "
                f"{self.listing_failure}. Load it once while the hub answers, or {remedy}"
            )

    def paths(self, names: Iterable[str]) -> list[Path]:
        """Download these files if need be, check that each is the real thing, and count them as used."""
        names = list(names)
        paths = self._fetch(names)
        self._used.update(names)
        return paths

    def peek(self, name: str) -> Path:
        """Fetch a file that only shows the kind of model, and leave it out of `identity`."""
        return self._fetch([name])[0]

    def _fetch(self, names: Sequence[str]) -> list[Path]:
        if absent := sorted(set(names) - self.files):
            self.require_listing(f"whether it has {_some(absent)}", "name a complete local folder")
            raise InputError(f"the checkpoint {self.source} has no {_some(absent)}")
        if self.revision and (remote := [name for name in names if not (self.folder / name).exists()]):
            with refusing(f"could not download {_some(remote)} of {self.source}", _explain):
                huggingface_hub.snapshot_download(self.source, revision=self.revision, allow_patterns=remote)
        paths = [self.folder / name for name in names]
        for path in paths:
            _check_content(path)
        return paths

    def path(self, name: str) -> Path:
        """Fetch one file, as `paths` does."""
        return self.paths([name])[0]

    def json(self, name: str) -> dict[str, Any]:
        """Fetch and parse a file that holds a JSON object."""
        return read_json(self.path(name))

    def identity(self) -> str:
        """Return the hub's commit, or a hash of every byte of the files asked for so far."""
        if self.revision:
            return f"revision:{self.revision}"
        return f"sha256-blocks:{_hash_files(self.folder, self.used)}"


def checkpoint_name(location: str) -> str:
    """Return the last part of a path or a hub id. A snapshot in the hub's cache has its repository's name."""
    match PurePath(location).parts:
        case [*_, repository, "snapshots", _] if repository.startswith("models--"):
            return repository.split("--", 2)[-1]
    return PurePath(location).name


def read_json(path: Path) -> dict[str, Any]:
    """Parse a file that holds a JSON object, or refuse it."""
    _check_content(path)
    with parsing(path):
        content = json.loads(path.read_bytes())
    if not isinstance(content, dict):
        raise InputError(f"{path} should hold a JSON object")
    return content


def parsing(path: Path) -> contextlib.AbstractContextManager[None]:
    """Wrap a parser's call, so that its failure becomes a refusal that names the file."""
    return refusing(f"{path} is cut off or damaged")


def shapes_of(tensors: Mapping[str, Any]) -> dict[str, tuple[int, ...]]:
    """Return the shape of each tensor, by name."""
    return {name: tuple(tensor.shape) for name, tensor in tensors.items()}


def check_tensors(
    expected: Mapping[str, Sequence[int]], found: Mapping[str, Sequence[int]], source: str
) -> None:
    """Refuse unless the two maps from name to shape agree."""
    misshapen = {
        f"{name} is {list(found[name])}, not {list(expected[name])}"
        for name in expected.keys() & found.keys()
        if tuple(found[name]) != tuple(expected[name])
    }
    faults = {
        "missing": expected.keys() - found.keys(),
        "unexpected": found.keys() - expected.keys(),
        "wrong shape": misshapen,
    }
    lines = [f"\n  {fault}: {_some(sorted(names))}" for fault, names in faults.items() if names]
    if lines:
        raise InputError(f"the tensors of {source} do not fit its configuration{''.join(lines)}")


@contextlib.contextmanager
def refusing(problem: str, explain: Callable[[Exception], str] = str) -> Iterator[None]:
    """Turn a library's failure into a refusal that states `problem` and the cause."""
    # Parsers and HTTP clients share no narrower base class, and tokenizers raises Exception itself.
    try:
        yield
    except (InputError, MemoryError):
        raise
    except Exception as error:
        cause = f"found no {error}" if isinstance(error, KeyError) else explain(error)
        raise InputError(f"{problem}: {cause}") from error


def _some(names: Sequence[str]) -> str:
    more = len(names) - _NAMES_SHOWN
    return ", ".join(names[:_NAMES_SHOWN]) + (f" and {more} more" if more > 0 else "")


def _list_folder(folder: Path) -> frozenset[str]:
    return frozenset(
        (Path(parent).relative_to(folder) / name).as_posix()
        for parent, _, names in os.walk(folder, followlinks=True)
        for name in names
    )


def _find_snapshot(source: str, revision: str | None) -> Path:
    """Return the cache's folder for that commit, by fetching the one file that is sure to be needed."""
    try:
        config = huggingface_hub.hf_hub_download(source, "config.json", revision=revision)
    except LocalEntryNotFoundError:  # the hub gave no answer, but a LoRA folder may be in the cache
        cached = huggingface_hub.try_to_load_from_cache(source, "adapter_config.json", revision=revision)
        if not isinstance(cached, str):
            raise
        config = cached
    except EntryNotFoundError:
        config = huggingface_hub.hf_hub_download(source, "adapter_config.json", revision=revision)
    return Path(config).parent


def _list_commit(source: str, commit: str) -> frozenset[str]:
    # A commit never changes, so the list that an earlier download cached is as good as the hub's.
    # Upstream Octo's environment has a client too old to keep one.
    with contextlib.suppress(Exception):
        return frozenset(file.path for file in huggingface_hub.get_cached_repo_tree(source, revision=commit))
    # The client sets no timeout on this request. This pool's thread does not keep the process alive.
    with ThreadPool(1) as pool:
        listing = pool.apply_async(huggingface_hub.list_repo_files, [source], {"revision": commit})
        listing.wait(_LISTING_SECONDS)
        if not listing.ready():
            raise TimeoutError("timed out")
        return frozenset(listing.get())


def _explain(error: BaseException) -> str:
    """Say what went wrong. The client reports most failures as a file that is not in the cache."""
    while isinstance(error, LocalEntryNotFoundError) and error.__cause__:
        error = error.__cause__
    if isinstance(error, OfflineModeIsEnabled):
        return "HF_HUB_OFFLINE is set"
    if status := getattr(getattr(error, "response", None), "status_code", None):
        if status == 404 and isinstance(error, EntryNotFoundError):
            return "the hub answered HTTP 404 (the repository lacks a file that every checkpoint has)"
        return f"the hub answered HTTP {status} ({_HTTP_ADVICE.get(status, 'try again later')})"
    return f"the request to the hub failed ({type(error).__name__}: {error})"


def _check_content(path: Path) -> None:
    with refusing(f"cannot read {path}"), path.open("rb") as file:
        start = file.read(len(_LFS_POINTER))
    if start == _LFS_POINTER:
        raise InputError(f"{path} is a Git LFS pointer, not the file itself; run `git lfs pull` there")


def _hash_files(folder: Path, names: Sequence[str]) -> str:
    """Hash the files in separate blocks, so that every core helps."""

    def digest(block: tuple[str, int]) -> bytes:
        name, start = block
        with (folder / name).open("rb") as file:
            file.seek(start)
            return name.encode() + hashlib.sha256(file.read(_HASH_BLOCK)).digest()

    blocks = [(name, at) for name in names for at in range(0, (folder / name).stat().st_size, _HASH_BLOCK)]
    with ThreadPoolExecutor() as pool:
        return hashlib.sha256(b"".join(pool.map(digest, blocks))).hexdigest()
