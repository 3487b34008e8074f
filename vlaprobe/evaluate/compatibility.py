"""Settles what policies meet: the suite, on which robot, and the splits that they can play."""

import logging
from collections.abc import Mapping, Sequence

from vlaprobe.adapters import warning_log
from vlaprobe.adapters.execution import check_declarations
from vlaprobe.adapters.scripted import ScriptedPolicy
from vlaprobe.core.errors import InputError
from vlaprobe.core.policy import Policy
from vlaprobe.scenes.action_conversion import ACTION_SPACES
from vlaprobe.scenes.tabletop.scene import Scene
from vlaprobe.scenes.tabletop.suite import Suite, Training


def stage(
    suite: Suite,
    policies: Mapping[str, Policy],
    *,
    robot: str | None = None,
    split: str | Sequence[str] | None = None,
    draw: int = 0,
) -> tuple[Suite, list[str]]:
    """Let the policies study, check them, and return the suite on their robot with the splits to play.

    The robot is `robot`, or else the one that the policies were made for, or else the suite's own.
    """
    for label, policy in policies.items():
        if isinstance(policy, ScriptedPolicy):
            policy.check_suite(suite)
        if policy.goal_image:
            suite.refuse_chores(f"{label} needs a goal image, which shows one object in one destination")
        prepare(policy, suite.training(draw))
    suite = suite.with_options(robot=robot or _declared_robot(policies))
    splits = suite.choose_splits(split)
    obstacles = {name: why for name in splits if (why := _obstacle(suite, name, policies))}
    on_own_robot = any(suite.scene_of(name).robot == suite.scene.robot for name in obstacles)
    if obstacles and (split or on_own_robot or len(obstacles) == len(splits)):
        raise InputError(next(iter(obstacles.values())))
    for why in obstacles.values():
        logging.getLogger("vlaprobe").warning("%s, so that split is left out.", why)
    splits = [name for name in splits if name not in obstacles]
    for scene, _ in suite.by_scene(splits):
        _check_looks(scene)
    return suite, splits


def prepare(policy: Policy, training: Training) -> None:
    """Let the policy study the training instructions, and then check what it declares."""
    with warning_log.collecting() as messages:
        policy.study(training)
        check_declarations(policy)
    warning_log.attach(policy, messages)


def opengl_backend(suite: Suite) -> str | None:
    """Return the backend that MuJoCo's own renderer uses, such as egl, if the suite is drawn with it."""
    if all(suite.scene_of(split).renderer == "builtin" for split in suite.splits):
        return None
    import mujoco

    return str(mujoco.GLContext.__module__.rpartition(".")[2])


def _check_looks(scene: Scene) -> None:
    """Missing meshes or OpenGL are a refusal now, not an error in every episode."""
    if scene.meshes or scene.renderer != "builtin":
        from vlaprobe.scenes.tabletop.cameras import Cameras

        Cameras(scene)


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


def _obstacle(suite: Suite, split: str, policies: Mapping[str, Policy]) -> str | None:
    robot = suite.scene_of(split).robot
    for label, policy in policies.items():
        if (only := ACTION_SPACES[policy.action_space].robot) not in (None, robot):
            return f"{label}'s actions drive only the {only}, and split {split} has the {robot}"
    return None
