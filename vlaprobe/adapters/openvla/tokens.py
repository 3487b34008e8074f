"""Instructions to token ids, and between token ids and actions."""

import numpy as np
from tokenizers import Tokenizer

from vlaprobe.adapters.action_statistics import Statistics
from vlaprobe.adapters.checkpoints import Checkpoint, parsing
from vlaprobe.adapters.openvla.config import Config
from vlaprobe.core.arrays import Floats, Ints
from vlaprobe.core.errors import InputError

_WORD_START = 29871  # in training, this piece always came before the action


def read_tokenizer(checkpoint: Checkpoint, vocabulary: int) -> Tokenizer:
    with parsing(path := checkpoint.path("tokenizer.json")):
        tokenizer: Tokenizer = Tokenizer.from_file(str(path))
    # A fine-tune's file keeps whatever its last training call had set.
    tokenizer.no_padding()
    tokenizer.no_truncation()
    # The picture goes in after the first token, whatever that is.
    if tokenizer.encode("In").ids[1:] != tokenizer.encode("In", add_special_tokens=False).ids:
        raise InputError(
            f"{path} is not Llama's tokenizer: it should start a text with <s>, and add no other"
        )
    if (needed := max(tokenizer.get_vocab_size(), _WORD_START + 1)) > vocabulary:
        raise InputError(f"prompts from {path} need {needed} tokens, but the model knows {vocabulary}")
    return tokenizer


def prompt_ids(tokenizer: Tokenizer, instruction: str) -> list[int]:
    ids: list[int] = tokenizer.encode(
        f"In: What action should the robot take to {instruction.lower()}?\nOut:"
    ).ids
    return ids if ids[-1] == _WORD_START else [*ids, _WORD_START]


def normalised_actions(tokens: Ints, config: Config) -> Floats:
    """Return the middle of each token's bin in [-1, 1]. As upstream, other tokens take the nearest bin."""
    bins = np.clip(config.action_tokens_end - tokens - 1, 0, config.action_bins - 2)
    return np.asarray(-1 + (2 * bins + 1) / (config.action_bins - 1))


def action_tokens(normalised: Floats, config: Config) -> Ints:
    edges = np.linspace(-1, 1, config.action_bins)
    return config.action_tokens_end - np.digitize(np.clip(normalised, -1, 1), edges)


def normalise(actions: Floats, statistics: Statistics) -> Floats:
    low, high = statistics.bounds()
    return np.where(statistics.mask, 2 * (actions - low) / (high - low + 1e-8) - 1, actions)


def unnormalise(actions: Floats, statistics: Statistics) -> Floats:
    low, high = statistics.bounds()
    return np.where(statistics.mask, low + (actions + 1) / 2 * (high - low), actions)
