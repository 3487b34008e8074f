"""A language stage in front of the scripted controller."""

import math
from collections.abc import Collection
from dataclasses import replace
from typing import Any

import numpy as np

from vlaprobe.adapters.identity import identify
from vlaprobe.adapters.parsers import Parser
from vlaprobe.adapters.planner import Expert
from vlaprobe.adapters.replies import read_intent
from vlaprobe.core.errors import InputError
from vlaprobe.core.observation import Observation
from vlaprobe.core.policy import Policy, Reply
from vlaprobe.core.suite import Suite
from vlaprobe.core.task import NO_PARSE, Goal, Intent, Training
from vlaprobe.scenes.controller import HOLD_STILL, Action, ControllerState


class ScriptedPolicy(Policy):
    """Carries out the goal that `parser` reads, or without a parser the true one.

    `noise_mm` is the standard deviation of each perceived x and y, `retries` the further attempts after a
    missed grasp. With `state_intent=False` the judge has only the motion to go by. In a suite of chores it
    follows the scene's expert.
    """

    privileged = True  # the controller reads true poses; the parser still sees text alone

    def __init__(
        self,
        parser: Parser | None = None,
        *,
        noise_mm: float = 0.0,
        retries: int = 0,
        state_intent: bool = True,
    ) -> None:
        for name, value in (("noise_mm", noise_mm), ("retries", retries)):
            if not 0 <= value < math.inf:
                raise InputError(f"{name} must be zero or more, not {value}")
        self.parser = parser
        if parser is not None:
            self.label = parser.label or type(parser).__name__
        self._noise, self._retries, self._state_intent = noise_mm / 1000, retries, state_intent
        self._expert = Expert(noise_mm=noise_mm)

    def check_suite(self, suite: Suite) -> None:
        """Refuse a suite that these options do not fit."""
        if self.parser is not None:
            suite.require_single_step(f"{self.label} reads one object and one destination")
        if self._retries and suite.describe(suite.first_split).task_kinds:
            raise InputError(
                f"on {suite.name}, the oracle tries again for as long as skills last: leave out retries"
            )

    def study(self, training: Training) -> None:
        self._training = training
        if self.parser is not None:
            self.parser.study(training)

    def provenance(self) -> dict[str, object]:
        return (
            {} if self.parser is None else {"parser": identify(self.parser) | dict(self.parser.provenance())}
        )

    def understand(self, text: str, truth: Goal) -> Goal | None:
        """Return the language stage's answer."""
        if self.parser is None:
            return truth
        parsed = read_intent(self.parser.parse(text))
        return parsed if isinstance(parsed, Goal) else None

    def read(self, text: str, truth: Goal, present: Collection[str]) -> Goal | None:
        """Return that answer, which may name only entities of training and those that are `present`."""
        goal = self.understand(text, truth)
        if goal and self.parser is not None:
            objects, destinations = self._training.object_keywords, self._training.destination_keywords
            new = [name for name in present if name not in objects and name not in destinations]
            goal.check([*objects, *new], [*destinations, *new])
        return goal

    def act(self, obs: Observation) -> Reply:
        if (task := obs.privileged("goal").episodes[0].instruction.task) and task.kind:
            reply = self._expert.act(obs)
            return reply if self._state_intent else replace(reply, attempts=())
        intents: list[Intent] = [None] * len(obs)
        actions: list[Action | None] = []
        for i, (memory, opening) in enumerate(zip(obs.memory, obs.gripper.tolist(), strict=True)):
            senses = ControllerState(obs.poses[i], opening)
            if "controller" not in memory:
                senses.starts_holding = bool(obs.privileged("poses").frame.contacts[i].all(axis=1).any())
                goal = self.read(obs.instruction[i], obs.goal[i], senses.poses)
                if goal and not all(name in senses.poses for name in goal):
                    goal = None
                intents[i] = goal or NO_PARSE
                memory["controller"] = goal and self._controller(obs, i, goal, senses)
            if controller := memory["controller"]:
                controller.senses = senses
            actions.append(controller and next(controller.actions, None))
        return Reply(
            np.array([action or HOLD_STILL for action in actions]),
            done=[action is None for action in actions],
            intent=intents if self._state_intent else None,
        )

    def _controller(self, obs: Observation, i: int, goal: Goal, senses: ControllerState) -> Any:
        goals = [goal] if self.parser else obs.task[i].steps
        rest = obs.sizes[i], obs.rng[i], self._noise, self._retries
        return obs.privileged("goal").expert.controller(goals, obs.ee_pos[i], senses, *rest)
