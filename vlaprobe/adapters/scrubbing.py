"""A policy's own keys, taken out of the errors that it raises."""

import inspect
from collections.abc import Iterator, Mapping

from vlaprobe.adapters.credentials import is_secret, scrub, secrets_in
from vlaprobe.adapters.policy import Policy


def without_keys(message: str, policy: Policy) -> str:
    args, kwargs = policy._arguments
    bound = inspect.signature(type(policy).__init__).bind_partial(policy, *args, **kwargs)
    return scrub(message, _secrets(bound.arguments))


def _secrets(value: object, name: str = "") -> Iterator[str]:
    match value:
        case str() | int() if is_secret(name):
            yield str(value)
        case str():
            yield from secrets_in(value)
        case Mapping():
            for key, item in value.items():
                yield from _secrets(item, str(key))
        case list() | tuple():
            for item in value:
                yield from _secrets(item, name)
