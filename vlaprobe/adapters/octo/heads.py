"""From readout tokens to a chunk of normalised actions."""

import math

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from vlaprobe.adapters.octo import config
from vlaprobe.adapters.octo.layers import Attention, Dense, Mlp, Norm, numbered, parameter
from vlaprobe.core.arrays import Floats

_POOLING_HEADS = 8


class _Head(nn.Module):
    def __init__(self, sizes: config.Head, width: int) -> None:
        super().__init__()
        self.shape = (sizes.action_horizon, sizes.action_dim)
        self.max_action = sizes.max_action
        self.map_head = _AttentionPool(width) if sizes.use_map else None

    def pool(self, readout: Tensor) -> Tensor:
        """Pool `(n, tokens, width)` to `(n, width)`."""
        return readout.mean(dim=1) if self.map_head is None else self.map_head.forward(readout)


class RegressionHead(_Head):
    """The L1 and MSE heads, which differ only in their loss."""

    def __init__(self, sizes: config.Head, width: int) -> None:
        super().__init__(sizes, width)
        self.mean_proj = Dense(width, sizes.size)

    def forward(self, readout: Tensor) -> Tensor:
        squashed = torch.tanh(self.mean_proj(self.pool(readout)) / self.max_action) * self.max_action
        return squashed.unflatten(-1, self.shape)  # type: ignore[no-any-return, no-untyped-call]


class DiffusionHead(_Head):
    """The head that samples a chunk by DDPM."""

    def __init__(self, sizes: config.DiffusionHead, width: int) -> None:
        super().__init__(sizes, width)
        self.diffusion_model = NoisePredictor(sizes, width)
        self.betas = cosine_schedule(sizes.diffusion_steps)

    def forward(self, readout: Tensor, noise: Tensor, action_dim: int) -> Tensor:
        """Denoise `noise[:, 0]`, adding the other draws on the way. Later dimensions are padding."""
        embedding = self.pool(readout)
        noise_levels = np.sqrt(1 - np.cumprod(1 - self.betas)).tolist()
        times = self.diffusion_model.embed_time(torch.arange(len(self.betas), device=noise.device))
        used = (torch.arange(self.shape[1], device=noise.device) < action_dim).repeat(self.shape[0])
        x, *draws = noise.unbind(1)
        for time, draw in zip(reversed(range(len(self.betas))), draws, strict=True):
            beta, level = float(self.betas[time]), noise_levels[time]
            predicted = self.diffusion_model(times[time].expand(len(x), -1), embedding, x)
            x = torch.sub(x, predicted, alpha=beta / level) / math.sqrt(1 - beta)
            if time > 0:
                x = torch.add(x, draw, alpha=math.sqrt(beta))
            x = torch.where(used, x.clamp(-self.max_action, self.max_action), level * draw)
        return x.reshape(len(x), *self.shape)

    def guess_noise(self, readout: Tensor, actions: Tensor, times: Tensor, noise: Tensor) -> Tensor:
        """Add `noise`, `(n, draws, size)`, to `(n, size)` actions as at `times`, and predict it."""
        signal = noise.new_tensor(np.cumprod(1 - self.betas))[times, None]
        clean = actions.clamp(-self.max_action, self.max_action)[:, None]
        noisy = signal.sqrt() * clean + (1 - signal).sqrt() * noise
        embedded = self.diffusion_model.embed_time(torch.arange(len(self.betas), device=noise.device))
        embedding = self.pool(readout)[:, None].expand(-1, noise.shape[1], -1)
        return self.diffusion_model.forward(functional.embedding(times, embedded), embedding, noisy)


def cosine_schedule(steps: int) -> Floats:
    """Return the variance of the noise that each step adds."""
    signal = np.cos(np.pi / 2 * (np.arange(steps + 1) / steps + 0.008) / 1.008) ** 2
    betas: Floats = np.clip(1 - signal[1:] / signal[:-1], 0, 0.999)
    return betas


class NoisePredictor(nn.Module):
    """Predicts the noise in a chunk from the diffusion step and the readout."""

    def __init__(self, sizes: config.DiffusionHead, width: int) -> None:
        super().__init__()
        time = sizes.time_dim
        self.time_preprocess = nn.ParameterDict({"kernel": parameter(time // 2, 1)})
        self.cond_encoder = _SwishMlp(time // 2 * 2, 2 * time, time)
        self.reverse_network = _ResidualMlp(time + width + sizes.size, sizes)

    def embed_time(self, time: Tensor) -> Tensor:
        """Embed diffusion steps through learned Fourier features."""
        angles = 2 * math.pi * time[:, None] * self.time_preprocess["kernel"][:, 0]
        return self.cond_encoder.forward(torch.cat([angles.cos(), angles.sin()], dim=-1))

    def forward(self, embedded_time: Tensor, embedding: Tensor, noisy: Tensor) -> Tensor:
        return self.reverse_network.forward(torch.cat([embedded_time, embedding, noisy], dim=-1))


class _SwishMlp(Mlp):
    def forward(self, x: Tensor) -> Tensor:
        return self.Dense_1.forward(functional.silu(self.Dense_0(x)))


class _ResidualBlock(_SwishMlp):
    def __init__(self, width: int, *, norm: bool) -> None:
        super().__init__(width, 4 * width)
        self.LayerNorm_0 = Norm(width) if norm else nn.Identity()

    def forward(self, x: Tensor) -> Tensor:
        return x + super().forward(self.LayerNorm_0(x))


class _ResidualMlp(_SwishMlp):
    def __init__(self, inputs: int, sizes: config.DiffusionHead) -> None:
        super().__init__(inputs, sizes.hidden_dim, sizes.size)
        blocks = [
            _ResidualBlock(sizes.hidden_dim, norm=sizes.use_layer_norm) for _ in range(sizes.num_blocks)
        ]
        self.blocks = numbered(self, "MLPResNetBlock", blocks)

    def forward(self, x: Tensor) -> Tensor:
        x = self.Dense_0(x)
        for block in self.blocks:
            x = block(x)
        return self.Dense_1.forward(functional.silu(x))


class _AttentionPool(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.probe = parameter(1, 1, width)
        self.MultiHeadDotProductAttention_0 = Attention(width, _POOLING_HEADS)
        self.LayerNorm_0 = Norm(width)
        self.MlpBlock_0 = Mlp(width, 4 * width)

    def forward(self, tokens: Tensor) -> Tensor:
        n, count, _ = tokens.shape
        everything = [(slice(None), tokens.new_zeros(n, 1, count))]
        x = self.MultiHeadDotProductAttention_0.forward(self.probe.repeat(n, 1, 1), tokens, everything)[:, 0]
        return x + self.MlpBlock_0.forward(self.LayerNorm_0(x))
