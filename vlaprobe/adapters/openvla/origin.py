"""What a checkpoint's name and files show about how it was trained.

The released base, its fine-tunes and OpenVLA-OFT all have the same tensors, so any of them loads as any
other. Only the traces that their training scripts leave tell them apart.
"""

import re
from collections.abc import Iterator
from pathlib import Path

from vlaprobe.adapters.checkpoints import Checkpoint, checkpoint_name, read_json
from vlaprobe.adapters.openvla.lora import ADAPTER_CONFIG
from vlaprobe.core.errors import InputError

BASE_NAME = "openvla-7b"
_RELEASED = re.compile(rf"{BASE_NAME}(-finetuned-libero-(spatial|object|goal|10))?")
_BASE_TRANSFORMERS_VERSION = "4.40.1"

# Upstream names a run's folder BASE+DATASET+b16+lr-0.0005..., and adds --image_aug if it trained with crops.
_RUN_NAME = re.compile(r"\+([^+]+)\+b\d+\+lr-")
_AUGMENTED = "--image_aug"

_OFT_HEAD = re.compile(r"(action_head|proprio_projector|noisy_action_projector|vision_backbone)--.*\.pt")
_OFT_NAME = re.compile(r"(?<![a-z])oft(?![a-z])|vlaoft|parallel_dec|acts_chunk", re.IGNORECASE)
_RELEASED_OFT = re.compile(rf"{BASE_NAME}-oft-finetuned-libero(-(spatial|object|goal|10))+")
_OFT_CHUNK = re.compile(r"(\d+)_acts_chunk")
_OFT_LORA_FOLDER = "lora_adapter"
_MODEL_CODE = "modeling_prismatic.py"


def is_released(checkpoint: Checkpoint) -> bool:
    """Return whether the checkpoint has the name of the base or of one of the four LIBERO fine-tunes."""
    if checkpoint.revision and not checkpoint.source.startswith("openvla/"):
        return False
    return _RELEASED.fullmatch(checkpoint.name) is not None


def has_optional_file(checkpoint: Checkpoint, name: str, remedy: str) -> bool:
    """Like `Checkpoint.has`, but never refuse a released model, which runs without the file."""
    return name in checkpoint.files if is_released(checkpoint) else checkpoint.has(name, remedy)


def named_dataset(checkpoint: Checkpoint) -> str | None:
    """Return the dataset in the folder's name, if the name is one that upstream's fine-tuning gives."""
    datasets = _RUN_NAME.findall(checkpoint.name)
    return datasets[-1] if datasets else None


def named_as_augmented(checkpoint: Checkpoint) -> bool:
    """Return whether the folder's name says that the last fine-tuning used image augmentation."""
    return _AUGMENTED in _own_name(checkpoint)


def parent_model(checkpoint: Checkpoint) -> str | None:
    """Return the name of the model that training started from, which older transformers records."""
    parent = checkpoint.json("config.json").get("_name_or_path")
    return checkpoint_name(str(parent)) if parent else None


def sign_of_fine_tuning(checkpoint: Checkpoint) -> str | None:
    """Return a clause that says why a folder of full weights is not the base model, or None if it may be."""
    if checkpoint.revision and checkpoint.source == f"openvla/{BASE_NAME}":
        return None
    if named_dataset(checkpoint) or re.search(f"{_AUGMENTED}|fine-?tune", checkpoint.name):
        return "its name says so"
    if parent := parent_model(checkpoint):
        return f"its config.json says that it was made from {parent}"
    config = checkpoint.json("config.json")
    if (version := config.get("transformers_version")) not in (None, _BASE_TRANSFORMERS_VERSION):
        return f"transformers {version} saved it, and {_BASE_TRANSFORMERS_VERSION} saved the base model"
    datasets = list(config.get("norm_stats") or {})
    if "bridge_orig" not in datasets or any(name.startswith("libero") for name in datasets):
        return "its config.json lists other datasets than the base model's"
    return None


