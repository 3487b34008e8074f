"""Differences between policies and gaps between splits, with the claims that they support."""

import itertools
from collections.abc import Mapping, Sequence

import numpy as np

from vlaprobe.arrays import Bools, Floats
from vlaprobe.evaluate.analysis import significance
from vlaprobe.evaluate.analysis.cells import Cell
from vlaprobe.evaluate.analysis.figures import rate_figures
from vlaprobe.evaluate.statistics import holm
from vlaprobe.evaluate.tables.content import Row
from vlaprobe.scenes.external import ExternalSuite
from vlaprobe.scenes.suite import Suite

LEVEL = 0.05
Cells = Mapping[str, Mapping[str, Cell]]  # by policy, then split


def policy_differences(cells: Cells, measure: str) -> list[Row]:
    """Every two policies on every split, as one family of tests."""
    rows = [
        {"kind": "policies", "measure": measure, "first": first, "second": second, "split": split}
        | _difference(cell, cells[second][split], measure)
        for first, second in itertools.combinations(cells, 2)
        for split, cell in cells[first].items()
    ]
    return _with_claims(rows)


def split_gaps(cells: Cells, suite: Suite | ExternalSuite, measure: str) -> list[Row]:
    """Every two splits for every policy, as one family of tests."""
    templates = {split: {one.template for one in said} for split, said in suite.instructions().items()}
    rows = [
        {"kind": "splits", "measure": measure, "first": first, "second": second, "policy": policy}
        | _gap(splits[first], splits[second], measure, paired=templates[first] == templates[second])
        for policy, splits in cells.items()
        for first, second in itertools.combinations(splits, 2)
    ]
    return _with_claims(rows)


def _difference(first: Cell, second: Cell, measure: str) -> Row:
    (first_hit, first_counted), (second_hit, second_counted) = first.trials(measure), second.trials(measure)
    both = first_counted & second_counted
    wins = np.array(first.by_template(both & first_hit & ~second_hit))
    losses = np.array(first.by_template(both & second_hit & ~first_hit))
    n, won, lost = int(both.sum()), int(wins.sum()), int(losses.sum())
    margins = (wins - losses).astype(float)
    return {
        **_side("first", first, first_hit, both),
        **_side("second", second, second_hit, both),
        "unresolved": int((first.unresolved() | second.unresolved()).sum()),
        "only_first": won,
        "only_second": lost,
        **_tally(margins),
        "difference": (won - lost) / n if n else None,
        "episode_p": significance.paired_episodes(won, lost) if n else None,
        "template_p": significance.paired_templates(margins) if n else None,
    }


def _gap(first: Cell, second: Cell, measure: str, paired: bool) -> Row:
    row: Row = {
        **_side("first", first, *first.trials(measure)),
        **_side("second", second, *second.trials(measure)),
        "unresolved": int(first.unresolved().sum() + second.unresolved().sum()),
    }
    ours, theirs = _template_rates(first, measure), _template_rates(second, measure)
    if paired:
        ours, theirs = ({key: rates[key] for key in sorted(ours.keys() & theirs)} for rates in (ours, theirs))
    left, right = np.array(list(ours.values())), np.array(list(theirs.values()))
    row |= _tally(left - right if paired else None)
    if not (ours and theirs):
        return row | dict.fromkeys(("difference", "episode_p", "template_p"))
    hits, counts = ([row[f"first_{key}"], row[f"second_{key}"]] for key in ("hits", "n"))
    return row | {
        "difference": float(left.mean() - right.mean()),
        "episode_p": significance.unpaired_episodes(hits, counts),
        "template_p": (
            significance.paired_templates(left - right)
            if paired
            else significance.unpaired_templates(left, right)
        ),
    }


def _template_rates(cell: Cell, measure: str) -> dict[int, float]:
    hits, counts = map(cell.by_template, cell.trials(measure))
    return {number: hits[number] / n for number, n in enumerate(counts) if n}


def _side(name: str, cell: Cell, hit: Bools, counted: Bools) -> Row:
    return {
        f"{name}_hits": int((hit & counted).sum()),
        f"{name}_n": int(counted.sum()),
        f"{name}_templates": sum(map(bool, cell.by_template(counted))),
        **rate_figures(name, cell, hit, counted),
    }


def _tally(margins: Floats | None) -> Row:
    """The templates on which each side did better, where they are paired."""
    if margins is None:
        return {"paired": False, "templates_won": None, "templates_lost": None}
    return {
        "paired": True,
        "templates_won": int((margins > 0).sum()),
        "templates_lost": int((margins < 0).sum()),
    }


def _with_claims(rows: Sequence[Row]) -> list[Row]:
    tested = [row for row in rows if row["difference"] is not None]
    for level in ("episode", "template"):
        for row in rows:
            row[f"{level}_p_holm"] = None
        for row, adjusted in zip(tested, holm([row[f"{level}_p"] for row in tested]), strict=True):
            row[f"{level}_p_holm"] = adjusted
    return [row | _claim(row) for row in rows]


def _claim(row: Row) -> Row:
    """`better` is named on the templates' evidence alone."""
    if row["difference"] is None:
        return {"evidence": "untested", "better": None}
    if row["template_p_holm"] <= LEVEL:
        return {"evidence": "templates", "better": row["first" if row["difference"] > 0 else "second"]}
    return {"evidence": "these_instructions" if row["episode_p_holm"] <= LEVEL else "none", "better": None}
