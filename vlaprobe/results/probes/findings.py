"""Tests claims about a policy, and keeps as findings those that survive Holm's correction.

The unit of every test is a layout, since episodes on one layout are not independent.
"""

import itertools
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import TypeVar

from vlaprobe.core.suite import Suite
from vlaprobe.core.task import Goal
from vlaprobe.results.probes.pairs import (
    OTHER_ROLE,
    Experiment,
    Experiments,
    Pair,
    ProbeEpisode,
    minimal_pairs,
)
from vlaprobe.results.statistics import holm

ALPHA = 0.05
Scores = Iterable[tuple[int, int]]  # a layout, and a pair's evidence for (positive) or against a claim
_Case = TypeVar("_Case", Pair, ProbeEpisode)


@dataclass(frozen=True)
class Finding:
    """A claim about a policy that the probes support."""

    policy: str
    kind: str  # docs/probes.md lists them
    # A role or an experiment; for a leak, the role that suffers, the word and the choice.
    about: tuple[str, ...]
    fault: bool  # False for what it does well, and for remarks
    text: str
    p: float  # corrected
    splits: tuple[str, ...]  # those on which it was measured


@dataclass(frozen=True)
class Claim:
    """A hypothesis about a policy, with each layout's evidence for or against it."""

    kind: str
    about: tuple[str, ...]
    text: str
    scores: Scores
    fault: bool = True
    only_with: tuple[str, ...] = ()  # the name of a claim that must hold for this one to mean what it says
    unless: tuple[str, ...] = ()  # and of one that says it better
    p: float = 1.0
    splits: tuple[str, ...] = ()

    @property
    def name(self) -> tuple[str, ...]:
        """The key by which other claims refer to this one."""
        return (self.kind, *self.about)


def evaluate_claims(experiments: Experiments, suite: Suite) -> list[Claim]:
    """Return every claim that the probes can make, true or not, with corrected p-values."""
    claims = _tested(_commitment(experiments), baseline := experiments["baseline"])
    for role, other in OTHER_ROLE.items():
        if experiments[f"{role}_word"].plan:
            pairs = minimal_pairs(experiments, role)
            scenes = map(suite.describe, experiments[f"{role}_word"].plan)
            goals = dict.fromkeys(
                Goal(*pair) for one in scenes for pair in itertools.product(one.targets, one.destinations)
            )
            leaks = [_leak(pairs, role, getattr(goal, role), getattr(goal, other)) for goal in goals]
            of_words = [*_following(pairs, role), *_reach(pairs, role), *leaks]
            claims += _tested(of_words, experiments[f"{role}_word"], baseline)
    if any(len(suite.describe(split).targets) > 1 for split in experiments["blank"].plan):
        for name in ("blank", "nonsense"):
            claims += _tested(_instruction_ablation(experiments, name), experiments[name], baseline)
        claims += _tested(_swap(experiments), experiments["swapped"], baseline)
    claims += _isolation(experiments, suite)
    return [replace(claim, p=p) for claim, p in zip(claims, holm([c.p for c in claims]), strict=True)]


def supported_findings(policy: str, claims: Sequence[Claim]) -> list[Finding]:
    """Return the claims that hold as findings, with faults first."""
    holding = {claim.name for claim in claims if claim.p <= ALPHA}
    return [
        Finding(policy, claim.kind, claim.about, claim.fault, claim.text, claim.p, claim.splits)
        for claim in sorted(claims, key=lambda claim: not claim.fault)
        if holding >= {claim.name, claim.only_with or claim.name} and claim.unless not in holding
    ]


def sign_test(scores: Scores, unresolved: Iterable[int] = ()) -> float:
    """Return the exact one-sided p-value that more layouts favour the claim than oppose it.

    An `unresolved` layout has an error or a missing episode. It might oppose the claim, and is taken to.
    """
    from scipy.stats import binomtest  # slow to import

    totals: Counter[int] = Counter()
    for layout, score in scores:
        totals[layout] += score
    votes = [total > 0 for total in ({**totals} | dict.fromkeys(unresolved, -1)).values() if total]
    return float(binomtest(sum(votes), len(votes), alternative="greater").pvalue) if votes else 1.0


