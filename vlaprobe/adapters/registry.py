"""The built-in policies, by name. Nothing is imported until one is used."""

import importlib
from typing import Any, NamedTuple

from vlaprobe.core.errors import InputError
from vlaprobe.plugins import plugins


class Entry(NamedTuple):
    """Where a built-in policy or model is defined, and how it is typed."""

    location: str  # module:Class, of a Policy or a Parser
    summary: str
    source: str | None = None  # what follows the colon, if anything
    extra: str | None = None  # the optional dependencies that it needs
    needs_source: bool = True

    @property
    def loads_checkpoint(self) -> bool:
        """Whether its weights are in files whose hash it records, unlike a script's or a server's."""
        return self.extra in ("vla", "lerobot")

    def imported(self, package: str) -> Any:
        """Import the class from this package."""
        module, _, class_name = self.location.partition(":")
        return getattr(importlib.import_module(f"{package}.{module}"), class_name)

    def usage(self, name: str) -> str:
        """Return how it is typed."""
        if not self.source:
            return name
        return f"{name}:{self.source}" if self.needs_source else f"{name}[:{self.source}]"

    def check_source(self, name: str, source: str) -> None:
        """Refuse a source that it does not take, or the lack of one that it needs."""
        if source and not self.source:
            raise InputError(f"{name} takes no source")
        if self.source and self.needs_source and not source:
            raise InputError(f"write {self.usage(name)}")


POLICIES = {
    "oracle": Entry("scripted:ScriptedPolicy", "the scripted controller, told the true goal"),
    "keyword": Entry("parsers:KeywordParser", "looks for colour and destination words"),
    "nb-joint": Entry("parsers:JointBayesParser", "naive Bayes, one class for each training pair"),
    "nb-factored": Entry("parsers:FactoredBayesParser", "naive Bayes, an object and a destination head"),
    "embedding": Entry(
        "embedding:EmbeddingParser", "the nearest training instruction, by MiniLM", extra="vla"
    ),
    "reference": Entry(
        "reference:ReferencePolicy", "a small network trained on cubes", "FOLDER", "vla", needs_source=False
    ),
    "expert": Entry("planner:Expert", "a planner that follows the scene's expert"),
    "vp2": Entry("vp2.planners:VP2", "a language model that plans from pixels", "FOLDER", "vla"),
    "ignore": Entry("vp2.planners:Ignore", "a language model that plans blind", "FOLDER", "vla"),
    "captions": Entry("vp2.planners:Captions", "one that plans from a captioner's text", "FOLDER", "vla"),
    "saycan": Entry("vp2.planners:SayCan", "a blind one, weighed by affordances", "FOLDER", "vla"),
    "saycan-few-shot": Entry("vp2.few_shot:FewShotSayCan", "likewise, with a prompted T5", "FOLDER", "vla"),
    "octo": Entry("octo:OctoPolicy", "an Octo checkpoint", "FOLDER_OR_HUB_ID", "vla"),
    "openvla": Entry("openvla:OpenVLAPolicy", "an OpenVLA checkpoint", "FOLDER_OR_HUB_ID", "vla"),
    "openvla-oft": Entry("openvla:OpenVLAOFTPolicy", "an OpenVLA-OFT checkpoint", "FOLDER_OR_HUB_ID", "vla"),
    "lerobot": Entry("lerobot:LeRobotPolicy", "a LeRobot checkpoint", "FOLDER_OR_HUB_ID", "lerobot"),
    "openpi": Entry(
        "remote.openpi:OpenPiPolicy", "an openpi server, or vlaprobe serve", "ws://HOST:PORT", "remote"
    ),
    "vla-eval": Entry("remote.vla_eval:VlaEvalPolicy", "a vla-eval model server", "ws://HOST:PORT", "remote"),
    "openvla-rest": Entry(
        "remote.openvla_rest:OpenVLARestPolicy", "OpenVLA's deploy.py", "http://HOST:PORT", "remote"
    ),
}


def usage() -> dict[str, str]:
    """Return how each kind of policy is typed, and what it is."""
    built_in = {entry.usage(name): entry.summary for name, entry in POLICIES.items()}
    added = {name: f"a plugin: {home}" for name, home in plugins("policies").items() if name not in POLICIES}
    return built_in | added | {"FILE.py:NAME": "your own Policy, Parser or function"}
