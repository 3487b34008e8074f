"""Checks that the version of MuJoCo leaves LIBERO's scenes as its checkpoints know them."""

import re

_LAST_UNCHANGED = (3, 3, 2)
_FIRST_UNSETTLED = (3, 4)


def mujoco_problem(version: str) -> str | None:
    """Return a sentence on how this version changes LIBERO, or None if it does not."""
    numbers = tuple(map(int, re.findall(r"\d+", version)[:3]))
    if numbers <= _LAST_UNCHANGED:
        return None
    change = "draws LIBERO's floor darker than in its training data"
    if numbers >= _FIRST_UNSETTLED:
        change += " and lets objects slide off their starting places"
    return f"MuJoCo {version} {change}, so scores do not compare with published ones."


def mujoco_error(problem: str, option: str) -> str:
    """Return the error message for a `problem`, which names the `option` that overrides it."""
    return (
        f"{problem} Install mujoco==3.3.2 in LIBERO's environment, or add {option} to go ahead all the same."
    )
