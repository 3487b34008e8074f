"""A progress bar with time left, on standard error."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from rich import progress
from rich.console import Console
from rich.table import Column


@contextmanager
def progress_bar(
    label: str, total: int, *, unit: str = "episodes", shown: bool = True
) -> Iterator[Callable[[int, float], None]]:
    """Yields a function of the units done so far and the progress of those under way."""
    with progress.Progress(
        progress.TextColumn(
            "{task.description}", markup=False, table_column=Column(no_wrap=True, max_width=30)
        ),
        progress.BarColumn(),
        progress.TextColumn("{task.fields[done]}/{task.total} " + unit),
        progress.TimeRemainingColumn(elapsed_when_finished=True),
        console=Console(stderr=True),
        disable=not shown,
        refresh_per_second=4,
        speed_estimate_period=600,
    ) as bar:
        task = bar.add_task(label, total=total, done=0)
        yield lambda done, under_way: bar.update(task, completed=min(done + under_way, total), done=done)
