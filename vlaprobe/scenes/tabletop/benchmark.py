"""The tabletop as a benchmark. MuJoCo and the rasteriser are imported only when they are needed."""

import hashlib
import threading
from collections.abc import Iterable, Sequence
from importlib.metadata import version
from typing import Any, Self

from vlaprobe.core.arrays import Floats
from vlaprobe.core.benchmark import Benchmark, Fingerprint, Problem, Renderer
from vlaprobe.core.edits import EDITS, MoveObject, RemoveObject
from vlaprobe.core.env import EnvSpec, VectorEnv
from vlaprobe.core.episode import EpisodeSpec
from vlaprobe.scenes.action_conversion import CONVERTIBLE
from vlaprobe.scenes.expert import ExpertControllers
from vlaprobe.scenes.robots.registry import ROBOTS
from vlaprobe.scenes.tabletop.demonstrator import FeedbackExpert
from vlaprobe.scenes.tabletop.scene import CAMERAS
from vlaprobe.scenes.tabletop.skill_expert import TabletopSkills
from vlaprobe.scenes.tabletop.splits import SceneChange
from vlaprobe.scenes.tabletop.suite import TabletopSuite

_SETTLE_SECONDS = 1.0


class Tabletop(Benchmark):
    """Rolls out a tabletop suite. Each option that is given replaces that of the suite's scene."""

    suite: TabletopSuite
    robots = tuple(ROBOTS)
    audited = ("leak", "ambiguity", "collision", "hidden target")
    physics_step: float | None = None  # replaces every time step, to check that results do not depend on them

    def __init__(
        self,
        suite: TabletopSuite,
        robot: str | None = None,
        renderer: str | None = None,
        meshes: bool | None = None,
    ) -> None:
        self.suite = suite.with_options(robot=robot, renderer=renderer, meshes=meshes)
        self._renderers: dict[tuple[str, bool], Renderer] = {}
        self._building = threading.Lock()

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.suite,)

    def spec(self, split: str) -> EnvSpec:
        scene = self.suite.scene_of(split)
        robot = ROBOTS[scene.robot]
        graspable = all(one.extents[:2].min() < 2 * robot.finger_travel for one in scene.objects.values())
        return EnvSpec(
            *(scene.robot, robot.joints, scene.seconds, CAMERAS, CONVERTIBLE),
            edits=EDITS if graspable else (MoveObject, RemoveObject),
            settle_seconds=_SETTLE_SECONDS,
            shared_scene=True,
        )

    def make_env(
        self, split: str, num_envs: int, action_space: str, control_hz: float, threads: int
    ) -> VectorEnv:
        from vlaprobe.scenes.tabletop.env import TabletopEnv

        options = (
            num_envs,
            action_space,
            control_hz,
            threads,
            lambda: self._renderer(split),
            self.physics_step,
        )
        return TabletopEnv(self.suite.scene_of(split), *options)

    def fingerprint(self) -> Fingerprint:
        import mujoco

        from vlaprobe.scenes.tabletop.model import build_spec

        scenes = self.suite.with_options(meshes=False).by_scene(self.suite.splits)
        mjcf = "".join(build_spec(scene).to_xml() for scene, _ in scenes)
        menagerie = version("mujoco-menagerie") if self.suite.scene.meshes else None
        return Fingerprint(hashlib.sha256(mjcf.encode()).hexdigest()[:16], mujoco.__version__, menagerie)

    def expert(self, split: str) -> ExpertControllers:
        scene, limits = (
            self.suite.scene_of(split),
            {kind: one.skills for kind, one in self.suite.chores.items()},
        )
        return ExpertControllers(feedback=FeedbackExpert(scene), skills=TabletopSkills(scene, limits))

    def prepare(self, splits: Sequence[str], cameras: bool) -> str | None:
        scene = self.suite.scene
        if scene.meshes or scene.renderer != "builtin":  # a refusal now, and not an error in every episode
            for group in self.group_splits(splits):
                self._renderer(group[0])
        if scene.renderer == "builtin":
            return None
        import mujoco

        return str(mujoco.GLContext.__module__.rpartition(".")[2])

    def with_robot(self, robot: str | None) -> Self:
        return self if robot in (None, self.suite.scene.robot) else type(self)(self.suite, robot)

    def group_splits(self, splits: Sequence[str]) -> list[list[str]]:
        return [group for _, group in self.suite.by_scene(splits)]

    def renderer(self, episode: EpisodeSpec, plain: bool = False) -> Renderer:
        return self._renderer(episode.split, plain)

    def goal_state(self, episode: EpisodeSpec) -> Floats:
        from vlaprobe.scenes.tabletop.model import start_positions

        scene, goal, layout = (
            self.suite.scene_of(episode.split),
            episode.instruction.goal,
            episode.layout.copy(),
        )
        layout[episode.objects.index(goal.object)] = (*scene.destinations[goal.destination].centre, 0)
        return start_positions(scene, layout[None]).ravel()

    def mjcf(self, episode: EpisodeSpec) -> str:
        from vlaprobe.scenes.tabletop.model import build_spec

        return str(
            build_spec(self.suite.scene_of(episode.split), episode.layout, episode.options["open"]).to_xml()
        )

    def audit(self, split: str, episodes: Sequence[EpisodeSpec], draw: int) -> Iterable[Problem]:
        from vlaprobe.scenes.tabletop.audit import goals, views, wording

        suite, scene = self.suite, self.suite.scene_of(split)
        said, taught = suite.instructions(draw)[split], suite.training(draw).instructions
        yield from wording.leaks(suite, split, said, taught)
        yield from wording.ambiguities(suite, split, said)
        yield from goals.overlaps(scene, episodes)
        yield from goals.collisions(scene, episodes)
        yield from views.hidden(scene, episodes)
        yield from goals.obstacles(scene)

    def differences(self, split: str) -> list[str]:
        scene, usual = self.suite.scene_of(split), self.suite.scene
        changed = [key for key in SceneChange.model_fields if getattr(scene, key) != getattr(usual, key)]
        relations = ["relations"] * bool(self.suite.splits[split].relations)
        return relations + list(dict.fromkeys(key.replace("clutter_layout", "clutter") for key in changed))

    def _renderer(self, split: str, plain: bool = False) -> Renderer:
        from vlaprobe.scenes.tabletop.cameras import Cameras

        with self._building:
            if (split, plain) not in self._renderers:
                changes = {"renderer": "builtin", "meshes": False} if plain else {}
                self._renderers[split, plain] = Cameras(self.suite.scene_of(split).model_copy(update=changes))
            return self._renderers[split, plain]
