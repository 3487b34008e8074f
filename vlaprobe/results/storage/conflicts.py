"""Whether new episodes may go into a folder. Results that differ in their settings are never mixed."""

import time
from collections.abc import Collection, Iterable, Iterator, Mapping
from importlib.metadata import version

from vlaprobe.adapters.identity import digest, identify
from vlaprobe.core.errors import InputError
from vlaprobe.core.policy import Policy
from vlaprobe.evaluate.settings import PolicyRecord, Settings
from vlaprobe.results.storage.folder import RunFolder
from vlaprobe.scenes.tabletop.suite import Suite

_DIFFERENCES_SHOWN = 6


def current_settings(suite: Suite, seed: int, draw: int, max_steps: int | None) -> Settings:
    import mujoco

    from vlaprobe.scenes.tabletop.model import build_spec

    scenes = suite.with_options(meshes=False).by_scene(suite.splits)
    world = digest("".join(build_spec(scene).to_xml() for scene, _ in scenes))
    return Settings(
        seed=seed,
        draw=draw,
        max_steps=max_steps,
        mujoco=mujoco.__version__,
        world=world,
        suite=suite,
        menagerie=version("mujoco-menagerie") if suite.scene.meshes else None,
    )


def describe(label: str, policy: Policy, *, opengl: str | None, known_by_checkpoint: bool) -> PolicyRecord:
    return PolicyRecord(
        label=label,
        privileged=policy.privileged,
        identity=identify(policy),
        vlaprobe=version("vlaprobe"),
        joined=time.time_ns(),
        opengl=opengl if policy.cameras else None,
        known_by_checkpoint=known_by_checkpoint,
    )


def admit(
    folder: RunFolder, settings: Settings, policies: Mapping[str, PolicyRecord], with_results: Collection[str]
) -> None:
    """Record the settings and the policies, or refuse and change nothing.

    A label that has only errors so far may be taken over, so that a mended policy can run again.
    """
    check_admission(folder, settings, policies, with_results)
    if not folder.exists():
        folder.create(settings)
    # From here on, read afresh: another process may be doing the same.
    refuse_conflicts(RunFolder(folder.path), settings, {})
    known = folder.policies()
    for order, (label, record) in enumerate(policies.items()):
        if label not in known or label not in with_results:
            joined = known[label].joined if label in known else record.joined + order
            folder.add_policy(record.model_copy(update={"joined": joined}))
        elif known[label].known_by_checkpoint and not record.known_by_checkpoint:
            folder.add_policy(known[label].model_copy(update={"known_by_checkpoint": False}))
    folder.claims |= {label: stamp for label, stamp in folder.stamps().items() if label in policies}
    refuse_conflicts(RunFolder(folder.path), settings, policies)


def check_admission(
    folder: RunFolder, settings: Settings, policies: Mapping[str, PolicyRecord], with_results: Collection[str]
) -> None:
    """Refuse what `admit` would, without writing anything."""
    if folder.part_files() and not folder.exists():
        raise InputError(f"{folder.path} holds episodes but no run.json; choose another --out")
    refuse_conflicts(
        folder, settings, {label: policies[label] for label in policies if label in with_results}
    )
    staying = [record for label, record in folder.policies().items() if label in with_results]
    refuse_other_backends([*staying, *policies.values()], f"{folder.path} would mix pictures")


def opengl_backends(records: Iterable[PolicyRecord]) -> list[str]:
    return list(dict.fromkeys(record.opengl for record in records if record.opengl))


def refuse_other_backends(records: Iterable[PolicyRecord], problem: str) -> None:
    """Backends draw slightly different pixels, which is enough to change what a network does."""
    if len(backends := opengl_backends(records)) > 1:
        raise InputError(
            f"{problem} from different OpenGL backends: {' and '.join(backends)}. "
            f"Run every policy with MUJOCO_GL={backends[0]}."
        )


def refuse_conflicts(
    folder: RunFolder, settings: Settings, policies: Mapping[str, PolicyRecord], remedy: str | None = None
) -> None:
    """Unless the folder has these settings, and these policies under those of their labels that it knows."""
    if folder.exists():
        refuse_if_different(
            f"{folder.path} was run with other settings",
            folder.settings.model_dump(mode="json"),
            settings.model_dump(mode="json"),
            remedy or "Repeat its settings, or choose another --out.",
        )
    for label, known in folder.policies().items():
        if label in policies:
            refuse_if_different(
                f"{folder.path} holds results of another policy labelled {label!r}",
                known.what_counts(),
                policies[label].what_counts(),
                remedy or "Give this one its own label=, or choose another --out.",
            )


def refuse_if_different(problem: str, stored: object, now: object, remedy: str) -> None:
    if differences := list(_differences(stored, now)):
        lines = differences[:_DIFFERENCES_SHOWN] + ["..."] * (len(differences) > _DIFFERENCES_SHOWN)
        raise InputError("\n  ".join([f"{problem}:", *lines]) + f"\n{remedy}")


def _differences(stored: object, now: object, path: str = "") -> Iterator[str]:
    if isinstance(stored, dict) and isinstance(now, dict):
        for key in stored | now:
            yield from _differences(stored.get(key), now.get(key), f"{path}.{key}" if path else key)
        # The order of a suite's objects and splits decides layouts and wording.
        if path.startswith("suite") and stored.keys() == now.keys() and list(stored) != list(now):
            yield f"{path}: the order was {list(stored)}, and is now {list(now)}"
    elif isinstance(stored, list) and isinstance(now, list) and len(stored) == len(now):
        for position, pair in enumerate(zip(stored, now, strict=True)):
            yield from _differences(*pair, f"{path}[{position}]")
    elif stored != now:
        yield f"{path}: was {stored!r:.200}, is now {now!r:.200}"
