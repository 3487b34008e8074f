"""Octo's queries per CPU second, beside upstream's JAX code, on one full-size checkpoint of random weights.

    python benchmarks/octo_cpu.py [--upstream PYTHON] [--size small|base] [--cores N]

PYTHON is an interpreter that can import upstream's `octo`. Every query is Bridge's: one camera at 256 x 256,
a window of two frames, and an instruction. The contestants take turns, and the median turn is reported.
"""

import argparse
import dataclasses
import itertools
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

DTYPES = ("float32", "bfloat16")
BATCHES = (1, 8)
QUERIES_PER_TURN = 8
TURNS = 5
EPISODE_STEPS = 60  # each episode brings an instruction that was never seen before
COMPARED = 8  # queries whose readout tokens are compared


def make_windows(batch, seed):
    """Windows that move on by one frame at each step, as an episode's do."""
    rng = np.random.default_rng(seed)
    window = rng.integers(0, 256, (batch, 2, 256, 256, 3), np.uint8)
    while True:
        yield window
        window = np.stack([window[:, 1], rng.integers(0, 256, window[:, 1].shape, np.uint8)], axis=1)


def make_words(batch, seed):
    return np.random.default_rng(seed).integers(3, 30000, (batch, 15))


class Upstream:
    def __init__(self, folder):
        import jax
        from octo.model.octo_model import OctoModel

        self.model, self.key = OctoModel.load_pretrained(str(folder / "upstream")), jax.random.PRNGKey(0)
        self.model = jax.device_put(self.model)

    def start(self, words):
        ids = np.pad(words, [(0, 0), (0, 1)], constant_values=1)
        self.task = {"language_instruction": {"input_ids": ids, "attention_mask": np.ones_like(ids)}}
        self.real = np.ones((len(words), 2), bool)

    def query(self, window):
        bridge = self.model.dataset_statistics["bridge_dataset"]["action"]
        observation = {"image_primary": window, "timestep_pad_mask": self.real}
        return np.asarray(self.model.sample_actions(observation, self.task, bridge, rng=self.key))

    def readout(self, window):
        observation = {"image_primary": window, "timestep_pad_mask": self.real}
        outputs = self.model.run_transformer(observation, self.task, self.real)
        return np.asarray(outputs["readout_action"].tokens[:, -1])


class Native:
    def __init__(self, folder, dtype):
        from vlaprobe.adapters.octo import Octo

        self.model = Octo.load(folder, dtype, device="cpu")

    def start(self, words):
        from vlaprobe.adapters.octo.query import Episodes

        self.texts = [" ".join(map(str, row)) for row in words]
        self.episodes = Episodes([np.random.default_rng(0)] * len(words), [{} for _ in words])

    def query(self, window):
        return self.model.predict({"primary": window}, self.texts, episodes=self.episodes)

    def readout(self, window):
        seen, backbone = [], self.model.backend.network.octo_transformer
        with backbone.register_forward_hook(lambda *call: seen.append(call[-1].numpy())):
            for frames, text in zip(window, self.texts, strict=True):
                self.model.predict({"primary": frames[None]}, [text])
        return np.concatenate(seen)


