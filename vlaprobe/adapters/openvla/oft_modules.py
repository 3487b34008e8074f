"""The modules that OpenVLA-OFT adds to OpenVLA, read as weights only from the `.pt` files beside it."""

import re

import torch
from torch import Tensor, nn

from vlaprobe.adapters.checkpoints import Checkpoint, check_tensors, refusing, shapes_of
from vlaprobe.adapters.openvla.lora import Lora
from vlaprobe.adapters.openvla.network import Network
from vlaprobe.adapters.openvla.vision import Block
from vlaprobe.core.actions import ACTION_SIZE

_HEAD_BLOCKS = 2
_LARGEST_ALPHA = 16  # upstream's LoRA alpha is the rank, up to this
# What DDP, the head's own wrapper, the FiLM wrapper and peft add to a tensor's name.
_WRAPPERS = re.compile(r"^(module\.)?(model\.)?|\.(block|base_layer|default)(?=\.)")


class ActionHead(nn.Module):
    """The L1 regression head, a residual MLP from the states of an action's seven tokens to the action."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.layer_norm1 = nn.LayerNorm(ACTION_SIZE * width)
        self.fc1 = nn.Linear(ACTION_SIZE * width, width)
        self.mlp_resnet_blocks = nn.ModuleList(
            nn.ModuleDict({"ffn": nn.Sequential(nn.LayerNorm(width), nn.Linear(width, width), nn.ReLU())})
            for _ in range(_HEAD_BLOCKS)
        )
        self.layer_norm2 = nn.LayerNorm(width)
        self.fc2 = nn.Linear(width, ACTION_SIZE)

    def forward(self, states: Tensor) -> Tensor:
        x = self.fc1(self.layer_norm1(states)).relu()
        for block in self.mlp_resnet_blocks:
            x = x + block.get_submodule("ffn")(x)
        actions: Tensor = self.fc2(self.layer_norm2(x))
        return actions


def load_module(module: nn.Module, checkpoint: Checkpoint, name: str) -> None:
    """Give a module the weights in the file `name`, which must fit it exactly."""
    _assign(module, _read_tensors(checkpoint, name), f"{checkpoint.source}/{name}")


def load_film(network: Network, checkpoint: Checkpoint, name: str) -> None:
    """Replace the towers with those in the file `name`, which adds FiLM layers and unmerged LoRA."""
    tensors, source = _read_tensors(checkpoint, name), f"{checkpoint.source}/{name}"
    towers, like = network.vision_backbone, network.language_model.lm_head.weight
    for block in [module for module in towers.modules() if isinstance(module, Block)]:
        block.add_film(like.shape[1])
    tensors = {key.removeprefix("vision_backbone."): tensor for key, tensor in tensors.items()}
    updates = {key: tensors.pop(key) for key in list(tensors) if ".lora_" in key}
    _assign(towers, tensors, source)
    towers.to(like)
    if ranks := [len(tensor) for key, tensor in updates.items() if ".lora_A." in key]:
        lora = Lora(source, ranks[0], min(ranks[0], _LARGEST_ALPHA) / ranks[0], updates)
        lora.check(towers)
        lora.merge_into(towers)


def _read_tensors(checkpoint: Checkpoint, name: str) -> dict[str, Tensor]:
    path = checkpoint.path(name)
    # PyTorch's own message would advise unpickling the file after all.
    with refusing(
        f"{path} is damaged, or holds something other than tensors", lambda error: type(error).__name__
    ):
        tensors = torch.load(path, map_location="cpu", weights_only=True)
        return {_WRAPPERS.sub("", key): tensor.detach() for key, tensor in tensors.items()}


def _assign(module: nn.Module, tensors: dict[str, Tensor], source: str) -> None:
    check_tensors(shapes_of(module.state_dict()), shapes_of(tensors), source)
    module.load_state_dict(tensors, assign=True)
