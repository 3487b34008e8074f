"""What a checkpoint's network is: its configuration, bound to the inputs that it was trained on."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from vlaprobe.adapters.octo.config import Head, ImageTokenizer, ModelConfig, ProprioTokenizer, StemConfig
from vlaprobe.adapters.octo.storage import Arrays
from vlaprobe.adapters.octo.text import T5Sizes
from vlaprobe.core.errors import InputError

_TEXT = "task/language_instruction/input_ids"


@dataclass(frozen=True)
class ImageGroup:
    """The tokens made from some cameras' frames and goal images, stacked as channels."""

    name: str
    tokens: int
    stem: StemConfig
    cameras: tuple[str, ...]
    goal_cameras: tuple[str, ...]
    maskable: bool


@dataclass(frozen=True)
class ProprioGroup:
    """The tokens made from the robot's state, one for each value."""

    name: str
    tokens: int


@dataclass(frozen=True)
class TextGroup:
    """The tokens made from the instruction."""

    name: str
    tokens: int
    t5: T5Sizes
    maskable: bool


@dataclass(frozen=True)
class Architecture:
    """A network's config, with the inputs that it reads and their sizes."""

    config: ModelConfig
    window: int  # the history it was trained with
    cameras: Mapping[str, tuple[int, int]]  # (height, width)
    shown_cameras: frozenset[str]  # those that are not mere padding in the example batch
    images: tuple[ImageGroup, ...]
    proprio: ProprioGroup | None
    text: TextGroup | None

    @classmethod
    def bind(cls, config: ModelConfig, example: Mapping[str, Any], weights: Arrays) -> "Architecture":
        """Size the inputs by `example`, the leaves of `example_batch.msgpack`."""
        example = {re.sub("^tasks/", "task/", path): leaf for path, leaf in example.items()}
        shapes = {
            path.removeprefix("observation/"): leaf.shape
            for path, leaf in example.items()
            if re.fullmatch("observation/[^/]+", path)
        }
        images, proprio = [], None
        for name, tokenizer in config.observation_tokenizers.items():
            if isinstance(tokenizer, ImageTokenizer):
                images += _image_groups(name, tokenizer, shapes)
            elif _reads_proprio(tokenizer, shapes):
                proprio = ProprioGroup(name, shapes["proprio"][2])
        if not images:
            raise InputError("the checkpoint's configuration reads no image of its example batch")
        used = [camera for group in images for camera in group.cameras]
        masks = {camera: example.get(f"observation/pad_mask_dict/image_{camera}") for camera in used}
        return cls(
            config=config,
            window=shapes[f"image_{used[0]}"][1],
            cameras={camera: shapes[f"image_{camera}"][2:4] for camera in used},
            shown_cameras=frozenset(camera for camera, mask in masks.items() if mask is None or mask.any()),
            images=tuple(images),
            proprio=proprio,
            text=_text_group(config, example, weights),
        )

    @property
    def head(self) -> Head:
        """Return the action head's settings."""
        return self.config.heads.action

    @property
    def goal_cameras(self) -> list[str]:
        """Return the cameras that take a goal image."""
        return [camera for group in self.images for camera in group.goal_cameras]


def _matching(patterns: Iterable[re.Pattern[str]], keys: Iterable[str]) -> list[str]:
    return [key for key in sorted(keys) if any(re.match(pattern, key) for pattern in patterns)]


def _image_groups(
    name: str, tokenizer: ImageTokenizer, shapes: Mapping[str, tuple[int, ...]]
) -> list[ImageGroup]:
    """Return one group, or none where the tokenizer found nothing to read in training."""
    frames, goals = _matching(tokenizer.obs_stack_keys, shapes), _matching(tokenizer.task_stack_keys, shapes)
    if not frames:
        return []
    for key in frames + goals:
        if not key.startswith("image_") or shapes[key][4:] != (3,):
            raise InputError(f"the input {key} is not supported: only RGB cameras are")
    if not set(goals) <= set(frames):
        raise InputError(f"task_stack_keys of {name} is not supported: it names another camera's goal image")
    cameras, goal_cameras = (tuple(key.removeprefix("image_") for key in keys) for keys in (frames, goals))
    tokens = tokenizer.encoder.tokens(*shapes[frames[0]][2:4])
    return [ImageGroup(name, tokens, tokenizer.encoder, cameras, goal_cameras, tokenizer.proper_pad_mask)]


def _reads_proprio(tokenizer: ProprioTokenizer, shapes: Mapping[str, tuple[int, ...]]) -> bool:
    keys = _matching(tokenizer.obs_keys, shapes)
    if keys not in ([], ["proprio"]):
        raise InputError(f"the inputs {', '.join(keys)} are not supported: only proprio has statistics")
    return bool(keys)


def _text_group(config: ModelConfig, example: Mapping[str, Any], weights: Arrays) -> TextGroup | None:
    if not config.task_tokenizers or _TEXT not in example:
        return None
    [(name, tokenizer)] = config.task_tokenizers.items()
    t5 = T5Sizes.measure(weights, f"octo_transformer/task_tokenizers_{name}/hf_model")
    return TextGroup(name, example[_TEXT].shape[1], t5, tokenizer.proper_pad_mask)
