"""Finds a benchmark by its name or file. No other module outside a benchmark's folder imports it."""

import inspect
import os
import pkgutil
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Annotated, Any

from pydantic import Discriminator, Tag

from vlaprobe.core.benchmark import Benchmark
from vlaprobe.core.errors import InputError, UnknownNameError
from vlaprobe.core.suite import Suite
from vlaprobe.plugins import load_plugin, plugins
from vlaprobe.scenes.libero import STEP_LIMITS
from vlaprobe.scenes.tabletop.benchmark import Tabletop
from vlaprobe.scenes.tabletop.suite import TabletopSuite
from vlaprobe.scenes.tabletop.suite_files import built_in_suites, read_suite
from vlaprobe.scenes.task_suite import TaskSuite

LIBERO_STEP_LIMITS = STEP_LIMITS
SuiteSource = str | os.PathLike[str] | Suite | Benchmark


def _kind_of(suite: object) -> str:
    listed = "simulator" in suite if isinstance(suite, dict) else isinstance(suite, TaskSuite)
    return "listed" if listed else "tabletop"


# The type of a suite in a run folder or a dataset.
StoredSuite = Annotated[
    Annotated[TabletopSuite, Tag("tabletop")] | Annotated[TaskSuite, Tag("listed")], Discriminator(_kind_of)
]


def load_benchmark(source: SuiteSource, **options: object) -> Benchmark:
    """Return the benchmark that `--suite` names.

    Args:
        source: The name of a built-in benchmark or of a plugin, a TOML or CSV file of a tabletop suite, or
            a suite or a benchmark that is already loaded.
        **options: Options such as `robot` or `any_mujoco`. One that the benchmark does not take is refused,
            unless it is None or False.

    Example:
        >>> benchmark = vp.load_benchmark("cubes", robot="panda")
        >>> env = benchmark.make_env("train", 4, "bridge", 5.0, 1)
    """
    given = {name: value for name, value in options.items() if value is not None}
    name, make = _factory(source.suite if isinstance(source, Tabletop) and any(given.values()) else source)
    accepted = inspect.signature(make).parameters
    for option in (option for option in given if option not in accepted and given[option]):
        raise InputError(f"{name} takes no --{option.replace('_', '-')}")
    benchmark = make(**{option: value for option, value in given.items() if option in accepted})
    if isinstance(source, TaskSuite) and vars(source) != vars(benchmark.suite):
        raise InputError(f"the installed {name} has other tasks than these")
    return benchmark


def load_suite(source: SuiteSource) -> Any:
    """Return the splits and instructions of a benchmark, which every command takes as its `suite`."""
    return load_benchmark(source).suite


def benchmark_names() -> tuple[list[str], list[str]]:
    """Return the names of the benchmarks that load without a simulator, and those of all the others."""
    tabletop = [*{**built_in_suites(), **plugins("suites")}]
    return tabletop, [
        name for name in {**LIBERO_STEP_LIMITS, **plugins("benchmarks")} if name not in tabletop
    ]


def _factory(source: SuiteSource) -> tuple[str, Callable[..., Benchmark]]:
    if isinstance(source, Benchmark):
        return source.suite.name, lambda: source
    if isinstance(source, TabletopSuite):
        return source.name, partial(Tabletop, source)
    if isinstance(source, Suite):
        if isinstance(source, TaskSuite) and source.recorded:
            raise InputError(
                f"{source.name} was recorded in a simulation of your own, which vlaprobe cannot start"
            )
        if source.name not in benchmark_names()[1]:  # a folder may name an installed plugin, but never a file
            raise InputError(f"the benchmark {source.name} is not installed")
        return _factory(source.name)
    name = os.fspath(source)
    if name in built_in_suites():
        return _factory(read_suite(built_in_suites()[name]))
    if name in LIBERO_STEP_LIMITS:
        return name, partial(pkgutil.resolve_name("vlaprobe.scenes.libero.benchmark:Libero"), name)
    if name in plugins("suites"):
        if not isinstance(offered := load_plugin("suites", name), Path | Suite):
            raise InputError(f"the plugin {name} is neither a pathlib.Path nor a Suite")
        return _factory(offered)
    if name in plugins("benchmarks"):
        if not (inspect.isclass(kind := load_plugin("benchmarks", name)) and issubclass(kind, Benchmark)):
            raise InputError(f"the plugin {name} is not a subclass of vp.Benchmark")
        return name, kind
    path = Path(os.path.expanduser(name))
    if not path.suffix and not path.is_file():
        tabletop, others = benchmark_names()
        raise UnknownNameError("suite", name, [*tabletop, *others, "or a .toml or .csv file"])
    return _factory(read_suite(source))
