"""A process for each of this machine's GPUs."""

import multiprocessing
import os
import signal
import subprocess
import threading
from collections.abc import Callable
from concurrent.futures import BrokenExecutor, Future, ProcessPoolExecutor
from functools import partial
from multiprocessing.connection import Connection
from typing import Any

from vlaprobe.core.errors import InputError
from vlaprobe.evaluate.distributed.pool import Resources
from vlaprobe.evaluate.rollout.runner import available_cores
from vlaprobe.records import reading


def on_gpus(count: int, workers: int | None) -> list[Resources]:
    """Return the first `count` visible GPUs, which share `workers` cores."""
    if count > len(visible := _visible()):
        raise InputError(f"--gpus {count} is more than the {len(visible)} that this process can see")
    cores = max(1, (workers or available_cores()) // count)
    return [Resources(partial(_Process, gpu), cores) for gpu in visible[:count]]


def _visible() -> list[str]:
    if (listed := os.environ.get("CUDA_VISIBLE_DEVICES")) is None:
        with reading("--gpus needs NVIDIA GPUs, and nvidia-smi or CUDA_VISIBLE_DEVICES to list them"):
            query = ["nvidia-smi", "--query-gpu=uuid", "--format=csv,noheader"]
            answer = subprocess.run(query, capture_output=True, text=True, check=False)
        listed = "" if answer.returncode else answer.stdout
    return [gpu for gpu in listed.replace(",", " ").split() if gpu != "-1"]


class _Process:
    def __init__(self, gpu: str) -> None:
        context = multiprocessing.get_context("spawn")  # CUDA does not survive a fork
        far_end, self._lifeline = context.Pipe(duplex=False)
        self._executor = ProcessPoolExecutor(1, context, partial(_initialise, gpu, far_end))

    def submit(self, function: Callable[..., Any], *args: object) -> Future[Any]:
        try:
            return self._executor.submit(function, *args)
        except BrokenExecutor as error:  # it died while idle
            failed: Future[Any] = Future()
            failed.set_exception(error)
            return failed

    def stop(self) -> None:
        self._lifeline.close()
        self._executor.shutdown(wait=False)


def _initialise(gpu: str, lifeline: Connection) -> None:
    def leave_with_parent() -> None:
        """Even a parent that is killed closes its end, so no orphan keeps the GPU."""
        lifeline.poll(None)
        os._exit(0)

    os.environ["CUDA_VISIBLE_DEVICES"] = gpu
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent handles Ctrl-C
    threading.Thread(target=leave_with_parent, daemon=True).start()
