"""Time OpenVLA-7B's shape with random weights: whole runs, and one query at a time.

    python benchmarks/openvla_gpu.py [--oft] [--checkpoint FOLDER_OR_HUB_ID] [--max-steps N]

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
from functools import partial
from pathlib import Path
from unittest import mock

import numpy as np
import torch
from safetensors.torch import save_file

import vlaprobe
from vlaprobe.adapters.openvla import OpenVLA, OpenVLAOFT, OpenVLAOFTPolicy, OpenVLAPolicy, tokens
from vlaprobe.adapters.openvla.files import ModelFiles
from vlaprobe.adapters.openvla.network import Network
from vlaprobe.adapters.openvla.oft_modules import ActionHead
from vlaprobe.adapters.openvla.vision import Mlp, TowerSize
from vlaprobe.core.arrays import Floats, Pixels
from vlaprobe.core.observation import Observation
from vlaprobe.core.policy import Policy

TINY = Path(__file__).parents[1] / "tests/adapters/openvla/tiny"
SHARDS = 3
COMPARED = 128

Query = tuple[str, dict[str, Pixels]]  # an instruction, and each camera's image


def random_weights(module: torch.nn.Module) -> dict[str, torch.Tensor]:
    tensors = {}
    for name, empty in module.state_dict().items():
        mean = 1.0 if empty.ndim == 1 and not name.endswith("bias") else 0.0
        tensors[name] = torch.empty_like(empty, dtype=torch.bfloat16, device="cuda").normal_(mean, 0.02)
    return tensors


def write_random_checkpoint(folder: Path) -> None:
    for name in ("preprocessor_config.json", "tokenizer.json"):
        shutil.copy(TINY / name, folder)
    config = json.loads((TINY / "config.json").read_text())
    config["text_config"] = {"model_type": "llama", "vocab_size": 32064, "pad_token_id": 32000}
    (folder / "config.json").write_text(json.dumps(config))
    network = Network(ModelFiles.open(folder).config, TowerSize(1024, 4096, 24), TowerSize(1152, 4304, 27))
    torch.manual_seed(0)
    tensors = random_weights(network)
    # Like a trained model, it should answer with action tokens.
    tensors["language_model.lm_head.weight"][:31744] *= 0.1
    shard_of = {
        name: f"model-{i % SHARDS + 1:05}-of-{SHARDS:05}.safetensors" for i, name in enumerate(tensors)
    }
    for shard in set(shard_of.values()):
        save_file(
            {name: tensors[name] for name in tensors if shard_of[name] == shard},
            folder / shard,
            {"format": "pt"},
        )
    (folder / "model.safetensors.index.json").write_text(json.dumps({"weight_map": shard_of}))


def add_random_heads(folder: Path) -> None:
    """Make the folder an OFT checkpoint of the released kind: an L1 head and proprioception, without FiLM."""
    shutil.copy(TINY.with_name("tiny_oft") / "dataset_statistics.json", folder)
    with torch.device("meta"):
        head = torch.nn.ModuleDict({"model": ActionHead(4096)})
        modules = {"action_head": head, "proprio_projector": Mlp(8, 4096, 4096)}
    for name, module in modules.items():
        torch.save(random_weights(module), folder / f"{name}--0_checkpoint.pt")


def predict(model: OpenVLA | OpenVLAOFT, queries: list[Query]) -> Floats:
    instructions, main = [text for text, _ in queries], [images["main"] for _, images in queries]
    if isinstance(model, OpenVLA):
        return model.predict(main, instructions)
    wrist = [images["wrist"] for _, images in queries]
    return model.predict(main, instructions, wrist_images=wrist, states=np.zeros((len(queries), 8)))


@torch.inference_mode()
def generate(vla: OpenVLA, queries: list[Query]) -> object:
    """Answer one query as upstream does: the towers, then transformers' `generate()`."""
    ((instruction, images),) = queries
    patches = vla.network.patches(torch.tensor(images["main"][None], device=vla.device))
    embeddings, mask, _ = vla.network.llama_inputs(patches, [tokens.prompt_ids(vla.tokenizer, instruction)])
    return vla.network.language_model.generate(
        inputs_embeds=embeddings, attention_mask=mask, max_new_tokens=7, min_new_tokens=7, do_sample=False
    ).cpu()


def median_rate(answer: Callable[[list[Query]], object], batches: list[list[Query]]) -> float:
    rates = []
    for batch in batches:
        start = time.perf_counter()
        answer(batch)
        rates.append(len(batch) / (time.perf_counter() - start))
    return statistics.median(rates)


