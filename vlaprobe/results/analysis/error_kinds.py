"""Groups error messages that differ only in their details, such as a number, a path or an instruction."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable

from vlaprobe.results.formatting import Row

_DETAIL = re.compile(r"""(?<!\w)'[^']*'|"[^"]*"|\S*[\d/\\]\S*""")  # quoted, or with a digit or a slash
_WORD = re.compile(r"[^\W\d_]+")


def error_kinds(messages: Iterable[str], instructions: Iterable[str]) -> list[Row]:
    """Return each kind's count `n` and its `messages`. Both kinds and messages come commonest first."""
    counts = Counter(messages)
    if not counts:
        return []
    spoken = set(_WORD.findall(" ".join(set(instructions)).lower()))
    kinds = defaultdict(list)
    for message, _ in counts.most_common():
        exception, _, text = message.partition(": ") if ": " in message else ("", "", message)
        words = _WORD.findall(_DETAIL.sub(" ", text).lower())
        kinds[_DETAIL.sub("", exception), *(word for word in words if word not in spoken)].append(message)
    found: list[Row] = [
        {"n": sum(map(counts.__getitem__, some)), "messages": some} for some in kinds.values()
    ]
    return sorted(found, key=lambda kind: -kind["n"])
