"""Experiments that change one thing in an episode, to confirm why a policy fails."""

from vlaprobe.evaluate.probes.findings import Finding
from vlaprobe.evaluate.probes.probing import probe
from vlaprobe.evaluate.probes.results import Probes, open_probes

__all__ = ["Finding", "Probes", "open_probes", "probe"]
