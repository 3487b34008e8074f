"""Counts everything for one policy on one split. docs/tables.md defines each key."""

from collections import Counter
from collections.abc import Collection, Mapping

import numpy as np

from vlaprobe.core.arrays import Bools
from vlaprobe.core.suite import Suite
from vlaprobe.evaluate.attribution import OUTCOMES
from vlaprobe.results.analysis.bias import position_bias
from vlaprobe.results.analysis.cells import ROLES, Cell
from vlaprobe.results.analysis.error_kinds import error_kinds
from vlaprobe.results.formatting import Row
from vlaprobe.results.statistics import chance_corrected, template_interval, wilson

DETAILS = (
    "object_confusion",
    "destination_confusion",
    "mix_ups",
    "error_kinds",
    "by_template",
    "by_word",
    "by_pair",
    "by_chore",
    "bias",
)


def summarise(cell: Cell, suite: Suite, split: str) -> Row:
    """Return every count and rate of one policy on one split."""
    info = suite.describe(split, len(cell))
    options = {"object": list(info.objects), "destination": list(info.destinations)}
    targets, places, held_out = info.object_choices, info.destination_choices, info.only_held_out
    by_kind = _breakdown(cell, {"chore": "chore"}) if info.task_kinds else []
    chores = sorted(by_kind, key=lambda entry: info.task_kinds.index(entry["chore"]))
    bias = [] if cell.unresolved().any() else position_bias(cell, info)
    return {
        **_outcomes(cell),
        "several_steps": bool(cell.known("due_object").any()),
        "held_out_pairs": held_out,
        **_grounding(cell, "object", "destination", targets),
        **_grounding(cell, "destination", "object", places),
        **_control(cell),
        "success_chance": None if chores else 1 / (targets * places),
        "causes": _causes(cell),
        "error_kinds": error_kinds(cell["cause"][cell["outcome"] == "error"], cell["instruction"]),
        **{f"{role}_confusion": _confusion(cell, role, options[role]) for role in ROLES},
        "mix_ups": _mix_ups(cell),
        "by_template": _breakdown(cell, {"template": "template"}),
        "by_word": [
            {"role": role} | entry
            for role in ROLES
            for entry in _breakdown(cell, {"named": role, "words": f"{role}_words"})
        ],
        "by_pair": _breakdown(cell, {role: role for role in ROLES}),
        "by_chore": chores,
        "bias": bias,
    }


def rate_metrics(name: str, cell: Cell, hit: Bools, counted: Bools) -> Row:
    """Return a rate with both intervals. With errors or missing episodes there is no rate.

    Those are not a fair sample to leave out: the low ends take them all as misses, and the high ends as hits.
    """
    unknown, hit = cell.unresolved(), hit & counted
    counts, least, most = map(cell.by_template, (counted | unknown, hit, hit | unknown))
    n = sum(counts)
    return {
        f"{name}_rate": sum(least) / n if n and least == most else None,
        f"{name}_low": wilson(sum(least), n)[0],
        f"{name}_high": wilson(sum(most), n)[1],
        f"{name}_template_low": template_interval(least, counts)[0],
        f"{name}_template_high": template_interval(most, counts)[1],
    }


def _count(marked: Bools) -> int:
    return int(np.count_nonzero(marked))


def _outcomes(cell: Cell) -> Row:
    counts = Counter(cell["outcome"].tolist())
    success, resolved = cell.trials("success")
    everything = np.ones(len(cell), bool)
    return {
        "n": len(cell),
        **{outcome: counts[outcome] for outcome in (*OUTCOMES, "missing")},
        **rate_metrics("success", cell, success, resolved),
        "templates": sum(map(bool, cell.by_template(everything))),
    }


def _choices(cell: Cell, role: str) -> Row:
    right, shown = cell.trials(role)
    return {f"{role}_right": _count(right), f"{role}_shown": _count(shown)}


def _grounding(cell: Cell, role: str, other: str, options: float) -> Row:
    right, shown = cell.trials(role)
    metrics = rate_metrics(role, cell, right, shown)
    rate, low, high = (metrics[f"{role}_{key}"] for key in ("rate", "template_low", "template_high"))
    inputs, targets = (cell.due(half)[shown].tolist() for half in (other, role))
    return {
        **_choices(cell, role),
        **metrics,
        f"{role}_score": None if rate is None else chance_corrected(rate, options),
        f"{role}_score_template_low": chance_corrected(low, options),
        f"{role}_score_template_high": chance_corrected(high, options),
        f"{role}_chance": 1 / options,
        f"{role}_other_half": None if rate is None else _best_predictor_accuracy(inputs, targets),
    }


def _best_predictor_accuracy(inputs: list[str], targets: list[str]) -> float:
    """Return the best accuracy of any function from the inputs to the targets."""
    best: dict[str, int] = {}
    for (given, _), count in Counter(zip(inputs, targets, strict=True)).most_common():
        best.setdefault(given, count)
    return sum(best.values()) / len(inputs)


def _control(cell: Cell) -> Row:
    done, tried = cell.trials("carried_out")
    chose_wrongly = cell.chose_wrongly()
    failed, had_destination = cell["outcome"] == "control", cell.known("chosen_destination")
    return {
        "carried_out": _count(done),
        "goals_chosen": _count(tried),
        **rate_metrics("carried_out", cell, done, tried),
        "wrong_goals_carried_out": _count(done & chose_wrongly),
        "wrong_goals_chosen": _count(tried & chose_wrongly),
        "control_with_destination": _count(failed & had_destination),
        "control_without_destination": _count(failed & ~had_destination),
        "success_after_wrong_choice": _count(cell.trials("success").hit & chose_wrongly),
    }


def _causes(cell: Cell) -> dict[str, dict[str, int]]:
    """Return the causes of each outcome that occurred, commonest first."""
    counts = Counter(zip(cell["outcome"].tolist(), cell["cause"].tolist(), strict=True)).most_common()
    causes = {
        outcome: {cause or "": count for (kind, cause), count in counts if kind == outcome}
        for outcome in OUTCOMES
        if outcome != "success"
    }
    return {outcome: found for outcome, found in causes.items() if found}


def _confusion(cell: Cell, role: str, options: Collection[str]) -> list[Row]:
    """Return what was chosen for each entity that was named. The three parts add up to its episodes."""
    counts = Counter(zip(cell.due(role).tolist(), cell[f"chosen_{role}"].tolist(), strict=True))
    unresolved = Counter(cell.due(role)[cell.unresolved()].tolist())
    named = {name for name, _ in counts}
    return [
        {
            "named": name,
            "chosen": {option: counts[name, option] for option in options},
            "no_choice": counts[name, None] - unresolved[name],
            "unresolved": unresolved[name],
        }
        for name in options
        if name in named
    ]


def _mix_ups(cell: Cell) -> list[Row]:
    """Return what grounding failures chose in place of what, commonest first."""
    failed = cell["outcome"] == "grounding"
    counts = Counter(
        (role, named, chosen)
        for role in ROLES
        for named, chosen in zip(cell.due(role)[failed], cell[f"chosen_{role}"][failed], strict=True)
        if chosen not in (None, named)
    )
    return [
        {"role": role, "named": named, "chosen": chosen, "n": n}
        for (role, named, chosen), n in counts.most_common()
    ]


def _breakdown(cell: Cell, columns: Mapping[str, str]) -> list[Row]:
    """Return counts for each group. `columns` maps each key of an entry to the column to group by."""
    return [
        dict(zip(columns, values, strict=True))
        | _outcomes(part)
        | _choices(part, "object")
        | _choices(part, "destination")
        for values, part in cell.groups(*columns.values())
    ]
