"""`calibrate`: counts every rule's classifications against the scripts' ground truth."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence

from vlaprobe.evaluate.config import RunConfig
from vlaprobe.evaluate.progress import progress_bar
from vlaprobe.evaluate.validation.generate import DEFAULT_EPISODES, SETS, Sample, choose_families, samples
from vlaprobe.evaluate.validation.rules import OURS, RULES, Classification
from vlaprobe.results.tables.content import Row
from vlaprobe.results.validation import ALL, COUNTS, KINDS, Calibration

_Counts = Counter[str | tuple[str, str]]  # a pair is a cell of the confusion matrix


def calibrate(
    family: str | Sequence[str] | None = None,
    *,
    set: str | None = None,
    episodes: int = DEFAULT_EPISODES,
    seed: int = 0,
    batch: int | None = None,
    workers: int | None = None,
    progress: bool = True,
) -> Calibration:
    """Roll out scripted faults, and measure the judge and four simple rules on them.

    Args:
        family: The fault families; by default all.
        set: "tuning" or "held_out". The judge's thresholds were chosen on the former alone.
        episodes: How many of each family.

    Example:
        print(vp.calibrate(set="held_out", episodes=20))
    """
    RunConfig.check_as_given(episodes=episodes, seed=seed, batch=batch, workers=workers)
    families = choose_families(family, set)
    with progress_bar("calibrate", len(families) * episodes, shown=progress) as show:
        options: Row = {"episodes": episodes, "seed": seed, "batch": batch, "workers": workers}
        return score(samples(families, **options, on_progress=lambda so_far: show(so_far, 0)))


def score(labelled: Iterable[Sample]) -> Calibration:
    """Count a row for each family and rule, then totals for each set, and over both if there are two."""
    set_of = {family: name for name, families in SETS.items() for family in families}
    counts: defaultdict[tuple[str, str, str], _Counts] = defaultdict(Counter)
    for sample in labelled:
        for rule in RULES:
            tally, name = _tally(sample, rule), set_of[sample.family]
            for group in ((name, sample.family), (name, ALL), (ALL, ALL)):
                counts[*group, rule].update(tally)
    groups = [(name, family) for name in SETS for family in [*SETS[name], ALL]]
    if all((name, ALL, OURS) in counts for name in SETS):
        groups.append((ALL, ALL))
    keys = [(*group, rule) for group in groups for rule in RULES]
    return Calibration([_row(*key, counts[key]) for key in keys if key in counts])


def _tally(sample: Sample, rule: str) -> list[str | tuple[str, str]]:
    """Return the counts that one episode adds to."""
    _, label, trace = sample
    if trace.error or trace.success or label.unclear:
        return ["n", "error" if trace.error else "success" if trace.success else "unclear"]
    truth = Classification.from_choices(trace.goal[0], label.object, label.destination)
    answer = RULES[rule](trace)
    decided = answer.outcome != "undetermined"
    if truth.outcome == "undetermined":
        facts = {"no_intent": True, "no_intent_undetermined": not decided}
    else:
        facts = {
            "shown": True,
            "decided": decided,
            "right": answer == truth,
            "wrong_outcome": decided and answer.outcome != truth.outcome,
            "invented_destination": bool(answer.destination and not truth.destination),
            "missed_destination": bool(decided and truth.destination and not answer.destination),
        }
    cell = (truth.cause or truth.outcome, answer.cause or answer.outcome)
    return ["n", cell, *(name for name, holds in facts.items() if holds)]


def _row(set: str, family: str, rule: str, counts: _Counts) -> Row:
    confusion = {true: {judged: counts[true, judged] for judged in KINDS} for true in KINDS}
    totals = {name: counts[name] for name in COUNTS}
    return {"set": set, "family": family, "rule": rule, **totals, "confusion": confusion}
