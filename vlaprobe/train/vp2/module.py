"""The planners' base train modules. Their fields are their options, with the paper's defaults."""

import itertools
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Annotated, Any, ClassVar

import numpy as np
import torch
from pydantic import Field

from vlaprobe.adapters.checkpoints import Checkpoint
from vlaprobe.adapters.vp2.checkpoint import ModelName, Role, save_planner
from vlaprobe.adapters.vp2.encoder import Grid, ImageEncoder, ImageSize
from vlaprobe.adapters.vp2.language import LanguageModel
from vlaprobe.adapters.vp2.network import NetworkConfig, PromptedModel
from vlaprobe.adapters.vp2.pretrained import Pretrained, choose_precision
from vlaprobe.adapters.vp2.prompter import PromptSize, VisionConfig
from vlaprobe.adapters.vp2.sequences import Parts, SequenceTree, TaskName, Turn, VisualPrompt, plan_sequences
from vlaprobe.core.errors import InputError
from vlaprobe.evaluate.progress import progress_bar
from vlaprobe.train.module import Batch, TrainConfig, TrainContext, TrainModule
from vlaprobe.train.plans import PlanDemonstration, demonstrate_plans

Rate = Annotated[float, Field(gt=0, le=1)]
LossTerms = list[tuple[Role, float, list[SequenceTree]]]  # the network, a weight, and its sequences

_PROMPT_WEIGHT_DECAY = 0.01
_SPARE_TOKENS = 8  # for an answer longer than any that was demonstrated
_CALIBRATION_FRAMES = 512
_ENCODED_TOGETHER = 16  # demonstrations


def plan_demonstrations(
    context: TrainContext, cameras: Mapping[str, tuple[int, int]]
) -> Iterator[PlanDemonstration]:
    """Yield the expert's plans, with a progress bar."""
    count = context.config.episodes
    plans = demonstrate_plans(context.suite, count, seed=context.seed, cameras=cameras)
    with progress_bar("demonstrations", count, shown=context.progress) as show:
        for done, one in enumerate(plans, 1):
            yield one
            show(done, 0)


@dataclass(kw_only=True, eq=False, repr=False)
class PlannerTrainModule(TrainModule):
    """Trains the blind planner `ignore`, on the mean negative log-likelihood of whole episodes."""

    language_model: str = "openai-community/gpt2-medium"
    pretrained: bool = True  # False starts the language model from random weights
    freeze_language: bool = False  # a task prompt is tuned in its place
    freeze_embeddings: bool = False  # only the language model's table of tokens
    context_tokens: Annotated[int, Field(ge=1)] = 1000
    prompt_learning_rate: Rate = 1e-2

    name: ClassVar[ModelName] = "ignore"
    epochs = 50  # which decide the steps
    takes_demos = False
    clips_gradient = False
    defaults = TrainConfig(episodes=2000, steps=1, batch=8, learning_rate=5e-5, weight_decay=1e-3)

    def __post_init__(self) -> None:
        super().__init__()
        self._networks: dict[Role, PromptedModel] = {}
        self.sources: dict[str, Checkpoint] = {}
        self._demos: list[PlanDemonstration] = []

    def _refuse_unused(self, options: Collection[str], why: str) -> None:
        for option in fields(self):
            if option.name in options and getattr(self, option.name) != option.default:
                raise InputError(f"{option.name} has no effect {why}")

    def prepare(self, context: TrainContext) -> None:
        if not self.freeze_language:
            self._refuse_unused(["prompt_learning_rate"], "without images or freeze_language=true")
        self._add_network("planner", context)
        self._demos = list(plan_demonstrations(context, {}))
        self._tokenize_plans(None)

    def _loss_terms(self, episodes: Sequence[int], rng: np.random.Generator) -> LossTerms:
        return [("planner", 1.0, [tree for i in episodes for tree in self._plans[i]])]

    def batch(self, rng: np.random.Generator, size: int) -> Batch:
        episodes = rng.choice(len(self._demos), size, replace=size > len(self._demos)).tolist()
        return {"terms": self._loss_terms(episodes, rng), "size": size}

    def forward(self, batch: Batch) -> torch.Tensor:
        terms, size = batch["terms"], batch["size"]
        losses = [weight / size * self._networks[role].loss(some) for role, weight, some in terms if some]
        return torch.stack(losses).sum()

    def parameter_groups(self, config: TrainConfig) -> list[dict[str, Any]]:
        """Give pretrained weights, the encoder's too, the config's rate, and new ones their own."""
        new = [weights for network in self._networks.values() for weights in network.prompts.parameters()]
        others = set(new)
        old = [weights for weights in self.parameters() if weights.requires_grad and weights not in others]
        return [
            {"params": old, "lr": config.learning_rate, "weight_decay": config.weight_decay},
            {"params": new, "lr": self.prompt_learning_rate, "weight_decay": _PROMPT_WEIGHT_DECAY},
        ]

    def save(self, folder: Path) -> None:
        save_planner(folder, self.name, self._networks)

    def _open(self, option: str) -> Pretrained:
        if option not in self.sources:
            self.sources[option] = Checkpoint.open(getattr(self, option))
        return Pretrained(self.sources[option])

    def _add_network(
        self,
        role: Role,
        context: TrainContext,
        tasks: Sequence[TaskName] = (),
        sight: VisionConfig | None = None,
        encoder: ImageEncoder | None = None,
    ) -> PromptedModel:
        """Build a network. Call it before demonstrating, so that a bad option is refused at once."""
        language = LanguageModel(self._open("language_model"), pretrained=self.pretrained)
        tuned: Sequence[TaskName] = tasks or (["actions"] if self.freeze_language else [])
        config = NetworkConfig(
            context_tokens=self.context_tokens, answer_tokens=_SPARE_TOKENS, tasks=tuple(tuned), sight=sight
        )
        network = self._networks[role] = PromptedModel(config, language, encoder).to(context.device)
        network.precision = choose_precision(context.device)
        if self.freeze_language:
            language.freeze(network.precision)
        elif self.freeze_embeddings:
            language.freeze_embeddings(network.precision)
        self.add_module(role, network)
        return network

    @staticmethod
    def _set_answer_length(network: PromptedModel, answers: Iterable[str]) -> None:
        longest = max(len(network.line(answer)) for answer in answers)
        network.config = network.config.model_copy(update={"answer_tokens": longest + _SPARE_TOKENS})

    def _tokenize_plans(self, observations: Sequence[Sequence[Parts]] | None) -> None:
        """Build the planner's sequences, with an observation for each step of each demonstration, or none."""
        network = self._networks["planner"]
        self._set_answer_length(network, self._demos[0].skills)
        self._turns = [
            [
                Turn(observations[i][t] if observations else (), network.line(step.skill))
                for t, step in enumerate(one.steps)
            ]
            for i, one in enumerate(self._demos)
        ]
        self._plans = [
            list(plan_sequences(network.head(one.instruction), turns, network.room))
            for one, turns in zip(self._demos, self._turns, strict=True)
        ]


