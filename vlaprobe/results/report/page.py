"""The report as a page that opens from disk, and its top as a notebook shows it."""

import json
import math
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from importlib.metadata import version
from pathlib import Path
from typing import TYPE_CHECKING

from jinja2 import Environment, FileSystemLoader, StrictUndefined

from vlaprobe.assets import ASSETS
from vlaprobe.results.analysis.findings import FAILURES, METHOD
from vlaprobe.results.report.confusions import matrices
from vlaprobe.results.report.page_files import DATA, PAGE, replacing_page
from vlaprobe.results.report.palette import LOOKS
from vlaprobe.results.run import Run
from vlaprobe.results.tables import details, outcomes
from vlaprobe.results.tables.content import Row, interval, percent
from vlaprobe.results.tables.formats import one_line, printable
from vlaprobe.scenes.task_suite import TaskSuite

if TYPE_CHECKING:
    from vlaprobe.commands.report import Report

_VIDEOS_AT_ONCE = 4  # each holds all its frames in memory
_MOST_TESTS = 300  # a few seconds of permutations; Holm's correction leaves more of them little power anyway

_templates = Environment(
    loader=FileSystemLoader(ASSETS / "report"),
    autoescape=True,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
_templates.policies["json.dumps_kwargs"] = {"separators": (",", ":")}
_templates.filters |= {"percent": percent, "one_line": one_line, "printable": printable}
_templates.globals |= {"looks": LOOKS, "failures": FAILURES, "method": METHOD, "interval": interval}


def notebook_view(rows: Sequence[Row], notes: Sequence[str] = ()) -> str:
    """Findings, bars and the main tables, with no script."""
    return _templates.get_template("notebook.html").render(_top(rows, notes))


def write_page(report: "Report", folder: Path, videos: int, paths: int) -> Path:
    from vlaprobe.results.report.browser import Browser

    rows, browser = report.table(), Browser(report)
    with replacing_page(folder) as draft, ThreadPoolExecutor(_VIDEOS_AT_ONCE) as pool:
        browser.draw(draft / DATA, videos, paths, pool)
        content = _top(rows, report.notes) | {
            "matrices": matrices(rows),
            "worst": details.worst_tables(rows),
            "breakdowns": details.detail_tables(rows),
            "probes": list(_probes(report.runs)),
            "comparisons": list(_comparisons(report.groups)),
            "runs": [_provenance(run) for run in report.runs],
            "version": version("vlaprobe"),
        }
        text = _templates.get_template("page.html").render(content, index=browser.write(draft / DATA))
        (draft / PAGE).write_text(text, encoding="utf-8", errors="replace")
    return folder / PAGE


def _top(rows: Sequence[Row], notes: Sequence[str]) -> Row:
    policies: dict[str, list[Row]] = {}
    for row in rows:
        policies.setdefault(row["policy"], []).append(row)
    return {"rows": rows, "policies": policies, "notes": notes, "tables": outcomes.outcome_tables(rows)}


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
    """What `compare` prints by default. It is worked out afresh, so it is never of older episodes."""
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
    if not isinstance(suite, TaskSuite):
        settings |= suite.scene.model_dump(include={"robot", "renderer", "meshes"})
    elif suite.recorded:  # the rest was the recording script's to choose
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
