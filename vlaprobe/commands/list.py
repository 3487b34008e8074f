"""`list`: the names of the policies and the suites."""

from typing import Any

from vlaprobe.adapters.registry import usage
from vlaprobe.plugins import plugins
from vlaprobe.scenes.registry import LIBERO_STEP_LIMITS, benchmark_names, load_suite


def available() -> dict[str, dict[str, Any]]:
    """Return the `policies`, the `suites` with each split's size, `libero`'s step limits, and `benchmarks`.

    The last are the plugins, with where each is defined. No simulator is started.
    """
    suites = {
        name: {split: len(listed) for split, listed in load_suite(name).instructions().items()}
        for name in benchmark_names()[0]
    }
    return {
        "policies": usage(),
        "suites": suites,
        "libero": dict(LIBERO_STEP_LIMITS),
        "benchmarks": plugins("benchmarks"),
    }
