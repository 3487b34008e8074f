"""Where a LIBERO environment keeps the things that a trace needs."""

from collections.abc import Sequence
from typing import Any

_ON_AN_OBJECT = 0.03  # LIBERO's `On` holds this near to the lower object's centre


def parts_of(inner: Any, objects: Sequence[str], destinations: Sequence[str]) -> dict[str, Any]:
    """The arguments of `Sensors`. Every reset may rebuild the model, so ask again after each."""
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
    return all(inner._eval_predicate(condition) for condition in conditions)
