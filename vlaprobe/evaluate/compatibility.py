"""Checks that policies fit a benchmark, and chooses the robot and the splits that they can run on."""

import logging
import math
from collections.abc import Mapping, Sequence

from vlaprobe.adapters import warning_log
from vlaprobe.adapters.execution import check_declarations
from vlaprobe.adapters.planner import Planner
from vlaprobe.adapters.scripted import ScriptedPolicy
from vlaprobe.core.actions import ACTION_SPACES
from vlaprobe.core.benchmark import Benchmark
from vlaprobe.core.errors import InputError
from vlaprobe.core.policy import Policy
from vlaprobe.scenes.expert import expert_of


def check_compatibility(
    benchmark: Benchmark,
    policies: Mapping[str, Policy],
    *,
    robot: str | None = None,
    split: str | Sequence[str] | None = None,
    draw: int = 0,
) -> tuple[Benchmark, list[str], str | None]:
    """Let the policies study, check them, and return the benchmark, its splits and any OpenGL backend.

    The robot is `robot`, or else the one that the policies were made for, or else the benchmark's own.
    """
    suite = benchmark.suite
    for label, policy in policies.items():
        if isinstance(policy, ScriptedPolicy):
            policy.check_suite(suite)
        if policy.goal_image:
            suite.require_single_step(
                f"{label} needs a goal image, which shows one object in one destination"
            )
        with warning_log.collecting() as messages:
            policy.study(suite.training(draw))
            check_declarations(policy)
        warning_log.attach(policy, messages)
    if benchmark.robots:
        benchmark = benchmark.with_robot(robot or _declared_robot(policies))
    splits, usual_robot = suite.choose_splits(split), benchmark.robot_name
    obstacles = {
        name: f"{label}{why}"
        for name in splits
        for label, policy in reversed(list(policies.items()))
        if (why := obstacle(benchmark, name, policy))
    }
    if obstacles and (split or any(benchmark.spec(name).robot == usual_robot for name in obstacles)):
        raise InputError(next(iter(obstacles.values())))
    for why in obstacles.values():
        logging.getLogger("vlaprobe").warning("%s, so that split is left out.", why)
    splits = [name for name in splits if name not in obstacles]
    return benchmark, splits, benchmark.prepare(splits, any(policy.cameras for policy in policies.values()))


def _declared_robot(policies: Mapping[str, Policy]) -> str | None:
    labels = {
        robot: label
        for label, policy in policies.items()
        if (robot := policy.robot or ACTION_SPACES[policy.action_space].robot)
    }
    if len(labels) > 1:
        wishes = " and ".join(f"{label} is made for the {robot}" for robot, label in labels.items())
        raise InputError(f"{wishes}, but a run has one robot: choose it with --robot, or run them apart")
    return next(iter(labels), None)


def obstacle(benchmark: Benchmark, split: str, policy: Policy) -> str | None:
    """Return why a policy cannot run on a split, as the rest of a sentence that starts with its label."""
    spec, space, name = benchmark.spec(split), ACTION_SPACES[policy.action_space], benchmark.suite.name
    if isinstance(policy, Planner) and not expert_of(benchmark, split).skills:
        return f" is a planner, and {name} has no controller for its skills"
    if policy.action_space not in spec.action_spaces:
        return f" has {policy.action_space} actions, but {name} takes {' or '.join(spec.action_spaces)}"
    if space.robot not in (None, spec.robot):
        return f"'s actions drive only the {space.robot}, and split {split} has the {spec.robot}"
    if unknown := [camera for camera in policy.cameras if camera not in spec.cameras]:
        return f" asks for the camera {unknown[0]!r}, but {name} has {' or '.join(map(repr, spec.cameras))}"
    if policy.goal_image and benchmark.goal_state(next(benchmark.suite.episodes([(split, 0)]))) is None:
        return f" needs images of the goal, which {name} does not have"
    steps = (spec.control_hz or policy.control_hz) / policy.control_hz
    if steps != 1 and (space.normalised or not math.isclose(steps, round(steps))):
        rates = "" if space.normalised else ", or a whole fraction of it"
        return f" acts at {policy.control_hz:g} Hz, but {name} takes {spec.control_hz:g} Hz{rates}"
    return None
