"""Memory and time as a run grows tenfold. Each size gets a fresh process."""

import argparse
import multiprocessing
import resource
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor

import vlaprobe as vp
from vlaprobe.adapters.scripted import ScriptedPolicy


def peak_mb() -> float:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1000  # Linux counts in kB


class Watched(ScriptedPolicy):
    def act(self, obs: vp.Observation) -> vp.Reply:
        self.peak = peak_mb()
        return super().act(obs)


def measure(count: int, max_steps: int) -> str:
    with tempfile.TemporaryDirectory() as out:
        policy, started = Watched(), time.process_time()
        run = vp.run(
            policy, out=out, split="train", episodes=count, max_steps=max_steps, workers=1, progress=False
        )
        run.summary()
        seconds = time.process_time() - started
    assert run.complete
    return (
        f"{count:>7} episodes: {seconds:6.1f} CPU s, peak {policy.peak:.0f} MB while playing, "
        f"{peak_mb():.0f} MB with the final table"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--max-steps", type=int, default=150)
    max_steps = parser.parse_args().max_steps
    for count in (10_000, 100_000):
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as fresh:
            print(fresh.submit(measure, count, max_steps).result(), flush=True)


if __name__ == "__main__":
    main()
