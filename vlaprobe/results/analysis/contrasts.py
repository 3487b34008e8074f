"""Tests differences between policies and gaps between splits."""

import itertools
from collections.abc import Callable, Mapping, Sequence
from functools import partial

import numpy as np

from vlaprobe.core.arrays import Bools, Floats
from vlaprobe.core.suite import Suite
from vlaprobe.results.analysis import significance
from vlaprobe.results.analysis.cells import Cell, Hits
from vlaprobe.results.analysis.metrics import rate_metrics
from vlaprobe.results.formatting import Row
from vlaprobe.results.statistics import holm

LEVEL = 0.05
Cells = Mapping[str, Mapping[str, Cell]]  # by policy, then split


def policy_differences(cells: Cells, measure: str) -> list[Row]:
    """Test every two policies on every split, as one family of tests."""
    rows = [
        {"kind": "policies", "measure": measure, "first": first, "second": second, "split": split}
        | _difference(cell, cells[second][split], measure)
        for first, second in itertools.combinations(cells, 2)
        for split, cell in cells[first].items()
    ]
    return _with_claims(rows)


def split_gaps(cells: Cells, suite: Suite, measure: str) -> list[Row]:
    """Test every two splits for every policy, as one family of tests."""
    templates = {split: {one.template for one in said} for split, said in suite.instructions().items()}
    rows = [
        {"kind": "splits", "measure": measure, "first": first, "second": second, "policy": policy}
        | _gap(splits[first], splits[second], measure, paired=templates[first] == templates[second])
        for policy, splits in cells.items()
        for first, second in itertools.combinations(splits, 2)
    ]
    return _with_claims(rows)


def _difference(first: Cell, second: Cell, measure: str) -> Row:
    ours, theirs = first.trials(measure), second.trials(measure)
    both = (ours.counted | first.unresolved()) & (theirs.counted | second.unresolved())
    return {
        **_side("first", first, ours.hit, both & ours.counted),
        **_side("second", second, theirs.hit, both & theirs.counted),
        "unresolved": int((first.unresolved() | second.unresolved()).sum()),
        **_worst_case(partial(_paired_tests, first), first, second, measure),
    }


def _gap(first: Cell, second: Cell, measure: str, paired: bool) -> Row:
    return {
        **_side("first", first, *first.trials(measure)),
        **_side("second", second, *second.trials(measure)),
        "unresolved": int(first.unresolved().sum() + second.unresolved().sum()),
        **_worst_case(partial(_gap_tests, first, second, paired), first, second, measure),
    }


def _worst_case(tests: Callable[[Hits, Hits], Row], first: Cell, second: Cell, measure: str) -> Row:
    """Run the tests with errors and missing episodes in favour of each side in turn, and keep the weaker.

    `leader` is the side that is ahead in both cases, if one is. Values that depend on the case are None.
    """
    incomplete = first.unresolved().any() or second.unresolved().any()
    cases = [
        tests(
            first.trials_if(measure, unresolved_are_hits=for_first),
            second.trials_if(measure, unresolved_are_hits=not for_first),
        )
        for for_first in ((True, False) if incomplete else (True,))
    ]
    if any(case["difference"] is None for case in cases):
        return cases[0] | dict.fromkeys(("difference", "episode_p", "template_p", "leader"))
    signs = {np.sign(case["difference"]) for case in cases}
    leader = "first" if signs == {1} else "second" if signs == {-1} else None
    agreed = {key: value if value == cases[-1][key] else None for key, value in cases[0].items()}
    weakest = {key: max(case[key] for case in cases) for key in ("episode_p", "template_p")}
    return (
        agreed | (weakest if leader or not incomplete else dict.fromkeys(weakest, 1.0)) | {"leader": leader}
    )


def _paired_tests(cell: Cell, first: Hits, second: Hits) -> Row:
    both = first.counted & second.counted
    wins = np.array(cell.by_template(both & first.hit & ~second.hit))
    losses = np.array(cell.by_template(both & second.hit & ~first.hit))
    n, won, lost = int(both.sum()), int(wins.sum()), int(losses.sum())
    margins = (wins - losses).astype(float)
    return {
        "only_first": won,
        "only_second": lost,
        **_template_wins(margins),
        "difference": (won - lost) / n if n else None,
        "episode_p": significance.paired_episodes(won, lost) if n else None,
        "template_p": significance.paired_templates(margins) if n else None,
    }


def _gap_tests(first_cell: Cell, second_cell: Cell, paired: bool, first: Hits, second: Hits) -> Row:
    ours, theirs = _template_rates(first_cell, first), _template_rates(second_cell, second)
    if paired:
        ours, theirs = ({key: rates[key] for key in sorted(ours.keys() & theirs)} for rates in (ours, theirs))
    left, right = np.array(list(ours.values())), np.array(list(theirs.values()))
    row = _template_wins(left - right if paired else None)
    if not (ours and theirs):
        return row | dict.fromkeys(("difference", "episode_p", "template_p"))
    hits, counts = ([int(marks.sum()) for marks in pair] for pair in zip(first, second, strict=True))
    return row | {
        "difference": float(left.mean() - right.mean()),
        "episode_p": significance.unpaired_episodes(hits, counts),
        "template_p": (
            significance.paired_templates(left - right)
            if paired
            else significance.unpaired_templates(left, right)
        ),
    }


def _template_rates(cell: Cell, trials: Hits) -> dict[int, float]:
    hits, counts = map(cell.by_template, trials)
    return {number: hits[number] / n for number, n in enumerate(counts) if n}


def _side(name: str, cell: Cell, hit: Bools, counted: Bools) -> Row:
    return {
        f"{name}_hits": int((hit & counted).sum()),
        f"{name}_n": int((counted | cell.unresolved()).sum()),
        f"{name}_templates": sum(map(bool, cell.by_template(counted | cell.unresolved()))),
        **rate_metrics(name, cell, hit, counted),
    }


def _template_wins(margins: Floats | None) -> Row:
    """Count the templates on which each side did better, where they are paired."""
    if margins is None:
        return {"paired": False, "templates_won": None, "templates_lost": None}
    return {
        "paired": True,
        "templates_won": int((margins > 0).sum()),
        "templates_lost": int((margins < 0).sum()),
    }


def _with_claims(rows: Sequence[Row]) -> list[Row]:
    tested = [row for row in rows if row["template_p"] is not None]
    for level in ("episode", "template"):
        for row in rows:
            row[f"{level}_p_holm"] = None
        for row, adjusted in zip(tested, holm([row[f"{level}_p"] for row in tested]), strict=True):
            row[f"{level}_p_holm"] = adjusted
    return [row | _claim(row) for row in rows]


def _claim(row: Row) -> Row:
    """Return the level of evidence, and the `better` side if the test over templates supports one."""
    if row["template_p"] is None:
        return {"evidence": "untested", "better": None}
    if row["template_p_holm"] <= LEVEL:
        return {"evidence": "templates", "better": row[row["leader"]]}
    if row["episode_p_holm"] <= LEVEL:
        return {"evidence": "these_instructions", "better": None}
    return {"evidence": "incomplete" if row["unresolved"] else "none", "better": None}
