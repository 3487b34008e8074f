"""A worker in LIBERO's own environment, as this process sees it."""

import multiprocessing
import os
import subprocess
import sys
import tempfile
import weakref
from collections.abc import Iterator
from contextlib import contextmanager
from typing import IO, Any

import vlaprobe
from vlaprobe.core.errors import InputError

INSTALL_STEPS = """\
LIBERO needs MuJoCo 3.3.2, so give it an environment of its own:
  python3.11 -m venv libero-env
  libero-env/bin/pip install hf-libero==0.1.6 mujoco==3.3.2
  export LIBERO_PYTHON=$PWD/libero-env/bin/python
It downloads its assets from the Hugging Face hub when it builds its first scene.
It needs OpenGL: set MUJOCO_GL=egl, or without a GPU MUJOCO_GL=osmesa (Debian's libosmesa6)."""
_PATIENCE_SECONDS = 1800.0  # the first scene may download LIBERO's assets
_LAST_WORDS = 2000  # bytes
# This package alone is lent to the worker. Its parent folder would bring our NumPy and MuJoCo along.
_PROGRAM = """
import importlib.util, sys
spec = importlib.util.spec_from_file_location("vlaprobe", sys.argv[1])
sys.modules["vlaprobe"] = importlib.util.module_from_spec(spec)
from vlaprobe.scenes.libero.env import serve
serve(int(sys.argv[2]))
"""
_ONE_THREAD = dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "LP_NUM_THREADS"), "1")


class WorkerError(RuntimeError):
    """LIBERO broke. The first line says how, and further lines may hold a traceback."""


def interpreter() -> str:
    return os.path.expanduser(os.environ.get("LIBERO_PYTHON") or sys.executable)


@contextmanager
def required() -> Iterator[None]:
    """Around a first use of LIBERO: a failure is a refusal, with the steps to install it."""
    try:
        yield
    except WorkerError as error:
        which = "LIBERO_PYTHON" if os.environ.get("LIBERO_PYTHON") else "LIBERO_PYTHON is not set"
        cause = str(error).partition("\n")[0]
        raise InputError(f"{interpreter()} ({which}) cannot run LIBERO: {cause}\n{INSTALL_STEPS}") from error


class Process:
    """It starts with the first call, and again after a failure. It ends when this object is dropped."""

    def __init__(self) -> None:
        self._stop: weakref.finalize[Any, Any] | None = None

    def call(self, method: str, *arguments: object) -> Any:
        try:
            if not (self._stop and self._stop.alive):
                self._launch()
            self._pipe.send((method, arguments))
            if not self._pipe.poll(_PATIENCE_SECONDS):
                raise TimeoutError(f"no answer in {_PATIENCE_SECONDS:.0f} s")
            result, failure = self._pipe.recv()
        except (EOFError, ConnectionError):
            failure = self._last_words()
        except OSError as error:
            failure = error.strerror or str(error)
        if failure is not None:
            self.close()
            raise WorkerError(failure)
        return result

    def close(self) -> None:
        if self._stop:
            self._stop()

    def _launch(self) -> None:
        self._pipe, theirs = multiprocessing.Pipe()
        with theirs:
            self._log = tempfile.TemporaryFile()  # noqa: SIM115 (closed by `_end`)
            self._child = subprocess.Popen(
                [interpreter(), "-c", _PROGRAM, vlaprobe.__file__, str(theirs.fileno())],
                stdin=subprocess.DEVNULL,  # or LIBERO's first import asks a question
                stdout=self._log,
                stderr=self._log,
                pass_fds=[theirs.fileno()],
                env=_ONE_THREAD | dict(os.environ),
                start_new_session=True,  # Ctrl-C is for the run, and must not turn episodes into errors
            )
        self._stop = weakref.finalize(self, _end, self._child, self._log)

    def _last_words(self) -> str:
        status = self._child.wait()
        self._log.seek(max(self._log.seek(0, os.SEEK_END) - _LAST_WORDS, 0))
        printed = self._log.read().decode(errors="replace").strip()
        raised = status == 1 and printed.rpartition("\n")[2]
        return f"{raised or f'its process ended with status {status}'}\n{printed}"


def _end(child: "subprocess.Popen[bytes]", log: IO[bytes]) -> None:
    child.kill()
    child.wait()
    log.close()
