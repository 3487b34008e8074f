"""Runs each environment in a process of its own, whose interpreter needs nothing of vlaprobe's installed."""

import multiprocessing
import os
import subprocess
import sys
import tempfile
import threading
import weakref
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO, Any

from vlaprobe.core.errors import SimulatorError
from vlaprobe.scenes.subprocess_worker import send
from vlaprobe.scenes.vector_env import EnvList

_TIMEOUT_SECONDS = 1800.0  # a first scene may download the simulator's assets
_LOG_TAIL_BYTES = 2000
# This package alone is lent to the worker. Its parent folder would bring our NumPy and MuJoCo along.
_PROGRAM = """
import importlib.util, sys
spec = importlib.util.spec_from_file_location("vlaprobe", sys.argv[1])
sys.modules["vlaprobe"] = importlib.util.module_from_spec(spec)
from vlaprobe.scenes.subprocess_worker import serve
serve(int(sys.argv[2]), sys.argv[3])
"""
_PACKAGE = Path(__file__).parents[1] / "__init__.py"
_ONE_THREAD = dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "LP_NUM_THREADS"), "1")


class EnvProcess:
    """One environment's process. It starts with the first call, and ends when this object is dropped."""

    def __init__(self, env_class: str, python: str) -> None:
        self._env_class, self._python, self._turn = env_class, python, threading.Lock()
        self._stop: weakref.finalize[Any, Any] | None = None

    def call(self, method: str, *arguments: object) -> Any:
        """Call a method of the environment. After a `SimulatorError`, the next call starts a new process."""
        with self._turn:
            failure: str | None = "it was interrupted"  # which would leave an answer in the pipe
            try:
                if not (self._stop and self._stop.alive):
                    self._launch()
                send(self._pipe, (method, arguments))
                if not self._pipe.poll(_TIMEOUT_SECONDS):
                    raise TimeoutError(f"no answer in {_TIMEOUT_SECONDS:.0f} s")
                result, failure = self._pipe.recv()
            except (EOFError, ConnectionError):
                failure = self._log_tail()
            except OSError as error:
                failure = error.strerror or str(error)
            finally:
                if failure is not None and self._stop:
                    self._stop()
        if failure is not None:
            raise SimulatorError(failure)
        return result

    def _launch(self) -> None:
        self._pipe, theirs = multiprocessing.Pipe()
        with theirs:
            self._log = tempfile.TemporaryFile()  # noqa: SIM115 (closed by `_end`)
            self._child = subprocess.Popen(
                [self._python, "-c", _PROGRAM, _PACKAGE, str(theirs.fileno()), self._env_class],
                stdin=subprocess.DEVNULL,  # a simulator's first import may ask a question
                stdout=self._log,
                stderr=self._log,
                pass_fds=[theirs.fileno()],
                env=_ONE_THREAD | dict(os.environ),
                start_new_session=True,  # Ctrl-C is for the run, and must not turn episodes into errors
            )
        self._stop = weakref.finalize(self, _end, self._child, self._log)

    def _log_tail(self) -> str:
        status = self._child.wait()
        self._log.seek(max(self._log.seek(0, os.SEEK_END) - _LOG_TAIL_BYTES, 0))
        printed = self._log.read().decode(errors="replace").strip()
        raised = status == 1 and printed.rpartition("\n")[2]
        return f"{raised or f'its process ended with status {status}'}\n{printed}"


def _end(child: "subprocess.Popen[bytes]", log: IO[bytes]) -> None:
    child.kill()
    child.wait()
    log.close()


class EnvProcesses:
    """Keeps processes of one kind of environment between uses, since simulators are slow to start.

    Args:
        env_class: An `Env`, as `module:Class`. The other interpreter must be able to import it.
        python: That interpreter. The default is this one.
    """

    def __init__(self, env_class: str, python: str = sys.executable) -> None:
        self._arguments = env_class, python
        self.idle: list[EnvProcess] = []

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), self._arguments

    def take(self) -> EnvProcess:
        """Return an idle process, or a new one. Append it to `idle` when it is no longer needed."""
        with suppress(IndexError):  # several threads may take at once
            return self.idle.pop()
        return EnvProcess(*self._arguments)

    @contextmanager
    def borrowed(self) -> Iterator[EnvProcess]:
        """Lend one process for the length of a block."""
        yield (process := self.take())
        self.idle.append(process)


class SubprocessVectorEnv(EnvList):
    """Runs `num_envs` environments in `processes`, of which `threads` work at once."""

    def __init__(
        self, processes: EnvProcesses, num_envs: int, action_space: str, control_hz: float, threads: int
    ) -> None:
        self._processes, self._taken = processes, [processes.take() for _ in range(num_envs)]
        super().__init__(self._taken, action_space, control_hz, threads)

    def close(self) -> None:
        super().close()
        self._processes.idle += self._taken
        self._taken.clear()
