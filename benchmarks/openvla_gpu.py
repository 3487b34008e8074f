"""OpenVLA-7B's shape with random weights: whole runs against one-at-a-time `generate()`.

    python benchmarks/openvla_gpu.py [--checkpoint FOLDER_OR_HUB_ID] [--max-steps N]

Needs a CUDA GPU with 48 GB for the float32 comparison, and 15 GB of temporary disk.
"""

import argparse
import gc
import json
import shutil
import statistics
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
import torch
from safetensors.torch import save_file

import vlaprobe
from vlaprobe.adapters.openvla import OpenVLA, OpenVLAPolicy, tokens
from vlaprobe.adapters.openvla.files import ModelFiles
from vlaprobe.adapters.openvla.network import Network
from vlaprobe.adapters.openvla.vision import TowerSize
from vlaprobe.core.arrays import Floats, Pixels
from vlaprobe.core.observation import Observation

TINY = Path(__file__).parents[1] / "tests/adapters/openvla/tiny"
SHARDS = 3
COMPARED = 128

Query = tuple[Pixels, str]


class TimedPolicy(OpenVLAPolicy):
    """Counts what a run asks, and keeps the first queries."""

    def reset(self) -> None:
        self.count, self.seconds = 0, 0.0
        self.queries: list[Query] = []

    def act(self, obs: Observation) -> Floats:
        start = time.perf_counter()
        actions = super().act(obs)
        self.seconds += time.perf_counter() - start
        self.count += len(obs)
        if len(self.queries) < COMPARED:
            self.queries += zip(obs.images["main"].copy(), obs.instruction, strict=True)
        return actions


def write_random_checkpoint(folder: Path) -> None:
    for name in ("preprocessor_config.json", "tokenizer.json"):
        shutil.copy(TINY / name, folder)
    config = json.loads((TINY / "config.json").read_text())
    config["text_config"] = {"model_type": "llama", "vocab_size": 32064, "pad_token_id": 32000}
    (folder / "config.json").write_text(json.dumps(config))
    network = Network(ModelFiles.open(folder).config, TowerSize(1024, 4096, 24), TowerSize(1152, 4304, 27))
    torch.manual_seed(0)
    tensors = {}
    for name, empty in network.state_dict().items():
        mean = 1.0 if empty.ndim == 1 and not name.endswith("bias") else 0.0
        tensors[name] = torch.empty_like(empty, dtype=torch.bfloat16, device="cuda").normal_(mean, 0.02)
    # Like a trained model, it should answer with action tokens.
    tensors["language_model.lm_head.weight"][:31744] *= 0.1
    shard_of = {
        name: f"model-{i % SHARDS + 1:05}-of-{SHARDS:05}.safetensors" for i, name in enumerate(tensors)
    }
    for shard in set(shard_of.values()):
        save_file({name: tensors[name] for name in tensors if shard_of[name] == shard}, folder / shard)
    (folder / "model.safetensors.index.json").write_text(json.dumps({"weight_map": shard_of}))


def median_rate(answer: Callable[[Query], object], queries: list[Query]) -> float:
    seconds = []
    for query in queries[:15]:
        start = time.perf_counter()
        answer(query)
        seconds.append(time.perf_counter() - start)
    return 1 / statistics.median(seconds)


@torch.inference_mode()
def generate(vla: OpenVLA, query: Query) -> object:
    """Upstream's way: the towers, then transformers' `generate()`. No simulation is counted."""
    image = torch.tensor(query[0][None], device=vla.device)
    embeddings, mask, _ = vla.network.llama_inputs(image, [tokens.prompt_ids(vla.tokenizer, query[1])])
    return vla.network.language_model.generate(
        inputs_embeds=embeddings, attention_mask=mask, max_new_tokens=7, min_new_tokens=7, do_sample=False
    ).cpu()


def whole_run(policy: TimedPolicy, label: str, **options: int | None) -> float:
    policy.reset()
    with tempfile.TemporaryDirectory() as out:
        start = time.perf_counter()
        vlaprobe.run(policy, suite="cubes", out=out, **options)
        seconds = time.perf_counter() - start
    print(f"{label}: {policy.count} queries in {seconds:.1f} s, {policy.seconds:.1f} s of them in the model")
    return policy.count / seconds


def measure_speed(source: str | Path, max_steps: int | None) -> list[Query]:
    start = time.perf_counter()
    policy = TimedPolicy(source, crop=False)
    print(f"{torch.cuda.get_device_name()}: loaded in {time.perf_counter() - start:.1f} s")
    # Nothing is warmed up, so this run pays for compiling kernels and recording graphs.
    rates = {"whole run": whole_run(policy, f"batch up to {policy.max_batch}", max_steps=max_steps)}
    queries = policy.queries[:COMPARED]
    print(f"peak memory {torch.cuda.max_memory_reserved() / 2**30:.1f} GiB")
    rates["whole run, batch 1"] = whole_run(policy, "batch 1", batch=1, episodes=2, max_steps=30)
    rates["predict(), batch 1"] = median_rate(lambda q: policy.model.predict([q[0]], [q[1]]), queries)
    # The baseline gets whichever attention kernels serve it better.
    baselines = []
    for cudnn in (False, True):
        torch.backends.cuda.enable_cudnn_sdp(cudnn)
        baselines.append(median_rate(lambda query: generate(policy.model, query), queries))
    rates["generate()"] = max(baselines)
    for label, rate in rates.items():
        print(f"{label:20} {rate:6.1f} queries/s {rate / rates['generate()']:6.1f}x")
    return queries


def measure_precision(source: str | Path, queries: list[Query]) -> None:
    """Only first tokens compare one to one: after a different token, the inputs differ too."""

    def logits(dtype: str, fused: bool) -> Floats:
        gc.collect()
        torch.cuda.empty_cache()
        images, instructions = zip(*queries, strict=True)
        return OpenVLA.load(source, dtype, fused=fused).logits(images, instructions)

    exact = logits("float32", fused=False)
    for dtype, fused in [("float32", True), ("bfloat16", True), ("bfloat16", False)]:
        found = logits(dtype, fused)
        error = np.linalg.norm(found[:, 0] - exact[:, 0]) / np.linalg.norm(exact[:, 0])
        same = found.argmax(axis=2) == exact.argmax(axis=2)
        print(
            f"{dtype}, fused={fused}, against unfused float32: first logits differ by {error:.2g}; "
            f"of {len(same)} queries, {same[:, 0].sum()} have the same first token "
            f"and {same.all(axis=1).sum()} the same action"
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--checkpoint", help="use these weights in place of random ones")
    parser.add_argument("--max-steps", type=int, help="cut the episodes short; a default run takes 5 minutes")
    arguments = parser.parse_args()
    if not torch.cuda.is_available():
        parser.error("no CUDA GPU is available")
    with tempfile.TemporaryDirectory() as folder:
        if not arguments.checkpoint:
            write_random_checkpoint(Path(folder))
        source = arguments.checkpoint or folder
        measure_precision(source, measure_speed(source, arguments.max_steps))


if __name__ == "__main__":
    main()
