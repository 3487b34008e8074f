"""The ranges of the numbers that users give. Anything outside them is refused at once."""

from numbers import Integral
from typing import Annotated, Self

from pydantic import Field, NonNegativeInt, model_validator

from vlaprobe.core.errors import InputError
from vlaprobe.records import Record, reading

_Episodes = Annotated[int, Field(ge=1, le=10_000_000)]
_Batch = Annotated[int, Field(ge=1, le=16_384)]


class RunConfig(Record):
    """The numbers that `run` takes. A field has the name that users give it, since a refusal repeats that."""

    episodes: _Episodes | None = None
    max_steps: Annotated[int, Field(ge=1, le=100_000)] | None = None
    seed: NonNegativeInt = 0
    draw: NonNegativeInt = 0
    batch: _Batch | None = None
    workers: Annotated[int, Field(ge=1, le=1024)] | None = None
    gpus: Annotated[int, Field(ge=1, le=64)] | None = None
    timeout: Annotated[float, Field(gt=0, le=1_000_000)] | None = None
    shard: tuple[int, Annotated[int, Field(le=10_000_000)]] = (0, 1)

    @model_validator(mode="after")
    def _check_shard(self) -> Self:
        if not 0 <= self.shard[0] < self.shard[1]:
            raise ValueError("shard I/N counts from 0, so I must be at least 0 and less than N")
        return self

    @classmethod
    def check(cls, **numbers: object) -> Self:
        """Return these numbers as a config, or refuse one that is out of range."""
        with reading("invalid option"):
            return cls.model_validate(numbers)

    @classmethod
    def check_as_given(cls, **counts: object) -> None:
        """Refuse as `check` does, and also values such as 1e3 or "5" that it would convert."""
        cls.check(**counts)
        for name, count in counts.items():
            if not isinstance(count, Integral | None):
                raise InputError(f"invalid option: {name}: should be an int, not {count!r}")


class ParseConfig(RunConfig):
    """The numbers that `parse` takes."""

    draws: Annotated[int, Field(ge=1, le=100_000)] = 1
    execute: _Episodes | None = None


class EnvironmentConfig(RunConfig):
    """The numbers that a Gymnasium environment takes."""

    num_envs: _Batch = 1
