"""The tasks of a benchmark. A run folder stores them, so results can be read without the simulator."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np

from vlaprobe.core.arrays import Floats
from vlaprobe.core.episode import EpisodeSpec
from vlaprobe.core.errors import InputError, UnknownNameError
from vlaprobe.core.task import Goal, Instruction, Training

LayoutRng = Callable[[int], np.random.Generator]  # takes an episode's index


@dataclass(frozen=True)
class SplitInfo:
    """What a policy could choose from in a split."""

    objects: Sequence[str]
    targets: Sequence[str]  # the objects that an instruction may name
    destinations: Sequence[str]
    object_choices: float  # one over the chance of choosing rightly without the instruction
    destination_choices: float
    relational: bool = False  # instructions name objects by where they are
    held_out: Sequence[Goal] = ()  # the suite's goals that training never has
    only_held_out: bool = False  # the split asks for no others
    task_kinds: Sequence[str] = ()
    destination_centres: Floats | None = None  # (destinations, 2), where episodes have a `layout`
    appearance: Mapping[str, Mapping[str, object]] = field(default_factory=dict)  # for the page's top view


class Suite(ABC):
    """Named splits of instructions, and the episodes that are made from them."""

    if TYPE_CHECKING:  # pydantic would make these the first fields of a subclass
        name: str
        splits: Mapping[str, Any]

    @abstractmethod
    def instructions(self, draw: int = 0) -> dict[str, list[Instruction]]:
        """Return each split's instructions, in the order that episodes take them. `draw` picks the words."""

    @abstractmethod
    def training(self, draw: int = 0) -> Training:
        """Return what a policy may learn from."""

    @abstractmethod
    def episodes(
        self, names: Iterable[tuple[str, int]], seed: int = 0, draw: int = 0, layouts: LayoutRng | None = None
    ) -> Iterator[EpisodeSpec]:
        """Yield the episodes with these splits and indices. With `layouts`, objects are placed anew."""

    @abstractmethod
    def alternatives(self, episode: EpisodeSpec, role: str) -> list[EpisodeSpec]:
        """Return the same episode with each other `object`, or each other `destination`, asked for."""

    @abstractmethod
    def describe(self, split: str, episodes: int | None = None) -> SplitInfo:
        """Return the choices in a split, or in its first so many episodes."""

    @property
    def first_split(self) -> str:
        """The split that stands for the suite where none is named."""
        return next(iter(self.splits))

    def options(self) -> Mapping[str, object]:
        """Return the options with which it was loaded, to show beside results."""
        return {}

    def check_draw(self, draw: int) -> None:
        """Refuse a wording that the suite does not have."""

    def require_single_step(self, why: str) -> None:
        """Refuse, with `why`, if no instruction asks for just one object in one destination."""
        if not any(one.single_step for listed in self.instructions().values() for one in listed):
            raise InputError(f"{why}, and the goals of {self.name} have several steps")

    def choose_splits(self, names: str | Sequence[str] | None) -> list[str]:
        """Return the named splits in the suite's order, or all of them."""
        return chosen_splits(self.splits, names)


def chosen_splits(splits: Collection[str], names: str | Sequence[str] | None) -> list[str]:
    """Return those of `splits` that are named, or all of them. An unknown name is refused."""
    wanted = [names] if isinstance(names, str) else names or splits
    for name in wanted:
        if name not in splits:
            raise UnknownNameError("split", name, splits)
    return [name for name in splits if name in wanted]


def check_split_name(split: str) -> None:
    """Refuse a name that could not be part of an episode's."""
    if "/" in split or not split.strip():
        raise InputError("a split needs a name without '/', since episodes are named split/index")
