"""Computes the probes' metrics for one policy, as plain records. `measure` says which kind each is."""

from collections import Counter
from collections.abc import Iterator, Sequence

from vlaprobe.results.analysis.cells import ROLES
from vlaprobe.results.formatting import Row
from vlaprobe.results.probes.findings import Claim
from vlaprobe.results.probes.pairs import OTHER_ROLE, Experiment, Experiments, Pair, minimal_pairs
from vlaprobe.results.statistics import wilson


def probe_metrics(experiments: Experiments, claims: Sequence[Claim]) -> Iterator[Row]:
    """Yield a record for each measure and split. A `split` of None stands for all of them together."""
    p_values = {claim.name: claim.p for claim in claims}
    for role in ROLES:
        pairs, splits = minimal_pairs(experiments, role), list(experiments[f"{role}_word"].plan)
        unresolved = experiments[f"{role}_word"].unresolved(experiments["baseline"])
        for split in [*splits, None] if len(splits) > 1 else splits:
            taken = [pair for pair in pairs if split in (None, pair.base.split)]
            unknown = [index for its_split, index in unresolved if split in (None, its_split)]
            head = {"word": role, "split": split, "pairs": len(taken), "unresolved": len(unknown)}
            p = p_values["reaches", role] if split is None or len(splits) == 1 else None
            yield {"measure": "minimal_pairs"} | head | _choices(taken, role, unknown)
            yield {"measure": "reach"} | head | _reach(taken, role, unknown) | {"p": p}

    swaps = experiments["swapped"].against(experiments["baseline"])
    for split in experiments["swapped"].plan:
        tracked = Counter(pair.after_swap() for pair in swaps if pair.base.split == split)
        counts = {"same_object": tracked[1], "same_place": tracked[-1], "neither": tracked[0]}
        yield {"measure": "swap", "split": split, "pairs": sum(counts.values())} | counts

    for name, experiment in experiments.items():
        for split in experiment.plan:
            head = {"measure": "episodes", "experiment": name, "split": split}
            yield head | _episodes(experiment, split, held=name == "held")


def layout_interval(hits: float, layouts: Sequence[int]) -> tuple[float, float]:
    """Return Wilson's 95% interval for `hits` among pairs, as if the pairs on one layout all agreed."""
    if not layouts:
        return wilson(0, 0)
    independent = len(layouts) ** 2 / sum(count**2 for count in Counter(layouts).values())
    return wilson(hits / len(layouts) * independent, independent)


def _rate(name: str, hits: float, pairs: Sequence[Pair], unknown: Sequence[int]) -> Row:
    """Return a rate and its bounds, or the bounds alone if there are `unknown` pairs, given by layout."""
    layouts = [*(pair.layout for pair in pairs), *unknown]
    return {
        name: hits / len(pairs) if pairs and not unknown else None,
        f"{name}_low": layout_interval(hits, layouts)[0],
        f"{name}_high": layout_interval(hits + len(unknown), layouts)[1],
    }


def _choices(pairs: Sequence[Pair], role: str, unknown: Sequence[int]) -> Row:
    other = OTHER_ROLE[role]
    shown, other_shown = ([pair for pair in pairs if pair.shows(half)] for half in (role, other))
    followed, stayed = sum(p.follows(role) for p in shown), sum(p.stays(other) for p in other_shown)
    return (
        {"shown": len(shown), "followed": followed, "other_shown": len(other_shown), "stayed": stayed}
        | _rate("follow_rate", followed, shown, unknown)
        | _rate("stay_rate", stayed, other_shown, unknown)
    )


def _reach(pairs: Sequence[Pair], role: str, unknown: Sequence[int]) -> Row:
    shifts = Counter(pair.reach_shift(role) for pair in pairs)
    counts = {"toward": shifts[1], "away": shifts[-1], "same": shifts[0], "chance": 0.5}
    return counts | _rate("score", shifts[1] + shifts[0] / 2, pairs, unknown)


def _episodes(experiment: Experiment, split: str, *, held: bool) -> Row:
    planned = experiment.plan[split] - sum(name[0] == split for name in experiment.unchanged)
    finished = [one for one in experiment.results.values() if one.split == split]
    errors = sum(name[0] == split for name in experiment.errors)
    success = sum(one.success for one in finished)
    picking = {
        "object_shown": sum(one.chosen["object"] is not None for one in finished),
        "object_right": sum(one.right("object") for one in finished),
        "lifted": sum(one.lifted for one in finished),
    }
    return (dict.fromkeys(picking) if held else picking) | {
        "n": planned,
        "success": success,
        "success_low": wilson(success, planned)[0],
        "success_high": wilson(success + planned - len(finished), planned)[1],
        "error": errors,
        "missing": planned - len(finished) - errors,
    }
