"""Measures the judge on scripted policies whose intent is known, and hidden from it."""

from vlaprobe.evaluate.calibration.generate import Sample, samples
from vlaprobe.evaluate.calibration.labels import Shown
from vlaprobe.evaluate.calibration.report import Calibration
from vlaprobe.evaluate.calibration.scoring import calibrate, score

__all__ = ["Calibration", "Sample", "Shown", "calibrate", "samples", "score"]
