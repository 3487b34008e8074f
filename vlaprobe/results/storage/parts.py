"""Episodes as Parquet rows: what was asked, the verdict, and the trace with its arrays flattened."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from vlaprobe.core.episode import EpisodeSpec
from vlaprobe.core.policy import NO_PARSE, Intent
from vlaprobe.core.task import Goal
from vlaprobe.core.trace import Trace
from vlaprobe.evaluate.attribution import Verdict, rules_in_force
from vlaprobe.scenes.tabletop.skills import Attempt, Skill

Judged = tuple[EpisodeSpec, Trace, Verdict]
RULES = b"vlaprobe.rules"  # in the metadata of a part or a revision
_TEXT, _FLOATS = pa.string(), pa.list_(pa.float32())

KEY = pa.schema({"policy": _TEXT, "split": _TEXT, "index": pa.int64()})
TASK = pa.schema(
    dict.fromkeys(
        ("instruction", "template", "object_words", "destination_words", "object", "destination"), _TEXT
    )
    | {"steps": pa.int64(), "clipped": pa.int64(), "layout": _FLOATS}
    | {"chore": _TEXT, "skills": pa.list_(_TEXT)}
)
VERDICT = pa.schema(
    dict.fromkeys(("outcome", "cause", "chosen_object", "chosen_destination", "basis", "evidence"), _TEXT)
    | {"carried_out": pa.bool_()}
    | dict.fromkeys(("failed_subgoal", "due_object", "due_destination"), _TEXT)
)
_TRACE_VALUES = pa.schema(
    {
        "goal": pa.list_(pa.list_(_TEXT)),
        "objects": pa.list_(_TEXT),
        "destinations": pa.list_(_TEXT),
        "step_seconds": pa.float64(),
        "success": pa.bool_(),
        "ending": _TEXT,
        "intent": pa.list_(_TEXT),  # null if none was stated, empty for NO_PARSE
        "error": _TEXT,
        "ordered": pa.bool_(),
        "boxes": pa.list_(_TEXT),
        "lids": _FLOATS,
        "walls": _FLOATS,
        "to_shut": pa.list_(_TEXT),
        "attempts": pa.list_(
            pa.struct({"text": _TEXT, "frame": pa.int64(), "skill": pa.list_(_TEXT), "obstacle": _TEXT})
        ),
    }
)
_TRACE_ARRAYS = (
    "object_sizes",
    "regions",
    "actions",
    "hand",
    "opening",
    "object_poses",
    "contacts",
    "joints",
)
SUMMARY = pa.unify_schemas([KEY, TASK, VERDICT])
LOCATION = pa.schema({"part": _TEXT, "row": pa.int64()})  # where an episode's trace is
REVISION = pa.unify_schemas([KEY, LOCATION, VERDICT])
_VALUES = pa.unify_schemas([SUMMARY, _TRACE_VALUES])
# Columns that the first releases did not write. They read as null there.
ADDED = [
    _VALUES.field(name)
    for name in (
        *("chore", "skills", "failed_subgoal", "due_object", "due_destination"),
        *("ordered", "boxes", "lids", "to_shut", "attempts", "walls"),
    )
]


def to_table(label: str, results: Sequence[Judged]) -> pa.Table:
    rows: list[dict[str, Any]] = [
        vars(trace)
        | vars(verdict)
        | vars(episode.instruction)
        | episode.instruction.goal._asdict()
        | {
            "policy": label,
            "split": episode.split,
            "index": episode.index,
            "instruction": episode.instruction.text,
            "layout": episode.layout.ravel().tolist(),
            "goal": trace.goal,
            "intent": () if trace.intent is NO_PARSE else trace.intent,
            "chore": episode.task.kind,
            "skills": [attempt.text for attempt in trace.attempts] or None,
            "attempts": [attempt._asdict() for attempt in trace.attempts],
            "lids": None if trace.lids is None else trace.lids.ravel(),
        }
        for episode, trace, verdict in results
    ]
    table = pa.Table.from_pylist(rows, _VALUES)
    for name in _TRACE_ARRAYS:
        arrays = [row[name].ravel() for row in rows]
        offsets = np.cumsum([0, *map(len, arrays)])
        table = table.append_column(name, pa.ListArray.from_arrays(offsets, np.concatenate(arrays)))
    return table.replace_schema_metadata({RULES: rules_in_force()})


def to_traces(table: pa.Table) -> Iterator[Trace]:
    """The inverse of `to_table`, for the traces."""
    arrays = {name: table[name].combine_chunks() for name in _TRACE_ARRAYS}
    for number, row in enumerate(table.select([*_TRACE_VALUES.names, "steps", "clipped"]).to_pylist()):
        flat = {name: column[number].values.to_numpy(zero_copy_only=False) for name, column in arrays.items()}
        frames, count = len(flat["opening"]), len(row["objects"])
        shapes = {
            "object_sizes": (count, 3),
            "regions": (-1, 5),
            "actions": (frames - 1, -1) if frames > 1 else (0, 7),
            "hand": (frames, 6),
            "opening": (frames,),
            "object_poses": (frames, count, 7),
            "contacts": (frames, count, 2),
            "joints": (frames, -1),
        }
        values: dict[str, Any] = row | {name: array.reshape(shapes[name]) for name, array in flat.items()}
        values |= {
            "goal": tuple(Goal(*pair) for pair in row["goal"]),
            "objects": tuple(row["objects"]),
            "destinations": tuple(row["destinations"]),
            "intent": _intent(row["intent"]),
            "ordered": bool(row["ordered"]),
            "boxes": tuple(row["boxes"] or ()),
            "lids": np.array(row["lids"], np.float32).reshape(frames, -1) if row["lids"] else None,
            "walls": None if row["walls"] is None else np.array(row["walls"], np.float32),
            "to_shut": tuple(row["to_shut"] or ()),
            "attempts": tuple(map(_attempt, row["attempts"] or ())),
        }
        yield Trace(**values)


def _attempt(stored: dict[str, Any]) -> Attempt:
    return Attempt(**stored)._replace(skill=stored["skill"] and Skill(*stored["skill"]))


def _intent(stored: list[str] | None) -> Intent:
    if stored is None:
        return None
    return Goal(*stored) if stored else NO_PARSE
