"""The conformance test for adapters."""

import json
from collections.abc import Sequence
from functools import partial

import numpy as np

from vlaprobe.adapters.identity import identify
from vlaprobe.adapters.loading import Named, load_all
from vlaprobe.adapters.replies import TOLERANCE, read_reply
from vlaprobe.core.actions import ACTION_SPACES
from vlaprobe.core.benchmark import Benchmark
from vlaprobe.core.episode import EpisodeSpec
from vlaprobe.core.observation import Observation
from vlaprobe.core.policy import Policy
from vlaprobe.core.trace import Trace
from vlaprobe.evaluate.compatibility import check_compatibility
from vlaprobe.evaluate.rollout.batch import BatchRollout
from vlaprobe.scenes.registry import SuiteSource, load_benchmark

_EPISODES = 3
_ADVICE = "Keep state in obs.memory, draw noise from obs.rng, and compute nothing across a batch."


def assert_conforms(
    policy: Named,
    suite: SuiteSource = "cubes",
    *,
    steps: int = 12,
    tolerance: float | None = TOLERANCE,
) -> None:
    """Raise AssertionError unless the policy's results can be trusted, however a run is batched or resumed.

    It rolls out `steps` steps of a few episodes in several ways. `tolerance` is how far an action may differ
    between them; None skips that comparison, for a server that draws its own noise.
    """
    by_label = load_all(policy)
    (loaded,) = by_label.values()
    benchmark, (split, *_), _ = check_compatibility(load_benchmark(suite), by_label)
    episodes, identity = (
        list(benchmark.suite.episodes((split, index) for index in range(_EPISODES))),
        _identity(loaded),
    )

    play = partial(_play, loaded, benchmark, steps)
    batch = 1 if loaded.one_at_a_time else min(_EPISODES, loaded.max_batch or _EPISODES)
    together = play([episodes], batch)
    trials = {
        "when it is played again": ([episodes], batch),
        "when it is played alone, in another order": ([episodes[::-1]], 1),
    }
    if not loaded.one_at_a_time:
        trials["when two batches take turns, as in a run"] = [episodes[:-1], episodes[-1:]], batch
    for when, trial in trials.items():
        try:
            traces = play(*trial)
        except AssertionError as error:
            raise AssertionError(f"{when}, {error}. {_ADVICE}") from error
        for index, trace in traces.items():
            if tolerance is not None and (change := _change(together[index], trace, tolerance)):
                raise AssertionError(f"episode {index} differs {when}: {change}. {_ADVICE}")
    if _identity(loaded) != identity:
        raise AssertionError("its arguments or provenance() change as it acts, so a run could not resume")


def _identity(policy: Policy) -> str:
    return json.dumps(identify(policy), sort_keys=True)


def _play(
    policy: Policy, benchmark: Benchmark, steps: int, groups: Sequence[Sequence[EpisodeSpec]], batch: int
) -> dict[int, Trace]:
    """Roll out each group in a batch of its own. The batches take turns at every step."""
    traces: dict[int, Trace] = {}
    failures: list[Exception] = []

    def act(obs: Observation) -> object:
        try:
            returned = policy.act(obs)
            read_reply(returned, len(obs), ACTION_SPACES[policy.action_space].size)
        except Exception as error:
            failures.append(error)  # the runner would hide one that happens only in a batch
            raise
        return returned

    rollouts = [
        BatchRollout(
            *(benchmark, group[0].split, policy, min(batch, len(group))),
            max_steps=steps,
            act=act,
            next_episode=partial(next, iter(group), None),
        )
        for group in groups
    ]
    while stepped := [ended for one in rollouts if (ended := one.advance()) is not None]:
        traces.update((episode.index, trace) for ended in stepped for episode, trace in ended)
    for one in rollouts:
        one.close()
    if failures:
        raise AssertionError(f"act failed: {type(failures[0]).__name__}: {failures[0]}") from failures[0]
    for index, trace in traces.items():
        if trace.error is not None:
            raise AssertionError(f"episode {index} was an error: {trace.error}")
    return traces


def _change(one: Trace, other: Trace, tolerance: float) -> str | None:
    if (one.steps, one.intent) != (other.steps, other.intent):
        return f"{one.steps} steps with intent {one.intent}, then {other.steps} with {other.intent}"
    largest = np.abs(one.actions[: one.steps] - other.actions[: one.steps]).max()
    return f"an action changes by {largest:.2g}" if largest > tolerance else None
