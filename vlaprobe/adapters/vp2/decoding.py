"""Reading, writing and scoring for many episodes at once, with the keys and values of their pasts kept.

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


class Reading(NamedTuple):
    span: Span  # the last, from which to go on
    hidden: Tensor  # of the positions just read


class Answer(NamedTuple):
    tokens: Tokens
    log_probability: float


def read(language: LanguageModel, additions: Sequence[tuple[Reading | None, Tensor]]) -> list[Reading]:
    """Each addition is embeddings, with what they follow."""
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
        outputs = torch.split(language.read(spans, _padded(rows)), [span.length for span in spans])
        hidden.update(zip(spans, outputs, strict=True))
    return [Reading(chain[-1], torch.cat([hidden[span] for span in chain])) for chain in chains]


def write(
    language: LanguageModel, contexts: Sequence[Reading], most: int, beams: int = 1
) -> list[list[Answer]]:
    """The likeliest lines of at most `most` tokens, best first, by beam search. One beam is greedy."""
    finished: list[list[Answer]] = [[] for _ in contexts]
    live = [(i, Answer((), 0.0), context) for i, context in enumerate(contexts)]
    while live:
        options: list[list[tuple[Answer, Reading]]] = [[] for _ in contexts]
        rows = _log_probabilities(language, torch.stack([reading.hidden[-1] for *_, reading in live]))
        for (i, (tokens, so_far), reading), row in zip(live, rows, strict=True):
            values, best = (column.tolist() for column in row.topk(min(beams, len(row))))
            options[i] += [
                (Answer((*tokens, t), so_far + v), reading) for t, v in zip(best, values, strict=True)
            ]
        going = []
        for i, found in enumerate(options):
            found.sort(key=lambda option: -option[0].log_probability)
            for answer, reading in found[: beams - len(finished[i])]:
                if answer.tokens[-1] == language.end or len(answer.tokens) == most:
                    finished[i].append(answer)
                else:
                    going.append((i, answer, reading))
        readings = read(language, [(past, language.embed(answer.tokens[-1:])) for _, answer, past in going])
        live = [(i, answer, reading) for (i, answer, _), reading in zip(going, readings, strict=True)]
    return [sorted(answers, key=lambda answer: -answer.log_probability) for answers in finished]


def score(language: LanguageModel, continuations: Sequence[tuple[Reading, Tokens]]) -> list[float]:
    """The log-probability of each."""
    inner = [(context, language.embed(tokens[:-1])) for context, tokens in continuations if tokens[1:]]
    readings = iter(read(language, inner))
    before = [
        torch.cat([context.hidden[-1:], next(readings).hidden]) if tokens[1:] else context.hidden[-1:]
        for context, tokens in continuations
    ]
    rows = _log_probabilities(language, torch.cat(before))
    return [sum(float(next(rows)[token]) for token in tokens) for _, tokens in continuations]


def _log_probabilities(language: LanguageModel, hidden: Tensor) -> Iterator[Tensor]:
    for rows in torch.split(hidden, _ROWS):
        yield from language.logits(_padded(rows))[: len(rows)].log_softmax(dim=1).cpu()


def _padded(rows: Tensor) -> Tensor:
    return functional.pad(rows, (0, 0, 0, _ROWS - len(rows)))
