"""Shortcuts that the probes' tests share."""

from support import CUBES

import vlaprobe as vp
from vlaprobe.adapters.scripted import ScriptedPolicy

QUIET = {"workers": 1, "progress": False}


def probe(policy, suite=CUBES, **options):
    return vp.probe(policy, suite, **{"split": "train", "episodes": 18} | QUIET | options)


def found(result, fault):
    return {(one.kind, *one.about) for one in result.findings if one.fault == fault}


def figure(result, measure, **keys):
    (row,) = (r for r in result.table() if r["measure"] == measure and keys.items() <= r.items())
    return row


class Counts(ScriptedPolicy):
    """The oracle. It counts the episodes that it starts, and raises `trouble(text)` if there is any."""

    started = 0

    def trouble(self, text):
        return None

    def understand(self, text, truth):
        if error := self.trouble(text):
            raise error
        self.started += 1
        return truth
