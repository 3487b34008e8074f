"""The parts of `config.json` that inference reads, with upstream's defaults. Anything else is refused."""

import re
from typing import Annotated, Any, ClassVar, Literal

from pydantic import AliasChoices, Field, NonNegativeInt, PositiveFloat, PositiveInt, model_validator

from vlaprobe.records import Record

STEM_GROUPS = 32
_BY_NAME = Field(discriminator="name")
_Patterns = tuple[re.Pattern[str], ...]

# Settings of training, or of features that are refused.
_INERT = {
    "attention_dropout_rate", "bin_type", "conditioning_type", "dropout_rate", "finetune_encoder", "high",
    "loss_type", "low", "n_bins", "n_diffusion_samples", "num_tokens",
}  # fmt: skip


class _Settings(Record):
    """Keyword arguments. Those in `only` name features that are supported at that value alone."""

    only: ClassVar[dict[str, object]] = {}

    @model_validator(mode="before")
    @classmethod
    def _keep_what_matters(cls, settings: Any) -> Any:
        if not isinstance(settings, dict):
            return settings
        settings = cls._arguments(settings)
        for key, value in cls.only.items():
            if settings.get(key, value) != value:
                raise ValueError(f"{key}={settings[key]!r} is not supported")
        return {key: value for key, value in settings.items() if key not in _INERT and key not in cls.only}

    @classmethod
    def _arguments(cls, settings: dict[str, Any]) -> dict[str, Any]:
        return settings


class _Component(_Settings):
    """Stored as `{module, name, args, kwargs}`. The name alone counts: no module is ever imported."""

    @classmethod
    def _arguments(cls, settings: dict[str, Any]) -> dict[str, Any]:
        name, arguments = settings.get("name"), settings.get("kwargs", {})
        if settings.get("args") or not isinstance(arguments, dict):
            raise ValueError(f"{name} takes keyword arguments only")
        return {**arguments, "name": name}


class StemConfig(_Component):
    """The sizes of an image encoder's convolutions."""

    only: ClassVar = {"use_film": False, "img_norm_type": "default", "patch_size": 16}

    name: Literal["SmallStem16"]
    features: tuple[Annotated[int, Field(gt=0, multiple_of=STEM_GROUPS)], ...] = (32, 96, 192, 384)
    kernel_sizes: tuple[PositiveInt, ...] = (3, 3, 3, 3)
    strides: tuple[PositiveInt, ...] = (2, 2, 2, 2)
    padding: tuple[NonNegativeInt, ...] = (1, 1, 1, 1)
    num_features: PositiveInt = 512

    @property
    def layers(self) -> list[tuple[int, int, int, int]]:
        """Return each `(features, kernel size, stride, padding)`, as many as the shortest list has."""
        return list(zip(self.features, self.kernel_sizes, self.strides, self.padding, strict=False))

    def tokens(self, height: int, width: int) -> int:
        """Return the number of tokens that an image of this size gives."""
        for _, size, stride, padding in self.layers:
            height, width = ((side + 2 * padding - size) // stride + 1 for side in (height, width))
        return height * width


class _Tokenizer(_Component):
    proper_pad_mask: bool = True


class ImageTokenizer(_Tokenizer):
    """The settings that turn some cameras' images into tokens."""

    only: ClassVar = {"use_token_learner": False, "task_film_keys": []}

    name: Literal["ImageTokenizer"]
    encoder: Annotated[StemConfig, _BY_NAME]
    obs_stack_keys: _Patterns = (re.compile("image_.*"), re.compile("depth_.*"))
    task_stack_keys: _Patterns = ()


class ProprioTokenizer(_Tokenizer):
    """The settings that turn the robot's state into tokens."""

    only: ClassVar = {"discretize": False}

    name: Literal["LowdimObsTokenizer"]
    obs_keys: _Patterns


class LanguageTokenizer(_Tokenizer):
    """The settings that turn the instruction into tokens."""

    name: Literal["LanguageTokenizer"]
    encoder: str

    @model_validator(mode="after")
    def _check_encoder(self) -> "LanguageTokenizer":
        if "t5" not in self.encoder:
            raise ValueError(f"the encoder {self.encoder} is not supported, only T5")
        return self


class _Head(_Component):
    readout_key: str
    action_horizon: PositiveInt = Field(1, validation_alias=AliasChoices("action_horizon", "pred_horizon"))
    action_dim: PositiveInt = 7
    max_action: PositiveFloat = 5.0
    use_map: bool = False

    @property
    def size(self) -> int:
        return self.action_horizon * self.action_dim


class ContinuousHead(_Head):
    """The settings of a regression head."""

    name: Literal["ContinuousActionHead"]


class PooledHead(_Head):
    """The settings of a regression head that pools by attention."""

    name: Literal["L1ActionHead", "MSEActionHead"]
    use_map: bool = True


class DiffusionHead(_Head):
    """The settings of a diffusion head."""

    name: Literal["DiffusionActionHead"]
    diffusion_steps: PositiveInt = 20
    time_dim: PositiveInt = 32
    hidden_dim: PositiveInt = 256
    num_blocks: NonNegativeInt = 3
    use_layer_norm: bool = True


Head = ContinuousHead | PooledHead | DiffusionHead


class Heads(Record):
    """The heads, of which only the one for actions is supported."""

    action: Annotated[Head, _BY_NAME]


class TransformerSizes(_Settings):
    """The sizes of the transformer."""

    only: ClassVar = {"add_position_embedding": False}

    num_layers: PositiveInt
    num_attention_heads: PositiveInt
    mlp_dim: PositiveInt


class ModelConfig(Record):
    """The settings of the whole network."""

    observation_tokenizers: dict[str, Annotated[ImageTokenizer | ProprioTokenizer, _BY_NAME]]
    task_tokenizers: Annotated[dict[str, Annotated[LanguageTokenizer, _BY_NAME]], Field(max_length=1)]
    heads: Heads
    readouts: dict[str, PositiveInt]
    token_embedding_size: PositiveInt
    max_horizon: PositiveInt
    transformer_kwargs: TransformerSizes
    repeat_task_tokens: bool = False
    use_correct_attention: bool = False

    @model_validator(mode="after")
    def _check_readout(self) -> "ModelConfig":
        if self.heads.action.readout_key not in [f"readout_{name}" for name in self.readouts]:
            raise ValueError(f"readout_key={self.heads.action.readout_key!r} is not supported")
        return self


class TextProcessor(_Component):
    """The name of the text tokenizer."""

    only: ClassVar = {"encode_with_model": False}

    name: Literal["HFTokenizer"]
    tokenizer_name: str
    tokenizer_kwargs: dict[str, Any] = Field(default_factory=dict)  # the example batch gives the length


class OctoConfig(Record, extra="ignore"):
    """The whole of `config.json`."""

    model: ModelConfig
    text_processor: Annotated[TextProcessor, _BY_NAME] | None = None
