"""`report`: one or more run folders side by side. Their episodes are never pooled."""

import os
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path

from vlaprobe.core.errors import InputError
from vlaprobe.results.formatting import Row
from vlaprobe.results.run import Run, Source, distinct_labels, open_all
from vlaprobe.results.storage.conflicts import opengl_backends
from vlaprobe.results.tables import outcomes

Place = str | os.PathLike[str] | None


class Report:
    def __init__(self, runs: list[Run]) -> None:
        self.runs = runs
        # Folders that hold the same episodes under the same settings, and so can be compared.
        self.groups: list[list[Run]] = []
        for run in runs:
            if group := next((group for group in self.groups if _comparable(group, run)), None):
                group.append(run)
            else:
                self.groups.append([run])
        self.labels = distinct_labels(runs, always=len(self.groups) > 1)

    def table(self) -> list[Row]:
        """Return one dict for each policy and split of each folder."""
        return self._rows

    def report(self, format: str = "table", details: bool = False) -> str:
        """Return the tables as `table`, `md`, `csv`, `latex` or `json`. `details` adds the long ones."""
        return outcomes.report(self._rows, format, details, self.notes)

    def html(self, out: Place = None, *, videos: int = 1, paths: int = 5000) -> Path:
        """Write the page into `out`, by default the first folder's `report`, and return its `index.html`.

        `videos` is for each cause of each policy and split. `paths` is how many episodes get a top view.
        """
        from vlaprobe.results.report.browser import Browser
        from vlaprobe.results.report.page import write_page

        if min(videos, paths) < 0:
            raise InputError(f"videos and paths are 0 or more, not {videos} and {paths}")
        return write_page(
            self.groups,
            Browser(self.runs, self.labels),
            self._rows,
            self.notes,
            self._folder(out),
            videos,
            paths,
        )

    def figures(self, format: str = "pdf", out: Place = None) -> list[Path]:
        """Write the figures as `pdf`, `svg` or `png` into `out`, by default the first folder's `report`."""
        from vlaprobe.results.report.plots import write_figures

        return write_figures(self._rows, self._folder(out), format)

    @property
    def complete(self) -> bool:
        """Whether every policy has a result, not an error, for every episode."""
        return all(run.complete for run in self.runs)

    @property
    def notes(self) -> list[str]:
        if len(self.groups) == 1:
            return []
        groups = "; ".join(" and ".join(str(run.path) for run in group) for group in self.groups)
        return [
            f"NOT COMPARABLE: these hold different episodes or have different settings: {groups}. "
            "`compare` shows how settings differ, and --split takes only some splits."
        ]

    def __str__(self) -> str:
        return self.report()

    def _repr_html_(self) -> str:
        from vlaprobe.results.html import fill

        return fill("notebook.html", self._rows, self.notes)

    @cached_property
    def _rows(self) -> list[Row]:
        return [
            row | {"policy": labels[row["policy"]]}
            for run, labels in zip(self.runs, self.labels, strict=True)
            for row in run.table()
        ]

    def _folder(self, out: Place) -> Path:
        return self.runs[0].path / "report" if out is None else Path(os.path.expanduser(out))


def report(*runs: Source, revision: int | None = None, split: str | Sequence[str] | None = None) -> Report:
    """Open run folders together, for tables, figures or a page. `split` takes only some splits."""
    return Report(open_all(runs, revision, split))


def _comparable(group: Sequence[Run], run: Run) -> bool:
    # As text, since the order of a suite's objects decides its layouts.
    ours, theirs = ((one.plan, one.settings.model_dump_json()) for one in (group[0], run))
    records = (record for one in [*group, run] for record in one.policies.values())
    return ours == theirs and len(opengl_backends(records)) <= 1
