"""Policies that choose skills as text, which the scripted controller carries out."""

from abc import abstractmethod
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, cast

import numpy as np

from vlaprobe.core.actions import ACTION_SIZE
from vlaprobe.core.arrays import Pixels
from vlaprobe.core.errors import InputError
from vlaprobe.core.observation import Observation
from vlaprobe.core.policy import Policy, Reply
from vlaprobe.core.trace import Attempt
from vlaprobe.scenes.controller import CLOSED, OPEN, Action, ControllerState
from vlaprobe.scenes.expert import SkillRunner, SkillSet
from vlaprobe.scenes.symbolic_state import DONE, TaskProgress, symbolic_state

Hint = Literal["skills", "affordances", "caption", "expert"]


@dataclass(frozen=True)
class PlanObservation:
    """What `n` episodes look like between skills. Each property needs its name in `Planner.uses`."""

    instruction: Sequence[str]
    images: Mapping[str, Pixels]  # camera -> (n, height, width, 3) RGB, top row first
    history: Sequence[tuple[str, ...]]  # each episode's skills so far, as the planner wrote them
    memory: Sequence[dict[Any, Any]]  # each episode's own, empty at its start
    rng: Sequence[np.random.Generator]  # each episode's own
    _uses: Collection[Hint]
    _truth: Sequence[tuple[SkillSet, TaskProgress]]

    def __len__(self) -> int:
        return len(self.instruction)

    @property
    def skills(self) -> list[list[str]]:
        """Every skill of the scene, possible now or not."""
        return [list(skills.texts.values()) for skills, _ in self._hint("skills")]

    @property
    def affordances(self) -> list[list[str]]:
        """The skills that are possible now."""
        return [
            [text for skill, text in skills.texts.items() if not skills.obstacle(skill, now)]
            for skills, now in self._hint("affordances")
        ]

    @property
    def caption(self) -> list[str]:
        """A true description of what is in view."""
        return [skills.caption(now) for skills, now in self._hint("caption")]

    @property
    def expert(self) -> list[str]:
        """The expert's next skill."""
        return [skills.texts[skills.advice(now)] for skills, now in self._hint("expert")]

    def _hint(self, name: Hint) -> Sequence[tuple[SkillSet, TaskProgress]]:
        if name not in self._uses:
            raise AttributeError(f"obs.{name} is privileged: add {name!r} to the planner's `uses`")
        return self._truth


@dataclass(frozen=True)
class SkillReply(Reply):
    """One skill for each episode. Their chunks differ in length, and are padded."""

    lengths: Sequence[int] = ()
    attempts: Sequence[Attempt] = ()  # none, to leave the judge only the motion


@dataclass
class _PlanState:
    skills: SkillSet
    controller: SkillRunner
    now: TaskProgress
    history: tuple[str, ...] = ()
    memory: dict[Any, Any] = field(default_factory=dict)  # the planner's own


class _UsesHints:
    """The default of `Planner.privileged`, which is whether it uses any hint."""

    def __get__(self, planner: "Planner | None", kind: "type[Planner]") -> bool:
        return bool((kind if planner is None else planner).uses)


class Planner(Policy):
    """The base class of planners. Write `plan`, which is called only between skills."""

    cameras: Mapping[str, tuple[int, int]] = {"main": (224, 224)}
    uses: tuple[Hint, ...] = ()  # what it takes from the scene; with any, reports call it privileged
    noise_mm: float = 0.0  # the standard deviation of each x and y that the controller perceives
    other_images: bool = False  # a control: `plan` is shown the images of another episode
    privileged = cast(bool, _UsesHints())

    @abstractmethod
    def plan(self, obs: PlanObservation) -> Sequence[str]:
        """Return the next skill of each episode, such as "take the red cube", or "done" to end it."""

    def act(self, obs: Observation) -> SkillReply:
        episodes = [self._episode(obs, i) for i in range(len(obs))]
        seen = PlanObservation(
            obs.instruction,
            obs.images,
            history=[one.history for one in episodes],
            memory=[one.memory for one in episodes],
            rng=obs.rng,
            _uses=self.uses,
            _truth=[(one.skills, one.now) for one in episodes],
        )
        attempts, motions, done = [], [], []
        for i, (one, text) in enumerate(zip(episodes, _texts(self.plan(seen), len(obs)), strict=True)):
            skill = one.skills.parse(text)
            obstacle = one.skills.obstacle(skill, one.now) if skill else "it is no skill"
            motion: list[Action] = [(0.0,) * 6 + (CLOSED if one.now.held else OPEN,)]
            if skill and skill != DONE and not obstacle:
                motion = one.controller.execute(skill, one.now, obs.lids[i])
            one.history += (text,)
            attempts.append(Attempt(text, int(obs.step[i]), skill, obstacle))
            motions.append(motion)
            done.append(skill == DONE or len(one.history) == one.skills.limit(one.now.task))
        chunks = np.zeros((len(obs), max(map(len, motions)), ACTION_SIZE))
        for chunk, motion in zip(chunks, motions, strict=True):
            chunk[: len(motion)] = motion
        return SkillReply(chunks, done, lengths=list(map(len, motions)), attempts=attempts)

    def _episode(self, obs: Observation, i: int) -> _PlanState:
        """Bring an episode up to date. The controller reads true poses, which `plan` never sees."""
        truth, memory = obs.privileged("poses"), obs.memory[i]
        senses = ControllerState(truth.poses[i], float(obs.gripper[i]))
        if "episode" not in memory:
            runner = truth.expert.skills.runner(senses, obs.rng[i], self.noise_mm / 1000)
            memory["episode"] = _PlanState(truth.expert.skills, runner, TaskProgress(truth.task[i]))
        episode: _PlanState = memory["episode"]
        frame = truth.frame.object_poses[i], truth.frame.contacts[i], senses.opening, truth.articulations[i]
        episode.controller.senses, episode.now = (
            senses,
            episode.now.after(symbolic_state(truth.scenes[i], *frame)),
        )
        return episode


class Expert(Planner):
    """A planner that takes the expert's advice at every step."""

    cameras: Mapping[str, tuple[int, int]] = {}
    uses: tuple[Hint, ...] = ("expert",)

    def __init__(self, *, noise_mm: float = 0.0) -> None:
        if not 0 <= noise_mm < np.inf:
            raise InputError(f"noise_mm must be zero or more, not {noise_mm}")
        self.noise_mm = noise_mm

    def plan(self, obs: PlanObservation) -> Sequence[str]:
        return obs.expert


def _texts(returned: object, n: int) -> list[str]:
    texts = list(returned) if isinstance(returned, list | tuple | np.ndarray) else []
    if len(texts) != n or not all(isinstance(text, str) for text in texts):
        raise ValueError(f"plan returned {returned!r:.200}; expected a list of {n} texts")
    return [text.encode(errors="replace").decode() for text in texts]  # a lone surrogate cannot be stored
