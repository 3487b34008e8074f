"""Rolls out the fault families in simulation, and labels each trace with what its script showed."""

import itertools
import zlib
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from vlaprobe.core.episode import EpisodeSpec
from vlaprobe.core.errors import UnknownNameError
from vlaprobe.core.observation import Observation
from vlaprobe.core.policy import Policy, Reply
from vlaprobe.core.task import TRAINING_SPLIT, Goal, Instruction
from vlaprobe.core.trace import Trace
from vlaprobe.evaluate.config import RunConfig
from vlaprobe.evaluate.rollout.runner import stream
from vlaprobe.evaluate.validation import held_out, tuning
from vlaprobe.evaluate.validation.agent import ScriptedAgent
from vlaprobe.evaluate.validation.labels import Label, label
from vlaprobe.scenes.registry import load_benchmark
from vlaprobe.scenes.robots import widowx
from vlaprobe.scenes.robots.end_effector import EE_START_POSE

SETS = {"tuning": tuning.FAMILIES, "held_out": held_out.FAMILIES}
FAMILIES = tuning.FAMILIES | held_out.FAMILIES
AIMLESS = tuning.AIMLESS | held_out.AIMLESS
DEFAULT_EPISODES = 300

# Whether the object and the destination are wrong. Right comes twice, because it often succeeds.
_MISTAKES = ((False, False), (True, False), (False, True), (True, True), (False, False))
_CHUNK = 1024  # episodes held in memory at once


class Sample(NamedTuple):
    """One scripted episode, with the choices that it showed as its ground truth."""

    family: str
    shown: Label
    trace: Trace


def choose_families(family: str | Sequence[str] | None = None, set: str | None = None) -> list[str]:
    """Return the named families, or all, within a set if one is named."""
    if set is not None and set not in SETS:
        raise UnknownNameError("set", set, SETS)
    valid = FAMILIES if set is None else SETS[set]
    wanted = [family] if isinstance(family, str) else family or valid
    for name in wanted:
        if name not in valid:
            raise UnknownNameError(f"{set} family" if set else "family", name, valid)
    return [name for name in valid if name in wanted]


def samples(
    family: str | Sequence[str] | None = None,
    *,
    set: str | None = None,
    episodes: int = DEFAULT_EPISODES,
    seed: int = 0,
    batch: int | None = None,
    workers: int | None = None,
    on_progress: Callable[[int], None] = lambda so_far: None,
) -> Iterator[Sample]:
    """Yield `episodes` of each family in a fixed order, successes and unclear ones included.

    Each follows from its family, its index and the seed alone. No trace states an intent.
    """
    RunConfig.check_as_given(episodes=episodes, seed=seed, batch=batch, workers=workers)
    finished, traces = itertools.count(1), dict[int, Trace]()

    def collect(ended: list[tuple[EpisodeSpec, Trace]], _under_way: float) -> None:
        for episode, trace in ended:
            traces[episode.index] = trace
            on_progress(next(finished))

    benchmark = load_benchmark("cubes")
    info = benchmark.suite.describe(TRAINING_SPLIT)
    names = info.targets, info.destinations

    def make_episodes(family: str, indices: range) -> Iterator[EpisodeSpec]:
        rngs = {index: np.random.default_rng([seed, index, zlib.crc32(family.encode())]) for index in indices}
        goals = {index: Goal(*(str(rng.choice(some)) for some in names)) for index, rng in rngs.items()}
        for one in benchmark.suite.episodes(
            ((TRAINING_SPLIT, i) for i in indices), seed, layouts=rngs.__getitem__
        ):
            # The policy knows the episode by this text.
            yield replace(
                one, split=family, instruction=Instruction(str(one.index), goals[one.index], "", "", "")
            )

    for name, start in itertools.product(choose_families(family, set), range(0, episodes, _CHUNK)):
        policy, indices = _FamilyPolicy(name, *names), range(episodes)[start : start + _CHUNK]
        specs = make_episodes(name, indices)
        stream(benchmark, TRAINING_SPLIT, policy, specs, len(indices), collect, batch=batch, workers=workers)
        yield from (policy.labelled(index, traces.pop(index)) for index in indices)


class _FamilyPolicy(Policy):
    """Runs a family's script in each episode, and turns its setpoints into ordinary actions."""

    privileged = True

    def __init__(self, family: str, objects: Sequence[str], destinations: Sequence[str]) -> None:
        self._family, self._names = family, (objects, destinations)
        self._agents: dict[int, ScriptedAgent] = {}

    def act(self, obs: Observation) -> Reply:
        setpoints, done = [], []
        for i, (memory, gripper) in enumerate(zip(obs.memory, obs.gripper.tolist(), strict=True)):
            index = int(obs.instruction[i])
            if not memory:
                intent = self._intent(index, obs.goal[i], obs.rng[i])
                self._agents[index] = ScriptedAgent(intent, *self._names, obs.sizes[i], obs.rng[i])
                memory.update(motion=FAMILIES[self._family](self._agents[index]), last=(*EE_START_POSE, 1.0))
            self._agents[index].poses, self._agents[index].gripper = obs.poses[i], gripper
            setpoint = next(memory["motion"], None)
            done.append(setpoint is None)
            setpoints.append(setpoint or memory["last"])

        # Asking only for poses that the arm can hold keeps the env's target equal to ours.
        wanted, before = np.array(setpoints), np.array([memory["last"] for memory in obs.memory])
        wanted[:, :6] = widowx.inverse_kinematics(wanted[:, :6])[0]
        for memory, setpoint in zip(obs.memory, wanted.tolist(), strict=True):
            memory["last"] = setpoint
        return Reply(np.hstack([wanted[:, :6] - before[:, :6], wanted[:, 6:]]), done=done)

    def labelled(self, index: int, trace: Trace) -> Sample:
        """Return a finished episode with its ground truth."""
        if trace.error or self._family in AIMLESS:
            return Sample(self._family, Label(unclear=trace.error and trace.error.splitlines()[0]), trace)
        agent = self._agents[index]
        return Sample(self._family, label(trace, agent.intent, agent.approaches), trace)

    def _intent(self, index: int, goal: Goal, rng: np.random.Generator) -> Goal:
        chosen = (
            str(rng.choice([name for name in names if name != named])) if wrong else named
            for named, names, wrong in zip(goal, self._names, _MISTAKES[index % len(_MISTAKES)], strict=True)
        )
        return Goal(*chosen)
