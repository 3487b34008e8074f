"""A planner's checkpoint. It holds every weight, so it needs no hub.

config.json
ROLE/language/             a language model and its tokenizer, as transformers saves them
ROLE/encoder/              likewise an image encoder, if the network sees
ROLE/prompts.safetensors   the prompt network and the task prompts
"""

from collections.abc import Mapping
from pathlib import Path
from typing import Literal, TypeVar

import safetensors.torch

from vlaprobe.adapters.checkpoints import Checkpoint, check_tensors, parsing
from vlaprobe.adapters.vp2.encoder import ImageEncoder
from vlaprobe.adapters.vp2.language import LanguageModel
from vlaprobe.adapters.vp2.network import NetworkConfig, PromptedModel
from vlaprobe.adapters.vp2.pretrained import Pretrained
from vlaprobe.core.errors import InputError
from vlaprobe.records import Record, reading

CONFIG, _PROMPTS = "config.json", "prompts.safetensors"
ModelName = Literal["vp2", "ignore", "captions", "saycan"]
Role = Literal["planner", "captioner", "affordance"]
_Config = TypeVar("_Config", bound=Record)


class PlannerConfig(Record):
    """The `config.json` of a trained planner."""

    format: Literal["vlaprobe-planner-1"] = "vlaprobe-planner-1"
    model: ModelName
    networks: dict[Role, NetworkConfig]


def save_planner(folder: Path, model: ModelName, networks: Mapping[Role, PromptedModel]) -> None:
    """Write a checkpoint into an empty folder."""
    config = PlannerConfig(model=model, networks={role: network.config for role, network in networks.items()})
    (folder / CONFIG).write_text(config.model_dump_json(indent=1) + "\n")
    for role, network in networks.items():
        network.language.save(folder / role / "language")
        if network.encoder:
            network.encoder.save(folder / role / "encoder")
        (folder / role / _PROMPTS).write_bytes(safetensors.torch.save(network.prompts.state_dict()))


def read_config(checkpoint: Checkpoint, kind: type[_Config], model: str) -> _Config:
    """Read `config.json`, and refuse another format with advice on how to train `model`."""
    content, wanted = checkpoint.json(CONFIG), kind.model_fields["format"].default
    if (found := content.get("format")) != wanted:
        is_newer = str(found).startswith(wanted.rpartition("-")[0])
        hint = "a newer vlaprobe may read it" if is_newer else f"see `vlaprobe train {model}`"
        raise InputError(f"{checkpoint.source} has the format {found}, not {wanted}; {hint}")
    with reading(f"{checkpoint.source}/{CONFIG}"):
        return kind.model_validate(content)


class PlannerCheckpoint:
    """An opened checkpoint of one of `models`."""

    def __init__(self, source: str, *models: ModelName) -> None:
        self.checkpoint = Checkpoint.open(source)
        self.config = read_config(self.checkpoint, PlannerConfig, models[0])
        if self.config.model not in models:
            raise InputError(f"{source} is a checkpoint of {self.config.model}, not of {' or '.join(models)}")

    def network(self, role: Role) -> PromptedModel:
        """Load one of its networks, on the CPU."""
        checkpoint = self.checkpoint
        if (config := self.config.networks.get(role)) is None:
            raise InputError(f"{checkpoint.source} has no {role} network")
        language, encoder = LanguageModel(Pretrained(checkpoint, f"{role}/language/")), None
        if sight := config.sight:
            encoder = ImageEncoder(Pretrained(checkpoint, f"{role}/encoder/"), sight.image_size, sight.grid)
        network = PromptedModel(config, language, encoder)
        with parsing(file := checkpoint.path(f"{role}/{_PROMPTS}")):
            weights = safetensors.torch.load_file(file)
        expected = {name: tensor.shape for name, tensor in network.prompts.state_dict().items()}
        check_tensors(expected, {name: tensor.shape for name, tensor in weights.items()}, str(file))
        network.prompts.load_state_dict(weights)
        return network
