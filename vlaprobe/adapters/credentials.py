"""Finds keys and tokens in what users type, so that they reach no label, message or file."""

import re
from collections.abc import Iterable
from urllib.parse import unquote, unquote_plus

HIDDEN = "***"
_SECRET_NAME = re.compile(
    r"(?:^|[_-]|api|access)(?:key|token)$|(?:^|[_-])auth(?:$|[_-])|authorization|secret|passw|credential",
    re.IGNORECASE,
)
_FIELD_NAME = re.compile(r"(?:image|wrist|camera|state|prompt|obs|action|unnorm)_key$")  # keys of a map
_OPTION = re.compile(r"(?<=,)\s*(?P<name>[\w-]+)\s*=\s*(?P<value>.*?)(?=,\s*[\w-]+\s*=|\Z)", re.DOTALL)
_USER = re.compile(r"(?<=://)(?:[^/\s]*:[^\s,]*|[^/\s]+)(?=@)")  # a password may hold a slash
_QUERY = re.compile(r"://[^?#\s]*[?#](?P<query>.*?)(?=,\s*[\w-]+\s*=|\s|\Z)")
_SHORTEST = 4  # hiding every "1" in a message would only garble it


def is_secret(name: str) -> bool:
    """Return whether an option of this name holds a credential."""
    return bool(_SECRET_NAME.search(name)) and not _FIELD_NAME.search(name)


def redact(text: str) -> str:
    """Hide the values of options such as `api_key=`, and each URL's user, password and query."""
    pieces, at = [], 0
    for start, end in sorted(_spans(text)):
        if start >= at:
            pieces += [text[at:start], HIDDEN]
        at = max(at, end)
    return "".join([*pieces, text[at:]])


def secrets_in(text: str) -> set[str]:
    """Return what `redact` hides, whole and in the parts and spellings that a program may repeat."""
    found = set()
    for start, end in _spans(text):
        whole = text[start:end]
        for part in (whole, *whole.split(":", 1), *(pair.split("=", 1)[-1] for pair in whole.split("&"))):
            found |= {part, unquote(part), unquote_plus(part)}
    return found


def scrub(message: str, secrets: Iterable[str]) -> str:
    """Return the message with each of the secrets hidden."""
    for secret in sorted(secrets, key=len, reverse=True):
        if len(secret) >= _SHORTEST:
            message = message.replace(secret, HIDDEN)
    return message


def _spans(text: str) -> list[tuple[int, int]]:
    spans = [match.span() for match in _USER.finditer(text)]
    spans += [match.span("query") for match in _QUERY.finditer(text)]
    spans += [match.span("value") for match in _OPTION.finditer(text) if is_secret(match["name"])]
    return [(start, end) for start, end in spans if start < end]