def _tested(claims: Iterable[Claim], experiment: Experiment, *others: Experiment) -> list[Claim]:
    """Give each claim its p-value, and a sentence that says which of these episodes it rests on."""
    unresolved, splits = experiment.unresolved(*others), tuple(experiment.plan)
    layouts = {index for _, index in unresolved}
    place = " and ".join(filter(None, [", ".join(splits[:-1]), *splits[-1:]]))
    caution = f" That holds even if the {len(unresolved)} without a result went the other way."
    return [
        replace(
            claim,
            text=f"On {place}, {claim.text[0].lower()}{claim.text[1:]}{caution if unresolved else ''}",
            p=sign_test(claim.scores, layouts),
            splits=splits,
        )
        for claim in claims
    ]


def _mostly(cases: Collection[_Case], holds: Callable[[_Case], bool]) -> tuple[str, Scores]:
    """Return how often a condition holds, in words, and the scores for its holding on most layouts."""
    scores = [(case.layout, 1 if holds(case) else -1) for case in cases]
    return f"{sum(map(holds, cases))} of {len(cases)}", scores


def _gain(pairs: Sequence[Pair], holds: Callable[[ProbeEpisode], bool]) -> tuple[str, str, Scores]:
    """Return how often a condition holds after the change and before it, and the scores for a rise."""
    scores = [(pair.layout, holds(pair.varied) - holds(pair.base)) for pair in pairs]
    after, before = sum(holds(pair.varied) for pair in pairs), sum(holds(pair.base) for pair in pairs)
    return f"{after} of {len(pairs)}", str(before), scores


def _commitment(experiments: Experiments) -> Iterator[Claim]:
    count, scores = _mostly(experiments["baseline"].results.values(), lambda e: e.outcome == "undetermined")
    yield Claim("no_choice", (), f"It commits to nothing in {count} episodes.", scores)


def _following(pairs: Sequence[Pair], role: str) -> Iterator[Claim]:
    shown = [pair for pair in pairs if pair.shows(role)]
    moves = Counter(pair.choice_shift(role) for pair in shown)
    yield Claim(
        "follows",
        (role,),
        f"Its choice responds to the {role} word: it moved with the word in {moves[1]} of {len(shown)} "
        f"pairs, and against it in {moves[-1]}.",
        [(pair.layout, pair.choice_shift(role)) for pair in shown],
        fault=False,
    )
    count, scores = _mostly(shown, lambda pair: not pair.follows(role))
    text = f"Its choice mostly does not follow the {role} word: in {count} pairs it chose a wrong {role}."
    yield Claim("does_not_follow", (role,), text, scores)


def _reach(pairs: Sequence[Pair], role: str) -> Iterator[Claim]:
    shifts = Counter(pair.reach_shift(role) for pair in pairs)
    yield Claim(
        "reaches",
        (role,),
        f"It reaches toward the named {role}: when that word changed, its reach moved toward the new {role} "
        f"in {shifts[1]} of {len(pairs)} pairs, and away in {shifts[-1]}.",
        [(pair.layout, pair.reach_shift(role)) for pair in pairs],
        fault=False,
        unless=("follows", role),
    )
    if role == "object":  # a policy that never lifts anything has no reason to head for a destination
        count, scores = _mostly(pairs, lambda pair: not pair.reach_shift(role))
        text = f"It reaches the same way whichever object is named, in {count} pairs."
        yield Claim("same_reach", (role,), text, scores)


def _leak(pairs: Sequence[Pair], role: str, word: str, choice: str) -> Claim:
    """Return the claim that naming `word` wrongly pulls the other half of the goal to `choice`."""
    other = OTHER_ROLE[role]
    scores: list[tuple[int, int]] = []
    displaced: Counter[str] = Counter()
    for pair in pairs:
        for named, unnamed in (pair, pair[::-1]):
            if named.named[role] == word and named.named[other] != choice and pair.shows(other):
                score = (named.chosen[other] == choice) - (unnamed.chosen[other] == choice)
                scores.append((pair.layout, score))
                displaced[named.named[other]] += score > 0
    tally = Counter(score for _, score in scores)
    replaced = " or ".join(name for name, count in displaced.most_common() if count)
    return Claim(
        "leak",
        (other, word, choice),
        f'Naming "{word}" leaks into its choice of {other}: in {tally[1]} of {len(scores)} pairs it chose '
        f"{choice} in place of {replaced} only when {word} was the {role}. The reverse happened in "
        f"{tally[-1]}.",
        scores,
    )


