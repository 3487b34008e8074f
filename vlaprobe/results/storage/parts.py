"""Episodes as Parquet rows: what was asked, the verdict, and the trace with its arrays flattened."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from vlaprobe.core.arrays import Floats
from vlaprobe.core.episode import EpisodeSpec
from vlaprobe.core.geometry import heading
from vlaprobe.core.task import NO_PARSE, Goal, Intent, Predicate, Task
from vlaprobe.core.trace import Attempt, Skill, Trace, Verdict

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
        "predicates": pa.list_(pa.list_(_TEXT)),
        "satisfied": pa.list_(pa.bool_()),
        "policy_actions": pa.list_(pa.float64()),
        "render_states": pa.list_(pa.float64()),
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
_OPTIONAL_ARRAYS = ("lids", "walls", "satisfied", "policy_actions", "render_states")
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
        *("predicates", "satisfied", "policy_actions", "render_states"),
    )
]


def to_table(label: str, results: Sequence[Judged], rules: str) -> pa.Table:
    """Return a row for each episode. `rules` is the version of the judge that gave the verdicts."""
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
            "layout": _layout(episode, trace).ravel(),
            "goal": trace.goal,
            "boxes": trace.boxes,
            "to_shut": trace.to_shut if trace.articulations else (),
            "intent": () if trace.intent is NO_PARSE else trace.intent,
            "chore": episode.instruction.task and episode.instruction.task.kind,
            "skills": [attempt.text for attempt in trace.attempts] or None,
            "attempts": [attempt._asdict() for attempt in trace.attempts],
        }
        | {
            name: None if (array := getattr(trace, name)) is None else array.ravel()
            for name in _OPTIONAL_ARRAYS
        }
        for episode, trace, verdict in results
    ]
    table = pa.Table.from_pylist(rows, _VALUES)
    for name in _TRACE_ARRAYS:
        arrays = [row[name].ravel() for row in rows]
        offsets = np.cumsum([0, *map(len, arrays)])
        table = table.append_column(name, pa.ListArray.from_arrays(offsets, np.concatenate(arrays)))
    return table.replace_schema_metadata({RULES: rules})


def to_traces(table: pa.Table) -> Iterator[Trace]:
    """Yield the trace of each row."""
    arrays = {name: table[name].combine_chunks() for name in _TRACE_ARRAYS + _OPTIONAL_ARRAYS}
    scalars = table.select(
        [*(name for name in _TRACE_VALUES.names if name not in arrays), "steps", "clipped"]
    )
    for number, row in enumerate(scalars.to_pylist()):
        stored = {name: column[number].values for name, column in arrays.items()}
        frames, count = len(stored["opening"]), len(row["objects"])
        shapes = {
            "object_sizes": (count, 3),
            "regions": (-1, 5),
            "actions": (-1, 7),
            "opening": (frames,),
            "object_poses": (frames, count, 7),
            "contacts": (frames, count, 2),
            "walls": (-1,),
            "policy_actions": (row["steps"], -1) if row["steps"] else (0, 7),
        }
        for name, flat in stored.items():
            row[name] = (
                None
                if flat is None
                else flat.to_numpy(zero_copy_only=False).reshape(shapes.get(name, (frames, -1)))
            )
        boxes, lids, to_shut = row.pop("boxes") or (), row.pop("lids"), row.pop("to_shut") or ()
        goal = tuple(Goal(*pair) for pair in row["goal"])
        predicates = row["predicates"] or Task.placing(*goal, shut=to_shut).predicates
        row |= {
            "goal": goal,
            "predicates": tuple(Predicate(*one) for one in predicates),
            "objects": tuple(row["objects"]),
            "destinations": tuple(row["destinations"]),
            "intent": _intent(row["intent"]),
            "ordered": bool(row["ordered"]),
            "articulations": {name: lids[:, column] for column, name in enumerate(boxes)},
            "attempts": tuple(map(_attempt, row["attempts"] or ())),
        }
        yield Trace(**row)


def _layout(episode: EpisodeSpec, trace: Trace) -> Floats:
    """Return where the objects started, which an edit may have changed."""
    if not (episode.edits and episode.layout.size):
        return episode.layout.astype(np.float32)
    return np.column_stack([trace.object_poses[0, :, :2], heading(trace.object_poses[0, :, 3:])])


def _attempt(stored: dict[str, Any]) -> Attempt:
    return Attempt(**stored)._replace(skill=stored["skill"] and Skill(*stored["skill"]))


def _intent(stored: list[str] | None) -> Intent:
    if stored is None:
        return None
    return Goal(*stored) if stored else NO_PARSE
