"""What all the planners' lessons share. Their fields are their options, with the paper's defaults."""

import itertools
from abc import abstractmethod
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Annotated, Any, ClassVar

import numpy as np
import torch
from pydantic import Field

from vlaprobe.adapters.checkpoints import Checkpoint
from vlaprobe.adapters.vp2 import storage
from vlaprobe.adapters.vp2.encoder import Grid, ImageEncoder, ImageSize
from vlaprobe.adapters.vp2.language import LanguageModel
from vlaprobe.adapters.vp2.network import Network, Shape
from vlaprobe.adapters.vp2.passages import Parts, Passage, Picture, Task, Turn, plan_passages
from vlaprobe.adapters.vp2.pretrained import Pretrained, choose_precision
from vlaprobe.adapters.vp2.prompter import PromptSize, Sight
from vlaprobe.adapters.vp2.storage import Role
from vlaprobe.core.errors import InputError
from vlaprobe.evaluate.progress import progress_bar
from vlaprobe.train.module import Batch, Plan, TrainContext, TrainModule
from vlaprobe.train.plans import PlanDemonstration, demonstrate_plans

Rate = Annotated[float, Field(gt=0, le=1)]
Terms = list[tuple[Role, float, list[Passage]]]  # of a loss: the network, a weight, and what it is taught

PLAN = Plan(episodes=2000, steps=1, batch=8, learning_rate=5e-5, weight_decay=1e-3)  # epochs decide the steps
_PROMPT_WEIGHT_DECAY = 0.01
_SPARE_TOKENS = 8  # for an answer longer than any that was demonstrated
_CALIBRATION_FRAMES = 512
_ENCODED_TOGETHER = 16  # demonstrations


def demonstrated(course: TrainContext, cameras: Mapping[str, tuple[int, int]]) -> Iterator[PlanDemonstration]:
    count = course.plan.episodes
    with progress_bar("demonstrations", count, shown=course.progress) as show:
        for done, one in enumerate(
            demonstrate_plans(course.suite, count, seed=course.seed, cameras=cameras), 1
        ):
            yield one
            show(done, 0)


@dataclass(kw_only=True, eq=False, repr=False)
class PlannerLesson(TrainModule):
    """A batch is whole episodes, and the loss is the mean of their negative log-likelihoods."""

    language_model: str = "openai-community/gpt2-medium"
    pretrained: bool = True  # False starts the language model from random weights
    freeze_language: bool = False  # a task prompt is tuned in its place
    freeze_embeddings: bool = False  # only the language model's table of tokens
    context_tokens: Annotated[int, Field(ge=1)] = 1000
    prompt_learning_rate: Rate = 1e-2

    name: ClassVar[storage.Model]
    takes_demos = False
    clips_gradient = False
    plan = PLAN

    def __post_init__(self) -> None:
        super().__init__()
        self._networks: dict[Role, Network] = {}
        self._sources: dict[str, Checkpoint] = {}
        self._shown: list[PlanDemonstration] = []

    def _refuse_unused(self, options: Collection[str], why: str) -> None:
        for option in fields(self):
            if option.name in options and getattr(self, option.name) != option.default:
                raise InputError(f"{option.name} has no effect {why}")

    @abstractmethod
    def _terms(self, episodes: Sequence[int], rng: np.random.Generator) -> Terms:
        """What these demonstrations teach."""

    def batch(self, rng: np.random.Generator, size: int) -> Batch:
        episodes = rng.choice(len(self._shown), size, replace=size > len(self._shown)).tolist()
        return {"terms": [(role, weight / size, some) for role, weight, some in self._terms(episodes, rng)]}

    def forward(self, batch: Batch) -> torch.Tensor:
        terms: Terms = batch["terms"]
        return torch.stack(
            [weight * self._networks[role].surprise(some) for role, weight, some in terms if some]
        ).sum()

    def parameter_groups(self, plan: Plan) -> list[dict[str, Any]]:
        """Pretrained weights, the encoder's too, move at the plan's rate, and new ones at their own."""
        new = [weights for network in self._networks.values() for weights in network.prompts.parameters()]
        others = set(new)
        old = [weights for weights in self.parameters() if weights.requires_grad and weights not in others]
        return [
            {"params": old, "lr": plan.learning_rate, "weight_decay": plan.weight_decay},
            {"params": new, "lr": self.prompt_learning_rate, "weight_decay": _PROMPT_WEIGHT_DECAY},
        ]

    def save(self, folder: Path) -> None:
        storage.save(folder, self.name, self._networks)

    def _open(self, option: str, source: str) -> Pretrained:
        if option not in self._sources:
            self._sources[option] = Checkpoint.open(source)
        return Pretrained(self._sources[option])

    def _add_network(
        self,
        role: Role,
        course: TrainContext,
        tasks: Sequence[Task] = (),
        sight: Sight | None = None,
        encoder: ImageEncoder | None = None,
    ) -> Network:
        """Built before the demonstrations, which take minutes, so that a bad option is refused at once."""
        language = LanguageModel(
            self._open("language_model", self.language_model), pretrained=self.pretrained
        )
        tuned: Sequence[Task] = tasks or (["actions"] if self.freeze_language else [])
        shape = Shape(
            context_tokens=self.context_tokens, answer_tokens=_SPARE_TOKENS, tasks=tuple(tuned), sight=sight
        )
        network = self._networks[role] = Network(shape, language, encoder).to(course.device)
        network.precision = choose_precision(course.device)
        if self.freeze_language:
            language.freeze(network.precision)
        elif self.freeze_embeddings:
            language.freeze_embeddings(network.precision)
        self.add_module(role, network)
        return network

    @staticmethod
    def _expect(network: Network, answers: Iterable[str]) -> None:
        longest = max(len(network.line(answer)) for answer in answers)
        network.shape = network.shape.model_copy(update={"answer_tokens": longest + _SPARE_TOKENS})

    def _write_plans(self, observations: Sequence[Sequence[Parts]] | None) -> None:
        """The planner's passages, with an observation for each step of each demonstration, or with none."""
        network = self._networks["planner"]
        self._expect(network, self._shown[0].skills)
        self._turns = [
            [
                Turn(observations[i][t] if observations else (), network.line(step.skill))
                for t, step in enumerate(one.steps)
            ]
            for i, one in enumerate(self._shown)
        ]
        self._plans = [
            list(plan_passages(network.head(one.instruction), turns, network.room))
            for one, turns in zip(self._shown, self._turns, strict=True)
        ]

    def _prepare_blind(self, course: TrainContext) -> None:
        if not self.freeze_language:
            self._refuse_unused(["prompt_learning_rate"], "without pictures or freeze_language=true")
        self._add_network("planner", course)
        self._shown = list(demonstrated(course, {}))
        self._write_plans(None)

    def _planning(self, episodes: Sequence[int]) -> Terms:
        return [("planner", 1.0, [passage for i in episodes for passage in self._plans[i]])]