def _instruction_ablation(experiments: Experiments, name: str) -> Iterator[Claim]:
    pairs = experiments[name].against(experiments["baseline"])
    restored = [Pair(*pair[::-1]) for pair in pairs]
    with_words, without_words, scores = _gain(restored, lambda one: one.right("object"))
    yield Claim(
        "listens",
        (name,),
        f"It listens: it chose the named object in {with_words} episodes, against {without_words} with a "
        f"{name} instruction.",
        scores,
        fault=False,
    )
    count, scores = _mostly(
        [pair for pair in pairs if pair.shows("object")], lambda pair: pair.stays("object")
    )
    text = f"With a {name} instruction it chose the same object as with the real one, in {count} pairs."
    yield Claim("does_not_listen", (name,), text, scores, only_with=("does_not_follow", "object"))
    count, scores = _mostly(pairs, lambda pair: pair.varied.right("object"))
    text = (
        f"With a {name} instruction it still chose the goal's object in {count} episodes, so it has the goal "
        "from elsewhere, such as privileged access or a goal image."
    )
    yield Claim("knows_goal", (name,), text, scores, fault=False, only_with=("follows", "object"))


def _swap(experiments: Experiments) -> Iterator[Claim]:
    pairs = experiments["swapped"].against(experiments["baseline"])
    scores = [(pair.layout, score) for pair in pairs if (score := pair.after_swap()) is not None]
    tally = Counter(score for _, score in scores)
    counts = (
        f"when the object it had chosen changed places with another, it went to the same object in "
        f"{tally[1]} of {len(scores)} pairs, and to the same place in {tally[-1]}."
    )
    yield Claim("tracks_object", (), f"It tells objects apart: {counts}", scores, fault=False)
    opposite = [(layout, -score) for layout, score in scores]
    yield Claim("tracks_place", (), f"It chooses by position: {counts}", opposite)


def _isolation(experiments: Experiments, suite: Suite) -> Iterator[Claim]:
    baseline, held = experiments["baseline"], experiments["held"]
    single = all(len(suite.describe(split).targets) == 1 for split in baseline.plan)
    alone = baseline if single else experiments["alone"]

    after, before, scores = _gain(alone.against(baseline), lambda one: one.success)
    text = (
        f"The other objects cause failures: with the target alone it succeeded in {after} episodes, against "
        f"{before} among the others."
    )
    yield from _tested([Claim("distracted", (), text, scores)], alone, baseline)

    after, before, scores = _gain(held.against(alone), lambda one: one.success)
    text = (
        f"Getting hold of the target causes failures: with it already in the hand it succeeded in {after} "
        f"episodes, against {before} with it alone on the table."
    )
    yield from _tested([Claim("pickup_limits", (), text, scores)], held, alone)

    count, scores = _mostly(
        [one for one in alone.results.values() if one.right("object")], lambda e: not e.lifted
    )
    text = (
        f"It mostly cannot grasp: with the target alone on the table, it failed to lift it in {count} "
        "episodes in which it went for it."
    )
    yield from _tested([Claim("cannot_grasp", (), text, scores)], alone)

    # A policy that starts every episode by opening its gripper may place well all the same.
    count, scores = _mostly(held.results.values(), lambda one: one.let_go and not one.success)
    text = f"Handed the target, it let go at once in {count} episodes, which say nothing about its placing."
    yield from _tested([Claim("lets_go", (), text, scores, fault=False)], held)

    placing = [
        one
        for one in held.results.values()
        if not one.let_go and one.chosen["destination"] in (None, one.named["destination"])
    ]
    count, scores = _mostly(placing, lambda one: not one.success)
    text = (
        f"It mostly cannot place: handed the target, it failed in {count} episodes in which it neither let "
        "go at once nor chose a wrong destination."
    )
    yield from _tested([Claim("cannot_place", (), text, scores)], held)
