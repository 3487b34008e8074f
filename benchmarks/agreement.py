"""Whether noisy episodes end as they do with a physics step of 1 ms.

The controller sees true poses with an error, so many of its grasps are marginal. It reacts to each world.
The last column sets 1.25 ms against 1 ms: so many outcomes turn on any change at all.
"""

import argparse

import vlaprobe as vp
from vlaprobe.evaluate.attribution import judge
from vlaprobe.evaluate.rollout.runner import rollout

SUITE = vp.load_suite("cubes")
NOISES_MM = (5, 10, 20, 40)


def outcomes(noise_mm: float, count: int, physics_step: float | None) -> dict[int, str]:
    policy, benchmark = vp.load(f"oracle,noise_mm={noise_mm},state_intent=false"), vp.load_benchmark(SUITE)
    benchmark.physics_step = physics_step
    episodes = list(SUITE.episodes([("train", index) for index in range(count)], seed=noise_mm))
    return {index: judge(trace).outcome for index, trace in enumerate(rollout(benchmark, policy, episodes))}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--episodes", type=int, default=500, help="at each noise")
    count, totals = parser.parse_args().episodes, [0, 0]
    print("| noise, mm | successes | at 1 ms | same outcome | and at 1.25 ms |\n|--:|--:|--:|--:|--:|")
    for noise in NOISES_MM:
        ours, near, fine = (outcomes(noise, count, step) for step in (None, 0.00125, 0.001))
        same = [sum(one[index] == fine[index] for index in range(count)) for one in (ours, near)]
        totals = [total + more for total, more in zip(totals, same, strict=True)]
        successes = [[*one.values()].count("success") for one in (ours, fine)]
        cells = [noise, *successes, *(f"{one / count:.1%}" for one in same)]
        print(f"| {' | '.join(map(str, cells))} |", flush=True)
    print(f"| all | | | {' | '.join(f'{total / count / len(NOISES_MM):.2%}' for total in totals)} |")


if __name__ == "__main__":
    main()
