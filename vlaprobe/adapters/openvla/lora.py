"""Merge a LoRA folder, as peft saves it, into its base model's weights."""

import math
import re
from dataclasses import dataclass

import torch
from safetensors.torch import load_file
from torch import Tensor, nn

from vlaprobe.adapters.checkpoints import Checkpoint, check_tensors, parsing, shapes_of
from vlaprobe.core.errors import InputError

ADAPTER_CONFIG = "adapter_config.json"
ADAPTER_WEIGHTS = "adapter_model.safetensors"
_PREFIX = "base_model.model."
_HALF = re.compile(r"(.+)\.lora_[AB]\.weight")
# With any of these, the update is not simply a multiple of B @ A, or not to the modules named.
_UNSUPPORTED = (
    "alora_invocation_tokens",
    "alpha_pattern",
    "fan_in_fan_out",
    "layer_replication",
    "rank_pattern",
    "use_dora",
)
_INITS_THAT_CHANGE_THE_BASE = ("pissa", "olora", "corda", "loftq", "lora_ga")


@dataclass(frozen=True)
class Lora:
    """Low-rank updates, under the names of the layers that they add to."""

    source: str
    rank: int
    scale: float
    tensors: dict[str, Tensor]
    targets: tuple[str, ...] = ()  # every module with such a name needs an update
    base: str | None = None
    base_revision: str | None = None

    @classmethod
    def read(cls, checkpoint: Checkpoint) -> "Lora":
        config, path = checkpoint.json(ADAPTER_CONFIG), checkpoint.path(ADAPTER_CONFIG)
        unsupported = [key for key in _UNSUPPORTED if config.get(key)]
        if config.get("peft_type", "LORA") != "LORA":
            unsupported.append("peft_type")
        if str(config.get("init_lora_weights")).startswith(_INITS_THAT_CHANGE_THE_BASE):
            unsupported.append("init_lora_weights")
        if unsupported:
            key = unsupported[0]
            raise InputError(
                f"{path} has {key} = {config[key]}, which is not plain LoRA; use the merged folder"
            )
        with parsing(weights := checkpoint.path(ADAPTER_WEIGHTS)):
            tensors = load_file(weights)
        targets = config.get("target_modules")
        narrowed = config.get("layers_to_transform") is not None or config.get("exclude_modules")
        with parsing(path):
            rank = int(config["r"])
            return cls(
                source=checkpoint.source,
                base=config.get("base_model_name_or_path"),
                base_revision=config.get("revision"),
                rank=rank,
                scale=config["lora_alpha"] / (math.sqrt(rank) if config.get("use_rslora") else rank),
                targets=tuple(targets) if isinstance(targets, list) and not narrowed else (),
                # peft also saves some layers whole: the head, and any `modules_to_save`.
                tensors={
                    name.removeprefix(_PREFIX).replace(".base_layer.", "."): tensor
                    for name, tensor in tensors.items()
                },
            )

    def check(self, network: nn.Module) -> None:
        """Refuse unless the tensors are whole updates to layers of `network`."""
        expected = {name: tuple(p.shape) for name, p in network.named_parameters() if name in self.tensors}
        updated = self._updated_layers(network)
        for name, weight in updated.items():
            outputs, *inputs = weight.shape
            expected[f"{name}.lora_A.weight"] = (self.rank, *inputs)
            expected[f"{name}.lora_B.weight"] = (outputs, self.rank, *[1] * (len(inputs) - 1))
        check_tensors(expected, shapes_of(self.tensors), self.source)
        if not updated:
            raise InputError(f"{self.source} holds no LoRA tensors")

    @torch.no_grad()
    def merge_into(self, network: nn.Module) -> None:
        """Add the updates to the weights, in float32, and round once."""
        network.load_state_dict(self.tensors, strict=False)
        for name, weight in self._updated_layers(network).items():
            down, up = (self.tensors[f"{name}.lora_{half}.weight"].to(weight.device) for half in "AB")
            merged = torch.addmm(
                weight.flatten(1).float(), up.flatten(1).float(), down.flatten(1).float(), alpha=self.scale
            )
            weight.copy_(merged.view_as(weight))

    def _updated_layers(self, network: nn.Module) -> dict[str, Tensor]:
        saved = {match[1] for match in map(_HALF.fullmatch, self.tensors) if match}
        endings = tuple(f".{target}" for target in self.targets)
        return {
            name: layer.weight
            for name, layer in network.named_modules()
            if isinstance(layer, nn.Linear | nn.Conv2d) and (name in saved or f".{name}".endswith(endings))
        }
