"""`fit`: train a model by its name, into a folder that `run` takes."""

import math
import os
from collections.abc import Collection, Iterable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING

from vlaprobe.adapters.identity import digest
from vlaprobe.adapters.loading import needing, split_options
from vlaprobe.adapters.options import Options
from vlaprobe.adapters.registry import Entry
from vlaprobe.core.errors import InputError, UnknownNameError
from vlaprobe.evaluate.config import RunConfig
from vlaprobe.evaluate.rollout.runner import available_cores
from vlaprobe.records import reading
from vlaprobe.scenes.tabletop.suite import Suite, load_suite
from vlaprobe.train.dataset.manifest import Dataset, read_dataset

if TYPE_CHECKING:
    import torch

    from vlaprobe.train.module import ModelBuilder, TrainConfig

MODELS = {
    "reference": Entry("reference:ReferenceTrainModule", "the reference network, from scratch"),
    "octo": Entry("octo:OctoTrainModule", "an Octo checkpoint, all but its text encoder", "FOLDER_OR_HUB_ID"),
    "openvla": Entry("openvla:OpenVLATrainModule", "an OpenVLA checkpoint, through LoRA", "FOLDER_OR_HUB_ID"),
    "vp2": Entry("vp2.visual:VP2TrainModule", "a language model that plans from pixels"),
    "ignore": Entry("vp2.module:PlannerTrainModule", "a language model that plans blind"),
    "captions": Entry("vp2.baselines:CaptionsTrainModule", "a captioner, and a planner that reads it"),
    "saycan": Entry("vp2.baselines:SayCanTrainModule", "a blind planner, and a model of affordances"),
    "saycan-few-shot": Entry("vp2.baselines:FewShotExamples", "examples for the prompt of a frozen T5"),
}


def fit(
    model: str,
    suite: str | os.PathLike[str] | Suite | None = None,
    *,
    out: str | os.PathLike[str],
    demos: str | os.PathLike[str] | None = None,
    episodes: int | None = None,
    steps: int | None = None,
    batch: int | None = None,
    learning_rate: float | None = None,
    keep: Iterable[int] = (),
    seed: int = 0,
    device: str | None = None,
    workers: int | None = None,
    progress: bool = True,
) -> str:
    """Train `model`, or go on training it, and return the policy's name for `run`.

    Args:
        model: A name in `MODELS`, with its source and options, such as `octo:FOLDER,wrist=true`.
        suite: Where demonstrations are made in memory, by default `cubes`.
        out: The folder for the checkpoint. The same call resumes an unfinished one.
        demos: A dataset from `vp.demos`, which then decides the suite and the episodes.
        episodes: How many demonstrations. It, `steps`, `batch` and `learning_rate` default to the model's.
        keep: Steps after which a checkpoint is also saved, as `step-N` inside `out`.

    Example:
        >>> vp.run(vp.fit("reference", out="models/mine"), out="runs/mine")
    """
    RunConfig.check_as_given(seed=seed, workers=workers)
    dataset = None if demos is None else read_dataset(demos)
    if dataset:
        _check_agreement(dataset, suite, episodes)
        suite, episodes = dataset.suite, len(dataset.demonstrations.episodes)
    suite, kept = load_suite("cubes" if suite is None else suite), set(keep)
    with needing("train", "training"):
        from vlaprobe.train.folder import TrainingFolder
        from vlaprobe.train.module import TrainContext
        from vlaprobe.train.run import run_training

        name, module = _module(model, with_demos=dataset is not None)
    folder = TrainingFolder(out)
    policy = _name_for_run(name, folder.path)
    given = {"episodes": episodes, "steps": steps, "batch": batch, "learning_rate": learning_rate}
    config = _config(name, module, {key: value for key, value in given.items() if value is not None}, kept)
    stored = dataset.demonstrations if dataset else None
    context = TrainContext(
        suite, config, seed, _device(device), workers or available_cores(), progress, stored
    )
    settings = {"model": model, "suite": f"{suite.name} ({digest(suite.model_dump_json())})", "seed": seed}
    settings |= {"demos": dataset.identity if dataset else None, **dict(config)}
    run_training(folder, module, context, settings, kept)
    return policy


def _name_for_run(name: str, folder: Path) -> str:
    if split_options(policy := f"{name}:{folder}")[0] != policy:
        raise InputError(
            f"`run` could not take {policy!r}: choose a folder with no `,key=` in its path, and no space at "
            "its end"
        )
    return policy


def _config(
    name: str, module: "ModelBuilder", given: Mapping[str, float], kept: Collection[int]
) -> "TrainConfig":
    from vlaprobe.train.module import TrainModule

    with reading("invalid option"):
        config = module.defaults.model_validate({**dict(module.defaults), **given})
    if module.epochs and "steps" not in given:
        config = config.model_copy(
            update={"steps": math.ceil(module.epochs * config.episodes / config.batch)}
        )
    if not isinstance(module, TrainModule) and (given.keys() - {"episodes"} or kept):
        raise InputError(f"{name} trains no weights; leave out --steps, --batch, --learning-rate and --keep")
    if any(not 1 <= step <= config.steps for step in kept):
        raise InputError(f"a step to keep must be from 1 to {config.steps}, the last one")
    return config


def _device(name: str | None) -> "torch.device":
    from vlaprobe.adapters.devices import choose_device

    if name not in (None, "cpu", "cuda"):
        raise InputError(f"device is cpu or cuda, not {name!r}; CUDA_VISIBLE_DEVICES picks among GPUs")
    return choose_device(name)


def _check_agreement(
    dataset: Dataset, suite: str | os.PathLike[str] | Suite | None, episodes: int | None
) -> None:
    if suite is not None and load_suite(suite).model_dump_json() != dataset.suite.model_dump_json():
        raise InputError(
            f"the dataset was made from another suite, or another version of it ({dataset.suite.name}); "
            "leave out --suite"
        )
    if episodes not in (None, held := len(dataset.demonstrations.episodes)):
        raise InputError(f"the dataset holds {held} episodes, not {episodes}; leave out --episodes")


def _module(model: str, *, with_demos: bool) -> tuple[str, "ModelBuilder"]:
    head, options = split_options(model)
    name, _, source = head.partition(":")
    if name not in MODELS:
        raise UnknownNameError("model to train", name, [entry.usage(key) for key, entry in MODELS.items()])
    MODELS[name].check_source(name, source)
    kind = MODELS[name].imported("vlaprobe.train")
    if with_demos and not kind.takes_demos:
        raise InputError(f"{name} does not learn from demonstrations of actions; leave out --demos")
    return name, kind(*([source] if source else []), **Options(kind).read(options))
