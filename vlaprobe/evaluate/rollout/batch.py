"""Rolls out a batch of episodes in one vector environment. Each that ends is replaced at once."""

import logging
import math
import re
import traceback
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from vlaprobe.adapters.execution import Schedule
from vlaprobe.adapters.replies import ParsedReply, read_reply
from vlaprobe.adapters.scrubbing import without_keys
from vlaprobe.core.actions import ACTION_SPACES
from vlaprobe.core.arrays import Floats, Ints
from vlaprobe.core.benchmark import Benchmark
from vlaprobe.core.env import Faults, Frame, SceneInfo, positions
from vlaprobe.core.episode import EpisodeSpec
from vlaprobe.core.errors import InputError
from vlaprobe.core.observation import Observation
from vlaprobe.core.policy import Policy
from vlaprobe.core.task import NO_PARSE, Goal, Intent
from vlaprobe.core.trace import Attempt, Ending, Trace
from vlaprobe.evaluate.rollout.buffer import TrajectoryBuffer
from vlaprobe.evaluate.rollout.observations import EpisodeState, ObservationBuilder, ParallelMap
from vlaprobe.evaluate.rollout.resets import start_episodes
from vlaprobe.evaluate.trace import make_trace, measured_actions
from vlaprobe.scenes.subprocess_env import SubprocessVectorEnv

Finished = list[tuple[EpisodeSpec, Trace]]
_LARGEST_ACTION = 1e30  # sums and averages of such numbers are still finite
_OUT_OF_MEMORY = re.compile(
    "out ?of ?memory|MemoryError|RESOURCE_EXHAUSTED|ALLOC_FAILED|t allocate memory", re.IGNORECASE
)


@dataclass
class _Running:
    state: EpisodeState
    schedule: Schedule
    alone: bool  # it was in a call that raised, and is now asked in calls of its own
    queued: list[Floats] = field(default_factory=list)  # last action first
    steps: int = 0
    clipped: int = 0
    intent: Intent = None
    said_done: bool = False
    attempts: tuple[Attempt, ...] = ()
    ending: Ending | None = None  # set while objects settle
    settled: int = 0  # steps since then


