"""A language stage in front of the scripted controller."""

import math
from collections.abc import Collection
from dataclasses import replace

import numpy as np

from vlaprobe.adapters.identity import identify
from vlaprobe.adapters.parsers import Parser
from vlaprobe.adapters.planner import Expert
from vlaprobe.adapters.replies import read_intent
from vlaprobe.core.errors import InputError
from vlaprobe.core.policy import NO_PARSE, Intent, Observation, Policy, Reply
from vlaprobe.core.task import Goal
from vlaprobe.scenes.controller import HOLD_STILL, Action, Hand, PickAndPlace, Senses
from vlaprobe.scenes.libero.expert import LiberoPickAndPlace
from vlaprobe.scenes.tabletop.suite import Suite, Training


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
        if self.parser is not None:
            suite.refuse_chores(f"{self.label} reads one object and one destination")
        if self._retries and suite.chores:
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
        """The language stage's answer."""
        if self.parser is None:
            return truth
        parsed = read_intent(self.parser.parse(text))
        return parsed if isinstance(parsed, Goal) else None

    def read(self, text: str, truth: Goal, present: Collection[str]) -> Goal | None:
        """That answer, checked: it may name things of training, and those `present` on the table."""
        goal = self.understand(text, truth)
        if goal and self.parser is not None:
            objects, destinations = self._training.object_keywords, self._training.destination_keywords
            new = [name for name in present if name not in objects and name not in destinations]
            goal.check([*objects, *new], [*destinations, *new])
        return goal

    def act(self, obs: Observation) -> Reply:
        if obs.truth("goal").skills:
            reply = self._expert.act(obs)
            return reply if self._state_intent else replace(reply, attempts=())
        intents: list[Intent] = [None] * len(obs)
        actions: list[Action | None] = []
        for i, (memory, opening) in enumerate(zip(obs.memory, obs.gripper.tolist(), strict=True)):
            senses = Senses(obs.poses[i], opening)
            if "controller" not in memory:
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

    def _controller(self, obs: Observation, i: int, goal: Goal, senses: Senses) -> Hand:
        rest = obs.ee_pos[i], senses, obs.sizes[i], obs.rng[i], self._noise, self._retries
        if obs.libero_state is None:
            return PickAndPlace(goal, *rest)
        return LiberoPickAndPlace([goal] if self.parser else obs.task[i].steps, *rest)