def serve(name, folder):
    """Answer each batch size on standard input with one turn's CPU and wall seconds a query."""
    model = Upstream(folder) if name == "upstream" else Native(folder, name)
    model.start(make_words(COMPARED, 0))
    print(json.dumps(model.readout(next(make_windows(COMPARED, 0))).tolist()), flush=True)
    for seed, line in enumerate(sys.stdin, start=1):
        batch = int(line)
        windows = make_windows(batch, seed)
        model.start(make_words(batch, seed))
        first, later = (
            timed(model, [next(windows) for _ in range(n)]) for n in (1, QUERIES_PER_TURN // batch)
        )
        per_step = (first + (EPISODE_STEPS - 1) * later) / EPISODE_STEPS
        print(json.dumps((per_step / batch).tolist()), flush=True)


def timed(model, windows):
    start = np.array([time.process_time(), time.perf_counter()])
    for window in windows:
        model.query(window)
    return (np.array([time.process_time(), time.perf_counter()]) - start) / len(windows)


def write_checkpoint(parent, size):
    """One set of weights, with a second folder that points upstream at a local description of T5."""
    from tests.adapters.octo import files
    from vlaprobe.adapters.octo import Octo

    folder = files.write_full_size(parent, size)
    files.write_number_tokenizer(folder / "tokenizer.json")
    (folder / "t5").mkdir()
    t5 = dataclasses.asdict(Octo.load(folder, device="cpu").architecture.text.t5)
    (folder / "t5/config.json").write_text(json.dumps({"model_type": "t5", **t5}))
    config = json.loads((folder / "config.json").read_text())
    config["model"]["task_tokenizers"]["language"]["kwargs"]["encoder"] = str(folder / "t5")
    (folder / "upstream").mkdir()
    (folder / "upstream/config.json").write_text(json.dumps(config | {"text_processor": None}))
    for name in ("300000", "dataset_statistics.json", "example_batch.msgpack"):
        (folder / "upstream" / name).symlink_to(folder / name)
    return folder


def compare(folder, interpreters):
    def ask(name, line=None):
        if line is not None:
            print(line, file=workers[name].stdin, flush=True)
        return np.array(json.loads(workers[name].stdout.readline() or sys.exit(f"{name} stopped")))

    workers, readouts = {}, {}
    for name, python in interpreters.items():
        command = [python, __file__, "--serve", name, str(folder)]
        workers[name] = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)
        readouts[name] = ask(name)
    baseline = next(iter(workers))
    print(f"{'':10}batch  CPU s/query  queries/CPU s  x {baseline:9}wall s/query  readout error (max)")
    for batch in BATCHES:
        turns = [{name: ask(name, batch) for name in workers} for _ in range(1 + TURNS)][1:]  # one compiles
        for name in workers:
            cpu, wall = np.median([turn[name] for turn in turns], axis=0)
            ratio = statistics.median(turn[baseline][0] / turn[name][0] for turn in turns)
            error = np.abs(readouts[name] - readouts[baseline]).max()
            print(f"{name:10}{batch:5}{cpu:13.3f}{1 / cpu:15.2f}{ratio:12.2f}{wall:13.3f}{error:21.1e}")
    for worker in workers.values():
        worker.communicate()


def report_precision(tokenizer):
    """A random diffusion head mostly sits at its clip limit, so this uses the tests' fitted ones."""
    from tests.adapters.octo import files
    from vlaprobe.adapters.octo import Octo

    print("\nDistance from upstream's actions at equal noise, in standard deviations of the data")
    for name, dtype in itertools.product(["tiny", "legacy", "finetune"], DTYPES):
        model, errors = Octo.load(files.FIXTURES / name, dtype, device="cpu", tokenizer=tokenizer), []
        for case in files.golden_cases(name).values():
            inputs = files.arguments([case])
            scale = model.action_statistics(inputs["dataset"])
            actions = model.normalization.normalize(model.predict(**inputs)[0], scale)
            errors.extend(np.abs(actions - case["actions_normalized"]).ravel())
        print(f"{name:10}{dtype:10}mean {np.mean(errors):.1e}  max {np.max(errors):.1e}")


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--upstream", metavar="PYTHON")
    parser.add_argument("--size", choices=["small", "base"], default="small")
    parser.add_argument("--cores", type=int, help="confine every contestant to this many")
    parser.add_argument("--serve", nargs=2, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.serve:
        serve(options.serve[0], Path(options.serve[1]))
        return
    if options.cores:
        os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[-options.cores :])
    interpreters = {"upstream": options.upstream} if options.upstream else {}
    interpreters |= dict.fromkeys(DTYPES, sys.executable)
    sys.path.insert(0, str(Path(__file__).parents[1]))  # for the tests' checkpoint writer
    with tempfile.TemporaryDirectory() as parent:
        folder = write_checkpoint(Path(parent), options.size)
        compare(folder, interpreters)
        report_precision(folder / "tokenizer.json")


if __name__ == "__main__":
    main()
