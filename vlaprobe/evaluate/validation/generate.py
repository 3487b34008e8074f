"""Plays the families in physics, and labels each trace with what its script showed."""

import itertools
import zlib
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from vlaprobe.core.episode import EpisodeSpec
from vlaprobe.core.errors import UnknownNameError
from vlaprobe.core.policy import Observation, Policy, Reply
from vlaprobe.core.task import Goal
from vlaprobe.core.trace import Trace
from vlaprobe.evaluate.config import RunConfig
from vlaprobe.evaluate.rollout.runner import play
from vlaprobe.evaluate.validation import held_out, tuning
from vlaprobe.evaluate.validation.actor import Actor, Move
from vlaprobe.evaluate.validation.labels import Shown, label
from vlaprobe.scenes.controller import Senses
from vlaprobe.scenes.robots import widowx
from vlaprobe.scenes.robots.end_effector import START_POSE
from vlaprobe.scenes.tabletop.scene import Scene
from vlaprobe.scenes.tabletop.suite import Instruction, load_suite

SETS = {"tuning": tuning.FAMILIES, "held_out": held_out.FAMILIES}
FAMILIES = tuning.FAMILIES | held_out.FAMILIES
AIMLESS = tuning.AIMLESS | held_out.AIMLESS
DEFAULT_EPISODES = 300

# Whether the object and the destination are wrong. Right comes twice, because it often succeeds.
_MISTAKES = ((False, False), (True, False), (False, True), (True, True), (False, False))
_CHUNK = 1024  # episodes held in memory at once


class Sample(NamedTuple):
    family: str
    shown: Shown
    trace: Trace


def choose_families(family: str | Sequence[str] | None = None, set: str | None = None) -> list[str]:
    """The named families, or all, within a set if one is named."""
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
    on_played: Callable[[int], None] = lambda so_far: None,
) -> Iterator[Sample]:
    """`episodes` of each family in a fixed order, successes and unclear ones included.

    Each follows from its family, its index and the seed alone. No trace states an intent.
    """
    RunConfig.check_as_given(episodes=episodes, seed=seed, batch=batch, workers=workers)
    scene = load_suite("cubes").scene
    played = itertools.count(1)
    for name in choose_families(family, set):
        for start in range(0, episodes, _CHUNK):
            chunk = [
                _episode(scene, name, index, seed) for index in range(start, min(start + _CHUNK, episodes))
            ]
            yield from _play(scene, name, chunk, batch, workers, lambda: on_played(next(played)))


def _play(
    scene: Scene,
    family: str,
    episodes: list[EpisodeSpec],
    batch: int | None,
    workers: int | None,
    on_each: Callable[[], None],
) -> Iterator[Sample]:
    policy, traces = _Scripts(scene, FAMILIES[family]), dict[int, Trace]()

    def collect(ended: list[tuple[EpisodeSpec, Trace]], _under_way: float) -> None:
        for episode, trace in ended:
            traces[episode.index] = trace
            on_each()

    play(policy, scene, iter(episodes), len(episodes), collect, batch=batch, workers=workers)
    for index, trace in sorted(traces.items()):
        if trace.error:
            shown = Shown(None, None, None, unclear=trace.error.splitlines()[0])
        elif family in AIMLESS:
            shown = Shown(None, None, None)
        else:
            shown = label(trace, policy.actors[index].intent, policy.actors[index].commitments)
        yield Sample(family, shown, trace)


def _episode(scene: Scene, family: str, index: int, seed: int) -> EpisodeSpec:
    """The instruction's text is the index, by which the policy knows the episode."""
    rng = np.random.default_rng([seed, index, zlib.crc32(family.encode())])
    goal = Goal(*(str(rng.choice(list(names))) for names in (scene.objects, scene.destinations)))
    return EpisodeSpec(
        family, index, Instruction(str(index), goal, "", "", ""), scene.sample_layout(rng), seed
    )


class _Scripts(Policy):
    """Gives each episode an actor, and turns the poses that it asks for into ordinary actions."""

    privileged = True

    def __init__(self, scene: Scene, script: Move) -> None:
        self.actors: dict[int, Actor] = {}
        self._scene, self._script = scene, script

    def act(self, obs: Observation) -> Reply:
        commands, done = [], []
        for i, (memory, opening) in enumerate(zip(obs.memory, obs.gripper.tolist(), strict=True)):
            index, senses = int(obs.instruction[i]), Senses(obs.poses[i], opening)
            if not memory:
                intent = self._intent(index, obs.goal[i], obs.rng[i])
                self.actors[index] = Actor(intent, self._scene, senses, obs.rng[i])
                memory.update(motion=self._script(self.actors[index]), last=(*START_POSE, 1.0))
            self.actors[index].senses = senses
            command = next(memory["motion"], None)
            done.append(command is None)
            commands.append(command or memory["last"])

        # Asking only for poses that the arm can hold keeps the world's target equal to ours.
        wanted, before = np.array(commands), np.array([memory["last"] for memory in obs.memory])
        wanted[:, :6] = widowx.inverse_kinematics(wanted[:, :6])[0]
        for memory, command in zip(obs.memory, wanted.tolist(), strict=True):
            memory["last"] = command
        return Reply(np.hstack([wanted[:, :6] - before[:, :6], wanted[:, 6:]]), done=done)

    def _intent(self, index: int, goal: Goal, rng: np.random.Generator) -> Goal:
        everything = (list(self._scene.objects), list(self._scene.destinations))
        return Goal(
            *(
                str(rng.choice([name for name in names if name != named])) if wrong else named
                for named, names, wrong in zip(
                    goal, everything, _MISTAKES[index % len(_MISTAKES)], strict=True
                )
            )
        )
