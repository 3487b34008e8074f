"""Tells why a vision-language-action policy failed: grounding or control."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from vlaprobe.adapters.functions import policy as policy
    from vlaprobe.adapters.loading import load as load
    from vlaprobe.adapters.parsers import Parser as Parser
    from vlaprobe.adapters.planner import Planner as Planner
    from vlaprobe.adapters.planner import PlanObservation as PlanObservation
    from vlaprobe.adapters.policy import NO_PARSE as NO_PARSE
    from vlaprobe.adapters.policy import Observation as Observation
    from vlaprobe.adapters.policy import Policy as Policy
    from vlaprobe.adapters.policy import Reply as Reply
    from vlaprobe.adapters.registry import available as available
    from vlaprobe.adapters.scaffold import new as new
    from vlaprobe.adapters.serving import serve as serve
    from vlaprobe.errors import InputError as InputError
    from vlaprobe.errors import RunStoppedError as RunStoppedError
    from vlaprobe.evaluate.audit import suite as suite
    from vlaprobe.evaluate.calibration import calibrate as calibrate
    from vlaprobe.evaluate.comparing import compare as compare
    from vlaprobe.evaluate.export import scene as scene
    from vlaprobe.evaluate.language import parse as parse
    from vlaprobe.evaluate.libero.wrapper import record_libero as record_libero
    from vlaprobe.evaluate.merging import merge as merge
    from vlaprobe.evaluate.preflight.checking import check as check
    from vlaprobe.evaluate.probes import open_probes as open_probes
    from vlaprobe.evaluate.probes import probe as probe
    from vlaprobe.evaluate.recording.recorder import Recorder as Recorder
    from vlaprobe.evaluate.rejudging import attribute as attribute
    from vlaprobe.evaluate.report.replaying import replay as replay
    from vlaprobe.evaluate.report.reporting import report as report
    from vlaprobe.evaluate.results import Run as Run
    from vlaprobe.evaluate.results import open as open
    from vlaprobe.evaluate.running import run as run
    from vlaprobe.scenes.goal import Goal as Goal
    from vlaprobe.scenes.suite import load_suite as load_suite
    from vlaprobe.train.dataset.making import demos as demos
    from vlaprobe.train.fitting import fit as fit

# Imported on first use, so that `--help` and programs that need one part start quickly.
_HOMES = {
    "Goal": "scenes.goal",
    "InputError": "errors",
    "NO_PARSE": "adapters.policy",
    "Observation": "adapters.policy",
    "Parser": "adapters.parsers",
    "PlanObservation": "adapters.planner",
    "Planner": "adapters.planner",
    "Policy": "adapters.policy",
    "Recorder": "evaluate.recording.recorder",
    "Reply": "adapters.policy",
    "Run": "evaluate.results",
    "RunStoppedError": "errors",
    "attribute": "evaluate.rejudging",
    "available": "adapters.registry",
    "calibrate": "evaluate.calibration",
    "check": "evaluate.preflight.checking",
    "compare": "evaluate.comparing",
    "demos": "train.dataset.making",
    "fit": "train.fitting",
    "load": "adapters.loading",
    "load_suite": "scenes.suite",
    "merge": "evaluate.merging",
    "new": "adapters.scaffold",
    "open": "evaluate.results",
    "open_probes": "evaluate.probes",
    "parse": "evaluate.language",
    "policy": "adapters.functions",
    "probe": "evaluate.probes",
    "record_libero": "evaluate.libero.wrapper",
    "replay": "evaluate.report.replaying",
    "report": "evaluate.report.reporting",
    "run": "evaluate.running",
    "scene": "evaluate.export",
    "serve": "adapters.serving",
    "suite": "evaluate.audit",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'vlaprobe' has no attribute {name!r}")
    return getattr(importlib.import_module(f"vlaprobe.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return sorted(_HOMES)
