"""Policies, suites and benchmarks that other installed packages offer through entry points."""

from importlib.metadata import entry_points
from typing import Any, Literal

from vlaprobe.core.errors import InputError

Kind = Literal["policies", "suites", "benchmarks"]


def plugins(kind: Kind) -> dict[str, str]:
    """Return each plugin's name and its `module:attribute`. Nothing is imported."""
    return {point.name: point.value for point in sorted(entry_points(group=f"vlaprobe.{kind}"), key=str)}


def load_plugin(kind: Kind, name: str) -> Any:
    """Import a plugin, or refuse with the reason."""
    points = {point.value: point for point in entry_points(group=f"vlaprobe.{kind}", name=name)}
    if len(points) > 1:
        raise InputError(f"several plugins are named {name!r} ({', '.join(sorted(points))}); uninstall one")
    (point,) = points.values()
    try:
        return point.load()
    except Exception as error:
        raise InputError(
            f"cannot load the plugin {name} ({point.value}): {type(error).__name__}: {error}"
        ) from error
