"""The whole of Octo as one trainable module."""

from collections.abc import Mapping

import torch
from torch import Tensor, nn

from vlaprobe.adapters.checkpoints import check_tensors, shapes_of
from vlaprobe.adapters.octo import config
from vlaprobe.adapters.octo.architecture import Architecture
from vlaprobe.adapters.octo.heads import DiffusionHead, RegressionHead
from vlaprobe.adapters.octo.layers import Dense, parameter
from vlaprobe.adapters.octo.stem import Stem
from vlaprobe.adapters.octo.storage import Arrays
from vlaprobe.adapters.octo.t5 import T5Encoder
from vlaprobe.adapters.octo.transformer import Group, Transformer


class Network(nn.Module):
    """Octo's backbone and action head."""

    def __init__(self, architecture: Architecture) -> None:
        super().__init__()
        head, width = architecture.head, architecture.config.token_embedding_size
        self.octo_transformer = Backbone(architecture)
        self.heads_action = (
            DiffusionHead(head, width)
            if isinstance(head, config.DiffusionHead)
            else RegressionHead(head, width)
        )

    @classmethod
    def load(cls, architecture: Architecture, weights: Arrays, source: str) -> "Network":
        """Build the network, or refuse unless `weights` has every parameter, in its shape, and no other."""
        with torch.device("meta"):
            network = cls(architecture)
        check_tensors(network.shapes(), shapes_of(weights), source)
        state = {name.replace("/", "."): torch.tensor(array) for name, array in weights.items()}
        network.load_state_dict(state, assign=True)
        return network

    def shapes(self) -> dict[str, tuple[int, ...]]:
        """Return the parameters' shapes, by their paths in a checkpoint."""
        return {name.replace(".", "/"): tuple(value.shape) for name, value in self.named_parameters()}


class Backbone(nn.Module):
    """Maps inputs to readout tokens. The `embed` methods are separate so that they can be cached."""

    def __init__(self, architecture: Architecture) -> None:
        super().__init__()
        self.config = model = architecture.config
        width = model.token_embedding_size

        def add_group(name: str, features: int, *positions: int) -> None:
            self.add_module(f"{name}_projection", Dense(features, width))
            self.register_parameter(f"{name}_pos_embedding", parameter(1, *positions, width))

        for group in architecture.images:
            stem = Stem(group.stem, channels=3 * len(group.cameras + group.goal_cameras))
            self.add_module(f"observation_tokenizers_{group.name}", nn.ModuleDict({"SmallStem16_0": stem}))
            add_group(f"obs_{group.name}", group.stem.num_features, model.max_horizon, group.tokens)
        if proprio := architecture.proprio:
            add_group(f"obs_{proprio.name}", 1, model.max_horizon, proprio.tokens)
        if text := architecture.text:
            self.add_module(f"task_tokenizers_{text.name}", nn.ModuleDict({"hf_model": T5Encoder(text.t5)}))
            add_group(f"task_{text.name}", text.t5.d_model, text.tokens)
        for name, count in model.readouts.items():
            self.register_parameter(
                f"readout_{name}_pos_embedding", parameter(1, model.max_horizon, count, width)
            )
        self.BlockTransformer_0 = nn.ModuleDict({"Transformer_0": Transformer(model)})

    def embed_text(self, name: str, ids: Tensor, attention_mask: Tensor) -> Tensor:
        """Embed `(n, tokens)` as `(n, tokens, width)`, positions included."""
        encoded = self.get_submodule(f"task_tokenizers_{name}.hf_model")(ids, attention_mask)
        return self._project(f"task_{name}", encoded) + self._positions(f"task_{name}")

    def embed_frames(self, name: str, pixels: Tensor) -> Tensor:
        """Embed `(n, height, width, channels)`, frames and then goal images, as `(n, tokens, width)`."""
        stem = self.get_submodule(f"observation_tokenizers_{name}.SmallStem16_0")
        return self._project(f"obs_{name}", stem(pixels))

    def embed_proprio(self, name: str, values: Tensor) -> Tensor:
        """Embed `(..., size)` as `(..., size, width)`."""
        return self._project(f"obs_{name}", values[..., None])

    def forward(
        self, text: Group | None, observations: Mapping[str, Group], *, every_step: bool = False
    ) -> Tensor:
        """Return the last step's readout for the action head, `(n, tokens, width)`, or `(n, window, ...)`."""
        window = next(iter(observations.values())).valid.shape[1]
        groups = [
            Group(group.tokens + self._positions(f"obs_{name}")[:window], group.valid)
            for name, group in observations.items()
        ]
        if text is not None and self.config.repeat_task_tokens:
            copies = text.tokens[:, None].expand(-1, window, -1, -1)
            groups.append(Group(copies, text.valid[:, None].expand(-1, window)))
        keys = [f"readout_{name}" for name in self.config.readouts]
        readouts = [self._positions(key)[:window] for key in keys]
        wanted = keys.index(self.config.heads.action.readout_key)
        transformer = self.BlockTransformer_0["Transformer_0"]
        readout: Tensor = transformer(text, groups, readouts, wanted, every_step=every_step)
        return readout

    def _project(self, group: str, features: Tensor) -> Tensor:
        tokens: Tensor = self.get_submodule(f"{group}_projection")(features)
        return tokens

    def _positions(self, group: str) -> Tensor:
        return self.get_parameter(f"{group}_pos_embedding")[0]
