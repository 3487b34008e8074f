"""Prefill, beam search and scoring for many episodes at once, with a cache of keys and values.

Every matrix product has the same number of rows, and so sums in one order whatever the batch.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from vlaprobe.adapters.vp2.language import LanguageModel, Tokens
from vlaprobe.adapters.vp2.spans import Span

_ROWS = 32


class Prefix(NamedTuple):
    """A sequence whose keys and values are cached."""

    span: Span  # the last, from which to go on
    hidden: Tensor  # of the positions just read


class Beam(NamedTuple):
    """A generated line."""

    tokens: Tokens
    log_probability: float


def prefill(language: LanguageModel, additions: Sequence[tuple[Prefix | None, Tensor]]) -> list[Prefix]:
    """Extend each prefix, or start a new one, with some embeddings."""
    passes: list[dict[Span, Tensor]] = []
    free, chains = 0, []
    for earlier, embeddings in additions:
        span, chain = earlier.span if earlier else None, []
        for piece in torch.split(embeddings, _ROWS):
            if len(piece) > free:
                passes.append({})
                free = _ROWS
            chain.append(span := Span(len(piece), span))
            passes[-1][span] = piece
            free -= len(piece)
        chains.append(chain)
    hidden: dict[Span, Tensor] = {}
    for pieces in passes:
        rows = torch.cat(list(pieces.values()))
        spans = [*pieces, Span(_ROWS - len(rows))] if len(rows) < _ROWS else [*pieces]
        outputs = torch.split(language(spans, _padded(rows)), [span.length for span in spans])
        hidden.update(zip(spans, outputs, strict=True))
    return [Prefix(chain[-1], torch.cat([hidden[span] for span in chain])) for chain in chains]


def beam_search(
    language: LanguageModel, contexts: Sequence[Prefix], most: int, beams: int = 1
) -> list[list[Beam]]:
    """Return the likeliest lines of at most `most` tokens, best first. One beam is greedy."""
    finished: list[list[Beam]] = [[] for _ in contexts]
    live = [(i, Beam((), 0.0), context) for i, context in enumerate(contexts)]
    while live:
        options: list[list[tuple[Beam, Prefix]]] = [[] for _ in contexts]
        rows = _log_probabilities(language, torch.stack([prefix.hidden[-1] for *_, prefix in live]))
        for (i, (tokens, so_far), prefix), row in zip(live, rows, strict=True):
            values, best = (column.tolist() for column in row.topk(min(beams, len(row))))
            options[i] += [
                (Beam((*tokens, t), so_far + v), prefix) for t, v in zip(best, values, strict=True)
            ]
        going = []
        for i, found in enumerate(options):
            found.sort(key=lambda option: -option[0].log_probability)
            for answer, prefix in found[: beams - len(finished[i])]:
                if answer.tokens[-1] == language.end or len(answer.tokens) == most:
                    finished[i].append(answer)
                else:
                    going.append((i, answer, prefix))
        prefixes = prefill(
            language, [(past, language.embed(answer.tokens[-1:])) for _, answer, past in going]
        )
        live = [(i, answer, prefix) for (i, answer, _), prefix in zip(going, prefixes, strict=True)]
    return [sorted(answers, key=lambda answer: -answer.log_probability) for answers in finished]


def score(language: LanguageModel, continuations: Sequence[tuple[Prefix, Tokens]]) -> list[float]:
    """Return the log-probability of each continuation after its prefix."""
    inner = [(context, language.embed(tokens[:-1])) for context, tokens in continuations if tokens[1:]]
    prefixes = iter(prefill(language, inner))
    before = [
        torch.cat([context.hidden[-1:], next(prefixes).hidden]) if tokens[1:] else context.hidden[-1:]
        for context, tokens in continuations
    ]
    rows = _log_probabilities(language, torch.cat(before))
    return [sum(float(next(rows)[token]) for token in tokens) for _, tokens in continuations]


def _log_probabilities(language: LanguageModel, hidden: Tensor) -> Iterator[Tensor]:
    for rows in torch.split(hidden, _ROWS):
        yield from language.logits(_padded(rows))[: len(rows)].log_softmax(dim=1).cpu()


def _padded(rows: Tensor) -> Tensor:
    return functional.pad(rows, (0, 0, 0, _ROWS - len(rows)))
