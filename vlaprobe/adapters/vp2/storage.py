"""A planner's checkpoint. It holds every weight, so it needs no hub.

config.json
ROLE/language/             a language model and its tokenizer, as transformers saves them
ROLE/encoder/              likewise an image encoder, if the network sees
ROLE/prompts.safetensors   the prompt network and the task prompts
"""

from collections.abc import Mapping
from pathlib import Path
from typing import Literal

import safetensors.torch

from vlaprobe.adapters import checkpoints
from vlaprobe.adapters.vp2.encoder import ImageEncoder
from vlaprobe.adapters.vp2.language import LanguageModel
from vlaprobe.adapters.vp2.network import Network, Shape
from vlaprobe.adapters.vp2.pretrained import Pretrained
from vlaprobe.core.errors import InputError
from vlaprobe.records import Record, reading

CONFIG, _PROMPTS = "config.json", "prompts.safetensors"
Model = Literal["vp2", "ignore", "captions", "saycan"]
Role = Literal["planner", "captioner", "affordance"]


class Config(Record):
    format: Literal["vlaprobe-planner-1"] = "vlaprobe-planner-1"
    model: Model
    networks: dict[Role, Shape]


def save(folder: Path, model: Model, networks: Mapping[Role, Network]) -> None:
    config = Config(model=model, networks={role: network.shape for role, network in networks.items()})
    (folder / CONFIG).write_text(config.model_dump_json(indent=1) + "\n")
    for role, network in networks.items():
        network.language.save(folder / role / "language")
        if network.encoder:
            network.encoder.save(folder / role / "encoder")
        (folder / role / _PROMPTS).write_bytes(safetensors.torch.save(network.prompts.state_dict()))


def read_config(checkpoint: checkpoints.Checkpoint, name: str, form: str) -> dict[str, object]:
    content = checkpoint.json(CONFIG)
    if (found := content.get("format")) != form:
        family = form.rpartition("-")[0]
        hint = (
            "a newer vlaprobe may read it"
            if str(found).startswith(family)
            else f"see `vlaprobe train {name}`"
        )
        raise InputError(f"{checkpoint.source} has the format {found}, not {form}; {hint}")
    return content


class Stored:
    """`models` are those whose checkpoints will do."""

    def __init__(self, source: str, *models: Model) -> None:
        self.checkpoint = checkpoints.Checkpoint.open(source)
        content = read_config(self.checkpoint, models[0], Config.model_fields["format"].default)
        with reading(f"{source}/{CONFIG}"):
            self.config = Config.model_validate(content)
        if self.config.model not in models:
            raise InputError(f"{source} is a checkpoint of {self.config.model}, not of {' or '.join(models)}")

    def network(self, role: Role) -> Network:
        checkpoint = self.checkpoint
        if (shape := self.config.networks.get(role)) is None:
            raise InputError(f"{checkpoint.source} has no {role} network")
        language, encoder = LanguageModel(Pretrained(checkpoint, f"{role}/language/")), None
        if sight := shape.sight:
            encoder = ImageEncoder(Pretrained(checkpoint, f"{role}/encoder/"), sight.image_size, sight.grid)
        network = Network(shape, language, encoder)
        with checkpoints.parsing(file := checkpoint.path(f"{role}/{_PROMPTS}")):
            weights = safetensors.torch.load_file(file)
        expected = {name: tensor.shape for name, tensor in network.prompts.state_dict().items()}
        checkpoints.check_tensors(expected, {name: one.shape for name, one in weights.items()}, str(file))
        network.prompts.load_state_dict(weights)
        return network
