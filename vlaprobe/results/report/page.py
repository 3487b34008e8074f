"""Writes the report as a page that opens from disk."""

import json
import math
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from importlib.metadata import version
from pathlib import Path
from typing import TYPE_CHECKING

from vlaprobe.results.formatting import Row
from vlaprobe.results.html import fill
from vlaprobe.results.report.confusions import matrices
from vlaprobe.results.report.page_files import DATA, PAGE, replacing_page
from vlaprobe.results.run import Run
from vlaprobe.results.tables import details

if TYPE_CHECKING:
    from vlaprobe.results.report.browser import Browser

_VIDEOS_AT_ONCE = 4  # each holds all its frames in memory
_MOST_TESTS = 300  # a few seconds of permutations; Holm's correction leaves more of them little power anyway


def write_page(
    groups: Sequence[Sequence[Run]],
    browser: "Browser",
    rows: Sequence[Row],
    notes: Sequence[str],
    folder: Path,
    videos: int,
    paths: int,
) -> Path:
    """Write the page of these groups of comparable runs into `folder`, and return its path."""
    runs = browser.runs
    with replacing_page(folder) as draft, ThreadPoolExecutor(_VIDEOS_AT_ONCE) as pool:
        browser.render(draft / DATA, videos, paths, pool)
        content = {
            "matrices": matrices(rows),
            "worst": details.worst_tables(rows),
            "breakdowns": details.detail_tables(rows),
            "probes": list(_probes(runs)),
            "comparisons": list(_comparisons(groups)),
            "runs": [_provenance(run) for run in runs],
            "version": version("vlaprobe"),
        }
        text = fill("page.html", rows, notes, **content, index=browser.write(draft / DATA))
        (draft / PAGE).write_text(text, encoding="utf-8", errors="replace")
    return folder / PAGE


def _probes(runs: Sequence[Run]) -> Iterator[Row]:
    from vlaprobe.results.probes.summary import Probes

    for run in runs:
        baseline = run.folder.experiment("baseline")
        probed = baseline.plan() if baseline.exists() else {}
        if splits := [one for one in probed if run.chosen_splits is None or one in run.chosen_splits]:
            probes = Probes(run.path, splits=splits)
            *figures, findings = probes.tables()
            yield {
                "folder": run.path,
                "findings": findings,
                "figures": figures,
                "warnings": probes.cautions(),
            }


def _comparisons(groups: Sequence[Sequence[Run]]) -> Iterator[Row]:
    """Yield what `compare` prints by default, worked out afresh so that it is never of older episodes."""
    from vlaprobe.results.compare import compare
    from vlaprobe.results.tables.comparisons import claims

    for runs in groups:
        policies, splits = sum(len(run.policies) for run in runs), len(runs[0].plan)
        tests = splits * math.comb(policies, 2) + policies * math.comb(splits, 2)
        head = {"folders": [run.path for run in runs], "tests": tests}
        if tests > _MOST_TESTS:
            yield head | {"tables": []}
        elif tests:
            found = compare(*runs)
            yield head | {
                "complete": found.complete,
                "claims": claims(found.table()),
                "tables": found.tables(),
            }


def _provenance(run: Run) -> Row:
    suite = run.settings.suite
    settings = run.settings.model_dump(mode="json") | {"suite": suite.name}
    settings["max_steps"] = settings["max_steps"] or "the default time limit"
    settings |= suite.options()
    if run.settings.recorded:  # the rest was the recording script's to choose
        settings = {key: settings[key] for key in ("suite", "mujoco")}
    outcome = run.results["outcome"].to_pylist()
    settings |= {
        "episodes": ", ".join(f"{split} {count}" for split, count in run.plan.items()),
        "verdicts": f"revision {run.revision}" if run.revision else "as run",
        "errors": outcome.count("error"),
        "missing": len(run.policies) * sum(run.plan.values()) - len(outcome),
    }
    return {
        "path": run.path,
        "suite": suite.name,
        "settings": dict(_flattened(settings)),
        "policies": {
            label: dict(
                _flattened(one.model_dump(include={"privileged", "vlaprobe", "opengl"}) | one.identity)
            )
            for label, one in run.policies.items()
        },
    }


def _flattened(values: Mapping[str, object], prefix: str = "") -> Iterator[tuple[str, str]]:
    for key, value in values.items():
        if isinstance(value, Mapping):
            yield from _flattened(value, f"{prefix}{key}.")
        elif value not in ([], None):
            yield prefix + key, value if isinstance(value, str) else json.dumps(value)