@dataclass(kw_only=True, eq=False, repr=False)
class SeeingLesson(PlannerLesson):
    """One of its networks reads pictures."""

    encoder: str = "openai/clip-vit-base-patch32"
    freeze_encoder: bool = False
    image_size: ImageSize | None = None  # by default the encoder's own
    grid: Grid = 0
    prompt_size: PromptSize = 10

    def _add_seeing_network(self, role: Role, course: TrainContext, tasks: Sequence[Task] = ()) -> Network:
        encoder = ImageEncoder(self._open("encoder", self.encoder), self.image_size, self.grid).eval()
        (blank,) = encoder.features([np.zeros((encoder.image_size, encoder.image_size, 3), np.uint8)])
        sight = Sight(
            image_size=encoder.image_size, grid=self.grid, features=len(blank), prompt_size=self.prompt_size
        )
        return self._add_network(role, course, tasks, sight, encoder)

    def _watch(self, network: Network, course: TrainContext, *, calibrate: bool = True) -> None:
        """Demonstrate, and keep each step's picture: only its features, if the encoder is frozen."""
        encoder, prompter = network.encoder, network.prompts.visual
        assert encoder and prompter
        if self.freeze_encoder:
            encoder.freeze(network.precision)
        self._pictures: list[list[Picture]] = []
        coming = demonstrated(course, {"main": (encoder.image_size,) * 2})
        # Several at once, since the encoder works in whole blocks of frames.
        while some := list(itertools.islice(coming, _ENCODED_TOGETHER)):
            pictures = iter(network.pictures([step.images["main"] for one in some for step in one.steps]))
            self._pictures += [[next(pictures) for _ in one.steps] for one in some]
            self._shown += [one.without_images() for one in some]
        if calibrate:
            sample: list[torch.Tensor] = []
            for seen in self._pictures:
                if len(sample) < _CALIBRATION_FRAMES:
                    sample += [picture.content for picture in seen]
            if not self.freeze_encoder:
                sample = encoder.features([frame.numpy() for frame in sample])
            table = network.language.model.get_input_embeddings().weight
            prompter.calibrate(torch.stack(sample), float(table.detach().std()))

    def _captions(self, network: Network, episodes: Sequence[int]) -> list[Passage]:
        return [
            Passage([picture, network.line(step.caption, taught=True)])
            for i in episodes
            for picture, step in zip(self._pictures[i], self._shown[i].steps, strict=True)
        ]
