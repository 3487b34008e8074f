"""A policy's own keys, taken out of the errors that it raises."""

from collections.abc import Iterator, Mapping

from vlaprobe.adapters.credentials import is_secret, scrub, secrets_in
from vlaprobe.adapters.identity import arguments_of
from vlaprobe.core.policy import Policy


def without_keys(message: str, policy: Policy) -> str:
    """Return the message without the credentials among the policy's arguments."""
    return scrub(message, _secrets(arguments_of(policy)))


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
