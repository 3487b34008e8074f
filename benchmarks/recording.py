"""What recording adds to a LIBERO step, on the episodes that libero.py played.

Run it in LIBERO's environment, with -P so that libero.py does not hide LIBERO. Each episode's actions are
replayed in the published loop, which also checks the run's success flags against LIBERO's own.
"""

import argparse
import json
import tempfile
import time
import zipfile
from pathlib import Path

import numpy as np
from libero.libero import get_libero_path
from libero.libero.envs.env_wrapper import ControlEnv

import vlaprobe as vp


class Timed:
    """The CPU seconds in LIBERO's own steps."""

    def __init__(self, env):
        self.wrapped, self.seconds = env, 0.0

    def __getattr__(self, name):
        return getattr(self.wrapped, name)

    def step(self, action):
        start = time.process_time()
        result = self.wrapped.step(action)
        self.seconds += time.process_time() - start
        return result


def replay(run: vp.Run, episode: dict, actions: list, out: str) -> tuple[bool, int, float, float]:
    """LIBERO's flag, the steps, and the seconds in them without and with the recorder."""
    suite, task = (
        run.settings.suite.name.replace("-", "_"),
        run.settings.suite.task("train", episode["index"]),
    )
    with zipfile.ZipFile(
        Path(get_libero_path("init_states"), suite, f"{task.source}.pruned_init")
    ) as archive:
        states = np.load(archive.open("archive/data.pkl"), allow_pickle=True)
    file = str(Path(get_libero_path("bddl_files"), suite, f"{task.source}.bddl"))
    timed = Timed(ControlEnv(bddl_file_name=file, use_camera_obs=False, has_offscreen_renderer=False))
    env = vp.record_libero(timed, out, "replay", max_steps=0)
    env.seed(run.settings.seed)
    for _ in range(1 + episode["index"] // 10):  # the earlier trials' resets have drawn from the same stream
        env.reset()
    env.set_init_state(states[episode["index"] // 10])
    for _ in range(10):
        env.step([0] * 6 + [-1])
    timed.seconds, start, steps, done = 0.0, time.process_time(), 0, False
    while steps < len(actions) and not done:
        done, steps = env.step(actions[steps])[2], steps + 1
    timed.close = lambda: None
    env.close()  # judges and stores the episode
    return done, steps, timed.seconds, time.process_time() - start


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folders", type=Path, nargs="+")
    parser.add_argument("--every", type=int, default=12, help="of the failures; every success is replayed")
    options, results = parser.parse_args(), []
    with tempfile.TemporaryDirectory() as out:
        for folder in options.folders:
            run, notes = vp.open(folder), json.loads((folder / "notes.json").read_text())
            played = [one for one in run.episodes() if one["steps"] > 1]
            successes = [one for one in played if one["outcome"] == "success"]
            for one in successes + [one for one in played if one not in successes][:: options.every]:
                done, steps, *seconds = replay(run, one, notes[str(one["index"])]["actions"], out)
                results.append([done, (done, steps) == (one in successes, one["steps"]), steps, *seconds])
    successes, equal, steps, plain, recorded = np.sum(results, axis=0)
    print(f"{equal:.0f} of {len(results)} episodes end as in the run; {successes:.0f} are successes")
    print(
        f"a step without cameras: {1000 * plain / steps:.2f} ms, and {recorded / plain - 1:.1%} more recorded"
    )


if __name__ == "__main__":
    main()
