"""Measures the judge on scripted policies whose intent is known, and hidden from it."""

from vlaprobe.evaluate.calibration.generate import Sample, samples
from vlaprobe.evaluate.calibration.labels import Shown

__all__ = ["Sample", "Shown", "samples"]
