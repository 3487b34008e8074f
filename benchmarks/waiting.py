"""A whole run of a policy that waits 10 ms a query, as for a GPU or a server, beside the policy alone."""

import time
import timeit
from tempfile import TemporaryDirectory

from policies import Wanderer

import vlaprobe as vp

EPISODES, STEPS, CALLS_ALONE = 32, 30, 10


def overhead(batch: int, workers: int, episodes: int = EPISODES) -> float:
    policy = Wanderer(wait_ms=10)
    with TemporaryDirectory() as out:
        start = time.perf_counter()
        size = {"episodes": episodes, "max_steps": STEPS, "batch": batch, "workers": workers}
        run = vp.run(policy, out=out, split="train", progress=False, **size)
        whole, queries = time.perf_counter() - start, sum(one["steps"] for one in run.episodes())
    obs = policy.first
    alone = timeit.timeit(lambda: policy.act(obs), number=CALLS_ALONE) / CALLS_ALONE / len(obs)
    return whole / (queries * alone) - 1


def main() -> None:
    overhead(1, 1, episodes=1)  # imports
    print("| batch | one core | two cores |\n|--:|--:|--:|")
    for batch in (1, 4, 16):
        print(f"| {batch} | {overhead(batch, 1):+.1%} | {overhead(batch, 2):+.1%} |", flush=True)


if __name__ == "__main__":
    main()
