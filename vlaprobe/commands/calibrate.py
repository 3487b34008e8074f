"""`calibrate`: every rule's answers, counted against what the scripts showed."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence

from vlaprobe.evaluate.config import RunConfig
from vlaprobe.evaluate.progress import progress_bar
from vlaprobe.evaluate.validation.generate import DEFAULT_EPISODES, SETS, Sample, choose_families, samples
from vlaprobe.evaluate.validation.rules import RULES, Classification
from vlaprobe.results.tables.content import Row
from vlaprobe.results.validation import ALL, COUNTS, KINDS, Calibration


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
    """Play `episodes` of each fault family, and measure the judge and four simple rules on them.

    `set` is "tuning" or "held_out"; the judge's thresholds were chosen on the former alone.
    """
    RunConfig.check_as_given(episodes=episodes, seed=seed, batch=batch, workers=workers)
    families = choose_families(family, set)
    with progress_bar("calibrate", len(families) * episodes, shown=progress) as show:
        played = samples(
            families,
            episodes=episodes,
            seed=seed,
            batch=batch,
            workers=workers,
            on_progress=lambda so_far: show(so_far, 0),
        )
        return score(played)


def score(played: Iterable[Sample]) -> Calibration:
    """One row for each family and rule, then totals for each set, and over both if there are two."""
    set_of = {family: name for name, families in SETS.items() for family in families}
    counts: defaultdict[tuple[str, str, str], Counter[str | tuple[str, str]]] = defaultdict(Counter)
    for sample in played:
        for rule in RULES:
            tally = _tally(sample, rule)
            for group in ((set_of[sample.family], sample.family), (set_of[sample.family], ALL), (ALL, ALL)):
                counts[(*group, rule)].update(tally)
    sets = [name for name in SETS if any(key[0] == name for key in counts)]
    groups = [(name, family) for name in sets for family in [*SETS[name], ALL]] + [(ALL, ALL)] * (
        len(sets) > 1
    )
    keys = [(*group, rule) for group in groups for rule in RULES]
    return Calibration([_row(key, counts[key]) for key in keys if key in counts])


def _tally(sample: Sample, rule: str) -> list[str | tuple[str, str]]:
    """The counts that one episode adds to. A pair is a cell of the confusion matrix."""
    _, shown, trace = sample
    if trace.error or trace.success or shown.unclear:
        return ["n", "error" if trace.error else "success" if trace.success else "unclear"]
    truth, answer = (
        Classification.from_choices(trace.goal[0], shown.object, shown.destination),
        RULES[rule](trace),
    )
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


def _row(key: tuple[str, str, str], counts: Counter[str | tuple[str, str]]) -> Row:
    return {
        **dict(zip(("set", "family", "rule"), key, strict=True)),
        **{name: counts[name] for name in COUNTS},
        "confusion": {true: {judged: counts[true, judged] for judged in KINDS} for true in KINDS},
    }
