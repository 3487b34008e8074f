"""Parses arguments and prints, and does nothing else. Each module adds its commands to `main`."""

from vlaprobe.cli import adapters, evaluate, results, suites, train
from vlaprobe.cli.common import main

__all__ = ["adapters", "evaluate", "main", "results", "suites", "train"]