def refuse_oft(checkpoint: Checkpoint) -> None:
    """Refuse OpenVLA-OFT, which would load without an error and then act wrongly."""
    if sign := next(_signs_of_oft(checkpoint), None):
        raise InputError(
            f"{checkpoint.source} is an OpenVLA-OFT checkpoint: {sign}. OFT predicts a whole chunk of "
            f"actions in one pass: run it as openvla-oft:{checkpoint.source}. If it is plain OpenVLA after "
            "all, use a copy of the folder without that sign."
        )


def require_oft(checkpoint: Checkpoint) -> None:
    """Refuse a checkpoint that is not OpenVLA-OFT with an L1 regression head."""
    checkpoint.require_listing("which of OFT's heads it has", "name a complete local folder")
    if name := oft_file(checkpoint, "noisy_action_projector"):
        problem = f"has {name}, so its head is a diffusion model"
    elif not oft_file(checkpoint, "action_head"):
        problem = "has no action_head--*.pt"
    else:
        return
    raise InputError(
        f"{checkpoint.source} {problem}, and openvla-oft: runs only the L1 regression head. Run plain "
        "OpenVLA as openvla:, and other variants of OFT behind a server, as vla-eval:ws://HOST:PORT"
    )


def oft_file(checkpoint: Checkpoint, module: str) -> str | None:
    """Return the name of the file in which OFT's training saved a module, if there is one."""
    names = sorted(name for name in checkpoint.files if re.fullmatch(rf"{module}--[^/]*\.pt", name))
    if len(names) > 1:
        raise InputError(f"{checkpoint.source} has {' and '.join(names)}; keep the one that fits its weights")
    return names[0] if names else None


def named_with_wrist(checkpoint: Checkpoint) -> bool:
    """Return whether an OFT checkpoint's name shows that it was trained with a wrist camera."""
    return bool(_RELEASED_OFT.fullmatch(checkpoint.name)) or "wrist_img" in _own_name(checkpoint)


def named_chunk(checkpoint: Checkpoint) -> int | None:
    """Return the chunk length that an OFT checkpoint's name states, as upstream's recipes do."""
    return int(found[1]) if (found := _OFT_CHUNK.search(_own_name(checkpoint))) else None


def _own_name(checkpoint: Checkpoint) -> str:
    # A fine-tune of a fine-tune has its parent's whole name in front of its own.
    return _RUN_NAME.split(checkpoint.name)[-1]


def _signs_of_oft(checkpoint: Checkpoint) -> Iterator[str]:
    for name in sorted(checkpoint.files):
        if _OFT_HEAD.fullmatch(name) or name == f"{_OFT_LORA_FOLDER}/{ADAPTER_CONFIG}":
            yield f"it has {name}"
    if _OFT_NAME.search(checkpoint.name) or checkpoint.name == _OFT_LORA_FOLDER:
        yield f"it is named {checkpoint.name}"
    for name in sorted({"config.json", ADAPTER_CONFIG} & checkpoint.files):
        yield from _signs_in_config(checkpoint.peek(name))
    # OFT's scripts also copy their code into the base model's folder, when they fine-tune from it.
    if _MODEL_CODE in checkpoint.files and not is_released(checkpoint):
        code = checkpoint.peek(_MODEL_CODE).read_bytes()
        if b"NUM_ACTIONS_CHUNK" in code:
            yield f"its {_MODEL_CODE} is OFT's"


def _signs_in_config(path: Path) -> Iterator[str]:
    config = read_json(path)
    for key, value in config.items():
        match key, value:
            case "_name_or_path" | "base_model_name_or_path", str():
                is_oft = bool(_OFT_NAME.search(checkpoint_name(value)))
            case "architectures" | "auto_map" | "auto_mapping", _:
                is_oft = bool(_OFT_NAME.search(str(value)))
            case "num_action_chunks" | "num_images_in_input", int():
                is_oft = value > 1
            case _:
                is_oft = key in ("use_proprio", "use_film") and value is True
        if is_oft:
            yield f"its {path.name} has {key} = {value}"
