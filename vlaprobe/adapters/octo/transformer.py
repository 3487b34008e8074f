"""Octo's block-causal transformer, computing only what the last step's readout depends on."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from vlaprobe.adapters.octo.config import ModelConfig
from vlaprobe.adapters.octo.layers import Attention, Mlp, Norm, Span, numbered

_PREFIX_STEP = -1
_PUBLIC = -1  # the owner of tokens that every later one may see


@dataclass(frozen=True)
class Group:
    """Tokens that are valid or not together. `valid` stays on the CPU, so that no GPU has to be awaited."""

    tokens: Tensor  # (n, window, count, width), or (n, count, width) in the prefix
    valid: Tensor  # (n, window), or (n,) in the prefix


@dataclass(frozen=True)
class _Sequence:
    tokens: Tensor  # (n, length, width)
    spans: list[Span]  # one for each step
    wanted: list[slice]  # each step's readout


class Transformer(nn.Module):
    """The transformer blocks, with Octo's attention rules."""

    def __init__(self, config: ModelConfig) -> None:
        super().__init__()
        width, sizes = config.token_embedding_size, config.transformer_kwargs
        blocks = [_Block(width, sizes.num_attention_heads, sizes.mlp_dim) for _ in range(sizes.num_layers)]
        self.blocks = numbered(self, "encoderblock", blocks)
        self.encoder_norm = Norm(width)
        self.off_by_one = not config.use_correct_attention

    def forward(
        self,
        prefix: Group | None,
        observations: Sequence[Group],
        readouts: Sequence[Tensor],
        wanted: int,
        *,
        every_step: bool = False,
    ) -> Tensor:
        """Return the last step's tokens of `readouts[wanted]`, or each step's, which training needs.

        Each readout is `(window, count, width)`.
        """
        sequence = self._assemble(prefix, observations, readouts, wanted)
        x, precision = sequence.tokens, self.get_parameter("encoderblock_0.MlpBlock_0.Dense_0.kernel").dtype
        spans = [(rows, bias.to(precision)) for rows, bias in sequence.spans]
        for block in self.blocks[:-1]:
            x = block(x, slice(None), spans)

        def read(step: int) -> Tensor:
            (rows, bias), readout = spans[step], sequence.wanted[step]
            bias = bias[:, readout.start - rows.start : readout.stop - rows.start]
            tokens = self.blocks[-1](x[:, : rows.stop], readout, [(slice(None), bias)])
            return self.encoder_norm.forward(tokens)

        steps = range(-len(sequence.wanted), 0)
        return torch.stack([read(step) for step in steps], 1) if every_step else read(-1)

    def _assemble(
        self, prefix: Group | None, observations: Sequence[Group], readouts: Sequence[Tensor], wanted: int
    ) -> _Sequence:
        n, window = observations[0].valid.shape
        runs: list[tuple[Tensor, Tensor, int, int]] = []  # tokens, valid, step, owner
        if prefix is not None:
            runs.append((prefix.tokens, prefix.valid, _PREFIX_STEP, _PUBLIC))
        for step in range(window):
            runs += [(group.tokens[:, step], group.valid[:, step], step, _PUBLIC) for group in observations]
            for owner, readout in enumerate(readouts):
                runs.append((readout[step].expand(n, -1, -1), torch.ones(n, dtype=torch.bool), step, owner))
        # No token reads an invalid one, so those that are invalid in every row need not exist.
        runs = [run for run in runs if run[1].any()]

        counts = torch.tensor([tokens.shape[1] for tokens, *_ in runs])
        starts = counts.cumsum(0) - counts
        valid = torch.stack([run[1] for run in runs], dim=1).repeat_interleave(counts, dim=1)
        steps, owners = torch.tensor([run[2:] for run in runs]).repeat_interleave(counts, dim=0).T
        if self.off_by_one:  # version 1.0 counts a group's first token as part of the group before it
            owners[starts] = (owners[starts] - 1).clamp(min=_PUBLIC)

        tokens = torch.cat([run[0].float() for run in runs], dim=1)
        firsts = [first for first, run in zip(starts.tolist(), runs, strict=True) if run[3] == wanted]
        spans = _spans(steps, owners, valid, tokens.device)
        return _Sequence(tokens, spans, [slice(first, first + readouts[wanted].shape[1]) for first in firsts])


def _spans(steps: Tensor, owners: Tensor, valid: Tensor, device: torch.device) -> list[Span]:
    """Return each step's span. It ends with the step's own tokens, so later ones are never scored."""
    ends = torch.bincount(steps - steps[0]).cumsum(0).tolist()
    owners, valid, positions = owners.to(device), valid.to(device), torch.arange(len(steps), device=device)
    spans = []
    for start, end in zip([0, *ends], ends, strict=False):
        allowed = (owners[:end] == _PUBLIC) | (owners[:end] == owners[start:end, None])
        # Every valid token sees itself anyway. Letting the others do so keeps their softmax finite.
        itself = positions[:end] == positions[start:end, None]
        seen = (allowed & valid[:, None, :end]) | itself
        spans.append((slice(start, end), torch.where(seen, 0.0, -torch.inf)))
    return spans


class _Block(nn.Module):
    def __init__(self, width: int, heads: int, hidden: int) -> None:
        super().__init__()
        self.LayerNorm_0 = Norm(width)
        self.MultiHeadDotProductAttention_0 = Attention(width, heads)
        self.LayerNorm_1 = Norm(width)
        self.MlpBlock_0 = Mlp(width, hidden)

    def forward(self, x: Tensor, rows: slice, spans: list[Span]) -> Tensor:
        """Return the new values of `x[:, rows]`, in float32 whatever the matrices' precision."""
        normed = self.LayerNorm_0(x)
        x = x[:, rows] + self.MultiHeadDotProductAttention_0.forward(normed[:, rows], normed, spans)
        return x + self.MlpBlock_0.forward(self.LayerNorm_1(x))
