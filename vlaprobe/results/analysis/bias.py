"""Measures whether choices follow positions rather than words."""

from collections.abc import Mapping

import numpy as np

from vlaprobe.core.arrays import Floats, Ints
from vlaprobe.core.suite import SplitInfo
from vlaprobe.results.analysis.cells import Cell
from vlaprobe.results.formatting import Row
from vlaprobe.results.statistics import wilson
from vlaprobe.scenes.robots.end_effector import EE_START_POSE


def position_bias(cell: Cell, info: SplitInfo) -> list[Row]:
    """Return how often the choice was the object nearest the gripper, or the one farthest to either side."""
    if info.destination_centres is None:
        return []
    places = cell["layout"][..., :2]
    sideways = info.destination_centres[:, 1]
    objects = {
        "nearest": -np.linalg.norm(places - EE_START_POSE[:2], axis=-1),
        "leftmost": places[..., 1],
        "rightmost": -places[..., 1],
    }
    sideways = np.broadcast_to(sideways, (len(cell), len(sideways)))
    destinations = {"leftmost": sideways, "rightmost": -sideways}
    return [
        *_biases(cell, "object", list(info.objects), objects),
        *_biases(cell, "destination", list(info.destinations), destinations),
    ]


def _biases(cell: Cell, role: str, options: list[str], rankings: Mapping[str, Floats]) -> list[Row]:
    """Return a row for each `(episodes, options)` ranking, whose highest a biased policy would choose."""
    shown = cell.trials(role).counted
    number = {name: position for position, name in enumerate(options)}
    named, chosen = (
        np.array([number[name] for name in column[shown].tolist()], int)
        for column in (cell.due(role), cell[f"chosen_{role}"])
    )
    return [
        {"role": role, "toward": toward} | _bias(ranking[shown], named, chosen)
        for toward, ranking in rankings.items()
    ]


def _bias(ranking: Floats, named: Ints, chosen: Ints) -> Row:
    n, options = ranking.shape
    favoured = ranking == ranking.max(axis=1, keepdims=True)
    took, was_named = favoured[np.arange(n), chosen], favoured[np.arange(n), named]
    wrong = chosen != named
    mistakes = int(wrong.sum())
    # A mistake that ignores places takes any of the options that were not named.
    favoured_distractors = (favoured.sum(axis=1) - was_named)[wrong]
    low, high = wilson(int(took.sum()), n)
    return {
        "taken": int(took.sum()),
        "shown": n,
        "low": low,
        "high": high,
        "chance": float(favoured.mean()) if n else None,
        "named": int(was_named.sum()),
        "taken_wrongly": int(took[wrong].sum()),
        "wrong": mistakes,
        "wrong_chance": float(favoured_distractors.mean() / (options - 1)) if mistakes else None,
    }