def whole_run(policy: Policy, label: str, **options: int | None) -> list[Query]:
    """Print the rate of a run, and return its first queries."""
    act, queries, calls = policy.act, [], []

    def timed_act(obs: Observation) -> object:
        began = time.perf_counter()
        actions = act(obs)
        calls.append((len(obs), time.perf_counter() - began))
        for i in range(min(len(obs), COMPARED - len(queries))):
            queries.append((obs.instruction[i], {name: images[i] for name, images in obs.images.items()}))
        return actions

    with tempfile.TemporaryDirectory() as out, mock.patch.object(policy, "act", timed_act):
        start = time.perf_counter()
        vlaprobe.run(policy, suite="cubes", out=out, **options)
        seconds = time.perf_counter() - start
    count, in_model = np.sum(calls, axis=0)
    print(
        f"{label}: {count / seconds:.1f} queries/s; {count:.0f} queries in {seconds:.1f} s, "
        f"{in_model:.1f} s of them in the model, at batches of up to {max(calls)[0]}"
    )
    return queries


def measure_speed(source: str | Path, oft: bool, max_steps: int | None) -> list[Query]:
    start = time.perf_counter()
    policy = OpenVLAOFTPolicy(source, cameras="main+wrist") if oft else OpenVLAPolicy(source, crop=False)
    print(f"{torch.cuda.get_device_name()}: loaded in {time.perf_counter() - start:.1f} s")
    # Nothing is warmed up, so this run pays for recording graphs, and for whatever is not yet compiled.
    queries = whole_run(policy, "whole run", max_steps=max_steps)
    print(f"peak memory {torch.cuda.max_memory_reserved() / 2**30:.1f} GiB")
    whole_run(policy, "whole run, batch 1", batch=1, episodes=2, max_steps=30 * (8 if oft else 1))
    singly, answer = [[query] for query in queries[:15]], partial(predict, policy.model)
    print(f"predict(), batch {len(queries)}: {median_rate(answer, [queries] * 3):.1f} queries/s")
    print(f"predict(), batch 1: {median_rate(answer, singly):.1f} queries/s")
    if isinstance(policy, OpenVLAPolicy):
        # The baseline gets whichever attention kernels serve it better.
        baselines = []
        for cudnn in (False, True):
            torch.backends.cuda.enable_cudnn_sdp(cudnn)
            baselines.append(median_rate(partial(generate, policy.model), singly))
        print(f"generate(): {max(baselines):.1f} queries/s")
    return queries


def measure_precision(source: str | Path, oft: bool, queries: list[Query]) -> None:
    """Compare with transformers' Llama in float32. After a different token, later inputs differ too."""

    def outputs(dtype: str, fused: bool) -> Floats:
        gc.collect()
        torch.cuda.empty_cache()
        if oft:
            return predict(OpenVLAOFT.load(source, dtype, fused=fused), queries[: COMPARED // 4])
        main, instructions = [images["main"] for _, images in queries], [text for text, _ in queries]
        return OpenVLA.load(source, dtype, fused=fused).logits(main, instructions)

    exact = outputs("float32", fused=False)
    for dtype, fused in [("float32", True), ("bfloat16", True), ("bfloat16", False)]:
        found, label = outputs(dtype, fused), f"{dtype}, fused={fused}, against unfused float32"
        if oft:
            print(f"{label}: actions differ by {np.linalg.norm(found - exact) / np.linalg.norm(exact):.2g}")
            continue
        error = np.linalg.norm(found[:, 0] - exact[:, 0]) / np.linalg.norm(exact[:, 0])
        same = found.argmax(axis=2) == exact.argmax(axis=2)
        print(
            f"{label}: first logits differ by {error:.2g}; of {len(same)} queries, "
            f"{same[:, 0].sum()} have the same first token and {same.all(axis=1).sum()} the same action"
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--oft", action="store_true", help="time OpenVLA-OFT, with two images and a state")
    parser.add_argument("--checkpoint", help="use these weights in place of random ones")
    parser.add_argument("--max-steps", type=int, help="cut the episodes short; a default run takes 5 minutes")
    arguments = parser.parse_args()
    if not torch.cuda.is_available():
        parser.error("no CUDA GPU is available")
    with tempfile.TemporaryDirectory() as folder:
        if not arguments.checkpoint:
            write_random_checkpoint(Path(folder))
            if arguments.oft:
                add_random_heads(Path(folder))
        source = arguments.checkpoint or folder
        measure_precision(source, arguments.oft, measure_speed(source, arguments.oft, arguments.max_steps))


if __name__ == "__main__":
    main()
