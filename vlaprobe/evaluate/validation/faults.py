"""Builds a family's script from faults, each of which changes the stages of a pick-and-place."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import wraps
from typing import Literal

from vlaprobe.evaluate.validation import primitives
from vlaprobe.evaluate.validation.agent import Primitive, ScriptedAgent
from vlaprobe.evaluate.validation.end_effector import Setpoints


@dataclass
class Stages:
    """The primitives of one pick-and-place, in the order in which they run."""

    continues_after_miss: bool
    before: list[Primitive] = field(default_factory=list)
    pick: Primitive = primitives.grasp
    lift: list[Primitive] = field(default_factory=list)  # the last one added runs first
    transit: list[Primitive] = field(default_factory=list)
    place: Primitive | None = primitives.place
    after: list[Primitive] = field(default_factory=list)


Stage = Literal["before", "pick", "lift", "transit", "place", "after"]
Fault = Callable[[ScriptedAgent, Stages], None]


def fault_at(stage: Stage) -> Callable[[Primitive], Fault]:
    """Return a decorator that makes a primitive a fault. It replaces `pick` or `place`, or joins a stage."""

    def decorate(primitive: Primitive) -> Fault:
        @wraps(primitive)
        def fault(agent: ScriptedAgent, stages: Stages) -> None:
            current = getattr(stages, stage)
            setattr(stages, stage, [*current, primitive] if isinstance(current, list) else primitive)

        return fault

    return decorate


def with_fault(fault: Fault) -> Primitive:
    """Return the script of a pick-and-place that has this fault."""

    def script(agent: ScriptedAgent) -> Setpoints:
        stages = Stages(continues_after_miss=agent.chance(0.55))
        fault(agent, stages)
        for primitive in [*stages.before, stages.pick]:
            yield from primitive(agent)
        if stages.place and (agent.holding or stages.continues_after_miss):
            for primitive in [*reversed(stages.lift), *stages.transit, stages.place]:
                yield from primitive(agent)
        for primitive in [*stages.after, primitives.end]:
            yield from primitive(agent)

    return script


def several_of(faults: Sequence[Fault]) -> Fault:
    """Return a fault that applies two to four of these. Of two that replace one stage, the later wins."""

    def mixed(agent: ScriptedAgent, stages: Stages) -> None:
        for index in sorted(agent.rng.choice(len(faults), agent.randint(2, 4), replace=False)):
            faults[index](agent, stages)

    return mixed