class BatchRollout:
    """Steps `num_envs` environments with one policy.

    Args:
        act: Stands in for `policy.act`, for callers that watch it.
        next_episode: Returns the next episode to start, or None when there is no more.
    """

    def __init__(
        self,
        benchmark: Benchmark,
        split: str,
        policy: Policy,
        num_envs: int,
        *,
        max_steps: int,
        act: Callable[[Observation], object] | None = None,
        next_episode: Callable[[], EpisodeSpec | None] = lambda: None,
        threads: int = 1,
        parallel_map: ParallelMap = map,
    ) -> None:
        self._benchmark, self._policy, self._spec = benchmark, policy, benchmark.spec(split)
        self._max_steps, self._act, self._next_episode = max_steps, act or policy.act, next_episode
        self._space = ACTION_SPACES[policy.action_space]
        self.env = benchmark.make_env(split, num_envs, policy.action_space, policy.control_hz, threads)
        if isinstance(self.env, SubprocessVectorEnv) and self._spec.max_envs is None:
            raise InputError(
                f"{benchmark.suite.name} starts a process for each environment, so its EnvSpec needs max_envs"
            )
        self._settle_steps = math.ceil(self._spec.settle_seconds * policy.control_hz)
        self._buffer = TrajectoryBuffer.empty(num_envs, 1 + max_steps + self._settle_steps)
        self._observations = ObservationBuilder(benchmark, split, policy, self.env.render, parallel_map)
        self._num_envs = self._largest_call = num_envs
        self._running: dict[int, _Running] = {}
        self._finished: Finished = []

    def advance(self) -> Finished | None:
        """Run one control step, and return the episodes that it ended, or None once all work is done."""
        free = (env for env in range(self._num_envs) if env not in self._running)
        self.start(dict(zip(free, iter(self._next_episode, None), strict=False)))
        if not self._running and not self._finished:
            return None
        # Newcomers wait for the running chunks to end, which keeps every call full.
        if not any(one.queued for one in self._running.values()):
            waiting = [env for env, one in sorted(self._running.items()) if not one.ending]
            together = [env for env in waiting if not self._running[env].alone]
            alone = [env for env in waiting if self._running[env].alone]
            while together:
                ids, together = together[: self._largest_call], together[self._largest_call :]
                self._query(ids)
            for env in alone:
                self._query([env])
        self._step()
        return self.take_finished()

    def progress(self) -> float:
        """Return the unfinished episodes' progress, in episodes, if each were to run to the step limit."""
        return sum(one.steps for one in self._running.values()) / self._max_steps

    def start(self, episodes: dict[int, EpisodeSpec], *, alone: bool = False) -> dict[int, EpisodeState]:
        """Start episodes, and return those that the simulator could. The others end as errors."""
        faults = start_episodes(self.env, episodes) if episodes else {}
        if started := [env for env in episodes if env not in faults]:
            self._buffer.start(np.array(started), frame := self.env.observe(np.array(started)))
            faults |= _non_finite(np.array(started), frame)
        for env, fault in faults.items():
            self._running.pop(env, None)
            self._finished.append((episodes[env], self._unstarted(episodes[env], fault)))
        if not (ids := [env for env in episodes if env not in faults]):
            return {}
        for env, scene in zip(ids, self.env.describe(np.array(ids)), strict=True):
            episode = episodes[env]
            state = EpisodeState(
                episode, scene, episode.policy_rng(), {} if episode.memory is None else episode.memory
            )
            self._running[env] = _Running(state, Schedule(self._policy), alone)
        return {env: self._running[env].state for env in ids}

    def observe(self, ids: Sequence[int], states: Sequence[EpisodeState]) -> Observation:
        """Return what the policy sees. An ended episode shows its last frame until another starts there."""
        return self._observations.build(self._buffer, np.array(ids), states)

    def step(self, ids: list[int], actions: Floats) -> Finished:
        """Run the caller's own actions in place of `advance`, and return the episodes that they end."""
        self._accept(ids, read_reply(actions, len(ids), self._space.size))
        self._step()
        while any(one.ending for one in self._running.values()):
            self._step()
        return self.take_finished()

    def take_finished(self) -> Finished:
        """Return the episodes that have ended since this was last called."""
        finished, self._finished = self._finished, []
        return finished

    def close(self) -> None:
        """Release the environment."""
        self.env.close()

    def _query(self, ids: list[int]) -> None:
        states = [self._running[env].state for env in ids]
        try:
            reply = read_reply(self._act(self.observe(ids, states)), len(ids), self._space.size)
            reply = replace(reply, intents=list(map(self._checked, states, reply.intents)))
        except Exception as error:
            # The error may outlive this, and must keep no episode's connection and no tensor on a device.
            for state in states:
                state.memory.clear()
            self._recover(ids, error)
            traceback.clear_frames(error.__traceback__)
            return
        self._accept(ids, reply)

    def _recover(self, ids: list[int], error: Exception) -> None:
        message = f"{type(error).__name__}: {error}"
        unseen = [repr(camera) for camera in self._spec.cameras if camera not in self._policy.cameras]
        if isinstance(error, KeyError) and str(error) in unseen:
            message += f" (to be shown that camera, declare cameras = {{{error}: (224, 224)}})"
        if len(ids) == 1:
            details = f"{message}\n{''.join(traceback.format_exception(error))}"
            self._finish(ids[0], "error", without_keys(details, self._policy))
            return
        if too_many := bool(_OUT_OF_MEMORY.search(message)):
            self._largest_call = len(ids) // 2
            logging.getLogger("vlaprobe").warning(
                "Out of memory with a batch of %d; trying %d.", len(ids), self._largest_call
            )
        # The call may have changed any episode's memory, so none of them can go on.
        self.start({env: self._running[env].state.episode for env in ids}, alone=not too_many)

    def _accept(self, ids: list[int], reply: ParsedReply) -> None:
        finite = np.all(np.isfinite(reply.chunks), axis=(1, 2)).tolist()
        chunks = np.clip(reply.chunks, -_LARGEST_ACTION, _LARGEST_ACTION)
        for env, chunk, done, intent, usable in zip(
            ids, chunks, reply.done, reply.intents, finite, strict=True
        ):
            one = self._running[env]
            if not usable:
                self._finish(env, "error", f"non-finite action at step {one.steps}")
                continue
            one.queued, one.said_done = list(one.schedule.take(chunk)[::-1]), done
            if intent is not None and not isinstance(one.intent, Goal):
                one.intent = intent
        for env, length in zip(ids, reply.lengths, strict=False):
            del self._running[env].queued[:-length]
        for env, attempt in zip(ids, reply.attempts, strict=False):
            self._running[env].attempts += (attempt,)

    def _checked(self, state: EpisodeState, stated: Intent) -> Intent:
        """Check a stated goal. To name something of another scene is a mistake, and not an error."""
        scene = state.scene
        if not isinstance(stated, Goal) or (stated[0] in scene.objects and stated[1] in scene.destinations):
            return stated
        objects, destinations = self._known_names
        stated.check(
            dict.fromkeys([*scene.objects, *objects]), dict.fromkeys([*scene.destinations, *destinations])
        )
        return NO_PARSE

    @cached_property
    def _known_names(self) -> tuple[list[str], list[str]]:
        training = self._benchmark.suite.training()
        return list(training.object_keywords), list(training.destination_keywords)

    def _step(self) -> None:
        moving = [(env, one) for env, one in sorted(self._running.items()) if one.queued or one.ending]
        if not moving:
            return
        ids, idle = np.array([env for env, _ in moving]), np.zeros(self._space.size)
        actions = np.array([idle if one.ending else one.queued.pop() for _, one in moving])
        result = self.env.step(ids, actions, np.array([one.ending is not None for _, one in moving]))
        self._buffer.append(ids, result.frame, actions=actions, commands=result.commands)
        clipped = (
            result.clipped | (np.abs(actions[:, :-1]).max(axis=1) > 1)
            if self._space.normalised
            else result.clipped
        )
        faults = _non_finite(ids, result.frame) | result.faults
        flags = result.success.tolist(), result.at_rest.tolist(), clipped.tolist()
        for (env, one), success, at_rest, cut in zip(moving, *flags, strict=True):
            if env in faults:
                self._buffer.last[env] -= 1  # no camera or judge may see that state
                self._finish(env, "error", faults[env])
                continue
            if one.ending:
                one.settled += 1
            else:
                one.steps += 1
                one.clipped += cut
                if one.said_done and not one.queued:
                    one.ending = "done"
                elif one.steps in (self._max_steps, one.state.episode.max_steps):
                    one.ending, one.queued = "limit", []
            if success:
                self._finish(env, "success")
            elif one.ending and (at_rest or one.settled == self._settle_steps):
                self._finish(env, one.ending)

    def _finish(self, env: int, ending: Ending, error: str | None = None) -> None:
        one, buffer = self._running.pop(env), self._buffer
        frames, rows = buffer.episode(env), slice(buffer.first[env] + 1, buffer.last[env] + 1)
        own = (
            buffer.arrays["actions"][rows][: one.steps].copy()
            if one.steps
            else np.zeros((0, self._space.size))
        )
        if "commands" in buffer.arrays:
            actions = buffer.arrays["commands"][rows]
        else:
            opens = np.ones(len(frames.ee_pose), bool)
            for step in range(one.steps):
                opens[step + 1 :] = self._space.opens(own[step, -1:], opens[step, None])
            actions = measured_actions(frames.ee_pose, opens[1:])
        if frames.render_state is None and not frames.joints.size:  # or it would pass for one without video
            frames = replace(frames, render_state=positions(frames.joints, frames.object_poses))
        trace = make_trace(
            *(one.state.episode, one.state.scene, frames, actions),
            step_seconds=1 / self._policy.control_hz,
            steps=one.steps,
            success=ending == "success",
            ending=ending,
            intent=one.intent,
            error=error,
            clipped=one.clipped,
            attempts=one.attempts,
            policy_actions=own,
        )
        self._finished.append((one.state.episode, trace))

    def _unstarted(self, episode: EpisodeSpec, fault: str) -> Trace:
        """Return the trace of an episode whose scene could not be built: its names, and one empty frame."""
        count = len(episode.objects)
        scene = SceneInfo(
            episode.objects,
            np.ones((count, 3)),
            episode.destinations,
            np.zeros((len(episode.destinations), 6)),
        )
        frames = Frame(
            np.zeros((1, 6)),
            np.ones(1),
            np.zeros((1, count, 7)),
            np.zeros((1, count, 2), bool),
            np.zeros((1, 0)),
        )
        result = {"steps": 0, "success": False, "ending": "error", "intent": None, "error": fault}
        return make_trace(
            episode, scene, frames, np.zeros((0, 7)), step_seconds=1 / self._policy.control_hz, **result
        )


def _non_finite(ids: Ints, frame: Frame) -> Faults:
    """Return a fault for each environment whose simulation has blown up."""
    return dict.fromkeys(ids[~frame.is_finite()].tolist(), "the simulator broke: a pose is not finite")
