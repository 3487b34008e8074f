"""Builds traces from frames, and takes out of them what rendering needs."""

from dataclasses import replace
from typing import Any

import numpy as np

from vlaprobe.core.arrays import Bools, Floats
from vlaprobe.core.env import Frame, SceneInfo
from vlaprobe.core.env import positions as positions
from vlaprobe.core.episode import EpisodeSpec
from vlaprobe.core.task import NO_GOAL
from vlaprobe.core.trace import Trace as Trace

_PER_FRAME = ("hand", "opening", "object_poses", "contacts", "joints", "satisfied", "render_states")


def make_trace(
    episode: EpisodeSpec, scene: SceneInfo, frames: Frame, actions: Floats, **result: Any
) -> Trace:
    """Return the trace of `frames`, whose arrays have a row for each. `result` has its other fields."""
    task, openings = episode.task, () if frames.articulations is None else frames.articulations.T
    if result["error"] is not None:
        result["error"] = storable(result["error"])
    return Trace(
        goal=() if episode.instruction.goal == NO_GOAL else task.steps,
        ordered=task.ordered,
        predicates=task.predicates,
        objects=scene.objects,
        object_sizes=scene.object_sizes.astype(np.float32),
        destinations=scene.destinations,
        regions=scene.regions[:, :5].astype(np.float32),
        walls=None if scene.low_walls else scene.regions[:, 5].astype(np.float32),
        actions=actions.astype(np.float32),
        hand=frames.ee_pose.astype(np.float32),
        opening=np.array(frames.gripper, np.float32),
        joints=frames.joints.astype(np.float32),
        object_poses=frames.object_poses.astype(np.float32),
        contacts=frames.contacts.astype(bool),
        articulations={
            name: np.array(one, np.float32) for name, one in zip(scene.articulations, openings, strict=True)
        },
        satisfied=None if frames.predicates is None else frames.predicates.astype(bool),
        render_states=None if frames.render_state is None else frames.render_state.astype(float),
        **result,
    )


def measured_actions(ee_poses: Floats, opens: Bools) -> Floats:
    """Return the end effector's motions as Bridge actions, with these gripper commands."""
    unwrapped = np.hstack([ee_poses[:, :3], np.unwrap(ee_poses[:, 3:], axis=0)])
    return np.column_stack([np.diff(unwrapped, axis=0), opens])


def render_states(trace: Trace) -> Floats | None:
    """Return each frame's render state, or None if the trace was stored without."""
    if trace.render_states is None and trace.joints.size:
        return positions(trace.joints, trace.object_poses)
    return trace.render_states


def cut(trace: Trace, start: int, stop: int) -> Trace:
    """Return the frames from `start` up to `stop`, with the actions between them."""
    arrays = {name: array[start:stop] for name in _PER_FRAME if (array := getattr(trace, name)) is not None}
    openings = {name: one[start:stop] for name, one in trace.articulations.items()}
    return replace(trace, actions=trace.actions[start : stop - 1], articulations=openings, **arrays)


def finite_prefix(trace: Trace) -> Trace:
    """Return the trace up to the first frame that cannot be rendered, as when the physics blew up."""
    poses = np.hstack([trace.hand, positions(trace.joints, trace.object_poses)])
    return cut(trace, 0, max(int(np.isfinite(poses).all(axis=1).cumprod().sum()), 1))


def storable(text: str) -> str:
    """Escape lone surrogates, as from a file name that is not UTF-8, since Parquet takes none."""
    return text.encode(errors="backslashreplace").decode()
