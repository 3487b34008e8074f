"""Checks whether new episodes may go into a folder. Results with different settings are never mixed."""

from collections.abc import Collection, Iterable, Mapping

from vlaprobe.core.errors import InputError
from vlaprobe.evaluate.settings import PolicyRecord, Settings
from vlaprobe.records import refuse_if_different
from vlaprobe.results.storage.folder import RunFolder


def join(
    folder: RunFolder, settings: Settings, policies: Mapping[str, PolicyRecord], with_results: Collection[str]
) -> None:
    """Record the settings and the policies, or refuse and change nothing.

    A label that has only errors so far may be taken over, so that a mended policy can run again.
    """
    check_can_join(folder, settings, policies, with_results)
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
    folder.joined_hashes |= {
        label: value for label, value in folder.config_hashes().items() if label in policies
    }
    refuse_conflicts(RunFolder(folder.path), settings, policies)


def check_can_join(
    folder: RunFolder, settings: Settings, policies: Mapping[str, PolicyRecord], with_results: Collection[str]
) -> None:
    """Refuse what `join` would, without writing anything."""
    if folder.part_files() and not folder.exists():
        raise InputError(f"{folder.path} holds episodes but no run.json; choose another --out")
    refuse_conflicts(
        folder, settings, {label: policies[label] for label in policies if label in with_results}
    )
    staying = [record for label, record in folder.policies().items() if label in with_results]
    refuse_other_backends([*staying, *policies.values()], f"{folder.path} would mix pictures")


def opengl_backends(records: Iterable[PolicyRecord]) -> list[str]:
    """Return the backends that rendered these policies' images."""
    return list(dict.fromkeys(record.opengl for record in records if record.opengl))


def refuse_other_backends(records: Iterable[PolicyRecord], problem: str) -> None:
    """Refuse a mix of backends, whose slightly different pixels are enough to change what a network does."""
    if len(backends := opengl_backends(records)) > 1:
        raise InputError(
            f"{problem} from different OpenGL backends: {' and '.join(backends)}. "
            f"Run every policy with MUJOCO_GL={backends[0]}."
        )


def refuse_conflicts(
    folder: RunFolder, settings: Settings, policies: Mapping[str, PolicyRecord], remedy: str | None = None
) -> None:
    """Refuse unless the folder has these settings, and these policies under the labels that it knows."""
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
