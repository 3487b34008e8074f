"""Workers on a Ray cluster that is already running."""

import logging
import socket
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import Future
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any
from urllib.parse import urlsplit

from vlaprobe.adapters.loading import needing
from vlaprobe.core.errors import InputError
from vlaprobe.evaluate.distributed.pool import Resources

with needing("ray", "--ray"):
    import ray

_CONNECT_SECONDS = 10


@contextmanager
def on_cluster(address: str, workers: int | None) -> Iterator[list[Resources]]:
    """Join a cluster, and yield each replica's resources. A program that has joined one stays on it."""
    if address in ("", "local"):
        raise InputError("--ray takes a running cluster's HOST:PORT, or auto; for one machine, use --gpus")
    with ExitStack() as stack:
        if not ray.is_initialized():
            try:
                _check_reachable(address)
                ray.init(address=address, logging_level=logging.WARNING)
            except (OSError, ValueError, RuntimeError) as error:
                raise InputError(f"cannot join the Ray cluster at {address}: {error}") from error
            stack.callback(ray.shutdown)
        nodes = [node["Resources"] for node in ray.nodes() if node["Alive"]]
        count, cores, gpus = replicas_for(nodes, workers)
        yield [Resources(partial(_Actor, cores, gpus), cores)] * count


def _check_reachable(address: str) -> None:
    """Ray itself tries a wrong address again for many minutes."""
    if (url := urlsplit(address if "://" in address else f"//{address}")).port:
        socket.create_connection((url.hostname, url.port), _CONNECT_SECONDS).close()


def replicas_for(nodes: Sequence[Mapping[str, float]], workers: int | None) -> tuple[int, int, int]:
    """Return how many replicas, and the cores and GPUs of each: one for each GPU, or else for each node."""
    sizes = [(int(node.get("CPU", 0)), int(node.get("GPU", 0))) for node in nodes if node.get("CPU", 0) >= 1]
    if with_gpus := [(cpus, gpus) for cpus, gpus in sizes if gpus]:
        cores = workers or max(1, min(cpus // gpus for cpus, gpus in with_gpus))
        count = sum(min(gpus, cpus // cores) for cpus, gpus in with_gpus)
    else:
        cores = workers or min((cpus for cpus, _ in sizes), default=1)
        count = sum(cpus // cores for cpus, _ in sizes)
    if not count:
        raise InputError(f"no node of the Ray cluster has the {cores} cores for a replica")
    return count, cores, int(bool(with_gpus))


class _Host:
    def call(self, function: Callable[..., Any], *args: object) -> Any:
        return function(*args)


class _Actor:
    def __init__(self, cores: int, gpus: int) -> None:
        self._handle = ray.remote(_Host).options(num_cpus=cores, num_gpus=gpus).remote()

    def submit(self, function: Callable[..., Any], *args: object) -> Future[Any]:
        future: Future[Any] = self._handle.call.remote(function, *args).future()
        return future

    def stop(self) -> None:
        ray.kill(self._handle)
