"""Conformance tests for adapters and for benchmarks, to call from any test runner."""

from vlaprobe.testing.benchmark import assert_benchmark_conforms
from vlaprobe.testing.policy import assert_conforms

__all__ = ["assert_benchmark_conforms", "assert_conforms"]