@dataclass(kw_only=True, eq=False, repr=False)
class VisionTrainModule(PlannerTrainModule):
    """The base of the train modules in which a network reads images."""

    encoder: str = "openai/clip-vit-base-patch32"
    freeze_encoder: bool = False
    image_size: ImageSize | None = None  # by default the encoder's own
    grid: Grid = 0
    prompt_size: PromptSize = 10

    def _add_vision_network(
        self, role: Role, context: TrainContext, tasks: Sequence[TaskName] = ()
    ) -> PromptedModel:
        encoder = ImageEncoder(self._open("encoder"), self.image_size, self.grid).eval()
        (blank,) = encoder.features([np.zeros((encoder.image_size, encoder.image_size, 3), np.uint8)])
        sight = VisionConfig(
            image_size=encoder.image_size, grid=self.grid, features=len(blank), prompt_size=self.prompt_size
        )
        return self._add_network(role, context, tasks, sight, encoder)

    def _collect_images(
        self, network: PromptedModel, context: TrainContext, *, calibrate: bool = True
    ) -> None:
        """Demonstrate, and keep each step's image: only its features, if the encoder is frozen."""
        encoder, prompter = network.encoder, network.prompts.visual
        assert encoder and prompter
        if self.freeze_encoder:
            encoder.freeze(network.precision)
        self._images: list[list[VisualPrompt]] = []
        coming = plan_demonstrations(context, {"main": (encoder.image_size,) * 2})
        # Several at once, since the encoder works in whole blocks of frames.
        while some := list(itertools.islice(coming, _ENCODED_TOGETHER)):
            images = iter(network.visual_prompts([step.images["main"] for one in some for step in one.steps]))
            self._images += [[next(images) for _ in one.steps] for one in some]
            self._demos += [one.without_images() for one in some]
        if calibrate:
            sample: list[torch.Tensor] = []
            for seen in self._images:
                if len(sample) < _CALIBRATION_FRAMES:
                    sample += [image.content for image in seen]
            if not self.freeze_encoder:
                sample = encoder.features([frame.numpy() for frame in sample])
            table = network.language.model.get_input_embeddings().weight
            prompter.calibrate(torch.stack(sample), float(table.detach().std()))

    def _captions(self, network: PromptedModel, episodes: Sequence[int]) -> list[SequenceTree]:
        return [
            SequenceTree([image, network.line(step.caption, is_target=True)])
            for i in episodes
            for image, step in zip(self._images[i], self._demos[i].steps, strict=True)
        ]
