"""Divides success by the oracle's, which leaves out what the controller cannot do for anyone."""

from collections.abc import Sequence

from vlaprobe.results.formatting import Row


def with_normalised(rows: Sequence[Row], oracle: str | None) -> list[Row]:
    """Return the rows with `success_normalised`, which is None unless the row and the oracle are complete."""
    bounds = {row["split"]: row["success_rate"] for row in rows if row["policy"] == oracle}
    return [
        row | {"success_normalised": _share(row["success_rate"], bounds.get(row["split"]))} for row in rows
    ]


def _share(rate: float | None, bound: float | None) -> float | None:
    return rate / bound if rate is not None and bound else None
