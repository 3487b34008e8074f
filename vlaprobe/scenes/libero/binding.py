"""Finds the MuJoCo model, sites and bodies that a trace needs in a LIBERO environment."""

from collections.abc import Sequence
from typing import Any

_ON_AN_OBJECT = 0.03  # LIBERO's `On` holds this near to the lower object's centre


def sensor_arguments(inner: Any, objects: Sequence[str], destinations: Sequence[str]) -> dict[str, Any]:
    """Return the arguments of `Sensors`. A reset may rebuild the model, so call this again after each."""
    model, prefix = inner.sim.model._model, inner.robots[0].gripper.naming_prefix
    bodies = {name: model.body(number).name for name, number in inner.obj_body_id.items()}
    return {
        "model": model,
        "data": inner.sim.data._data,
        "hand": f"{prefix}grip_site",
        "fingers": (f"{prefix}leftfinger", f"{prefix}rightfinger"),
        "objects": {name: bodies[name] for name in objects},
        "destinations": {
            name: (bodies[name], _ON_AN_OBJECT) if name in bodies else name for name in destinations
        },
    }


def all_hold(inner: Any, conditions: Sequence[Sequence[str]]) -> bool:
    """Return whether every one of these BDDL conditions holds now."""
    return all(inner._eval_predicate(condition) for condition in conditions)
